//! What the hooks have made of one machine, and what to do when they fail.

mod blame;
mod drains;
mod hand_over;
mod health;

pub(crate) use blame::Blame;
pub use blame::Cause;
pub(crate) use drains::{Drain, Drains};
pub use hand_over::HandOver;
pub(crate) use hand_over::Progress;
pub(crate) use health::{Fault, Health};
