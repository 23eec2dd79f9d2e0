//! The site's clock. It ignores steps of the wall clock, and runs on while the daemon is down.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use sublet_ledger::Micros;

use crate::standby::Succession;

#[cfg(target_os = "linux")]
const SOURCE: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SOURCE: ClockId = ClockId::Monotonic;

#[derive(Debug, Clone)]
pub(in crate::site) struct Clock {
    offset: i64,
    skew: Arc<RwLock<Skew>>,
}

/// Only a testbed makes a clock run fast or slow.
#[derive(Debug, Default)]
struct Skew {
    rate: f64,
    /// What it had gained by the system's time `since`.
    gained: i64,
    since: i64,
}

impl Skew {
    fn gained_by(&self, time: i64) -> i64 {
        self.gained + ((time - self.since) as f64 * self.rate) as i64
    }
}

pub(crate) fn system_time() -> i64 {
    let time = clock_gettime(SOURCE);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

pub(crate) fn boot_id() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
}

/// Stored with every commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::site) struct Reading {
    /// `None` where the system has no such id, so that every start counts as a reboot.
    boot: Option<String>,
    offset: i64,
    pub time: Micros,
}

impl Clock {
    /// Goes on from the last reading. After a reboot it has no way to count the time since then.
    pub fn resume(last: Option<Reading>) -> (Self, Reading, bool) {
        let boot = boot_id();
        let same_boot = |last: &&Reading| {
            boot.is_some() && last.boot == boot && Self::new(last.offset).now() >= last.time
        };
        let time = last.as_ref().map_or(0, |last| last.time);
        let kept = last.as_ref().filter(same_boot).map(|last| last.offset);
        let offset = kept.unwrap_or_else(|| time as i64 - system_time());
        (Self::new(offset), Reading { boot, offset, time }, last.is_some() && kept.is_none())
    }

    fn new(offset: i64) -> Self {
        Self { offset, skew: Arc::default() }
    }

    pub fn now(&self) -> Micros {
        let skew = self.skew.read();
        let time = system_time();
        (time + skew.gained_by(time)).saturating_add(self.offset).max(0) as Micros
    }

    /// From now on it runs fast by this share.
    pub fn set_skew(&self, rate: f64) {
        let mut skew = self.skew.write();
        let since = system_time();
        *skew = Skew { rate, gained: skew.gained_by(since), since };
    }

    /// The true time in which it advances by this much.
    pub fn real_span(&self, span: Micros) -> Duration {
        Duration::from_micros(span).div_f64(1.0 + self.skew.read().rate)
    }
}

impl Reading {
    /// As if this machine had taken it, with the time by which its clock may then be behind.
    pub fn taken_over(self, succession: Option<&Succession>) -> (Self, Micros) {
        match succession.filter(|it| self.boot.as_ref() == Some(&it.boot) && self.boot != boot_id())
        {
            Some(it) => {
                let offset = (self.offset + it.shift).max(self.time as i64 - system_time());
                (Self { boot: boot_id(), offset, ..self }, it.doubt)
            }
            None => (self, 0),
        }
    }

    /// For a backup, which may be restored anywhere, at any time.
    pub fn detached(self) -> Self {
        Self { boot: None, ..self }
    }
}

/// For a market, and for numbers that must rise even when the records are lost.
pub(crate) fn wall_micros() -> u64 {
    jiff::Timestamp::now().as_microsecond().max(0) as u64
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_restart_keeps_the_clock_and_a_reboot_counts_only_recorded_time() {
        let (clock, reading, rebooted) = Clock::resume(None);
        assert!(!rebooted);
        let (restarted, _, rebooted) = Clock::resume(Some(reading.clone()));
        assert_eq!((restarted.offset, rebooted), (clock.offset, false));

        let day = 86_400_000_000;
        let other_boot =
            Reading { boot: Some("another".into()), offset: 9 * day, time: day as u64 };
        let (clock, _, rebooted) = Clock::resume(Some(other_boot));
        assert_eq!((clock.now() / day as u64, rebooted), (1, true));
    }
}
