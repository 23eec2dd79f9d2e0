//! The site's own workloads: what each needs, and how that compares with what it holds.
//!
//! Invariant: a pool's standing follows its workloads, since every change goes through `edit`.

mod jobs;
mod sizing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use jobs::Jobs;
use sublet_policy::{Draws, Lingering, Need, Work, rank};
use sublet_scenario::{Site, WorkloadFacts};
use sublet_sizing::Mapping;

use crate::context::{Context, mark};
use crate::event::NEEDS;
use crate::pools::Pools;
use crate::stored::Report;
use crate::{CommandError, Decision, Key, Micros, Name, Rank, Refusal, micros};

#[derive(Debug, Clone)]
pub struct Workload {
    pub rank: Rank,
    pub pool: Name,
    pub spec: Arc<sublet_scenario::Workload>,
    /// Whether the nodes of its home meet its needs.
    pub(crate) fits_home: bool,
    /// A report of this age is too old to lend on.
    stale_after: Option<f64>,
    pub report: Report,
    /// The nodes that it holds.
    pub local: u32,
    pub borrowed: u32,
    /// Those of them that it is not about to get.
    pub(crate) stuck: u32,
    /// Empty unless it has a quorum.
    pub mapping: Mapping,
    /// If its last report was that of a queue of jobs, with the jobs on each owner's nodes. Neither is stored.
    pub(crate) need: Option<Need>,
    pub(crate) work: BTreeMap<(Name, Name), Work>,
    pub(crate) lingering: Lingering,
    /// What its queue last decided, in words.
    last_sizing: Option<String>,
}

impl Workload {
    pub fn held(&self) -> u32 {
        self.local + self.borrowed
    }

    pub fn demand(&self) -> u32 {
        self.report.nodes.unwrap_or(0)
    }

    pub fn short(&self) -> u32 {
        self.demand().saturating_sub(self.held())
    }

    /// Whether it would take one more home node.
    fn lacks_a_node(&self) -> bool {
        self.need.as_ref().map_or(self.short() > 0, |need| self.local < need.home)
    }

    /// Whether it could run on a site's machines.
    pub(crate) fn fits(
        &self,
        site: &str,
        machine: &BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        match self.spec.unmet_need(|key| machine.get(key).cloned()) {
            Some(need) => Err(Refusal::Unfit(need.into())),
            None if self.spec.may_run_at(site) => Ok(()),
            None => Err(Refusal::OutsideQuorum),
        }
    }

    pub(crate) fn facts(&self) -> WorkloadFacts<'_> {
        let (Rank { priority, site, workload: name }, borrowed) = (&self.rank, self.borrowed);
        WorkloadFacts {
            site,
            name,
            priority: *priority,
            held: self.held(),
            demand: self.demand(),
            borrowed,
        }
    }
}

/// The workloads of one pool, indexed so that it settles without looking at them all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Standing {
    pub demand: u64,
    pub short: BTreeSet<Rank>,
    pub surplus: BTreeSet<Rank>,
    /// Those that are queues of jobs, which are never among the surplus.
    pub queues: BTreeSet<Rank>,
    /// Those that hold a home node, a borrowed one, and one that is stuck.
    pub locals: BTreeSet<Rank>,
    pub away: BTreeSet<Rank>,
    pub waiting: BTreeSet<Rank>,
    unreported: BTreeSet<Name>,
    /// By when their reports are too old to lend on.
    reports: BTreeSet<(Micros, Name)>,
}

