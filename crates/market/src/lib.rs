//! Auctions, a bank and commodity prices.
//!
//! Internal to sublet. [`Exchange`] is the market as a state machine, which its daemon and the simulator
//! both drive. Nothing here reads a clock: a search is told by its caller when to stop.

pub mod auction;
mod bid;
mod clearing;
mod delivery;
pub mod economy;
mod exchange;
mod linear;
mod orders;
mod own_bids;
mod prices;

pub use bid::{Bid, BidError, Bundle, Order, State};
pub use clearing::OnSale;
pub use delivery::{Holding, Position, Ticket};
pub use exchange::{Account, Exchange, PricePoint, Record};
pub use sublet_policy::{Limit, Offer, Shortage};

use sublet_scenario::units::{Micros, micros};

#[cfg(test)]
mod tests;
