//! Carrying out what operators and workload managers say.

use std::collections::BTreeSet;

use sublet_policy::Draws;
use sublet_scenario::{limits, quote};

use crate::machine::{Health, Progress};
use crate::{Command, CommandError, Decision, Key, Ledger, Name, Node, Target, Workload};

impl Ledger {
    pub(super) fn obey(&mut self, command: Command) -> Result<(), CommandError> {
        match command {
            Command::SetDemand { workload, nodes, busy } => {
                let name = self.workload(&workload)?.rank.workload.clone();
                if nodes > limits::DEMAND {
                    return Err(CommandError::TooMuchDemand(nodes));
                }
                self.report_demand(&name, nodes, &busy);
            }
            Command::SetNeed { workload, need, work } => {
                let Workload { rank, spec, .. } = self.workload(&workload)?;
                if need.nodes.max(need.home) > limits::DEMAND {
                    return Err(CommandError::TooMuchDemand(need.nodes.max(need.home)));
                } else if spec.jobs || spec.queue.is_some() || spec.quorum.is_some() {
                    return Err(CommandError::SizesItself);
                }
                self.report_need(&rank.workload.clone(), need, work);
            }
            Command::ReportQueue { workload, report } => {
                let name = self.workload(&workload)?.rank.workload.clone();
                let demand = self.demand.report_queue(&mut self.context, &name, &report)?;
                demand.inspect(|nodes| self.set_demand(&name, *nodes));
            }
            Command::ReportStep { workload, report } => {
                let name = self.workload(&workload)?.rank.workload.clone();
                let held = self.held_nodes(&name);
                let left = self.demand.report_step(&mut self.context, &name, &report, &held)?;
                left.inspect(|left| self.resize_quorum(&name, left));
            }
            Command::SetNodeUp { node, up } => self.set_node_up(&self.node_named(&node)?, up),
            Command::GiveUp { lender, token, reason, is_faulty } => {
                if is_faulty {
                    self.peers.shun(&mut self.context, &lender);
                }
                self.leave(&(lender, token), &reason)
            }
            Command::Recall { node, reason } => {
                let name = self.node_named(&node)?;
                if self.inventory.nodes()[&name].home_workload(self.name()).is_none() {
                    self.vacate(&name, &reason);
                }
            }
            Command::Drain(target, reason) => self.drain(target, Some(reason.into()))?,
            Command::Resume(target) => self.drain(target, None)?,
            Command::Forget { peer } => {
                let known = self.peers.known();
                if !known.contains_key(&*peer) && !self.peers.forgotten().contains(&*peer) {
                    return Err(CommandError::unknown("peer", &peer, known.keys()));
                }
                self.forget(&peer.into());
            }
            Command::Publish(agreement) => self.jobs.publish(&mut self.context, agreement)?,
            Command::Withdraw { provider, to } => {
                self.jobs.withdraw(&mut self.context, &provider, &to)
            }
            Command::SetTickets(tickets) => {
                if self.entitlement.replace(&mut self.context, tickets) {
                    self.recall_unsold();
                }
            }
            Command::Reconfigure(config) => {
                self.jobs.check(&self.context, &config.site)?;
                self.configure(*config);
            }
            Command::Reset { seed, speedup } => self.reset(seed, speedup),
        }
        Ok(())
    }

    fn node_named(&self, name: &str) -> Result<Name, CommandError> {
        let found = self.node(name).map(|node| node.name.clone());
        found.ok_or_else(|| match self.borrowed().find(|lease| *lease.node == *name) {
            Some(lease) => {
                let remedy = format!("it is borrowed, so tell its owner, {}", lease.lender);
                CommandError::Unknown { kind: "node", name: quote(name), remedy }
            }
            None => CommandError::unknown("node", name, self.inventory.nodes().keys()),
        })
    }

    fn report_demand(&mut self, name: &Name, nodes: u32, busy: &[String]) {
        self.demand.set_need(name, None, Default::default());
        self.end_drains(|_, drain| drain.workload == *name);
        self.mark_busy(name, busy.iter().map(String::as_str).collect());
        let nodes = self.demand.restart_sizing(&mut self.context, name, nodes);
        if self.demand.workloads()[name].spec.jobs {
            self.demand.edit_report(&mut self.context, name, |report| report.floor = nodes);
            self.context.store(Key::Demand(name.clone()));
            self.follow_jobs();
        } else {
            self.set_demand(name, nodes);
        }
    }

