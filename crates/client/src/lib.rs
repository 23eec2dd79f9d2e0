//! A typed client for sublet's daemons.
//!
//! ```no_run
//! # async fn example() -> Result<(), sublet_client::Error> {
//! let site = sublet_client::Site::connect(&"127.0.0.1:7101".parse()?, None).await?;
//! let reply = site.set_demand("shop", 4).await?;
//! println!("{:?}", reply.status);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod address;
mod agent;
mod broker;
mod connections;
mod error;
mod grid;
mod identity;
mod job_wire;
mod jobs;
mod market;
mod registry;
mod site;
mod tls;
mod wire;

pub use address::Address;
pub use broker::Broker;
pub use error::Error;
pub use grid::{Grid, GridOptions, Placement};
pub use identity::Identity;
pub use jobs::Jobs;
pub use market::Market;
pub use registry::Registry;
pub use site::Site;
pub use sublet_proto::v1;
pub use tls::Tls;

/// What sublet's own daemons share with this client. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::address::{dialled, endpoint};
    pub use crate::agent::Agent;
    pub use crate::connections::Connections;
    pub use crate::error::root_cause;
    pub use crate::identity::{
        ANY_SITE, BROKER, MARKET, REGISTRY, agent_name, identity_of, server_name,
    };
    pub use crate::job_wire::*;
    pub use crate::tls::{FILES, REVOKED, fingerprint_of, read_list};
    pub use crate::wire::*;
}
