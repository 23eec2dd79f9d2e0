//! Makes each machine follow its record: release the old user, then assign the new one.
//!
//! The next step is worked out from the stored node alone, so a restart resumes where it stopped.

use sublet_scenario::quote;

use crate::accounts::Account;
use crate::ledger::Timer;
use crate::{
    Decision, Holder, Hook, HookOutcome, HookRun, Key, Ledger, Machine, Micros, Name, Node,
    Subject, Token, User, micros, seconds,
};

/// How often in a row a drifted node is set up again before it counts as failed.
const MOST_REPAIRS: u32 = 2;
/// Emulated moves run to their end even if the node changes hands again, up to this many.
const MOST_MOVES: usize = 8;

/// A hand-over that has not been charged yet.
#[derive(Debug, Clone)]
pub(crate) struct Move {
    account: Account,
    token: Token,
    decided: Micros,
    /// It was decided in this very step.
    fresh: bool,
    /// The node was taken from another workload.
    busy: bool,
    /// When it ends, if it is emulated and has started.
    due: Option<Micros>,
}

impl Ledger {
    pub(crate) fn releases_at_once(&self, node: &Node) -> bool {
        node.outgoing.is_none() && !self.has_hook(&node.pool, Hook::Release)
    }

    pub(crate) fn is_elastic(&self, pool: &Name) -> bool {
        self.pools.get(pool).is_some_and(|pool| pool.spec.elastic)
    }

    pub fn address(&self, node: &Node) -> Name {
        let given = self.pools.get(&node.pool).and_then(|p| p.spec.addresses.get(&*node.name));
        given.map_or_else(|| node.name.clone(), |address| address.as_str().into())
    }

    fn node_step(&self, node: &Node) -> Option<Hook> {
        let check = self.hooks.checks_due.contains(&node.name).then_some(Hook::Check);
        if node.down || node.outgoing.is_some() {
            return None;
        } else if node.quarantine.is_some() {
            return check;
        }
        let wanted = node.user(&self.site.name);
        // A home workload that gets its own node back need not be drained off it first.
        let stays = |user: &User| {
            wanted.as_ref().is_some_and(|wanted| {
                let same = (&wanted.site, &wanted.workload) == (&user.site, &user.workload);
                same && (wanted.token == user.token || user.site == self.site.name)
            })
        };
        match &node.machine {
            Machine::Unadopted => Some(Hook::Adopt),
            Machine::Destroying => Some(Hook::Destroy),
            Machine::Absent | Machine::Creating if node.suspect => Some(Hook::Destroy),
            Machine::Absent | Machine::Creating if wanted.is_some() => Some(Hook::Create),
            Machine::Creating => Some(Hook::Destroy),
            Machine::Absent => None,
            _ if node.suspect => Some(Hook::Release),
            Machine::Clean if wanted.is_none() && self.is_elastic(&node.pool) => {
                Some(Hook::Destroy)
            }
            Machine::Clean if wanted.is_none() => check,
            Machine::Assigned(user) if Some(user) == wanted.as_ref() => check,
            Machine::Clean => Some(Hook::Assign),
            machine if machine.user().is_some_and(stays) => Some(Hook::Assign),
            _ => Some(Hook::Release),
        }
    }

    pub(crate) fn advance_node(&mut self, name: &Name) {
        self.moves.get_mut(name).into_iter().flatten().for_each(|it| it.fresh = false);
        let Some(node) = self.nodes.get(name) else { return };
        let (step, pool, user) = (self.node_step(node), &node.pool, node.user(&self.site.name));
        let gone = node.is_released() || node.machine == Machine::Unadopted;
        let costs_money = node.machine != Machine::Absent
            && self.is_elastic(pool)
            && self.has_hook(pool, Hook::Destroy);
        if node.retired && !costs_money && (gone || self.releases_at_once(node)) {
            let node = node.clone();
            self.index_node(&node, false);
            self.nodes.remove(name);
            self.hooks.checks_due.remove(name);
            return self.store(Key::Node(name.clone()));
        }
        match (step, user) {
            (Some(hook), _) if self.has_hook(pool, hook) => {
                self.hooks.enqueue(hook, Subject::Node(name.clone()));
            }
            (Some(hook @ (Hook::Create | Hook::Destroy)), _) => self.set_existence(name, hook),
            (Some(Hook::Release | Hook::Adopt), _) => self.finish_release(name),
            (Some(Hook::Assign), Some(user))
                if self.has_hook(pool, Hook::Release) || self.has_hook(pool, Hook::Create) =>
            {
                self.finish_assign(name, user);
            }
            (Some(Hook::Assign), Some(user)) => self.emulate_move(name, user),
            (Some(_), _) => _ = self.hooks.checks_due.remove(name),
            (None, _) => {}
        }
    }

