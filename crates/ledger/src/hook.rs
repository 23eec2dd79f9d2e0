//! Runs of hooks: which are due, how many at once, and what their outcomes mean.
//!
//! Invariant: at most one hook runs for a node at a time, and its step is stored before it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_scenario::Hooks;

use crate::ledger::Timer;
use crate::tenancy::LeaseId;
use crate::{Borrowed, Effect, Ledger, Micros, Name, Token, User, micros};

/// How long a lender is passed over after one of its nodes could not be attached.
const SHUN: Micros = 60_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Release,
    Assign,
    Check,
    Adopt,
    Attach,
    Detach,
    Create,
    Destroy,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Assign => "assign",
            Self::Check => "check",
            Self::Adopt => "adopt",
            Self::Attach => "attach",
            Self::Detach => "detach",
            Self::Create => "create",
            Self::Destroy => "destroy",
        }
    }

    fn command(self, hooks: &Hooks) -> Option<&Vec<String>> {
        match self {
            Self::Release => &hooks.release,
            Self::Assign => &hooks.assign,
            Self::Check => &hooks.check,
            Self::Adopt => &hooks.adopt,
            Self::Attach => &hooks.attach,
            Self::Detach => &hooks.detach,
            Self::Create => &hooks.create,
            Self::Destroy => &hooks.destroy,
        }
        .as_ref()
    }
}

/// What a hook acts on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node(Name),
    Borrowed(Name, Token),
}

