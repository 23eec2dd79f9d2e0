//! Choosing sites. Each selector walks an index, so a placement costs little more in a large grid.

use std::collections::BTreeMap;

use sublet_policy::Seed;

use super::View;
use crate::{Fact, Fit, Micros, Name, News, Refusal, Request};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Selector {
    #[default]
    MostFree,
    LeastUsed,
    LeastRecentlyUsed,
    RoundRobin,
    Random,
}

impl Selector {
    pub const NAMES: [&str; 5] =
        ["most-free", "least-used", "least-recently-used", "round-robin", "random"];

    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::MostFree,
            Self::LeastUsed,
            Self::LeastRecentlyUsed,
            Self::RoundRobin,
            Self::Random,
        ];
        Some(all[Self::NAMES.iter().position(|known| *known == name)?])
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    pub site: Name,
    pub address: Name,
    pub free: u32,
    pub capacity: u32,
    pub fit: Fit,
}

/// How many sites one rule refused, and what it said at the most promising of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortfall {
    pub sites: u32,
    pub site: Name,
    pub refusal: Refusal,
}

impl Shortfall {
    pub(super) fn count(all: &mut BTreeMap<&'static str, Self>, site: &Name, refusal: Refusal) {
        all.entry(refusal.rule())
            .or_insert(Self { sites: 0, site: site.clone(), refusal })
            .sites += 1;
    }
}

impl View {
    fn in_order(&self, selector: Selector) -> Box<dyn Iterator<Item = &Name> + '_> {
        let round =
            |start: usize| Box::new(self.listed[start..].iter().chain(&self.listed[..start]));
        match selector {
            Selector::RoundRobin => {
                round(self.listed.partition_point(|site| *site <= self.last_placed))
            }
            Selector::Random => {
                // A stride, and not the next by name, so that a site after a full one is no likelier.
                let (count, seed) = (self.listed.len(), Seed(self.origin).nth(self.placements));
                let draws = (0..8.min(count as u64))
                    .map(move |index| &self.listed[seed.nth(index).0 as usize % count]);
                Box::new(draws.chain(round(seed.0 as usize % count.max(1))))
            }
            sorted => Box::new(self.orders[sorted as usize].iter().map(|(.., site)| site)),
        }
    }

    /// The best sites that admit the job, those that must borrow for it last, or why none does. It changes nothing.
    pub fn query(
        &self,
        job: &Request,
        selector: Selector,
        avoid: &[String],
        most: usize,
    ) -> Result<Vec<Candidate>, Vec<Shortfall>> {
        let (mut found, mut shortfalls) = (Vec::<Candidate>::new(), BTreeMap::new());
        let mut borrowers = Vec::new();
        let mut seen = std::collections::BTreeSet::new();
        for name in
            self.in_order(selector).filter(|name| !avoid.iter().any(|avoided| **avoided == ***name))
        {
            let site = &self.sites[name];
            let is_new = selector != Selector::Random || seen.insert(name);
            let (Some(address), Some(_), true) = (site.address.clone(), site.keys, is_new) else {
                continue;
            };
            match site.outlook().fit(job) {
                Ok(fit) => {
                    let kind = if fit.borrows == 0 { &mut found } else { &mut borrowers };
                    let (free, capacity) = (site.free(), site.load.capacity());
                    kind.push(Candidate { site: name.clone(), address, free, capacity, fit });
                }
                Err(refusal) => Shortfall::count(&mut shortfalls, name, refusal),
            }
            if found.len() >= most {
                break;
            }
        }
        borrowers.sort_by_key(|candidate| candidate.fit.borrows);
        found.extend(borrowers.into_iter().take(most.saturating_sub(found.len())));
        if found.is_empty() { Err(shortfalls.into_values().collect()) } else { Ok(found) }
    }

    /// As [`Self::query`], and counts the job at the first site until that site's report includes it.
    pub fn place(
        &mut self,
        now: Micros,
        job: &Request,
        selector: Selector,
        avoid: &[String],
        most: usize,
    ) -> Result<Vec<Candidate>, Vec<Shortfall>> {
        self.lapse(now);
        let found = self.query(job, selector, avoid, most)?;
        self.dispatch(now, &found[0].site, job, &found[0].fit);
        Ok(found)
    }

    fn dispatch(&mut self, now: Micros, site: &Name, job: &Request, fit: &Fit) {
        let pool = (fit.room > 0).then(|| self.sites[site].rooms[fit.room].pool.clone());
        let dispatch =
            Request { pool, ..Request::new(job.consumer.clone(), fit.cpus, job.time_limit) };
        (self.last_placed, self.placements) = (site.clone(), self.placements + 1);
        if let Some(known) = self.sites.get_mut(site).filter(|_| self.rivals.is_some()) {
            known.unannounced += u64::from(dispatch.cpus);
            self.unannounced.push_back((now + self.echo, site.clone(), dispatch.cpus));
        }
        self.learn(
            now,
            News { site: site.clone(), version: (0, 0), age: 0, fact: Fact::Dispatch(dispatch) },
        );
    }
}
