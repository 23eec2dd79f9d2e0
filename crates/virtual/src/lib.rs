//! A federation of real ledgers in virtual time.
//!
//! Internal to sublet. A [`World`] drives each site's ledger, and the market's exchange, as their
//! daemons do. Clocks, disks, networks and machines are simulated, with every delay and fault drawn
//! from one seed. An [`Inspector`] watches from outside, and [`faults`] throws faults at a random world.

mod bug;
pub mod faults;
mod inspector;
mod world;

pub use bug::Bug;
pub use inspector::Inspector;
pub use world::{Backup, News, Origin, Weather, World};
