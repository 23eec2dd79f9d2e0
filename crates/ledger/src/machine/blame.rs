//! Tells a bad node from a cause that all nodes share.
//!
//! A hook that fails on several nodes in a row, and works on none between, is itself to blame. That
//! is an *outage*. It takes no more nodes out of service, and it ends when the hook next works.

use std::collections::{BTreeMap, BTreeSet};

use crate::context::{Context, Timer};
use crate::{Decision, Hook, HookRun, Micros, Name, Refusal};

/// The nodes on which a hook must fail to be blamed: for one workload, or for anyone.
const NODES_FOR_ONE: usize = 2;
const NODES_FOR_ALL: usize = 3;
const FIRST_PAUSE: Micros = 2_000_000;
const LONGEST_PAUSE: Micros = 300_000_000;
/// Failures are forgotten when there has been none for this long.
const MEMORY: Micros = 3_600_000_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub pool: Name,
    pub hook: Hook,
    /// Its site and name, if the hook fails for just one.
    pub workload: Option<(Name, Name)>,
}

/// Failures with no success between them.
#[derive(Debug, Clone, Default)]
struct Streak {
    nodes: BTreeSet<Name>,
    /// The latest fault, once the cause is blamed.
    outage: Option<Name>,
    pause: Micros,
    retry_at: Micros,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Verdict {
    pub is_outage: bool,
    /// Whether this is the node's first failure since the hook last worked anywhere.
    pub is_strike: bool,
    pub retry_at: Micros,
    /// The nodes that failed before it was known to be an outage.
    pub cleared: BTreeSet<Name>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Blame(BTreeMap<Cause, Streak>);

/// The narrowest first.
fn causes(run: &HookRun) -> impl Iterator<Item = Cause> {
    let user = run.user.as_ref().filter(|_| matches!(run.hook, Hook::Assign | Hook::Release));
    let one = user.map(|user| Some((user.site.clone(), user.workload.clone())));
    let cause = |workload| Cause { pool: run.pool.clone(), hook: run.hook, workload };
    one.into_iter().chain([None]).map(cause)
}

fn decision(action: &str, cause: &Cause, reason: String) -> Decision {
    let workload = cause.workload.as_ref().map(|(site, name)| format!("{site}/{name}"));
    Decision { workload, ..Decision::new(action, reason) }
}

impl Blame {
    /// `is_last` if the pool has no other node in service, which nothing shared may take out.
    pub fn failed(
        &mut self,
        context: &mut Context,
        run: &HookRun,
        fault: &Name,
        is_last: bool,
    ) -> Verdict {
        let now = context.now;
        let is_for_guest = run.user.as_ref().is_some_and(|user| user.site != context.site.name);
        let mut verdict = Verdict::default();
        for cause in causes(run) {
            let streak = self.0.entry(cause.clone()).or_default();
            verdict.is_strike |= streak.nodes.insert(run.node.clone());
            if streak.retry_at <= now {
                streak.pause = (2 * streak.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                streak.retry_at = now + streak.pause;
                context.timers.insert((streak.retry_at, Timer::Settle));
                context.timers.insert((streak.retry_at + MEMORY, Timer::Settle));
            }
            verdict.retry_at = streak.retry_at;
            let needed = match (&cause.workload, is_last) {
                (Some(_), true) if is_for_guest && run.hook == Hook::Assign => 1,
                (Some(_), _) | (None, true) => NODES_FOR_ONE,
                (None, false) => NODES_FOR_ALL,
            };
            if streak.outage.is_some() || streak.nodes.len() >= needed {
                if streak.outage.replace(fault.clone()).is_none() {
                    let reason = format!("in the pool {}, on node after node, {fault}", cause.pool);
                    context.log(decision("outage", &cause, reason));
                    verdict.cleared = streak.nodes.clone();
                }
                verdict.is_outage = true;
                break;
            }
        }
        verdict
    }

    pub fn succeeded(&mut self, context: &mut Context, run: &HookRun) {
        for cause in causes(run) {
            if self.0.remove(&cause).is_some_and(|streak| streak.outage.is_some()) {
                let reason = format!("the {} hook works again in {}", run.hook.name(), run.pool);
                context.log(decision("outage-over", &cause, reason));
            }
        }
    }

    pub fn forget_old(&mut self, now: Micros) {
        self.0.retain(|_, streak| now < streak.retry_at + MEMORY);
    }

    pub fn forget(&mut self, is_over: impl Fn(&Cause) -> bool) {
        self.0.retain(|cause, _| !is_over(cause));
    }

    /// Each with its latest fault.
    pub fn outages(&self) -> impl Iterator<Item = (&Cause, &Name)> {
        self.0.iter().filter_map(|(cause, streak)| Some((cause, streak.outage.as_ref()?)))
    }

    /// Whether the pool may lend to this guest or, with none, to anyone.
    pub fn may_lend(
        &self,
        pool: &Name,
        guest: Option<(&Name, &Name)>,
        now: Micros,
    ) -> Result<(), Refusal> {
        let stops = |(cause, streak): &(&Cause, &Streak)| {
            let lasts = match cause.hook {
                Hook::Check | Hook::Release => true,
                // Only another loan may show that these work again.
                hook if hook.sets_up() => now < streak.retry_at,
                _ => false,
            };
            let workload = cause.workload.as_ref().map(|(site, name)| (site, name));
            streak.outage.is_some() && lasts && cause.pool == *pool && workload == guest
        };
        self.0.iter().find(stops).map_or(Ok(()), |(cause, _)| Err(Refusal::Outage(cause.hook)))
    }
}
