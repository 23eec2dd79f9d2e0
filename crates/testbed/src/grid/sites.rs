//! A grid's sites, emulated or real, as its clients and its tally see them.

use std::time::{Duration, Instant};

use sublet_client::internal::read_job;
use sublet_client::{Grid, v1};

use super::emulator::{Emulator, Score};
use super::jobs::Job;
use super::real::RealSites;
use crate::Error;

pub(super) enum Sites {
    Emulated(Emulator),
    Real(Box<RealSites>),
}

impl Sites {
    /// Gives model time 0.
    pub fn begin(&self) -> Instant {
        match self {
            Self::Emulated(emulator) => emulator.begin(),
            Self::Real(_) => Instant::now(),
        }
    }

    /// `None` if no site admits the job.
    pub fn score(&self, advised: Option<&str>, job: &Job) -> Option<Score> {
        let job = read_job(Some(job.request.clone())).ok()?;
        match self {
            Self::Emulated(emulator) => emulator.truth().score(advised, &job.consumer, job.cpus),
            Self::Real(sites) => sites.score(advised, &job),
        }
    }

    pub fn utilisation(&self) -> f64 {
        match self {
            Self::Emulated(emulator) => {
                let truth = emulator.truth();
                1.0 - truth.free as f64 / truth.capacity as f64
            }
            Self::Real(sites) => sites.utilisation(),
        }
    }

    /// Has a job end in due course. Says whether its site has it, as far as that is known yet.
    pub fn run(&self, grid: &Grid, site: &v1::Candidate, job: &Job, speedup: f64) -> bool {
        let (id, consumer) = (job.number.to_string(), &job.request.consumer);
        match self {
            Self::Emulated(emulator) => emulator.truth().run(
                &site.site,
                consumer.split('/').next().unwrap_or(""),
                &id,
                job.run_time,
            ),
            Self::Real(sites) => {
                let run_time =
                    Duration::try_from_secs_f64(job.run_time / speedup).unwrap_or_default();
                sites.run(grid, site.clone(), id, consumer.clone(), run_time);
                true
            }
        }
    }

    /// Their CPUs, the jobs that they have started, and how many of those at two sites.
    pub async fn totals(&self) -> Result<[u64; 3], Error> {
        Ok(match self {
            Self::Emulated(emulator) => {
                let truth = emulator.truth();
                [truth.capacity, truth.started.len() as u64, truth.started_twice]
            }
            Self::Real(sites) => {
                let [started, twice] = sites.starts().await?;
                [sites.capacity, started, twice]
            }
        })
    }
}
