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

#[derive(Debug, Clone, Default)]
pub(crate) struct HookQueue {
    /// Changed since they were last compared with their machines.
    pub touched: BTreeSet<Subject>,
    /// In need of a hook. Those that need only a check come last.
    waiting: BTreeSet<(bool, Subject)>,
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
        if !(matches!(hook, Hook::Release | Hook::Detach) && self.resting.contains(&subject)) {
            self.waiting.insert((hook == Hook::Check, subject));
        }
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
            // Checks leave room, so that a round of slow ones cannot hold up a hand-over.
            let fits = |(check, _): &(bool, Subject)| {
                self.hooks.running() < if *check { most.div_ceil(2) } else { most }
            };
            if !self.hooks.waiting.first().is_some_and(fits) {
                return;
            }
            let Some((_, subject)) = self.hooks.waiting.pop_first() else { return };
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
            Some(hook) if self.has_hook(&lease.pool, hook) => {
                self.hooks.enqueue(hook, Subject::Borrowed(id.0.clone(), id.1));
            }
            Some(hook) => self.set_attached(id, hook == Hook::Attach),
            None => {}
        }
    }

    fn set_attached(&mut self, id: &LeaseId, attached: bool) {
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
