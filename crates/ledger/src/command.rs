//! What operators and workload managers tell a site.

use std::collections::BTreeSet;

use sublet_policy::Draws;
use sublet_scenario::{Agreement, limits, quote, suggest};

use crate::{Config, Decision, Effect, Key, Ledger, Name};

#[derive(Debug, Clone)]
pub enum Command {
    /// `busy` names nodes with work on them. A borrowed one may be named as `owner/node`.
    SetDemand {
        workload: String,
        nodes: u32,
        busy: Vec<String>,
    },
    ReportQueue {
        workload: String,
        report: crate::QueueReport,
    },
    ReportStep {
        workload: String,
        report: crate::StepReport,
    },
    SetNodeUp {
        node: String,
        up: bool,
    },
    /// With no node, the whole site. Undoing it also lifts a node's quarantine.
    Drain {
        node: Option<String>,
        drained: bool,
    },
    Forget {
        peer: String,
    },
    FinishJob {
        organisation: String,
        id: String,
    },
    Publish(Agreement),
    /// All that a market has sold to or for this site. Each `until` is a span from now.
    SetTickets(Vec<sublet_market::Ticket>),
    Withdraw {
        provider: String,
        to: String,
    },
    Reconfigure(Box<Config>),
    /// No demand and every node up, for a testbed to start from.
    Reset {
        seed: u64,
        speedup: f64,
    },
}

/// Why a command or a call changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("this site has no {kind} {name}; {remedy}")]
    Unknown { kind: &'static str, name: String, remedy: String },
    #[error("a demand of {0} nodes is over the limit of {limit}", limit = limits::DEMAND)]
    TooMuchDemand(u32),
    #[error("`{0}` is this site's own name; give each site its own")]
    OwnName(Name),
    #[error("this site knows {0} peers, which is the limit; forget some")]
    TooManyPeers(usize),
    #[error("this site takes no jobs; give one of its workloads jobs = true")]
    NoJobs,
    #[error("{0}")]
    Agreement(String),
    #[error("{fault}")]
    BadReport { field: &'static str, fault: String },
    #[error(
        "report {number} is late, since {last} has come already; to count afresh, first set the workload's demand to 0"
    )]
    LateReport { number: u64, last: u64 },
    #[error("this workload has no `{0}` table in the scenario")]
    NotSized(&'static str),
    #[error(
        "its tasks do not all have nodes; start the job by setting its demand, and see `sublet why`"
    )]
    Unplaced,
}

fn unknown<'a>(kind: &'static str, name: &str, known: impl Iterator<Item = &'a Name>) -> Rejection {
    let name: String = name.chars().take(2 * limits::NAME_BYTES).collect();
    let remedy = suggest(&name, known.take(1000).map(|name| &**name));
    Rejection::Unknown { kind, name: quote(&name), remedy }
}

impl Ledger {
    /// Takes `shop` or `east/shop`.
    pub fn workload_named(&self, name: &str) -> Result<Name, Rejection> {
        let short = name.strip_prefix(&*self.site.name).and_then(|rest| rest.strip_prefix('/'));
        let found = self.workloads.get_key_value(short.unwrap_or(name));
        found
            .map(|(name, _)| name.clone())
            .ok_or_else(|| unknown("workload", name, self.workloads.keys()))
    }

    fn node_named(&self, name: &str) -> Result<Name, Rejection> {
        let found = self.nodes.get_key_value(name).map(|(name, _)| name.clone());
        found.ok_or_else(|| match self.borrowed.values().find(|lease| *lease.node == *name) {
            Some(lease) => {
                let remedy = format!("it is borrowed, so tell its owner, {}", lease.lender);
                Rejection::Unknown { kind: "node", name: quote(name), remedy }
            }
            None => unknown("node", name, self.nodes.keys()),
        })
    }

    /// Those that the site neither owns nor has borrowed. A borrowed one may be `OWNER/NODE`.
    pub fn unknown_nodes(&self, mut names: Vec<String>) -> Vec<String> {
        names.retain(|name| !self.nodes.contains_key(name.as_str()));
        if !names.is_empty() {
            let both =
                |it: &crate::Borrowed| [it.node.to_string(), format!("{}/{}", it.lender, it.node)];
            let borrowed: BTreeSet<String> = self.borrowed.values().flat_map(both).collect();
            names.retain(|name| !borrowed.contains(name));
        }
        names
    }

    pub(crate) fn obey(&mut self, command: Command) -> Result<(), Rejection> {
        match command {
            Command::SetDemand { workload, nodes, busy } => {
                let workload = self.workload_named(&workload)?;
                if nodes > limits::DEMAND {
                    return Err(Rejection::TooMuchDemand(nodes));
                }
                self.mark_busy(&workload, &busy);
                let nodes = self.restart_sizing(&workload, nodes);
                self.report_demand(&workload, nodes);
            }
            Command::ReportQueue { workload, report } => {
                self.report_queue(&self.workload_named(&workload)?, &report)?
            }
            Command::ReportStep { workload, report } => {
                self.report_step(&self.workload_named(&workload)?, &report)?
            }
            Command::SetNodeUp { node, up } => self.set_node_up(&self.node_named(&node)?, up),
            Command::Drain { node: Some(node), drained } => {
                self.drain_node(&self.node_named(&node)?, drained);
            }
            Command::Drain { node: None, drained } => self.drain_site(drained),
            Command::Forget { peer } => {
                let found = self.peers.get_key_value(peer.as_str()).map(|(name, _)| name.clone());
                self.forget(&found.ok_or_else(|| unknown("peer", &peer, self.peers.keys()))?);
            }
            Command::FinishJob { organisation, id } => self.finish_job(&organisation, &id)?,
            Command::SetTickets(tickets) => self.take_tickets(tickets),
            Command::Publish(agreement) => self.publish_agreement(agreement)?,
            Command::Withdraw { provider, to } => self.withdraw_agreement(&provider, &to),
            Command::Reconfigure(config) => {
                self.check_filed(&config.site.agreements)?;
                self.configure(*config);
            }
            Command::Reset { seed, speedup } => self.reset(seed, speedup),
        }
        Ok(())
    }

