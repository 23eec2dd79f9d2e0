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

mod accounts;
mod borrow;
mod command;
mod event;
mod handover;
mod hook;
mod jobs;
mod ledger;
mod lend;
mod market;
mod message;
mod node;
mod obstacle;
mod offers;
mod open;
mod peer;
mod pool;
mod record;
mod rules;
mod settle;
mod sized;
mod tenancy;
mod view;

pub use accounts::{HolderAccount, PeerAccount, WorkloadAccount};
pub use command::{Command, Rejection};
pub use event::{Decision, Effect, Event, Output, Reply};
pub use hook::{Hook, HookOutcome, HookRun, Subject};
pub use ledger::Ledger;
pub use message::{
    Answer, Availability, BATCH, Borrow, Call, Grant, LeaseRef, Offer, Reason, Recall, Renewal,
    Serial, Term, Want, Wants,
};
pub use node::{Holder, Lease, Machine, Node, Outgoing, User};
pub use open::{Config, OpenError, Start, prepare_restored};
pub use record::{Key, Record};
pub use sized::{QueueReport, StepReport};
pub use sublet_scenario::units::{Micros, Name, micros, seconds};
pub use tenancy::Borrowed;
pub use view::{Hindrance, PeerView, WorkloadView};

/// A fencing token. A site never issues one twice, so it also names a lease at its owner.
pub type Token = u64;
