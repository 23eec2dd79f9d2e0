//! One site's pool as the policy's decisions see it.

use sublet_policy::{self as policy, Borrower, Claim, Home, LenderFacts, PoolView, Source, Supply};
use sublet_scenario::{Facts, Policy, WorkloadFacts};

use crate::counts::Counts;

/// What depends on which node is which: those that a quorum avoids, that have jobs or that are too newly
/// lent to be taken. Counts alone, `()`, know of none.
pub(crate) trait Avoidance {
    /// False if the workload avoids every node that the victim holds at the site.
    fn accepts_from(&self, _workload: usize, _site: usize, _victim: usize) -> bool {
        true
    }
    /// False if the workload avoids every idle node of the site.
    fn accepts(&self, _workload: usize, _site: usize) -> bool {
        true
    }
    /// The idle nodes of a site that still have jobs on them, and so cannot be lent.
    fn idle_and_draining(&self, _site: usize) -> u32 {
        0
    }
    /// As `PoolView::loss`.
    fn loss(&self, _victim: usize, _site: usize, _taker: usize) -> Option<f64> {
        None
    }
}

impl Avoidance for () {}

pub(crate) struct SiteView<'c, 'a, A> {
    counts: &'c Counts<'a>,
    site: usize,
    policy: &'a Policy,
    avoidance: &'c A,
}

impl<'a> Counts<'a> {
    #[inline]
    pub fn view<'c, A>(&'c self, site: usize, avoidance: &'c A) -> SiteView<'c, 'a, A> {
        SiteView { counts: self, site, policy: self.policy(site), avoidance }
    }

    #[inline]
    pub fn home_view<'c, A>(&'c self, workload: usize, avoidance: &'c A) -> SiteView<'c, 'a, A> {
        self.view(self.pool.workloads[workload].home, avoidance)
    }
}

impl<A: Avoidance> SiteView<'_, '_, A> {
    /// What one of its workloads may borrow, once those before it have what they lack. A lender hears of no more.
    fn room_in_line(&self, workload: usize) -> u32 {
        let Self { counts, site, .. } = *self;
        let room = |one: usize, wanted: u32| {
            let mut borrower = self.borrower(one);
            borrower.site_borrowed += wanted;
            policy::borrowing_room(self.policy, borrower).unwrap_or(0)
        };
        let before = counts.short.iter().take_while(|other| *other < workload);
        let before = before.filter(|other| counts.pool.workloads[*other].home == site);
        let wanted = before.filter(|_| !counts.runs_jobs(workload)).fold(0, |wanted, other| {
            wanted + (counts.demand[other] - counts.held[other]).min(room(other, wanted))
        });
        room(workload, wanted)
    }
}

impl<'a, A: Avoidance> PoolView<'a> for SiteView<'_, 'a, A> {
    type Workload = usize;
    type Lender = usize;