    pub(crate) fn set_demand(&mut self, name: &Name, nodes: u32) {
        let Some(workload) = self.workloads.get_mut(name) else { return };
        let Some(pool) = self.pools.get_mut(&workload.pool) else { return };
        pool.reports.remove(&workload.report());
        let before = workload.demand.nodes.replace(nodes);
        workload.demand.reported = Some(self.now);
        pool.demand = pool.demand + u64::from(nodes) - u64::from(before.unwrap_or(0));
        pool.reports.insert(workload.report());
        let mut draws = Draws::starting_at(workload.demand.draws);
        if before == Some(nodes) {
            return self.store_later(Key::Demand(name.clone()));
        }
        if before.unwrap_or(0) != nodes {
            draws.demand_changed();
            self.set_draws(name, draws);
        }
        let decision = Decision::new("demand", format!("it needs {nodes}"));
        self.log(decision.workload(&self.site.name, name));
        self.review(name);
        self.store(Key::Demand(name.clone()));
    }

    /// Names that it neither holds nor could hold are passed over: the report may be a little old.
    fn mark_busy(&mut self, name: &Name, busy: &[String]) {
        let busy: BTreeSet<&str> = busy.iter().map(String::as_str).collect();
        let workload = &self.workloads[name];
        let theirs = |node: &&crate::Node| {
            node.pool == workload.pool
                && node.holder.as_ref().is_none_or(|holder| *holder == crate::Holder::Home(name.clone()))
                // What is being drained off a node is still on it, but has been given up.
                && (node.holder.is_some() || node.machine.user().is_none())
        };
        let named = busy.iter().filter_map(|node| self.nodes.get(*node)).filter(theirs);
        let marked: BTreeSet<Name> = named.map(|node| node.name.clone()).collect();
        let changed: Vec<Name> = marked.symmetric_difference(&workload.busy).cloned().collect();
        let leases = workload.leases.iter().filter(|(empty, ..)| !*empty || !busy.is_empty());
        let leases: Vec<_> = leases.map(|(_, lender, token)| (lender.clone(), *token)).collect();
        for node in changed {
            self.edit_node(&node, |it| it.busy = marked.contains(&node).then(|| name.clone()));
        }
        for id in leases {
            self.edit_tenancy(&id, |lease| {
                let in_full = format!("{}/{}", lease.lender, lease.node);
                lease.busy = busy.contains(&*lease.node) || busy.contains(in_full.as_str());
            });
        }
    }

    fn set_node_up(&mut self, name: &Name, up: bool) {
        if self.nodes[name].down != up {
            return;
        }
        let (action, reason) = if up { ("up", "it is back") } else { ("down", "it has failed") };
        self.log(Decision::new(action, reason).node(name));
        self.vacate(name, "the node has failed");
        self.edit_node(name, |node| (node.down, node.suspect) = (!up, true));
    }

    fn drain_node(&mut self, name: &Name, drained: bool) {
        let action = if drained { "drain" } else { "resume" };
        self.log(Decision::new(action, "an operator asked").node(name));
        if drained {
            self.vacate(name, "the node is drained");
            self.edit_node(name, |node| node.drained = true);
        } else {
            self.edit_node(name, |node| {
                (node.drained, node.quarantine, node.drifts) = (false, None, 0)
            });
        }
    }

    fn drain_site(&mut self, drained: bool) {
        self.log(Decision::new(if drained { "drain" } else { "resume" }, "an operator asked"));
        self.site.drained = drained;
        self.store(Key::Site);
        if drained {
            self.recall_all(None, "its owner is drained");
            self.leave_all(None, "the site is drained");
        }
    }

    /// The peer is told nothing, so its leases block their nodes until they have run out.
    fn forget(&mut self, peer: &Name) {
        self.log(Decision::new("forget", "an operator asked").peer(peer));
        self.recall_all(Some(peer), "its site is forgotten");
        self.leave_all(Some(peer), "its owner is forgotten");
        self.close_statements(peer);
        self.requests.retain(|_, request| request.lender != *peer);
        self.peers.remove(peer);
        self.store(Key::Peer(peer.clone()));
        self.output.effects.push(Effect::Link { peer: peer.clone(), address: None });
    }

    fn reset(&mut self, seed: u64, speedup: f64) {
        self.log(Decision::new("reset", "a testbed is about to play its load"));
        self.set_speedup(speedup);
        (self.site.seed, self.site.driven) = (seed, true);
        self.forget_history();
        self.store(Key::Site);
        for name in self.workloads.keys().cloned().collect::<Vec<_>>() {
            self.mark_busy(&name, &[]);
            self.restart_sizing(&name, 0);
            self.report_demand(&name, 0);
            self.set_draws(&name, Draws::default());
        }
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.set_node_up(&name, true);
        }
    }
}
