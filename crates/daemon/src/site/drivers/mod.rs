//! What ties a site to its workload managers: hooks that hand nodes over, and commands that read demand.

pub(super) mod hooks;
mod node_lock;
pub(super) mod polling;
