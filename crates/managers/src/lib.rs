//! Workload managers: Slurm and Kubernetes, behind one trait.
//!
//! Internal to sublet. A cluster keeps all of its own nodes in service, whichever workload a site's
//! record gives them to. sublet touches one only to lend it, under a mark of its own, and never
//! undoes anyone else's mark. So a cluster runs as before when sublet is not there.

mod demand;
mod enclosure;
pub mod findings;
mod kubernetes;
mod slurm;
mod survey;

use std::path::Path;
use std::sync::Arc;

use sublet_proto::v1::{EndedJob, Finding};
use sublet_scenario::{Driver, DriverKind};

pub use demand::{Assessment, Borrowed, Offer, Queue};
pub use enclosure::{enclosed, path_with_daemons};
pub use kubernetes::registration_taints;
pub use slurm::{Slurm, guest_partition, registration};
pub use survey::{Brokered, NodeState, Running, Scope, Survey, Waiting};

/// What went wrong, in words for an operator. The same call may work later.
pub type Outcome<T> = Result<T, String>;

/// Every change is safe to repeat.
#[async_trait::async_trait]
pub trait Manager: Send + Sync {
    /// What the cluster calls a borrowed node, so that a peer can never name one of its own.
    fn borrowed_name(&self, owner: &str, node: &str) -> String;

    async fn survey(&self, scope: &Scope) -> Outcome<Survey>;

    /// The jobs that were submitted with an id of sublet's, with those that have lately ended.
    async fn brokered(&self) -> Outcome<Vec<Brokered>>;

    /// The jobs of the scope's workloads that ran and have ended, for as long as the cluster remembers them.
    async fn ended(&self, scope: &Scope) -> Outcome<Vec<EndedJob>>;

    /// `None` if the cluster does not know it.
    async fn node(&self, name: &str) -> Outcome<Option<NodeState>>;

    /// No more work starts on the node. What runs there goes on.
    async fn withdraw(&self, name: &str) -> Outcome<()>;

    /// Undoes `withdraw`, and nothing else.
    async fn restore(&self, name: &str) -> Outcome<()>;

    /// Opens a borrowed node to a workload. It fails until the node has registered.
    async fn admit(&self, name: &str, workload: &str, address: Option<&str>) -> Outcome<()>;

    /// Moves off a withdrawn node what can be moved with no loss.
    async fn ask_to_leave(&self, name: &str) -> Outcome<()>;

    /// Puts the work on a borrowed node back in the queue, and forgets the node.
    async fn remove(&self, name: &str) -> Outcome<()>;

    /// Lets waiting jobs start on borrowed nodes, or no longer.
    async fn offer(&self, offers: &[Offer<'_>]) -> Outcome<()>;

    /// What `sublet doctor` says of the cluster.
    async fn examine(&self, scope: &Scope) -> Vec<Finding>;
}

/// It connects to nothing yet. `folder` is the scenario file's.
pub fn manager(driver: &Driver, folder: &Path) -> Arc<dyn Manager> {
    let config = driver.config.as_ref().map(|path| folder.join(path));
    match driver.kind {
        DriverKind::Slurm => Arc::new(Slurm::new(config)),
        DriverKind::Kubernetes => Arc::new(kubernetes::Kubernetes::new(config)),
    }
}
