//! One instant in a pool whose jobs go to brokers: jobs end, borrowed nodes come, and waiting jobs are sent.
//!
//! Each site's book is the one that its daemon keeps. To the nodes, its jobs are a demand like any other.

use sublet_brokering::{Book, Ending, Logs, Nodes, Replay, Room};
use sublet_policy::{self as policy, PoolView};

use crate::counts::Counts;
use crate::federation::Pool;
use crate::simulate::load::Event;
use crate::simulate::run::Run;
use crate::simulate::{Micros, micros};

/// A workload with `jobs = true`.
struct Taker {
    workload: usize,
    /// Its pool, with no nodes.
    empty: [Room; 1],
    book: Book,
    /// When each borrowed node that is still being set up will be usable, the soonest first.
    coming: Vec<Micros>,
}

pub(in crate::simulate) struct Brokers<'a> {
    pub replay: Replay<'a>,
    /// In order of site.
    takers: Vec<Taker>,
}

impl<'a> Brokers<'a> {
    /// `None` if no workload of the pool sends a log to brokers. The logs begin at `origin`.
    pub fn new(pool: &'a Pool<'a>, origin: Micros, keeps_every_run: bool) -> Option<Self> {
        let logs = pool.workloads.iter().filter_map(|own| Some((own.id, own.brokered.as_ref()?)));
        let scenario = logs.clone().next()?.1.layout.scenario;
        let taker = |(workload, own): (usize, &crate::federation::Workload<'_>)| {
            let mut book = Book::default();
            book.file(&scenario.sites[pool.sites[own.home].id].agreements);
            Taker {
                workload,
                empty: [Room::of(
                    pool.sites[own.home].pool,
                    own.spec.pool.as_str().into(),
                    Nodes::default(),
                )],
                book,
                coming: Vec::new(),
            }
        };
        let mut takers: Vec<_> =
            pool.workloads.iter().enumerate().filter(|(_, own)| own.spec.jobs).map(taker).collect();
        takers.sort_by_key(|taker| pool.workloads[taker.workload].home);
        Some(Self {
            replay: Replay::new(Logs::new(logs, origin, keeps_every_run), scenario),
            takers,
        })
    }

    pub fn next_event(&self) -> Option<Micros> {
        let arrivals = self.takers.iter().filter_map(|taker| taker.coming.first().copied());
        let given_up = self.takers.iter().filter(|taker| taker.book.has_starting());
        arrivals
            .chain(given_up.filter_map(|taker| taker.book.next_wake()))
            .chain(self.replay.next_event())
            .min()
    }
}

impl Taker {
    /// Dates the nodes that it has borrowed since it was last looked at, and drops those that it has lost.
    fn follow_nodes(&mut self, counts: &mut Counts<'_>, now: Micros) {
        let own = &counts.pool.workloads[self.workload];
        let held = |site| if site == own.home { 0 } else { counts.holding(self.workload, site) };
        let mut undated = Vec::from_iter((0..counts.pool.sites.len()).map(held));
        let nodes = &mut counts.for_jobs[self.workload].nodes;
        nodes.retain(|(_, site)| {
            undated[*site].checked_sub(1).map(|less| undated[*site] = less).is_some()
        });
        let usable = now + micros(own.spec.costs.move_time(true, false));
        for (site, new) in undated.into_iter().enumerate() {
            nodes.extend(std::iter::repeat_n((usable, site), new as usize));
        }
        nodes.sort_unstable();
        self.coming.clear();
        self.coming.extend(nodes.iter().map(|(usable, _)| *usable).filter(|usable| *usable > now));
    }

    fn supply(&self, counts: &Counts<'_>) -> [Room; 1] {
        let (own, view) =
            (&counts.pool.workloads[self.workload], counts.home_view(self.workload, &()));
        let (home, supply) = (&counts.pool.sites[own.home], counts.supply[own.home]);
        let at_home = |nodes: u32| if own.fits(own.home) { nodes } else { 0 };
        let most = |lender: usize| {
            policy::most_lendable(
                &counts.pool.sites[lender].pool.policy,
                counts.supply[lender].up,
                home.name,
            )
        };
        let nodes = Nodes {
            at_home: counts.holding(self.workload, own.home) + at_home(supply.idle),
            usable: counts.borrowed[self.workload] - self.coming.len() as u32,
            coming: self.coming.len() as u32,
            borrowable: policy::borrowable(&view, self.workload),
            own: at_home(home.nodes),
            most_borrowable: policy::most_borrowable(
                &home.pool.policy,
                own.borrower(),
                view.lenders(self.workload).map(most).sum(),
            ),
        };
        [Room::of(home.pool, self.empty[0].pool.clone(), nodes)]
    }
}

impl<'a> Run<'a> {
    pub fn logs(&self) -> impl Iterator<Item = &Logs<'a>> {
        self.brokers.values().map(|brokers| &brokers.replay.logs)
    }

    pub(in crate::simulate) fn run_brokers(&mut self, pool: usize) {
        let Some(mut brokers) = self.brokers.remove(&pool) else { return };
        let (Brokers { replay, takers }, now) = (&mut brokers, self.meter.now);
        for taker in takers.iter_mut() {
            taker.book.advance(now);
        }
        for (site, key) in replay.advance(now) {
            _ = takers[site].book.end(&key, Ending::Finished);
        }
        loop {
            self.follow_books(pool, takers);
            takers.iter().enumerate().for_each(|(site, taker)| replay.follow(site, &taker.book));
            if !replay.has_waiting() {
                break;
            }
            let supplies =
                Vec::from_iter(takers.iter().map(|taker| taker.supply(&self.counts[pool])));
            let outlooks =
                takers.iter().zip(&supplies).map(|(taker, supply)| taker.book.outlook(supply));
            let Some((site, new)) = replay.send(&mut Vec::from_iter(outlooks)) else { break };
            _ = takers[site].book.submit(&supplies[site], new);
        }
        self.brokers.insert(pool, brokers);
    }

    /// Until each demand is what its book needs, and each starting job still waits for nodes.
    fn follow_books(&mut self, pool: usize, takers: &mut [Taker]) {
        loop {
            for taker in takers.iter_mut() {
                taker.book.take_changes();
                let counts = &mut self.counts[pool];
                let nodes;
                (nodes, counts.for_jobs[taker.workload].busy) =
                    taker.book.need(&taker.empty, 0, counts.borrowed[taker.workload]);
                if self
                    .take_effect(Event::Demand { pool, workload: taker.workload, nodes })
                    .is_some()
                {
                    self.settle_nodes(pool);
                }
            }
            let mut has_changed = false;
            for taker in takers.iter_mut() {
                taker.follow_nodes(&mut self.counts[pool], self.meter.now);
                has_changed |= taker.book.has_starting()
                    && !taker.book.follow_supply(&taker.supply(&self.counts[pool])).is_empty();
            }
            if !has_changed {
                return;
            }
        }
    }
}
