//! How a pool is tied to a Slurm or Kubernetes cluster, and what its machines' agents run.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DriverKind {
    Slurm,
    Kubernetes,
}

/// Paths are relative to the scenario file. Commands are a program and its arguments.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Driver {
    pub kind: DriverKind,
    /// A `slurm.conf` or a kubeconfig. `None` is the one that the cluster's own commands would use.
    pub config: Option<String>,
    pub agent_port: u16,
    /// Has a folder for each site that the machines may join.
    pub guests: String,
    /// The folders of which a guest's Slurm jobs get empty ones of their own.
    pub scratch: Vec<String>,
    /// These two take the machine out of its own cluster, and put it back.
    pub stop: Vec<String>,
    pub start: Vec<String>,
    /// These two run before a guest's stay and after it.
    pub join: Option<Vec<String>>,
    pub leave: Option<Vec<String>>,
}

impl DriverKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slurm => "Slurm",
            Self::Kubernetes => "Kubernetes",
        }
    }
}

impl Driver {
    pub(crate) fn new(kind: DriverKind) -> Self {
        let service = if kind == DriverKind::Slurm { "slurmd" } else { "kubelet" };
        let systemctl = |verb| ["systemctl", verb, service].map(String::from).into();
        Self {
            kind,
            config: None,
            agent_port: 7110,
            guests: "guests".into(),
            scratch: ["/tmp", "/var/tmp", "/dev/shm"].map(String::from).into(),
            stop: systemctl("stop"),
            start: systemctl("start"),
            join: None,
            leave: None,
        }
    }
}
