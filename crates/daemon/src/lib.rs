//! The daemons: gRPC, disk, clocks and hooks around the pure crates.
//!
//! Internal to sublet. Each service has a folder or file of its own, over one `server` and one
//! `store`.

mod agent;
mod broker;
mod certs;
mod command;
mod dashboard;
mod error;
mod machines;
mod market;
mod member;
mod node_lock;
mod registry;
mod server;
mod site;
mod standby;
mod store;
mod supervisor;

pub use agent::{AgentDaemon, AgentOptions};
pub use broker::{BrokerOptions, serve_broker};
pub use certs::{identities_of, issue_certificates, revoke_certificates};
pub use dashboard::Dashboard;
pub use error::{Error, machine_fault_in};
pub use machines::Machines;
pub use market::{MarketDaemon, MarketOptions};
pub use registry::serve_registry;
pub use server::{Listener, Network};
pub use site::{SiteDaemon, SiteOptions, store_history};
pub use store::etcd::{Etcd, EtcdAddress};
pub use store::{Backup, Place, back_up, save_backup};
pub use supervisor::{SupervisorOptions, run_supervisor};