#[derive(Debug, Clone)]
pub struct HookRun {
    pub subject: Subject,
    pub hook: Hook,
    pub command: Vec<String>,
    pub timeout: Micros,
    pub owner: Name,
    pub node: Name,
    pub pool: Name,
    pub address: Name,
    pub attributes: Arc<BTreeMap<String, String>>,
    /// Who gains, loses or should have access.
    pub user: Option<User>,
    /// The node's latest token.
    pub token: Token,
    /// What is left of the notice for draining.
    pub notice: Micros,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HookOutcome {
    /// With what it printed.
    Done(String),
    Draining,
    Drifted,
    Failed(String),
}

impl HookOutcome {
    /// Why a run that is neither done nor allowed more time has failed.
    pub(crate) fn fault(&self, hook: Hook) -> String {
        let what = match self {
            Self::Failed(why) => why,
            Self::Draining if matches!(hook, Hook::Release | Hook::Detach) => {
                "was still draining after the notice"
            }
            Self::Drifted if hook == Hook::Check => "found it drifted after each set-up",
            _ => "ended with a status that is not meant for it",
        };
        format!("the {} hook {what}", hook.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// A lease is running out.
    Detach,
    HandOver,
    Check,
}

/// First by urgency, then by arrival, so that no node waits for ever behind the others.
type Turn = (Urgency, u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct HookQueue {
    /// Changed since they were last compared with their machines.
    pub touched: BTreeSet<Subject>,
    /// In need of a hook, in the order in which they get one.
    waiting: BTreeMap<Turn, Subject>,
    turns: BTreeMap<Subject, Turn>,
    arrivals: u64,
    /// By lender and node: an old lease is being detached, so a new one's attach is `held_back`.
    pub detaching: BTreeSet<(Name, Name)>,
    held_back: BTreeSet<Subject>,
    running: BTreeMap<Subject, HookRun>,
    /// Still draining, and not yet due to be asked again.
    resting: BTreeSet<Subject>,
    pub checks_due: BTreeSet<Name>,
}

impl HookQueue {
    pub fn wake(&mut self, subject: Subject) {
        self.resting.remove(&subject);
        self.touched.insert(subject);
    }

    pub fn is_running(&self, subject: &Subject) -> bool {
        self.running.contains_key(subject)
    }

    pub fn enqueue(&mut self, hook: Hook, subject: Subject) {
        let urgency = match hook {
            Hook::Detach => Urgency::Detach,
            Hook::Check => Urgency::Check,
            _ => Urgency::HandOver,
        };
        let rests = matches!(hook, Hook::Release | Hook::Detach) && self.resting.contains(&subject);
        if rests || self.turns.get(&subject).is_some_and(|turn| turn.0 <= urgency) {
            return;
        }
        self.arrivals += 1;
        if let Some(before) = self.turns.insert(subject.clone(), (urgency, self.arrivals)) {
            self.waiting.remove(&before);
        }
        self.waiting.insert((urgency, self.arrivals), subject);
    }

    /// Checks leave room, so that a round of slow ones cannot hold up a hand-over.
    fn next(&mut self, most: usize) -> Option<Subject> {
        let first = self.waiting.first_entry()?;
        let most = if first.key().0 == Urgency::Check { most.div_ceil(2) } else { most };
        let subject = (self.running.len() < most).then(|| first.remove())?;
        self.turns.remove(&subject);
        Some(subject)
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }
}

impl Ledger {
    pub(crate) fn has_hook(&self, pool: &Name, hook: Hook) -> bool {
        let hooks = self.pools.get(pool).map(|pool| &pool.spec.hooks);
        !self.site.observing && hooks.and_then(|hooks| hook.command(hooks)).is_some()
    }

    /// Takes every step that needs no hook, and starts as many hooks as may run.
    pub(crate) fn follow_record(&mut self) {
        let most = self.config.site.daemon.parallel_hooks as usize;
        loop {
            while let Some(subject) = self.hooks.touched.pop_first() {
                match subject {
                    _ if self.hooks.is_running(&subject) => {}
                    Subject::Node(name) => self.advance_node(&name),
                    Subject::Borrowed(lender, token) => self.advance_tenancy(&(lender, token)),
                }
            }
            let Some(subject) = self.hooks.next(most) else { return };
            let run = match &subject {
                _ if self.hooks.is_running(&subject) => None,
                Subject::Node(name) => self.begin_node_hook(name),
                Subject::Borrowed(lender, token) => {
                    self.begin_tenancy_hook(&(lender.clone(), *token))
                }
            };
            if let Some(run) = run {
                self.hooks.running.insert(subject, run.clone());
                self.output.effects.push(Effect::RunHook(run.into()));
            }
        }
    }

    /// The command of a hook, its timeout, and what is left of a notice given at `since`.
    pub(crate) fn hook_terms(
        &self,
        pool: &Name,
        hook: Hook,
        since: Option<Micros>,
    ) -> Option<(Vec<String>, Micros, Micros)> {
        let hooks = &self.pools.get(pool).filter(|_| self.has_hook(pool, hook))?.spec.hooks;
        let notice =
            since.map_or(0, |since| (since + micros(hooks.notice)).saturating_sub(self.now));
        Some((hook.command(hooks)?.clone(), micros(hooks.timeout), notice))
    }

    pub(crate) fn end_hook(&mut self, subject: Subject, outcome: HookOutcome) {
        let Some(run) = self.hooks.running.remove(&subject) else { return };
        self.hooks.touched.insert(subject.clone());
        if outcome == HookOutcome::Draining && run.notice > 0 {
            // Ask often at first, since most drains are short.
            let whole = self.pools.get(&run.pool).map_or(0, |pool| micros(pool.spec.hooks.notice));
            let pause = (whole.saturating_sub(run.notice) / 4).clamp(200_000, 30_000_000);
            self.timers.insert((self.now + pause.min(run.notice), Timer::Poll(subject.clone())));
            self.hooks.resting.insert(subject);
            return;
        }
        match subject {
            Subject::Node(name) => self.end_node_hook(&name, &run, outcome),
            Subject::Borrowed(lender, token) => {
                self.end_tenancy_hook(&(lender, token), &run, &outcome)
            }
        }
    }

    fn tenancy_step(&self, lease: &Borrowed) -> Option<Hook> {
        if lease.leaving.is_some() {
            lease.attaching.then_some(Hook::Detach)
        } else {
            (lease.is_valid(self.now) && !lease.attached).then_some(Hook::Attach)
        }
    }

    fn advance_tenancy(&mut self, id: &LeaseId) {
        let Some(lease) = self.borrowed.get(id) else { return };
        match self.tenancy_step(lease) {
            Some(Hook::Attach)
                if self.hooks.detaching.contains(&(id.0.clone(), lease.node.clone())) =>
            {
                self.hooks.held_back.insert(Subject::Borrowed(id.0.clone(), id.1));
            }
            Some(hook) if self.has_hook(&lease.pool, hook) => {
                self.hooks.enqueue(hook, Subject::Borrowed(id.0.clone(), id.1));
            }
            Some(hook) => self.set_attached(id, hook == Hook::Attach),
            None => {}
        }
    }

    fn set_attached(&mut self, id: &LeaseId, attached: bool) {
        if !attached {
            self.hooks.touched.append(&mut self.hooks.held_back);
        }
        self.edit_tenancy(id, |lease| (lease.attaching, lease.attached) = (attached, attached));
    }

    fn begin_tenancy_hook(&mut self, id: &LeaseId) -> Option<HookRun> {
        let lease = self.borrowed.get(id)?.clone();
        let hook = self.tenancy_step(&lease)?;
        let (command, timeout, notice) = self.hook_terms(&lease.pool, hook, lease.leaving)?;
        self.edit_tenancy(id, |lease| lease.attaching = true);
        let Borrowed { lender, token, node, pool, address, attributes, workload, .. } = lease;
        Some(HookRun {
            subject: Subject::Borrowed(lender.clone(), token),
            hook,
            command,
            timeout,
            owner: lender,
            node,
            pool,
            address,
            attributes,
            user: Some(User { site: self.site.name.clone(), workload, token }),
            token,
            // No notice reaches past the lease.
            notice: notice.min(lease.stop_at.saturating_sub(self.now)),
        })
    }

    fn end_tenancy_hook(&mut self, id: &LeaseId, run: &HookRun, outcome: &HookOutcome) {
        let Some(lease) = self.borrowed.get(id) else { return };
        if matches!(outcome, HookOutcome::Done(_)) {
            self.log(self.about(lease, run.hook.name(), "the hook succeeded"));
            return self.set_attached(id, run.hook == Hook::Attach);
        }
        let fault = outcome.fault(run.hook);
        self.log(self.about(lease, "fault", &fault));
        if run.hook == Hook::Attach {
            let until = self.now + SHUN;
            self.peers.entry(id.0.clone()).and_modify(|peer| peer.shunned_until = until);
            self.leave(id, &fault);
        } else {
            // The node goes home all the same, where its owner's release cuts this site's access.
            self.set_attached(id, false);
        }
    }
}
