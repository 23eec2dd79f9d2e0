//! What a site says and hears over the network: its services, its calls to others, and its metrics.

pub(super) mod claim_service;
pub(super) mod claims;
pub(super) mod gauges;
mod history_service;
pub(super) mod job_service;
mod jobs;
pub(super) mod links;
pub(super) mod membership;
pub(super) mod peer_service;
pub(super) mod service;
mod testbed_service;
pub(super) mod trading;
mod views;
mod watch;
mod wire;
mod wiring;