    /// Names that it neither holds nor could hold are passed over: the report may be a little old.
    pub(crate) fn mark_busy_at_home(&mut self, name: &Name, busy: BTreeSet<&str>) {
        let pool = &self.demand.workloads()[name].pool;
        let could_hold = |node: &&Node| match node.holder {
            Some(_) => node.home_workload(self.name()) == Some(name),
            // What is being drained off a node is still on it, but has been given up.
            None => {
                node.pool == *pool
                    && node.hand_over.user().is_none_or(|user| user.site != *self.name())
            }
        };
        let named = busy.iter().filter_map(|node| self.node(node)).filter(could_hold);
        let marked: BTreeSet<Name> = named.map(|node| node.name.clone()).collect();
        for node in &marked ^ &self.inventory.of(name).busy {
            self.edit_node(&node, |node| {
                node.busy = marked.contains(&node.name).then(|| name.clone())
            });
        }
    }

    fn mark_busy(&mut self, name: &Name, busy: BTreeSet<&str>) {
        self.mark_busy_at_home(name, busy.clone());
        let leases =
            self.borrower.of(name).held.iter().filter(|(empty, _)| !empty || !busy.is_empty());
        for (_, id) in leases.cloned().collect::<Vec<_>>() {
            self.edit_borrowed(&id, |lease| {
                let in_full = format!("{}/{}", lease.lender, lease.node);
                lease.busy = busy.contains(&*lease.node) || busy.contains(in_full.as_str());
            });
        }
    }

    fn set_node_up(&mut self, name: &Name, up: bool) {
        if self.inventory.nodes()[name].down == up {
            let (action, reason) =
                if up { ("up", "it is back") } else { ("down", "it has failed") };
            self.context.log(Decision::new(action, reason).node(name));
            self.vacate(name, "the node has failed");
            self.end_drains(|node, _| node == name);
            self.moves.forget_users(|node| node == name);
            self.edit_node(name, |node| {
                node.down = !up;
                node.advance(Progress::Distrusted);
            });
        }
    }

    /// With no reason, resumes.
    fn drain(&mut self, target: Target, reason: Option<Name>) -> Result<(), CommandError> {
        let decision = match reason.as_deref() {
            None => Decision::new("resume", "an operator asked"),
            Some("") => Decision::new("drain", "an operator asked"),
            Some(reason) => Decision::new("drain", format!("an operator asked: {reason}")),
        };
        let Target::Nodes(names) = target else {
            self.context.log(decision);
            let site = &mut self.context.site;
            (site.drained, site.drain_reason) = (reason.is_some(), reason.unwrap_or_default());
            self.context.store(Key::Site);
            if self.site().drained {
                self.end_leases(None, "its owner is drained", "the site is drained");
            }
            return Ok(());
        };
        for name in
            names.iter().map(|name| self.node_named(name)).collect::<Result<BTreeSet<_>, _>>()?
        {
            self.context.log(decision.clone().node(&name));
            if reason.is_some() {
                self.vacate(&name, "the node is drained");
            } else {
                self.blame.forget(|cause| cause.pool == self.inventory.nodes()[&name].pool);
                self.hooks.wake(&mut self.context, &crate::Subject::Node(name.clone()));
                self.edit_node(&name, |node| node.health = Health::default());
            }
            self.edit_node(&name, |node| node.drained = reason.clone());
        }
        Ok(())
    }

    /// The peer is told nothing, so its leases block their nodes until they have run out.
    fn forget(&mut self, peer: &Name) {
        self.context.log(Decision::new("forget", "an operator asked").peer(peer));
        self.end_leases(Some(peer), "its site is forgotten", "its owner is forgotten");
        self.usage.close_statements(&mut self.context, peer);
        self.requests.forget(peer);
        self.offers.forget(peer);
        self.peers.forget(&mut self.context, peer);
    }

    fn reset(&mut self, seed: u64, speedup: f64) {
        self.context.log(Decision::new("reset", "a testbed is about to play its load"));
        self.usage.set_speedup(&mut self.context, speedup);
        (self.context.site.seed, self.context.site.driven) = (seed, true);
        self.context.store(Key::Site);
        self.usage.hide_history_from_rules(&self.context);
        self.pools.restart_cycles(&mut self.context);
        self.moves.forget_users(|_| true);
        self.jobs.reset(&mut self.context, &self.config.site);
        for name in self.workload_names() {
            self.report_demand(&name, 0, &[]);
            self.demand.edit_lingering(&name, std::mem::take);
            self.demand.edit_draws(&mut self.context, &name, |draws| *draws = Draws::default());
        }
        self.node_names().iter().for_each(|name| self.set_node_up(name, true));
    }
}
