//! One site's nodes and leases, as a state machine: an event and the time in, effects out.
//!
//! Internal to sublet. The daemon and the fault simulation drive the same [`Ledger::step`]. A
//! driver must keep three rules:
//!
//! 1. It stores each [`Output`]'s writes atomically and in order. If `sync` is set, neither that
//!    output's reply and effects nor any later ones go out before the writes are durable.
//!    The exception is an effect that [`Effect::is_only_a_request`], once the first output is durable.
//! 2. Its clock never runs backwards, and it steps again by [`Ledger::next_wake`].
//! 3. It hands an answer or a hook's outcome only to the ledger that asked, never to one that was
//!    opened later.
//!
//! Calls may be lost, repeated, delayed and reordered.
//!
//! Each part keeps its own state, and lends it out only to be read. Only `step`, which routes events,
//! and `settle`, which moves nodes, see more than one part.

mod borrower;
mod command;
mod config;
mod context;
mod demand;
mod entitlement;
mod event;
mod hooks;
mod inventory;
mod job_event;
mod machine;
mod message;
mod owner;
mod peers;
mod pools;
mod refusal;
mod settle;
mod step;
pub mod stored;
mod usage;

pub use borrower::{Borrowed, BorrowedLease};
pub use command::{Command, CommandError, Target};
pub use config::{Config, OpenError, Start};
pub use demand::Workload;
pub use event::{Decision, Effect, Event, Gist, Output, Reply};
pub use hooks::{Hook, HookOutcome, HookRun, Subject};
pub use inventory::Node;
pub use job_event::{JobEvent, JobReply, Sighting};
pub use machine::{Cause, HandOver};
pub use message::*;
pub use owner::{DRIFT, Lent, LentLease};
pub use refusal::Refusal;
pub use step::{Assignment, Ledger};
pub use stored::{Key, Record, Serial, User};
pub use sublet_policy::{Block, Need, Work};
pub use sublet_scenario::units::{Micros, Name, micros, seconds};
pub use sublet_sizing::{QueueReport, StepReport};
pub use usage::PeerAccount;

/// A fencing token. A site never issues one twice, so it also names a lease at its owner.
pub type Token = u64;
pub type Rank = sublet_policy::Rank<Name>;
