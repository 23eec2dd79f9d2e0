//! The site's own nodes that a home workload's jobs are still on, though it has lost them.
//!
//! They are not stored, since no hook stands behind them: after a restart the workload is told that
//! the nodes are gone.

use std::collections::BTreeMap;

use crate::context::{Context, Timer};
use crate::{Micros, Name, Token};

#[derive(Debug, Clone)]
pub(crate) struct Drain {
    pub workload: Name,
    /// Under which it held the node.
    pub token: Token,
}

/// By node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Drains(BTreeMap<Name, Drain>);

impl std::ops::Deref for Drains {
    type Target = BTreeMap<Name, Drain>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drains {
    pub fn begin(&mut self, context: &mut Context, node: &Name, drain: Drain, until: Micros) {
        context.timers.insert((until, Timer::Drained(drain.token)));
        self.0.insert(node.clone(), drain);
    }

    /// Gives their nodes.
    pub fn end(&mut self, is_over: impl Fn(&Name, &Drain) -> bool) -> Vec<Name> {
        self.0.extract_if(.., |node, drain| is_over(node, drain)).map(|(node, _)| node).collect()
    }
}
