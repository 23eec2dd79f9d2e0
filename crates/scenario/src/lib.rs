//! The scenario file: a federation of sites, their policies and their load.
//!
//! ```
//! let text = r#"
//!     [demand.web]
//!     nodes = [1, 4]
//!     dwell = { exponential = "2m" }
//!     weights = [3, 1]
//!
//!     [[site]]
//!     name = "east"
//!     nodes = 3
//!
//!     [[site.workload]]
//!     name = "shop"
//!     demand = "web"
//! "#;
//! let scenario = sublet_scenario::Loader::new().set("site.east.nodes=4").parse(text, "east.toml")?;
//! assert_eq!(scenario.sites[0].pools[0].nodes.len(), 4);
//! # Ok::<(), sublet_scenario::Error>(())
//! ```
#![warn(missing_docs)]

mod agreement;
mod batch;
mod costs;
mod document;
#[expect(missing_docs, reason = "it is not offered")]
mod driver;
mod error;
mod excerpt;
#[expect(missing_docs, reason = "it is not offered")]
mod experiment;
#[expect(missing_docs, reason = "it is not offered")]
mod fault;
mod grid;
mod hostlist;
pub mod limits;
mod load;
mod loader;
#[expect(missing_docs, reason = "most of it is not offered")]
mod log;
mod market;
mod model;
mod operation;
mod policy;
#[expect(missing_docs, reason = "it is not offered")]
mod policy_keys;
mod read;
#[expect(missing_docs, reason = "it is not offered")]
mod reading;
mod rule;
mod schema;
mod settings;
mod sizing;
mod time;
mod trace;
#[doc(hidden)]
pub mod units;

#[doc(hidden)]
pub use agreement::check_agreements;
pub use agreement::{Agreement, Budget, Limit, parse_share};
pub use batch::{Batch, GuestJobs, QueueOrder, Scheduler};
pub use costs::Costs;
pub use error::Error;
pub use grid::Grid;
pub use loader::Loader;
pub use log::{TracedJob, read_jobs};
pub use market::{Economy, Market, Mechanism};
pub use model::{
    Alignment, Attribute, Demand, Failures, Levels, Maintenance, Pool, Scenario, Site, Trace,
    Workload,
};
pub use operation::{Daemon, Hooks};
pub use policy::{LenderChoice, Policy, Reclaim, Renew, Rules, UnderLoad};
pub use rule::Rule;
pub use settings::{Axis, setting_value, with_settings};
pub use sizing::{Bounds, Disturbance, Link, Network, Queue, Quorum};
pub use time::{Time, format_seconds, parse_seconds};
pub use trace::{Recorded, Recording, Recordings, read_arrivals};
#[doc(hidden)]
pub use {
    driver::{Driver, DriverKind},
    error::{quote, suggest},
    experiment::{Experiment, Stage, Wire, WiredPair, Wiring},
    fault::{Fault, FaultKind},
    hostlist::expand as expand_host_list,
    loader::{read_scenario, read_text},
    log::{JobLog, LoggedJob, PlayedJobs, sacct_command},
    model::{is_address, is_name, is_node_name},
    policy_keys::PolicyKey,
    reading::Reading,
    rule::{Facts, PeerFacts, SiteFacts, WorkloadFacts},
    schema::json_schema,
    trace::{Fetch, Scanned, Shelf, Stepwise, typed_date},
};
