//! A run's clock, and whether the machine keeps up with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy)]
pub(super) struct Clock {
    began: Instant,
    speedup: f64,
}

impl Clock {
    pub fn new(began: Instant, speedup: f64) -> Self {
        Self { began, speedup }
    }

    /// In model seconds.
    pub fn now(self) -> f64 {
        self.began.elapsed().as_secs_f64() * self.speedup
    }

    pub fn instant(self, time: f64) -> Instant {
        self.began + Duration::from_secs_f64(time / self.speedup)
    }

    pub async fn until(self, time: f64) {
        tokio::time::sleep_until(self.instant(time).into()).await;
    }

    /// tokio's timers round up to a millisecond, so a thread sleeps the last of the way.
    pub async fn exactly_until(self, time: f64) {
        let due = self.instant(time);
        tokio::time::sleep_until((due - NAP).into()).await;
        let rest = move || std::thread::sleep(due.saturating_duration_since(Instant::now()));
        _ = tokio::task::spawn_blocking(rest).await;
    }
}

/// A thread that only sleeps. If it wakes late, that is the machine's doing and no daemon's.
pub(super) struct StallMeter(Arc<AtomicU64>);

impl StallMeter {
    pub fn start() -> Self {
        let longest = Arc::<AtomicU64>::default();
        let shared = Arc::downgrade(&longest);
        std::thread::spawn(move || {
            let mut late = 0;
            while shared
                .upgrade()
                .map(|longest| longest.fetch_max(late, Ordering::Relaxed))
                .is_some()
            {
                let asleep = Instant::now();
                std::thread::sleep(NAP);
                late = asleep.elapsed().saturating_sub(NAP).as_micros() as u64;
            }
        });
        Self(longest)
    }

    /// In real seconds.
    pub fn longest(self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64 / 1e6
    }
}