impl Standing {
    fn index(&mut self, workload: &Workload, present: bool) {
        let (Workload { rank, report, .. }, demand) = (workload, u64::from(workload.demand()));
        self.demand = if present { self.demand + demand } else { self.demand - demand };
        for (set, belongs) in [
            (&mut self.short, workload.lacks_a_node()),
            (&mut self.queues, workload.need.is_some()),
            (
                &mut self.surplus,
                report.nodes.is_some_and(|nodes| workload.held() > nodes)
                    && workload.need.is_none(),
            ),
            (&mut self.locals, workload.local > 0),
            (&mut self.away, workload.borrowed > 0 && workload.need.is_none()),
            (&mut self.waiting, workload.stuck > 0),
        ] {
            if belongs {
                mark(set, rank.clone(), present);
            }
        }
        // The site counts its own jobs, so what it knows of them is never missing or old.
        match workload.stale_after {
            _ if workload.spec.jobs => {}
            _ if report.nodes.is_none() => {
                mark(&mut self.unreported, rank.workload.clone(), present)
            }
            Some(limit) => {
                let stale = report.reported.map_or(0, |reported| reported + micros(limit));
                mark(&mut self.reports, (stale, rank.workload.clone()), present)
            }
            None => {}
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Demand {
    workloads: BTreeMap<Name, Workload>,
    pools: BTreeMap<Name, Standing>,
    /// The workloads that have a quorum.
    quorums: Vec<Name>,
}

impl Demand {
    /// Workloads keep their reports. Their holdings must be set again.
    pub fn configure(&mut self, context: &mut Context, site: &Site, pools: &Pools) {
        let mut former = std::mem::take(self).workloads;
        self.pools = pools.keys().map(|name| (name.clone(), Standing::default())).collect();

        for spec in &site.workloads {
            let (name, pool) = (Name::from(spec.name.as_str()), Name::from(spec.pool.as_str()));
            let kept = former
                .remove(&name)
                .map(|old| (old.report, old.mapping, old.need, old.work, old.lingering));
            let (report, mapping, need, work, lingering) = kept.unwrap_or_default();
            let mut workload = Workload {
                rank: rank(spec.priority, context.site.name.clone(), name.clone()),
                fits_home: spec.fits(&pools[&pool].spec) && spec.may_run_at(&site.name),
                stale_after: site.daemon.stale_limit(
                    spec.demand_command.is_some() || pools[&pool].spec.hooks.driver.is_some(),
                ),
                spec: Arc::new(spec.clone()),
                pool,
                report,
                local: 0,
                borrowed: 0,
                stuck: 0,
                mapping,
                need,
                work,
                lingering,
                last_sizing: None,
            };
            workload.edit_mapping(context, |mapping| mapping.resize(spec.quorum.as_ref()));
            self.pools.entry(workload.pool.clone()).or_default().index(&workload, true);
            self.quorums.extend(spec.quorum.is_some().then(|| name.clone()));
            self.workloads.insert(name, workload);
        }
        for (name, mut gone) in former {
            gone.edit_mapping(context, |mapping| mapping.resize(None));
            context.store(Key::Demand(name));
        }
    }

    pub fn workloads(&self) -> &BTreeMap<Name, Workload> {
        &self.workloads
    }

    pub fn standing(&self, pool: &Name) -> &Standing {
        &self.pools[pool]
    }

    pub fn quorums(&self) -> &[Name] {
        &self.quorums
    }

    /// Takes `shop` or `east/shop`.
    pub fn find(&self, site: &str, name: &str) -> Result<&Workload, CommandError> {
        let short = name.strip_prefix(site).and_then(|rest| rest.strip_prefix('/'));
        let found = self.workloads.get(short.unwrap_or(name));
        found.ok_or_else(|| CommandError::unknown("workload", name, self.workloads.keys()))
    }

    fn edit<T>(&mut self, name: &Name, change: impl FnOnce(&mut Workload) -> T) -> Option<T> {
        let workload = self.workloads.get_mut(name)?;
        let standing = self.pools.get_mut(&workload.pool)?;
        standing.index(workload, false);
        let outcome = change(workload);
        standing.index(workload, true);
        Some(outcome)
    }

    pub fn set_holdings(&mut self, name: &Name, local: u32, borrowed: u32, stuck: u32) {
        self.edit(name, |workload| {
            (workload.local, workload.borrowed, workload.stuck) = (local, borrowed, stuck)
        });
    }

    pub fn has_queues(&self) -> bool {
        self.pools.values().any(|standing| !standing.queues.is_empty())
    }

    pub fn set_need(
        &mut self,
        name: &Name,
        need: Option<Need>,
        work: BTreeMap<(Name, Name), Work>,
    ) {
        if need.is_some() || self.workloads[name].need.is_some() {
            self.edit(name, |workload| (workload.need, workload.work) = (need, work));
        }
    }

    pub fn edit_lingering<T>(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Lingering) -> T,
    ) -> Option<T> {
        Some(change(&mut self.workloads.get_mut(name)?.lingering))
    }

    /// The write may wait.
    pub fn edit_report(
        &mut self,
        context: &mut Context,
        name: &Name,
        change: impl FnOnce(&mut Report),
    ) {
        self.edit(name, |workload| change(&mut workload.report));
        context.dirty.insert(Key::Demand(name.clone()));
    }

    pub fn edit_draws(
        &mut self,
        context: &mut Context,
        name: &Name,
        change: impl FnOnce(&mut Draws),
    ) {
        let Some(Workload { report, .. }) = self.workloads.get_mut(name) else { return };
        let mut draws = Draws::starting_at(report.draws);
        change(&mut draws);
        if std::mem::replace(&mut report.draws, draws.upcoming()) != draws.upcoming() {
            context.dirty.insert(Key::Demand(name.clone()));
        }
    }

    pub fn set(&mut self, context: &mut Context, name: &Name, nodes: u32) {
        let (before, now) = (self.workloads[name].report.nodes, context.now);
        self.edit_report(context, name, |report| {
            (report.nodes, report.reported) = (Some(nodes), Some(now))
        });
        if before.unwrap_or(0) != nodes {
            self.edit_draws(context, name, Draws::demand_changed);
        }
        if before != Some(nodes) {
            let decision = Decision::new("demand", format!("{NEEDS}{nodes}"));
            context.log(decision.workload(&context.site.name, name));
            context.store(Key::Demand(name.clone()));
        }
    }

    /// When the first report of a pool is too old to lend on.
    pub fn goes_stale(&self, context: &Context, pool: &Name) -> Option<Micros> {
        self.pools[pool].reports.first().filter(|_| !context.site.driven).map(|(stale, _)| *stale)
    }

    /// Whether a node that looks idle can be taken to be so.
    pub fn is_known(&self, context: &Context, pool: &Name) -> Result<(), Refusal> {
        let is_stale = self.goes_stale(context, pool).is_some_and(|stale| stale <= context.now);
        match (self.pools[pool].unreported.first(), self.pools[pool].reports.first()) {
            (Some(name), _) => Err(Refusal::Unreported(name.clone())),
            (_, Some((_, name))) if is_stale => {
                Err(Refusal::Stale(name.clone(), self.workloads[name].stale_after.unwrap_or(0.0)))
            }
            _ => Ok(()),
        }
    }
}
