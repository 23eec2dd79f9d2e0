//! What ties a site to its workload managers: hooks and commands that its operator wrote, or the
//! drivers of Slurm and Kubernetes.

pub(super) mod clusters;
mod ended_jobs;
mod hand_overs;
pub(super) mod hooks;
pub(super) mod polling;
mod stays;
mod surveys;
