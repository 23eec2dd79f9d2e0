//! The network that a testbed puts between this site and its peers. Outside one, there is none.
//!
//! A site delays and loses the calls that it makes, their answers, and the news that it watches. So
//! with the same wire at both ends, each message crosses it once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_ledger::Name;
use sublet_scenario::Wire;
use tokio::sync::watch;
use tonic::Status;

/// tokio's timers may be late by this much, which a speed-up would magnify.
const COARSENESS: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
struct State {
    is_cut_off: bool,
    cuts: BTreeSet<Name>,
    /// In real seconds.
    wires: BTreeMap<Name, Wire>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Wiring(watch::Sender<State>);

impl State {
    fn is_cut(&self, peer: &str) -> bool {
        self.is_cut_off || self.cuts.contains(peer)
    }
}

impl Wiring {
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.0.send_modify(|state| state.is_cut_off = is_cut_off);
    }

    pub fn set(&self, wires: BTreeMap<Name, Wire>, cuts: BTreeSet<Name>) {
        self.0.send_modify(|state| (state.wires, state.cuts) = (wires, cuts));
    }

    pub fn is_cut(&self, peer: &str) -> bool {
        self.0.borrow().is_cut(peer)
    }

    pub fn until_cut(&self, peer: &Name) -> impl Future<Output = ()> + use<> {
        let (mut state, peer) = (self.0.subscribe(), peer.clone());
        async move { _ = state.wait_for(|state| state.is_cut(&peer)).await }
    }

    /// Ends when a message that was sent then has arrived, or fails if it is lost.
    pub async fn cross(&self, peer: &str, sent: Instant) -> Result<(), Status> {
        let Some(wire) = self.0.borrow().wires.get(peer).copied() else { return Ok(()) };
        let mut dice: Xoshiro256PlusPlus = rand::make_rng();
        let seconds = wire.transit(|| dice.random());
        let seconds = seconds.ok_or_else(|| Status::unavailable("a testbed lost the message"))?;
        let arrives = sent + Duration::from_secs_f64(seconds);
        let left = move || arrives.saturating_duration_since(Instant::now());
        if left() > COARSENESS {
            tokio::time::sleep(left() - COARSENESS).await;
        }
        if !left().is_zero() {
            _ = tokio::task::spawn_blocking(move || std::thread::sleep(left())).await;
        }
        Ok(())
    }
}