    pub(crate) fn begin_node_hook(&mut self, name: &Name) -> Option<HookRun> {
        let node = self.nodes.get(name)?;
        let hook = self.node_step(node)?;
        let wanted = node.user(&self.site.name);
        let (user, machine, since) = match (hook, &node.machine) {
            (Hook::Release, before) => {
                let since = match before {
                    Machine::Releasing { since, .. } => *since,
                    _ => self.now,
                };
                let user = before.user().cloned();
                (user.clone(), Machine::Releasing { user, since }, Some(since))
            }
            (Hook::Create, _) => (wanted, Machine::Creating, None),
            (Hook::Destroy, _) => (None, Machine::Destroying, None),
            (Hook::Assign, _) => (wanted.clone(), Machine::Assigning(wanted?), None),
            // A quarantined node has lost its holder, but is still set up as it was.
            (_, machine) => (machine.user().cloned(), machine.clone(), None),
        };
        let (command, timeout, notice) = self.hook_terms(&node.pool, hook, since)?;
        let run = HookRun {
            subject: Subject::Node(name.clone()),
            hook,
            command,
            timeout,
            owner: self.site.name.clone(),
            node: name.clone(),
            pool: node.pool.clone(),
            address: self.address(node),
            attributes: self.pools[&node.pool].attributes.clone(),
            user,
            token: node.token,
            notice,
        };
        if hook == Hook::Check {
            self.hooks.checks_due.remove(name);
        }
        self.edit_node(name, |node| node.machine = machine);
        Some(run)
    }

    pub(crate) fn end_node_hook(&mut self, name: &Name, run: &HookRun, outcome: HookOutcome) {
        let Some(node) = self.nodes.get(name) else { return };
        let note = |action: &str, reason: &str| {
            let decision = Decision::new(action, reason).node(name);
            match &run.user {
                Some(user) => decision.workload(&user.site, &user.workload).token(user.token),
                None => decision,
            }
        };
        match (run.hook, &outcome, run.user.clone()) {
            // Whatever a hook made of a node that failed under it, the node is released first.
            _ if node.down => {}
            (Hook::Release, HookOutcome::Done(_), _) => {
                self.log(note("release", "the hook succeeded"));
                self.finish_release(name);
            }
            (Hook::Assign, HookOutcome::Done(_), Some(user)) => {
                self.log(note("ready", "the assign hook succeeded"));
                self.finish_assign(name, user);
            }
            (Hook::Create | Hook::Destroy, HookOutcome::Done(_), _) => {
                self.log(note(run.hook.name(), "the hook succeeded"));
                self.set_existence(name, run.hook);
            }
            (Hook::Adopt, HookOutcome::Done(holder), _) => self.adopt(name, holder.trim()),
            (Hook::Check, HookOutcome::Done(_), _) => {
                if node.quarantine.is_some() {
                    self.log(note("resume", "the check hook passed"));
                }
                self.edit_node(name, |node| (node.quarantine, node.drifts) = (None, 0));
            }
            (Hook::Check, HookOutcome::Drifted, _) if node.quarantine.is_some() => {}
            // Work that was reported on an idle node is no drift to be cleared away.
            (Hook::Check, HookOutcome::Drifted, None) if node.busy.is_some() => {}
            (Hook::Check, HookOutcome::Drifted, _) if node.drifts < MOST_REPAIRS => {
                self.log(note("repair", "the check hook found it drifted"));
                self.edit_node(name, |node| {
                    node.drifts += 1;
                    match node.machine.clone() {
                        Machine::Assigned(user) => node.machine = Machine::Assigning(user),
                        _ => node.suspect = true,
                    }
                });
            }
            _ if node.quarantine.is_some() => {}
            _ => self.quarantine(name, run.hook, outcome.fault(run.hook)),
        }
    }

    fn adopt(&mut self, name: &Name, holder: &str) {
        let (site, pool) = (self.site.name.clone(), &self.nodes[name].pool);
        let holder = holder.strip_prefix(&format!("{site}/")).unwrap_or(holder);
        let known = self.workloads.get_key_value(holder).filter(|(_, w)| w.pool == *pool);
        let Some((workload, _)) = known else {
            if holder.is_empty() {
                self.log(Decision::new("adopt", "nobody holds it").node(name));
                return self.edit_node(name, |node| node.machine = Machine::Clean);
            }
            let fault = format!(
                "the adopt hook printed {}, which is no workload of its pool",
                quote(holder)
            );
            return self.quarantine(name, Hook::Adopt, fault);
        };
        let user = User { site, workload: workload.clone(), token: self.issue_token() };
        let decision = Decision::new("adopt", "it holds the node already").node(name);
        self.log(decision.workload(&user.site, &user.workload).token(user.token));
        self.edit_node(name, |node| {
            (node.token, node.machine) = (user.token, Machine::Assigned(user.clone()));
            if node.in_service() && !node.suspect {
                (node.holder, node.ready) = (Some(Holder::Home(user.workload)), true);
            }
        });
    }

    fn quarantine(&mut self, name: &Name, hook: Hook, fault: String) {
        // It may be the check that is broken, which must not cost the site its own running work.
        let site = self.site.name.clone();
        let is_intact = |node: &Node| match &node.machine {
            Machine::Assigned(user) => hook == Hook::Check && user.site == site,
            machine => *machine == Machine::Unadopted,
        };
        self.log(Decision::new("quarantine", &fault).node(name));
        self.vacate(name, "the node is quarantined");
        self.edit_node(name, |node| {
            node.suspect |= !is_intact(node);
            node.quarantine = Some(fault);
        });
    }

