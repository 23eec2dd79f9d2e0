//! The federation's queue: which waiting job goes next, and where.
//!
//! Each organisation's jobs go in order. Organisations take turns, so that those with jobs waiting
//! start as many CPUs as each other. The leading broker, the simulator and virtual runs all decide here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::room::sum;
use crate::{Fit, Job, JobKey, Micros, Name, Outlook, Refusal, Request, Room};

#[derive(Debug, Clone, PartialEq)]
pub struct Waiting {
    pub id: Name,
    pub request: Request,
    /// Where it is stored.
    pub site: Name,
    pub submitted: u64,
    pub dispatches: u32,
    pub waited: Micros,
    pub left: Micros,
}

impl Waiting {
    pub fn of(key: &JobKey, job: &Job, site: &Name, now: Micros) -> Self {
        Self {
            id: key.1.clone(),
            request: job.request.clone(),
            site: site.clone(),
            submitted: job.course.submitted,
            dispatches: job.course.dispatches,
            waited: job.waited(now),
            left: job.left(now).unwrap_or(0),
        }
    }

    pub fn key(&self) -> JobKey {
        (self.request.consumer.organisation().into(), self.id.clone())
    }

    pub(crate) fn stay(&self) -> (u64, u32) {
        (self.submitted, self.dispatches)
    }

    fn place(&self) -> Place {
        (self.submitted, self.id.clone())
    }
}

const MOST_PASSED_OVER: usize = 100;

type Place = (u64, Name);

