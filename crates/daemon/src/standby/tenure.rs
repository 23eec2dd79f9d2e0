//! For how long a daemon may still act as the leader.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;

use crate::site::system_time;

const SILENCE: &str = "it could not write to etcd in time";

/// Once it has ended it never holds again. The default, of a daemon with no standby, never ends.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tenure(Option<watch::Sender<State>>);

#[derive(Debug)]
struct State {
    /// By a clock that runs on while the machine is suspended.
    until: i64,
    /// Why it would end, if it did now.
    cause: Option<String>,
}

impl State {
    fn left(&self) -> Option<Duration> {
        u64::try_from(self.until - system_time()).ok().map(Duration::from_micros)
    }
}

impl Tenure {
    pub fn until(until: i64) -> Self {
        Self(Some(watch::Sender::new(State { until, cause: None })))
    }

    pub fn may_end(&self) -> bool {
        self.0.is_some()
    }

    /// Or why it has ended.
    pub fn left(&self) -> Result<Duration, String> {
        let Some(state) = self.0.as_ref().map(watch::Sender::borrow) else {
            return Ok(Duration::MAX);
        };
        state.left().ok_or_else(|| state.cause.clone().unwrap_or(SILENCE.into()))
    }

    pub fn holds(&self) -> bool {
        self.left().is_ok()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        if let Some(state) = &self.0 {
            state.send_if_modified(|state| state.left().map(|_| change(state)).is_some());
        }
    }

    pub fn extend(&self, until: i64) {
        self.change(|state| *state = State { until, cause: None });
    }

    pub fn doubt(&self, cause: &str) {
        self.change(|state| state.cause = Some(cause.into()));
    }

    pub fn end(&self, cause: &str) {
        self.change(|state| *state = State { until: 0, cause: Some(cause.into()) });
    }

    /// Gives why.
    pub async fn ended(&self) -> String {
        let Some(mut changes) = self.0.as_ref().map(watch::Sender::subscribe) else {
            return std::future::pending().await;
        };
        loop {
            match self.left() {
                Ok(left) => _ = tokio::time::timeout(left, changes.changed()).await,
                Err(cause) => return cause,
            }
        }
    }

    /// Lets work take a step, or give its result, only while it holds. After a pause a timer would be too late.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        if !self.may_end() {
            return Ok(work.await);
        }
        let (mut work, mut ended) = (pin!(work), pin!(self.ended()));
        std::future::poll_fn(|context| {
            self.left()?;
            match work.as_mut().poll(context) {
                Poll::Ready(result) => Poll::Ready(self.left().map(|_| result)),
                Poll::Pending => ended.as_mut().poll(context).map(Err),
            }
        })
        .await
    }
}

#[test]
fn a_tenure_that_has_run_out_cannot_be_extended() {
    let (now, hour) = (system_time(), 3_600_000_000);
    let [held, lapsed] = [now + hour, now - 1].map(Tenure::until);
    [&held, &lapsed].into_iter().for_each(|tenure| tenure.extend(now + 2 * hour));
    assert!(held.left().unwrap() > Duration::from_secs(3601));
    assert_eq!(lapsed.left(), Err(SILENCE.into()));
}