    pub(crate) fn start_checks(&mut self, pool: &Name) {
        for node in self.nodes.values().filter(|node| node.pool == *pool && !node.drained) {
            self.hooks.checks_due.insert(node.name.clone());
            self.hooks.touched.insert(Subject::Node(node.name.clone()));
        }
        self.schedule_checks(pool);
    }

    pub(crate) fn schedule_checks(&mut self, pool: &Name) {
        if self.has_hook(pool, Hook::Check) {
            let due = self.now + micros(self.pools[pool].spec.hooks.check_every);
            self.timers.insert((due, Timer::Check(pool.clone())));
        }
    }

    fn set_existence(&mut self, name: &Name, hook: Hook) {
        self.edit_node(name, |node| match hook {
            Hook::Create => node.machine = Machine::Clean,
            _ => (node.machine, node.suspect) = (Machine::Absent, false),
        });
    }

    fn finish_release(&mut self, name: &Name) {
        self.edit_node(name, |node| (node.machine, node.suspect) = (Machine::Clean, false));
    }

    fn finish_assign(&mut self, name: &Name, user: User) {
        let Some(node) = self.nodes.get(name) else { return };
        let current = node.holder.is_some() && node.token == user.token && !node.suspect;
        if let Some(peer) = node.guest().and_then(|lease| self.peers.get_mut(&lease.site)) {
            peer.readies.tokens.extend((current && !node.ready).then_some(user.token));
        }
        self.end_move(name, user.token);
        self.edit_node(name, |node| {
            node.machine = Machine::Assigned(user);
            node.ready |= current;
        });
    }

    fn emulate_move(&mut self, name: &Name, user: User) {
        let costs = self
            .config
            .own_costs
            .get(&(user.site.clone(), user.workload.clone()))
            .unwrap_or(&self.config.costs);
        let busy = self.moves.get(name).and_then(|moves| moves.last()).is_some_and(|it| it.busy);
        let time = costs.move_time(user.site != self.site.name, busy);
        let due = self.now + micros(time / self.site.speedup);
        let pending = self.moves.get_mut(name).and_then(|moves| moves.last_mut());
        match pending.filter(|pending| pending.token == user.token) {
            Some(Move { due: Some(_), .. }) => {}
            Some(pending) if due > self.now => {
                pending.due = Some(due);
                self.timers.insert((due, Timer::Moved(name.clone(), user.token)));
                self.edit_node(name, |node| node.machine = Machine::Assigning(user));
            }
            _ => self.finish_assign(name, user),
        }
    }

    pub(crate) fn finish_emulated_move(&mut self, name: &Name, token: Token) {
        self.end_move(name, token);
        // With its move gone, the node's next step completes at once.
        self.hooks.touched.insert(Subject::Node(name.clone()));
    }

    pub(crate) fn begin_move(&mut self, name: &Name, account: Account, token: Token) {
        self.tally(account.clone()).moves += 1;
        self.resume_move(name, account, token);
        if let Some([oldest, ..]) =
            self.moves.get(name).filter(|m| m.len() > MOST_MOVES).map(|m| &m[..])
        {
            self.end_move(name, oldest.token);
        }
    }

    pub(crate) fn mark_busy_move(&mut self, name: &Name) {
        self.moves
            .get_mut(name)
            .and_then(|moves| moves.last_mut())
            .into_iter()
            .for_each(|it| it.busy = true);
    }

    pub(crate) fn resume_move(&mut self, name: &Name, account: Account, token: Token) {
        let pending =
            Move { account, token, decided: self.now, fresh: true, busy: false, due: None };
        self.moves.entry(name.clone()).or_default().push(pending);
    }

    /// The holder loses the node before it was ready.
    pub(crate) fn abandon_move(&mut self, name: &Name) {
        let last = self.moves.get(name).and_then(|moves| moves.last());
        let Some(pending) = last.filter(|pending| pending.due.is_none()).cloned() else { return };
        self.end_move(name, pending.token);
        if pending.fresh {
            // It was undone within the step that decided it, so it never happened.
            let tally = self.tally(pending.account);
            tally.moves = tally.moves.saturating_sub(1);
            tally.moves_ended -= 1;
        }
    }

    /// Charges a move the time that it took.
    fn end_move(&mut self, name: &Name, token: Token) {
        let Some(moves) = self.moves.get_mut(name) else { return };
        let Some(ended) = moves.extract_if(.., |pending| pending.token == token).last() else {
            return;
        };
        if moves.is_empty() {
            self.moves.remove(name);
        }
        if let Some(due) = ended.due {
            self.timers.remove(&(due, Timer::Moved(name.clone(), token)));
        }
        let took = seconds(self.now - ended.decided) * self.site.speedup;
        let tally = self.tally(ended.account);
        tally.moves_ended += 1;
        tally.move_seconds += took;
    }
}
