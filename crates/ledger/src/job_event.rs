//! What clients, brokers, peers and drivers tell a site of jobs.

use std::collections::BTreeMap;

use sublet_brokering::{Absence, Claim, Contest, Ending, JobKey, Submission, Waiting};

use crate::{Micros, Name};

#[derive(Debug, Clone)]
pub enum JobEvent {
    /// Before the site asks whether another has the id.
    Claim(Submission),
    /// With no attempt, the caller vouches that none has.
    Submit {
        new: Submission,
        attempt: Option<u64>,
    },
    DropClaim {
        key: JobKey,
        attempt: u64,
    },
    End {
        key: JobKey,
        ending: Ending,
    },
    /// A peer may have each of these ids for so long. At 0, its job is over.
    Witness {
        peer: Name,
        notes: Vec<(JobKey, Micros)>,
    },
    Contest {
        peer: Name,
        key: JobKey,
    },
    /// A broker sends a waiting job here.
    Take(Waiting),
    Release {
        peer: Name,
        order: Waiting,
    },
    Taken {
        answer: Waiting,
        is_released: bool,
    },
    /// All the jobs in a pool's cluster that have an id.
    Surveyed {
        pool: Name,
        found: BTreeMap<JobKey, Sighting>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sighting {
    /// With when the cluster got it, in microseconds since 1970.
    Ended(u64),
    Alive,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JobReply {
    Done,
    /// Whether it was this call that brought the job.
    Submitted(bool),
    Claimed(Claim),
    Absent(Absence),
    Rivals(Vec<Name>),
    Contested(Contest),
    Released(bool),
}
