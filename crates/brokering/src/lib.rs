//! Usage agreements, the jobs that a site has admitted under them, and a broker's view of the grid.
//!
//! Internal to sublet. Sites, emulated sites and brokers all admit a job by the same function.
//! Nothing here reads a clock: times are microseconds on the caller's own.

mod admission;
mod book;
mod directory;
mod gossip;
mod inquiry;
mod line;
mod logs;
mod mesh;
mod news;
mod replay;
mod room;
mod supervise;
mod view;

pub use admission::{Account, Agreements, Consumer, Refusal, Standing, State, Usage, Use};
pub use book::{
    Absence, Book, Claim, Contest, Ending, Entry, Job, JobKey, LONGEST_NOTE, LONGEST_WAIT, Phase,
    Slot, Submission, Tally,
};
pub use directory::{BrokerEntry, Directory};
pub use gossip::{Origin, Rumour};
pub use inquiry::{Inquiry, Step, witnesses};
pub use line::{Dispatch, Line, Waiting};
pub use logs::{Logs, Played, jobs_of};
pub use mesh::{SHORTEST_INTERVAL, leader_of, monitor_of, neighbours};
pub use news::{Backlog, Fact, Load, News, Reporter, Version};
pub use replay::Replay;
pub use room::{DEFAULT_POOL, Fit, Machine, Nodes, Outlook, Request, Room};
pub use supervise::{Action, Limits, supervise};
pub use view::{Candidate, Prospect, Selector, Shortfall, View};

use sublet_scenario::units::{Micros, Name, micros, seconds};
