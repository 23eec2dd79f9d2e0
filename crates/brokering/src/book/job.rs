//! One job, as its site stores it.
//!
//! ```text
//! Waiting --> Moved            Taking --> Moved, if it was gone
//!   |  ^                         |
//!   v  |  no nodes came          v
//! Starting <-------------------- +
//!   |
//!   v
//! Running --> Ended
//! ```

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Account, Micros, Name, Request};

pub(super) const REMEMBERED: Micros = 3_600_000_000;
/// How long a job holds CPUs at a site while the nodes that it borrows are set up.
pub(super) const LONGEST_START: Micros = 1_800_000_000;

/// What others keep of a job lapses after this long, unless its site reminds them.
pub const LONGEST_NOTE: Micros = 72 * REMEMBERED;

/// Its organisation, and its id.
pub type JobKey = (Name, Name);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    TimedOut,
    Cancelled,
    /// These two never ran, so their ids may be used again.
    Expired,
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Waiting,
    /// That site has been asked to hand it over, and may have.
    Taking(Name),
    /// It holds CPUs that are still being borrowed.
    Starting,
    Running,
    /// That site knows more.
    Moved(Name),
    Ended(Ending),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Request,
    pub(super) accounts: Vec<Account>,
    #[serde(alias = "running", deserialize_with = "phase_or_flag")]
    pub phase: Phase,
    /// When its phase runs out or, once it has ended or moved, it is forgotten.
    pub until: Micros,
    #[serde(default)]
    pub course: Course,
    #[serde(skip)]
    pub(super) version: u64,
}

/// What has happened to a job. Times are on its site's clock.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// Since 1970. With `dispatches`, it names one stay in the queue.
    pub submitted: u64,
    pub dispatches: u32,
    /// When it was submitted, which may be before the clock began.
    pub since: i64,
    /// `None` if it may not wait.
    pub deadline: Option<Micros>,
    /// The site that handed it over.
    pub from: Option<Name>,
    /// Once it is admitted: its pool, and the CPUs that it counts as.
    pub place: Option<(Name, u32)>,
    pub started: Option<Micros>,
    pub ended: Option<Micros>,
    /// Those of its CPUs that were borrowed ones when it started.
    pub borrowed: u32,
    /// A driver has seen it in its cluster.
    pub in_cluster: bool,
}

/// The first release stored only whether it was running.
fn phase_or_flag<'de, D: Deserializer<'de>>(source: D) -> Result<Phase, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Flag(bool),
        Phase(Phase),
    }
    Ok(match Stored::deserialize(source)? {
        Stored::Flag(true) => Phase::Running,
        Stored::Flag(false) => Phase::Ended(Ending::Finished),
        Stored::Phase(phase) => phase,
    })
}

impl Phase {
    pub const NAMES: [&str; 9] = [
        "waiting",
        "starting",
        "running",
        "finished",
        "timed-out",
        "cancelled",
        "expired",
        "refused",
        "moved",
    ];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Taking(_) | Self::Starting => "starting",
            Self::Running => "running",
            Self::Ended(Ending::Finished) => "finished",
            Self::Ended(Ending::TimedOut) => "timed-out",
            Self::Ended(Ending::Cancelled) => "cancelled",
            Self::Ended(Ending::Expired) => "expired",
            Self::Ended(Ending::Refused) => "refused",
            Self::Moved(_) => "moved",
        }
    }

    /// Whether a site with a job in this phase lets no other start its id.
    pub fn keeps_id(&self) -> bool {
        !matches!(self, Self::Moved(_) | Self::Ended(Ending::Expired | Ending::Refused))
    }
}

impl Job {
    /// Its pool, which a job of the first release does not name, and its CPUs.
    pub(super) fn place(&self) -> (Name, u32) {
        self.course.place.clone().unwrap_or_else(|| (Name::default(), self.request.cpus))
    }

    pub(super) fn stay(&self) -> (u64, u32) {
        (self.course.submitted, self.course.dispatches)
    }

    pub fn waited(&self, now: Micros) -> Micros {
        let over = self.course.started.or(self.course.ended).unwrap_or(now);
        if self.course.submitted == 0 {
            0
        } else {
            (over as i64 - self.course.since).max(0) as Micros
        }
    }

    pub fn ran(&self, now: Micros) -> Micros {
        self.course
            .started
            .map_or(0, |started| self.course.ended.unwrap_or(now).saturating_sub(started))
    }

    /// Of its wait, or of its time limit.
    pub fn left(&self, now: Micros) -> Option<Micros> {
        match self.phase {
            Phase::Ended(_) => None,
            Phase::Moved(_) => self.course.deadline,
            _ => Some(self.until),
        }
        .map(|end| end.saturating_sub(now))
    }

    /// For how much longer its id is to be noted.
    pub fn horizon(&self, now: Micros) -> Micros {
        let left = self.until.saturating_sub(now);
        match self.phase {
            Phase::Ended(_) | Phase::Moved(_) => left,
            Phase::Running => (left + REMEMBERED).min(LONGEST_NOTE),
            _ => self.request.horizon(self.course.deadline.unwrap_or(0).saturating_sub(now)),
        }
    }

    /// Whether it is over for good, here or where it went.
    pub fn is_over(&self) -> bool {
        self.course.ended.is_some()
            && !matches!(self.phase, Phase::Ended(Ending::Expired | Ending::Refused))
    }
}

impl Request {
    /// For how long the id of a job that may wait this long is to be noted.
    pub fn horizon(&self, wait: Micros) -> Micros {
        (wait + LONGEST_START + self.time_limit + REMEMBERED).min(LONGEST_NOTE)
    }
}
