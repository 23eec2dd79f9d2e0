//! Reading a cluster every `poll_every`, and setting the site's record and the cluster right by each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sublet_ledger::{BorrowedLease, Command, Config, JobEvent, Ledger, Name, Need, Node, Sighting};
use sublet_managers::{Assessment, Borrowed, Outcome, Queue, Scope, Survey};
use sublet_scenario::GuestJobs;
use tokio::time::{Instant, timeout_at};

use super::clusters::Cluster;
use crate::server::{Caller, Trace};
use crate::site::Site;

/// However often hand-overs ask for one, a controller gets this many times a survey's length to itself.
const REST: u32 = 2;

/// What the ledger says, of one pool's nodes and of all that is borrowed.
struct Standing {
    nodes: Vec<Node>,
    /// Each with whether it is usable.
    leases: Vec<(BorrowedLease, bool)>,
    peers: Vec<String>,
    speedup: f64,
}

struct Surveyor {
    site: Arc<Site>,
    cluster: Arc<Cluster>,
    config: Config,
    /// By workload.
    told: BTreeMap<usize, Need>,
    /// Since when each lent node has been on its way to a workload at home.
    awaited: BTreeMap<Name, Instant>,
}

pub(super) async fn keep(site: Arc<Site>, cluster: Arc<Cluster>, config: Config) {
    let (every, mut last) = (Duration::from_secs_f64(config.site.daemon.poll_every), None);
    let ((told, awaited), tenure) = (Default::default(), site.engine.tenure.clone());
    let mut surveyor = Surveyor { site, cluster: cluster.clone(), config, told, awaited };
    loop {
        let began = Instant::now();
        let fault = tenure.guard(surveyor.survey()).await.flatten().err();
        if let Some(cause) = fault.as_ref().filter(|_| fault != last) {
            tracing::warn!(pool = cluster.pool.name, "a survey of its cluster broke off: {cause}");
        }
        last = fault;
        tokio::time::sleep((REST * began.elapsed()).min(every / 4)).await;
        _ = timeout_at(began + every, cluster.changed.notified()).await;
    }
}

impl Surveyor {
    async fn standing(&self) -> Outcome<Standing> {
        let pool = self.cluster.pool.name.clone();
        let read = move |ledger: &Ledger| Standing {
            nodes: ledger.nodes().filter(|node| *node.pool == *pool).cloned().collect(),
            leases: (ledger.borrowed().filter(|lease| !lease.has_stopped()))
                .map(|lease| (lease.clone(), lease.is_usable(ledger.now())))
                .collect(),
            peers: ledger.peers().keys().map(Name::to_string).collect(),
            speedup: ledger.site().speedup,
        };
        self.site.engine.read(read).await.map_err(|status| status.message().to_owned())
    }

    async fn obey(&self, command: Command) -> Outcome<()> {
        let obeyed = self.site.obey::<()>(Caller::nobody(Trace::new()), command).await;
        obeyed.map(drop).map_err(|status| status.message().to_owned())
    }

    fn name_of(&self, lease: &BorrowedLease) -> String {
        self.cluster.manager.borrowed_name(&lease.lender, &lease.node)
    }

    /// A survey takes time, so the ledger is read on both sides of it, and only what held throughout is judged.
    async fn survey(&mut self) -> Outcome<()> {
        let before = self.standing().await?;
        let scope = Scope::new(&self.config.site, &self.cluster.pool, before.peers.clone());
        let survey = self.cluster.manager.survey(&scope).await?;
        let after = self.standing().await?;
        let at_home = scope
            .nodes
            .iter()
            .filter(|name| survey.nodes.get(*name).is_none_or(|it| !it.is_withdrawn));
        *self.cluster.at_home.lock() = at_home.cloned().collect();
        self.follow_faults(&survey, [&before, &after]).await?;
        let mut outcome = Ok(());
        for workload in 0..scope.workloads.len() {
            outcome = outcome.and(self.report(&survey, &scope, workload).await);
        }
        if self.site.options.observe_only {
            return outcome;
        }
        if scope.workloads.iter().any(|name| self.takes_jobs(name)) {
            outcome = outcome.and(self.follow_brokered().await);
        }
        outcome.and(self.match_leases(&survey, [&before, &after]).await)
    }

    fn takes_jobs(&self, workload: &str) -> bool {
        self.config.site.workload(workload).is_some_and(|workload| workload.jobs)
    }

    /// A job of several parts, such as an array, has ended when they all have.
    async fn follow_brokered(&self) -> Outcome<()> {
        let mut found = BTreeMap::new();
        for job in self.cluster.manager.brokered().await? {
            let seen = if job.has_ended {
                Sighting::Ended(job.submitted.saturating_mul(1_000_000))
            } else {
                Sighting::Alive
            };
            let known = found.entry((job.organisation.into(), job.id.into())).or_insert(seen);
            *known = seen.max(*known);
        }
        let event = JobEvent::Surveyed { pool: self.cluster.pool.name.as_str().into(), found };
        let told = self.site.tell_of_job(Caller::nobody(Trace::new()), event, |_| ()).await;
        told.map(drop).map_err(|status| status.message().to_owned())
    }