#[derive(Debug, Clone, Default)]
struct Lane {
    jobs: BTreeMap<Place, Waiting>,
    /// Those that are on their way to a site.
    sent: BTreeMap<Place, Waiting>,
    /// Its turn comes when the line's own count has reached this.
    served: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Line {
    lanes: BTreeMap<Name, Lane>,
    /// The turn of the job that was last sent, in CPUs.
    served: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dispatch {
    pub job: Waiting,
    /// Its place among the sites.
    pub site: usize,
    pub fit: Fit,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.lanes.values().all(|lane| lane.jobs.is_empty())
    }

    /// Takes a site's word that a job waits there, unless it has gone on since.
    pub fn insert(&mut self, job: Waiting) {
        let (lane, place) = (self.lanes.entry(job.key().0).or_default(), job.place());
        let known = lane.jobs.get(&place).or(lane.sent.get(&place));
        if known.is_none_or(|known| known.dispatches <= job.dispatches) {
            lane.sent.remove(&place);
            lane.jobs.insert(place, job);
        }
    }

    /// Likewise, that it no longer does.
    pub fn remove(&mut self, job: &Waiting) {
        let (Some(lane), place) =
            (self.lanes.get_mut(job.request.consumer.organisation()), job.place())
        else {
            return;
        };
        for jobs in [&mut lane.jobs, &mut lane.sent] {
            if jobs.get(&place).is_some_and(|known| known.site == job.site) {
                jobs.remove(&place);
            }
        }
    }

    /// Drops the jobs that are stored at a site.
    pub fn forget_site(&mut self, site: &str) {
        for jobs in self.lanes.values_mut().flat_map(|lane| [&mut lane.jobs, &mut lane.sent]) {
            jobs.retain(|_, job| *job.site != *site);
        }
    }

    /// A job that was sent was not taken, and has its place and its turn again.
    pub fn put_back(&mut self, Dispatch { job, fit, .. }: &Dispatch) {
        let Some(lane) = self.lanes.get_mut(job.request.consumer.organisation()) else { return };
        if let Some((place, job)) = lane.sent.remove_entry(&job.place()) {
            lane.served = lane.served.saturating_sub(fit.cpus.into());
            lane.jobs.insert(place, job);
        }
    }

    /// A job that no site could take any more does not hold up those behind it.
    fn turn(&self, organisation: &Name, sites: &[Outlook<'_>]) -> Option<(u64, Place, Name)> {
        let lane = self.lanes.get(organisation)?;
        let has_hope =
            |job: &Waiting| sites.iter().any(|site| site.could_ever_fit(&job.request).is_ok());
        let (place, _) = lane.jobs.iter().take(MOST_PASSED_OVER).find(|(_, job)| has_hope(job))?;
        Some((lane.served.max(self.served), place.clone(), organisation.clone()))
    }

    /// Sends up to `most` jobs, and counts them in `sites`. Each stays until it is removed or put back.
    pub fn pass(&mut self, sites: &mut [Outlook<'_>], most: usize) -> Vec<Dispatch> {
        let has_room = |sites: &[Outlook<'_>]| sites.iter().any(is_open);
        if !has_room(sites) {
            return Vec::new();
        }
        self.lanes
            .retain(|_, lane| lane.served > self.served || lane.jobs.len() + lane.sent.len() > 0);
        let mut turns: BTreeSet<_> =
            self.lanes.keys().filter_map(|name| self.turn(name, sites)).collect();
        let mut sent = Vec::new();
        while sent.len() < most
            && has_room(sites)
            && let Some((turn, place, organisation)) = turns.pop_first()
            && let Some(lane) = self.lanes.get_mut(&organisation)
        {
            let job = &lane.jobs[&place];
            let Some((site, fit)) = best(sites, &job.request) else {
                keep_room(sites, &job.request);
                continue;
            };
            count_sent(sites, site, &fit);
            let job = job.clone();
            lane.sent.extend(lane.jobs.remove_entry(&place));
            (self.served, lane.served) = (turn, turn + u64::from(fit.cpus));
            sent.push(Dispatch { job, site, fit });
            turns.extend((sent.len() < most).then(|| self.turn(&organisation, sites)).flatten());
        }
        sent
    }
}

fn is_open(site: &Outlook<'_>) -> bool {
    site.rooms.iter().any(|room| room.lacking(1) <= room.borrowable)
}

pub(crate) fn count_sent(sites: &mut [Outlook<'_>], site: usize, fit: &Fit) {
    if let Some(pool) = sites[site].rooms.get(fit.room).map(|room| room.pool.clone()) {
        sites[site].count(fit);
        withhold(sites, site, &pool, fit.borrows);
    }
}

/// Where least must be borrowed, then where most is free, and then the first.
fn best(sites: &[Outlook<'_>], job: &Request) -> Option<(usize, Fit)> {
    let open = sites.iter().enumerate().filter(|(_, site)| is_open(site));
    let fits = open.filter_map(|(place, site)| Some((place, site.fit(job).ok()?)));
    fits.min_by_key(|(site, fit)| (fit.borrows, Reverse(sum(&sites[*site].rooms, Room::free))))
}

/// Keeps for a wide job the pool that is nearest to holding it, or narrow ones would pass it for ever.
fn keep_room(sites: &mut [Outlook<'_>], job: &Request) {
    let saved = |(place, site): (usize, &Outlook<'_>)| {
        let (index, room, _) = site.suited(job).max_by_key(|(_, room, _)| room.free())?;
        let is_only_full = || {
            matches!(site.fit(job), Err(Refusal::Full { .. })) && site.could_ever_fit(job).is_ok()
        };
        (room.free() > 0 && is_only_full()).then(|| (room.free(), Reverse(place), index))
    };
    if let Some((free, Reverse(site), room)) = sites.iter().enumerate().filter_map(saved).max() {
        let pool = sites[site].rooms[room].pool.clone();
        sites[site].close(room);
        withhold(sites, site, &pool, free);
    }
}

/// Sites count on the same idle nodes, so what one is to have the others cannot borrow.
fn withhold(sites: &mut [Outlook<'_>], taker: usize, pool: &Name, cpus: u32) {
    for (_, other) in sites.iter_mut().enumerate().filter(|(site, _)| *site != taker && cpus > 0) {
        if let Some(index) =
            other.rooms.iter().position(|room| room.pool == *pool && room.borrowable > 0)
        {
            let room = &mut other.rooms.to_mut()[index];
            room.borrowable = room.borrowable.saturating_sub(cpus);
        }
    }
}
