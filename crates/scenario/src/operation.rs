//! What only a daemon reads: its timing, and the commands that hand real machines over.

use std::collections::BTreeMap;

use serde::Serialize;

const MISSED_POLLS: f64 = 10.0;
const SHORTEST_STALE: f64 = 3.0;

/// How a site's daemon runs. Times are real seconds, whatever the speed-up.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Daemon {
    /// How long after a term the owner waits for a silent borrower.
    pub grace: f64,
    /// A pool lends nothing while one of its demand reports is older than this.
    pub stale_after: Option<f64>,
    /// The highest priority that each of these peers may claim.
    pub priority_caps: BTreeMap<String, u32>,
    /// The most hooks that run at once.
    pub parallel_hooks: u32,
    /// How many decisions the audit log keeps.
    pub audit_entries: u32,
    /// The time between runs of a workload's `demand_command`.
    pub poll_every: f64,
    /// The most bytes that the site's history takes in its store.
    pub history_size: u64,
    /// The sites and identities that may read that history, beside the site's own and operators.
    pub share_history: Vec<String>,
    /// The file says `stale_after = "none"`, so not even demand that is polled goes stale.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_never_stale: bool,
}

impl Daemon {
    /// The age at which a report is too old to lend on, which depends on whether the daemon fetches it.
    #[doc(hidden)]
    pub fn stale_limit(&self, is_polled: bool) -> Option<f64> {
        let usual = (MISSED_POLLS * self.poll_every).max(SHORTEST_STALE);
        self.stale_after.or((is_polled && !self.is_never_stale).then_some(usual))
    }
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            grace: 30.0,
            stale_after: None,
            priority_caps: BTreeMap::new(),
            parallel_hooks: 16,
            audit_entries: 100_000,
            poll_every: 30.0,
            history_size: 512 << 20,
            share_history: Vec::new(),
            is_never_stale: false,
        }
    }
}

/// The commands that act on nodes, each a program and its arguments. Times are real seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hooks {
    /// Cuts a holder's access to a node.
    pub release: Option<Vec<String>>,
    /// Sets a node up for a holder.
    pub assign: Option<Vec<String>>,
    /// Says whether a node is as the record has it.
    pub check: Option<Vec<String>>,
    /// Says who holds a node that the daemon sees for the first time.
    pub adopt: Option<Vec<String>>,
    /// Adds a borrowed node to the site's workload manager.
    pub attach: Option<Vec<String>>,
    /// Takes a borrowed node out of the site's workload manager.
    pub detach: Option<Vec<String>>,
    /// Makes a node of an elastic pool.
    pub create: Option<Vec<String>>,
    /// Does away with one.
    pub destroy: Option<Vec<String>>,
    /// How long one run of a hook may take.
    pub timeout: f64,
    /// How long `release` and `detach` may answer that they are still draining.
    pub notice: f64,
    /// The time between checks of a node.
    pub check_every: f64,
    /// What takes the place of the commands.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<crate::Driver>,
}

impl Hooks {
    #[doc(hidden)]
    pub fn has_commands(&self) -> bool {
        let Self { release, assign, check, adopt, attach, detach, create, destroy, .. } = self;
        [release, assign, check, adopt, attach, detach, create, destroy]
            .into_iter()
            .any(Option::is_some)
    }
}

impl Default for Hooks {
    fn default() -> Self {
        Self {
            release: None,
            assign: None,
            check: None,
            adopt: None,
            attach: None,
            detach: None,
            create: None,
            destroy: None,
            timeout: 300.0,
            notice: 3600.0,
            check_every: 300.0,
            driver: None,
        }
    }
}
