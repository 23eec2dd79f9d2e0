//! How the services of a standing testbed are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Registry,
    Site,
    Broker,
    Market,
    Dashboard,
}

#[derive(Debug, Clone)]
pub struct ServiceStatus {
    pub name: String,
    pub role: Role,
    pub address: String,
    /// The error says why it is not healthy.
    pub health: Result<(), String>,
}

#[derive(Debug, Clone)]
pub struct TestbedStatus {
    /// Whether it runs as local processes, and not in containers.
    pub processes: bool,
    /// Whether its sites only observe.
    pub observes: bool,
    /// The folder of an operator's certificates.
    pub tls: PathBuf,
    pub services: Vec<ServiceStatus>,
}

impl TestbedStatus {
    pub fn is_healthy(&self) -> bool {
        self.services.iter().all(|service| service.health.is_ok())
    }
}