    /// A node that is with a guest is recalled first, since no hook could bring it home while it was down.
    async fn follow_faults(&self, survey: &Survey, [before, after]: [&Standing; 2]) -> Outcome<()> {
        let has_guest = |node: &&Node| {
            node.hand_over
                .user()
                .into_iter()
                .chain(&node.holder)
                .any(|user| user.site != self.site.name)
        };
        let lent: BTreeSet<_> =
            before.nodes.iter().chain(&after.nodes).filter(has_guest).map(|it| &it.name).collect();
        for node in after.nodes.iter().filter(|it| it.holder.is_some() && lent.contains(&it.name)) {
            let state = survey.nodes.get(&*node.name).filter(|state| state.is_set_aside);
            if let Some(reason) = state.and_then(|state| state.fault.clone()) {
                self.obey(Command::Recall { node: node.name.to_string(), reason }).await?;
            }
        }
        for node in after.nodes.iter().filter(|node| !node.retired && !lent.contains(&node.name)) {
            let fault = survey
                .nodes
                .get(&*node.name)
                .map_or(Some("its cluster does not list it"), |it| it.fault.as_deref());
            if fault.is_some() != node.down {
                fault.inspect(|fault| {
                    tracing::warn!(node = &*node.name, "it is out of service: {fault}")
                });
                self.obey(Command::SetNodeUp { node: node.name.to_string(), up: fault.is_none() })
                    .await?;
            }
        }
        Ok(())
    }

    /// Gives up leases whose nodes the cluster has lost, and removes borrowed nodes that have no lease.
    async fn match_leases(&self, survey: &Survey, [before, after]: [&Standing; 2]) -> Outcome<()> {
        for (lease, _) in after
            .leases
            .iter()
            .filter(|(it, usable)| *usable && *it.pool == *self.cluster.pool.name)
        {
            let was_usable = before.leases.iter().any(|(it, usable)| {
                *usable && (&it.lender, it.token) == (&lease.lender, lease.token)
            });
            let state = survey.nodes.get(&self.name_of(lease));
            if was_usable && !state.is_some_and(|node| node.is_open()) {
                let reason = state
                    .and_then(|node| node.fault.clone())
                    .unwrap_or("the cluster has lost it".into());
                self.obey(Command::GiveUp {
                    lender: lease.lender.clone(),
                    token: lease.token,
                    reason,
                    is_faulty: state.is_some_and(|node| node.is_set_aside),
                })
                .await?;
            }
        }
        let leased: BTreeSet<_> = before
            .leases
            .iter()
            .chain(&after.leases)
            .map(|(lease, _)| self.name_of(lease))
            .collect();
        let mut outcome = Ok(());
        for (name, _) in
            survey.nodes.iter().filter(|(name, node)| node.is_borrowed && !leased.contains(*name))
        {
            outcome = outcome.and(self.cluster.manager.remove(name).await);
        }
        outcome
    }

    /// A node that its guest is slow to leave is waited for only as long as borrowing one would take.
    fn coming_home(&mut self, survey: &Survey, standing: &Standing, workload: &str) -> u32 {
        let costs = self.config.site.workload(workload).map_or(&self.config.costs, |it| &it.costs);
        let moves = (costs.local_move + costs.busy_move + costs.remote_move) / standing.speedup;
        let mut count = 0;
        for node in &standing.nodes {
            let is_away = survey.nodes.get(&*node.name).is_some_and(|it| it.is_withdrawn);
            match node.home_workload(&self.site.name).filter(|_| is_away) {
                None => _ = self.awaited.remove(&node.name),
                Some(holder) => {
                    let since = self.awaited.entry(node.name.clone()).or_insert_with(Instant::now);
                    count +=
                        u32::from(**holder == *workload && since.elapsed().as_secs_f64() < moves);
                }
            }
        }
        count
    }

    /// Home is asked first. Only once it has answered is it known which jobs are left to borrow for.
    async fn report(&mut self, survey: &Survey, scope: &Scope, workload: usize) -> Outcome<()> {
        let (name, limits, unlimited) =
            (&scope.workloads[workload], self.config.guest_jobs.clone(), GuestJobs::default());
        let guest_jobs = limits.get(name).unwrap_or(&unlimited);
        loop {
            let standing = self.standing().await?;
            let (mut borrowed, mut leases) = (BTreeMap::new(), BTreeMap::new());
            for (lease, is_usable) in &standing.leases {
                let Some(workload) = scope.workloads.iter().position(|it| *it == *lease.workload)
                else {
                    continue;
                };
                let node =
                    Borrowed { lender: lease.lender.to_string(), workload, is_usable: *is_usable };
                borrowed.insert(self.name_of(lease), node);
                leases.insert(self.name_of(lease), (lease.lender.clone(), lease.node.clone()));
            }
            let (coming_home, speedup) =
                (self.coming_home(survey, &standing, name), standing.speedup);
            let queue = Queue {
                survey,
                scope,
                workload,
                guest_jobs,
                speedup,
                borrowed: &borrowed,
                coming_home,
            };
            let Assessment { mut need, work, offers } = queue.assess();
            let told = self.told.entry(workload).or_default();
            let takes_jobs = self.config.site.workload(name).is_some_and(|workload| workload.jobs);
            let is_answered = need.home <= told.home || takes_jobs;
            if !is_answered {
                need.blocks.clone_from(&told.blocks);
            }
            told.clone_from(&need);
            let owned = |node: &str| {
                leases.get(node).cloned().unwrap_or_else(|| (self.site.name.clone(), node.into()))
            };
            let work: BTreeMap<_, _> =
                work.into_iter().map(|(node, work)| (owned(node), work)).collect();
            // Brokers' jobs set their own demand, but must keep the nodes that they are on.
            let named = |(owner, node): &(Name, Name)| {
                if *owner == self.site.name { node.to_string() } else { format!("{owner}/{node}") }
            };
            let command = match takes_jobs {
                true => Command::SetDemand {
                    workload: name.clone(),
                    nodes: work.len() as u32,
                    busy: work.keys().map(named).collect(),
                },
                false => Command::SetNeed { workload: name.clone(), need, work },
            };
            self.obey(command).await?;
            if is_answered && self.site.options.observe_only {
                return Ok(());
            } else if is_answered {
                return self.cluster.manager.offer(&offers).await;
            }
        }
    }
}
