//! Lending the machine, and bringing it home. One move is made at a time.

use std::time::{Duration, Instant};

use sublet_ledger::{Micros, Token};
use sublet_managers::Outcome;
use tokio::time::timeout;

use super::machine::Machine;
use super::record::{Guest, Place, Record};
use crate::site::{boot_id, system_time};

/// A controller that is down must not keep a guest on the machine.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
/// A controller that crashes may forget that the node is away.
const REMIND_EVERY: Duration = Duration::from_secs(20);

pub(super) enum Refusal {
    /// This token has come since.
    Outdated(Token),
    Failed(String),
}

impl From<String> for Refusal {
    fn from(fault: String) -> Self {
        Self::Failed(fault)
    }
}

pub(super) fn now() -> Micros {
    system_time().max(0) as Micros
}

async fn in_time<T>(call: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let answer = timeout(CONTROLLER_PATIENCE, call).await;
    answer.unwrap_or_else(|_| Err("its own cluster's controller does not answer".into()))
}

pub(super) struct Mover<'a> {
    pub machine: &'a Machine,
    pub record: &'a mut Record,
}

impl Mover<'_> {
    fn store(&mut self, place: Place) -> Outcome<()> {
        let (mut after, data) = (self.record.clone(), &self.machine.data);
        after.place = place;
        after.store(data).map_err(|error| format!("{}: {error}", data.display()))?;
        *self.record = after;
        Ok(())
    }

    /// Says whether it went. It stays if its own cluster cannot spare it.
    pub async fn join(&mut self, guest: Guest, stay: Micros) -> Result<bool, Refusal> {
        let (Machine { manager, node, .. }, until) = (self.machine, now() + stay);
        if let Some(later) = self.record.bars_joining(guest.token) {
            return Err(Refusal::Outdated(later));
        }
        if !self.machine.has_lost_its_guest() && self.extend(guest.token, stay)? {
            return Ok(true);
        }
        self.return_from_guest().await?;
        // This token stays good, so that the owner can repair a stay that broke off.
        self.record.spent = self.record.spent.max(guest.token.saturating_sub(1));
        self.store(Place::Withdrawn)?;
        in_time(manager.withdraw(node)).await?;
        let state = in_time(manager.node(node)).await?;
        if !state.is_some_and(|it| it.is_withdrawn && !it.has_work && it.fault.is_none()) {
            self.go_home().await?;
            return Ok(false);
        }
        self.store(Place::Between(guest.clone()))?;
        self.machine.go_to(&guest).await?;
        tracing::info!(
            site = guest.site,
            workload = guest.workload,
            token = guest.token,
            "joined a guest"
        );
        self.store(Place::Away { guest, until, boot: boot_id() })?;
        Ok(true)
    }

    /// Says whether that guest has the machine.
    pub fn extend(&mut self, token: Token, stay: Micros) -> Outcome<bool> {
        match self.record.place.clone() {
            Place::Away { guest, until, boot } if guest.token == token => self
                .store(Place::Away { guest, until: until.max(now() + stay), boot })
                .map(|()| true),
            _ => Ok(false),
        }
    }

    pub async fn come_home(&mut self, token: Token) -> Result<(), Refusal> {
        if let Some(later) = self.record.bars_coming_home(token) {
            return Err(Refusal::Outdated(later));
        }
        self.record.spent = self.record.spent.max(token);
        Ok(self.go_home().await?)
    }

    async fn return_from_guest(&mut self) -> Outcome<()> {
        let Some(guest) = self.record.place.guest().cloned() else { return Ok(()) };
        // A full disk is no reason to keep a guest.
        self.record.place = Place::Between(guest.clone());
        _ = self.record.store(&self.machine.data);
        self.machine.return_from(&guest).await?;
        tracing::info!(site = guest.site, token = guest.token, "came home");
        self.store(Place::Withdrawn)
    }

    async fn go_home(&mut self) -> Outcome<()> {
        self.return_from_guest().await?;
        in_time(self.machine.manager.restore(&self.machine.node)).await?;
        self.store(Place::Home)
    }

    /// What it does unasked: it ends a stay that is over, and undoes a move that broke off.
    pub async fn tend(&mut self, reminded: &mut Instant) -> Outcome<()> {
        let reason = match &self.record.place {
            Place::Home => return Ok(()),
            Place::Withdrawn | Place::Between(_) => return self.go_home().await,
            Place::Away { boot, .. } if *boot != boot_id() => "the machine has restarted",
            Place::Away { until, .. } if *until <= now() => "its lease has run out unheard",
            _ if self.machine.has_lost_its_guest() => "the guest's daemons have died",
            _ if reminded.elapsed() < REMIND_EVERY => return Ok(()),
            _ => {
                *reminded = Instant::now();
                return in_time(self.machine.manager.withdraw(&self.machine.node)).await;
            }
        };
        tracing::warn!("it goes home by itself, since {reason}");
        self.go_home().await
    }
}
