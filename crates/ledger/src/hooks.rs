//! Runs of hooks: which are due, and how many at once.
//!
//! Invariant: at most one hook runs for a subject at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_scenario::Hooks;

use crate::context::{Context, Timer};
use crate::pools::Pool;
use crate::{Effect, Micros, Name, Token, User, micros};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
        ["release", "assign", "check", "adopt", "attach", "detach", "create", "destroy"]
            [self as usize]
    }

    /// Whether it makes one of the site's own nodes ready for a holder.
    pub(crate) fn sets_up(self) -> bool {
        matches!(self, Self::Assign | Self::Create)
    }

    pub(crate) fn is_for_drivers(self) -> bool {
        !matches!(self, Self::Adopt | Self::Create | Self::Destroy)
    }

    pub(crate) fn command(self, hooks: &Hooks) -> Option<&Vec<String>> {
        let Hooks { release, assign, check, adopt, attach, detach, create, destroy, .. } = hooks;
        [release, assign, check, adopt, attach, detach, create, destroy][self as usize].as_ref()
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
    /// Empty where the pool has a driver.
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

impl HookRun {
    /// For a node of the site's own, with no user or notice. `None` if the pool has no such hook.
    pub(crate) fn new(
        hook: Hook,
        pool: &Pool,
        owner: &Name,
        node: &Name,
        token: Token,
    ) -> Option<Self> {
        pool.has_hook(hook).then(|| Self {
            subject: Subject::Node(node.clone()),
            hook,
            command: hook.command(&pool.spec.hooks).cloned().unwrap_or_default(),
            timeout: micros(pool.spec.hooks.timeout),
            owner: owner.clone(),
            node: node.clone(),
            pool: pool.name.clone(),
            address: pool.address(node),
            attributes: pool.attributes.clone(),
            user: None,
            token,
            notice: 0,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HookOutcome {
    /// With what it printed.
    Done(String),
    Draining,
    Drifted,
    /// The site's own cluster has started work on a node that was about to be lent.
    InUse,
    Failed(String),
}

impl HookOutcome {
    /// Why a run that is neither done nor allowed more time has failed.
    pub(crate) fn fault(&self, hook: Hook) -> Name {
        let what = match (self, hook) {
            (Self::Failed(why), _) => why,
            (Self::Draining, Hook::Release | Hook::Detach) => "was still draining after the notice",
            (Self::Drifted, Hook::Check) => "found it drifted after each set-up",
            _ => "ended with a status that is not meant for it",
        };
        format!("the {} hook {what}", hook.name()).into()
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
    /// In need of a hook, in the order in which they get one.
    waiting: BTreeMap<Turn, Subject>,
    turns: BTreeMap<Subject, Turn>,
    arrivals: u64,
    running: BTreeMap<Subject, HookRun>,
    /// Hooks that must be run again, but not yet.
    resting: BTreeMap<Subject, Hook>,
}

impl HookQueue {
    pub fn running(&self) -> &BTreeMap<Subject, HookRun> {
        &self.running
    }

    pub fn enqueue(&mut self, hook: Hook, subject: Subject) {
        let urgency = match hook {
            Hook::Detach => Urgency::Detach,
            Hook::Check => Urgency::Check,
            _ => Urgency::HandOver,
        };
        let is_in_line = self.turns.get(&subject).is_some_and(|(before, _)| *before <= urgency);
        if is_in_line || self.resting.get(&subject) == Some(&hook) {
            return;
        }
        self.arrivals += 1;
        if let Some(before) = self.turns.insert(subject.clone(), (urgency, self.arrivals)) {
            self.waiting.remove(&before);
        }
        self.waiting.insert((urgency, self.arrivals), subject);
    }

    /// Checks leave room, so that a round of slow ones cannot hold up a hand-over.
    pub fn next(&mut self, most: usize) -> Option<Subject> {
        let first = self.waiting.first_entry()?;
        let most = if matches!(first.key(), (Urgency::Check, _)) { most.div_ceil(2) } else { most };
        let subject = (self.running.len() < most).then(|| first.remove())?;
        self.turns.remove(&subject);
        Some(subject)
    }

    pub fn start(&mut self, context: &mut Context, run: HookRun) {
        self.resting.remove(&run.subject);
        self.running.insert(run.subject.clone(), run.clone());
        context.output.effects.push(Effect::RunHook(run.into()));
    }

    pub fn finish(&mut self, context: &mut Context, subject: Subject) -> Option<HookRun> {
        let run = self.running.remove(&subject);
        context.touched.insert(subject);
        run
    }

    pub fn rest(&mut self, context: &mut Context, run: &HookRun, until: Micros) {
        context.timers.insert((until, Timer::Retry(run.subject.clone())));
        self.resting.insert(run.subject.clone(), run.hook);
    }

    /// Gives the hook that was resting.
    pub fn wake(&mut self, context: &mut Context, subject: &Subject) -> Option<Hook> {
        context.touched.insert(subject.clone());
        self.resting.remove(subject)
    }
}
