//! What a site says and hears over the network: its services, its calls to others, and its metrics.

pub(super) mod gauges;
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
