//! What a view says of waiting: whether it is worth it, where a job is stored meanwhile, and which goes next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sublet_policy::Seed;

use super::site::Site;
use super::{Shortfall, View};
use crate::line::count_sent;
use crate::{Dispatch, Fit, Line, Micros, Name, Refusal, Request, Version};

/// What a job that no site admits now can hope for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Prospect {
    pub waiting_could_help: bool,
    pub wait_seconds: Option<f64>,
}

impl Site {
    /// Jobs are taken to end evenly over the time that they should have left.
    fn seconds_until_room(&self, job: &Request) -> Option<f64> {
        let (outlook, load) = (self.outlook(), &self.load);
        let must_end = match outlook.fit(job) {
            Ok(_) => return Some(0.0),
            Err(Refusal::Epoch { .. }) => return None,
            Err(Refusal::Full { .. }) => {
                let lacking = outlook
                    .suited(job)
                    .map(|(_, room, cpus)| room.lacking(cpus).saturating_sub(room.borrowable));
                f64::from(lacking.min()?) / f64::from(load.used().max(1))
            }
            Err(_) => 1.0,
        };
        (load.jobs > 0).then(|| load.stay * must_end.clamp(1.0 / f64::from(load.jobs), 1.0))
    }
}

impl View {
    fn offered(&self) -> impl Iterator<Item = (&Name, &Name, &Site)> {
        let sites = self.sites.iter().filter(|(_, site)| site.keys.is_some());
        sites.filter_map(|(name, site)| Some((name, site.address.as_ref()?, site)))
    }

    /// The sites that can store waiting jobs, with their addresses.
    pub fn queues(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.offered()
            .filter(|(.., site)| site.load.backlog.is_some())
            .map(|(name, address, _)| (name, address))
    }

    pub fn waiting_jobs(&self) -> u64 {
        self.offered()
            .flat_map(|(.., site)| site.load.backlog)
            .map(|backlog| u64::from(backlog.jobs))
            .sum()
    }

    /// A listed site that is not heard, and that might take the job if it were.
    pub fn silent_site(&self, job: &Request) -> Option<&Name> {
        self.listed.iter().find(|name| {
            let site = &self.sites[*name];
            site.keys.is_none() || (site.rooms.is_empty() && site.agreements.reach(&job.consumer))
        })
    }

    pub fn prospect(&self, job: &Request) -> Prospect {
        let able: Vec<&Site> = (self.offered().map(|(.., site)| site))
            .filter(|site| site.outlook().could_ever_fit(job).is_ok())
            .collect();
        let first = able.iter().filter_map(|site| site.seconds_until_room(job)).reduce(f64::min);
        let ahead: u64 =
            able.iter().flat_map(|site| site.load.backlog).map(|backlog| backlog.cpus).sum();
        let busy = able.iter().filter(|site| site.load.stay > 0.0);
        let pace: f64 = busy.map(|site| f64::from(site.load.used()) / site.load.stay).sum();
        let in_line = if pace > 0.0 { ahead as f64 / pace } else { 0.0 };
        Prospect {
            waiting_could_help: !able.is_empty(),
            wait_seconds: first.map(|first| first + in_line),
        }
    }

    /// The sites that would store a waiting job, with their addresses. Every broker puts the same one
    /// first for an organisation, so one clock orders its jobs.
    pub fn keepers(&self, job: &Request) -> Result<Vec<(Name, Name)>, Vec<Shortfall>> {
        let (mut found, mut shortfalls) = (Vec::new(), BTreeMap::new());
        for (name, address, site) in self.offered().filter(|(.., site)| !site.rooms.is_empty()) {
            match site.outlook().could_ever_fit(job) {
                Ok(()) if site.load.backlog.is_some() => {
                    found.push((name.clone(), address.clone()))
                }
                Ok(()) => {
                    Shortfall::count(&mut shortfalls, name, Refusal::TooMany(0, "waiting jobs"))
                }
                Err(refusal) => Shortfall::count(&mut shortfalls, name, refusal),
            }
        }
        let seed = Seed(0).of(job.consumer.organisation());
        found.sort_by_cached_key(|(name, _)| Reverse(seed.of(name).0));
        if found.is_empty() { Err(shortfalls.into_values().collect()) } else { Ok(found) }
    }

    /// Whether a site's load has been heard as of this version.
    pub fn has_heard(&self, site: &str, version: Version) -> bool {
        let heard = self.sites.get(site).and_then(|site| site.versions[0]);
        heard.is_none_or(|(heard, _)| heard >= version)
    }

    /// Sends up to `most` of a line's jobs, each with its site and that site's address. `unheard` are
    /// those that were sent before, and that their sites' loads may not include.
    pub fn serve<'a>(
        &mut self,
        now: Micros,
        line: &mut Line,
        unheard: impl Iterator<Item = (&'a Name, &'a Fit)>,
        is_open: impl Fn(&Name) -> bool,
        most: usize,
    ) -> Vec<(Name, Name, Dispatch)> {
        self.lapse(now);
        let sites: Vec<_> = self.queues().collect();
        let mut outlooks: Vec<_> =
            sites.iter().map(|(name, _)| self.sites[*name].outlook()).collect();
        for (site, fit) in unheard {
            if let Ok(site) = sites.binary_search_by_key(&site, |(name, _)| name) {
                count_sent(&mut outlooks, site, fit);
            }
        }
        for (_, closed) in sites.iter().zip(&mut outlooks).filter(|((name, _), _)| !is_open(name)) {
            (0..closed.rooms.len()).for_each(|room| closed.close(room));
        }
        let named = |sent: Dispatch| (sites[sent.site].0.clone(), sites[sent.site].1.clone(), sent);
        line.pass(&mut outlooks, most).into_iter().map(named).collect()
    }
}
