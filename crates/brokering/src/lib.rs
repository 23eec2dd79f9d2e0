//! Usage agreements, the jobs that a site has admitted under them, and a broker's view of the grid.
//!
//! Internal to sublet. Sites, emulated sites and brokers all admit a job by the same function.
//! Nothing here reads a clock: times are microseconds on the caller's own.

mod admission;
mod book;
mod directory;
mod gossip;
mod mesh;
mod news;
mod supervise;
mod view;

pub use admission::{Account, Agreements, Consumer, Refusal, Standing, State, Usage, Use};
pub use book::{Book, Entry, Job, Request, Slot};
pub use directory::{BrokerEntry, Directory};
pub use gossip::{Origin, Rumour};
pub use mesh::{SHORTEST_INTERVAL, monitor_of, neighbours};
pub use news::{Fact, Load, News, Reporter, Version};
pub use supervise::{Action, Limits, supervise};
pub use view::{Candidate, Selector, Shortfall, View};

use sublet_scenario::units::{Micros, Name, micros, seconds};
