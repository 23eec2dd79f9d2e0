//! A batch cluster: one workload's queue and scheduler, on the nodes that its site gives it.
//!
//! Internal to sublet. The simulator, virtual runs and the testbed all drive the same [`Cluster`]. It
//! is told which nodes it has, and says what it needs. At each instant a driver does this:
//!
//! 1. [`Cluster::advance`], which ends and submits jobs.
//! 2. While [`Cluster::next_need`] gives one: tell the site, and apply the nodes that it gives or takes.
//! 3. [`Cluster::schedule`], and if that did anything, step 2 again.

mod cluster;
mod demand;
mod jobs;
mod layout;
mod machines;
mod queue;
mod record;

pub use cluster::{Cluster, Holding};
pub use demand::{Busy, Reach, cpus_taken};
pub use jobs::{Job, Jobs, TooLarge};
pub use layout::{Layout, NodeId};
pub use record::{Finish, JobRun, Record};