    #[inline]
    fn policy(&self) -> &'a Policy {
        self.policy
    }

    #[inline]
    fn supply(&self) -> Supply {
        self.counts.supply[self.site]
    }

    #[inline]
    fn priority(&self, workload: usize) -> u32 {
        self.counts.pool.workloads[workload].priority
    }

    #[inline]
    fn workload(&self, workload: usize) -> WorkloadFacts<'a> {
        self.counts.workload_at(self.site, workload)
    }

    fn facts(&self, workload: usize) -> Facts<'a> {
        self.counts.facts(self.site, workload, self.counts.pool.workloads[workload].home)
    }

    #[inline(always)]
    fn home(&self, workload: usize) -> Option<Home> {
        let Self { counts, site, .. } = *self;
        if !counts.pool.workloads[workload].fits(site) {
            return None;
        }
        Some(Home {
            idle: if self.avoidance.accepts(workload, site) { self.supply().idle } else { 0 },
            weakest_guest: counts.guests[site].last().map(|guest| self.priority(guest)),
            weakest_local: counts.locals[site].last().map(|local| self.priority(local)),
        })
    }

    #[inline]
    fn victims(&self, taker: usize, among: Source) -> impl Iterator<Item = usize> {
        let Self { counts, site, avoidance, .. } = *self;
        let holders = if among == Source::WeakestGuest { &counts.guests } else { &counts.locals };
        holders[site].falling().filter(move |victim| {
            counts.ready(*victim, site) > 0 && avoidance.accepts_from(taker, site, *victim)
        })
    }

    #[inline]
    fn loss(&self, victim: usize, taker: usize) -> Option<f64> {
        self.avoidance.loss(victim, self.site, taker)
    }

    fn claim(&self, workload: usize) -> Claim {
        let Self { counts, site, .. } = *self;
        let last_turn = counts.last_turns[counts.cell(workload, site)];
        Claim { priority: self.priority(workload), held: counts.holding(workload, site), last_turn }
    }

    fn rivals(&self, workload: usize) -> impl Iterator<Item = Claim> {
        let Self { counts, site, .. } = *self;
        let is_local = move |one: usize| counts.pool.workloads[one].home == site;
        let could_borrow = move |guest: usize| {
            let home = counts.home_view(guest, &());
            let most =
                home.room_in_line(guest).min(policy::lendable(self.policy, self.supply()).max(1));
            counts.next_block(guest).is_some_and(|nodes| nodes <= most)
                && home.lenders(guest).any(|lender| lender == site)
                && policy::would_ask(&home, guest, site).and(policy::admit(self, guest)).is_ok()
        };
        let others = counts
            .short
            .iter()
            .filter(move |other| *other != workload && is_local(*other) == is_local(workload));
        let able = others.filter(move |other| match is_local(*other) {
            true => counts.pool.workloads[*other].fits(site),
            false => could_borrow(*other),
        });
        able.filter(move |other| self.avoidance.accepts(*other, site) || self.supply().idle == 0)
            .map(|other| self.claim(other))
    }

    #[inline]
    fn strongest_short(&self) -> Option<u32> {
        let Self { counts, site, .. } = *self;
        let short = counts.short.shared_with(&counts.pool.sites[site].workloads);
        short
            .map(|index| &counts.pool.workloads[index])
            .find(|own| own.fits(site))
            .map(|own| own.priority)
    }

    #[inline]
    fn sold(&self, guest: usize) -> u32 {
        self.counts.bought(guest, self.site)
    }

    #[inline]
    fn borrower(&self, workload: usize) -> Borrower {
        Borrower {
            borrowed: self.counts.borrowed[workload],
            site_borrowed: self.counts.site_borrowed[self.site],
            decayed: self.counts.decayed[self.site],
            ..self.counts.pool.workloads[workload].borrower()
        }
    }

    #[inline]
    fn lenders(&self, workload: usize) -> impl Iterator<Item = usize> {
        let pool = self.counts.pool;
        let workload = &pool.workloads[workload];
        pool.sites[self.site].lenders.iter().copied().filter(|lender| workload.fits(*lender))
    }

    #[inline]
    fn lenders_with_idle(&self, workload: usize) -> impl Iterator<Item = usize> {
        let (counts, home) = (self.counts, &self.counts.pool.sites[self.site]);
        let mut by_name = home.lender_set.shared_with(&counts.sites_with_idle);
        let (mut listed, workload) =
            (home.lenders.iter().copied(), &counts.pool.workloads[workload]);
        let next = move || if home.asks_by_name { by_name.next() } else { listed.next() };
        std::iter::from_fn(next).filter(|lender| workload.fits(*lender))
    }

    #[inline]
    fn lender(&self, lender: usize) -> LenderFacts<'a> {
        LenderFacts {
            name: self.counts.pool.sites[lender].name,
            idle: self.counts.supply[lender].idle,
            donate_threshold: self.counts.policy(lender).donate_threshold,
        }
    }

    fn facts_toward(&self, workload: usize, lender: usize) -> Facts<'a> {
        self.counts.facts(self.site, workload, lender)
    }

    #[inline]
    fn would_lend(&self, lender: usize, workload: usize) -> bool {
        self.counts.supply[lender].idle > 0 && {
            let owner = self.counts.view(lender, self.avoidance);
            let yields =
                || owner.rivals(workload).any(|rival| owner.claim(workload).yields_to(rival));
            policy::lend(&owner, workload).is_ok()
                && self.avoidance.accepts(workload, lender)
                && !(owner.policy.fair_share && yields())
        }
    }

    fn would_lend_all(&self, lender: usize, workload: usize, nodes: u32) -> bool {
        let idle = self.counts.supply[lender].idle;
        idle >= nodes
            && idle - self.avoidance.idle_and_draining(lender) >= nodes
            && policy::lendable_to(&self.counts.view(lender, &()), workload, nodes) == nodes
    }
}
