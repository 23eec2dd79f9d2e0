//! One instant in a pool that has queues of jobs: the clusters ask, the federation settles, and they schedule.

use sublet_batch::Cluster;
use sublet_policy::{Block, fit_blocks};

use super::{Brokers, HandOvers};
use crate::simulate::run::Run;
use crate::simulate::{Micros, micros};

/// Room to work in, which saves allocating at every event.
#[derive(Debug, Default)]
pub(in crate::simulate) struct Scratch {
    lenders: Vec<usize>,
    empty: Vec<u32>,
    unmet: Vec<Block>,
}

impl<'a> Run<'a> {
    /// Before anything else happens. The logs begin at `origin`.
    pub fn start_jobs(&mut self, origin: Micros, keeps_every_run: bool) {
        for (index, (nodes, counts)) in self.nodes.iter_mut().zip(&self.counts).enumerate() {
            nodes.jobs = HandOvers::new(counts.pool, origin, keeps_every_run).map(Box::new);
            self.brokers
                .extend(Brokers::new(counts.pool, origin, keeps_every_run).map(|it| (index, it)));
            self.job_pools.extend(
                (nodes.jobs.is_some() || self.brokers.contains_key(&index)).then_some(index),
            );
        }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster<'a>> {
        self.nodes
            .iter()
            .flat_map(|nodes| &nodes.jobs)
            .flat_map(|jobs| jobs.clusters.iter().flatten())
    }

    /// With its pool.
    pub(in crate::simulate) fn next_job_event(&self) -> Option<(Micros, usize)> {
        let next = |pool: &usize| {
            let of_clusters = self.nodes[*pool].jobs.as_ref().and_then(|jobs| jobs.next_event());
            let of_brokers = self.brokers.get(pool).and_then(Brokers::next_event);
            Some((of_clusters.into_iter().chain(of_brokers).min()?, *pool))
        };
        self.job_pools.iter().filter_map(next).min()
    }

    /// `must_settle` if something besides the jobs has happened.
    pub(in crate::simulate) fn run_jobs(&mut self, pool: usize, mut must_settle: bool) {
        let now = self.meter.now;
        self.nodes[pool].jobs.iter_mut().for_each(|jobs| jobs.advance(now));
        while let Some(jobs) = &mut self.nodes[pool].jobs {
            jobs.catch_up();
            must_settle |= std::mem::take(&mut jobs.has_drained);
            for workload in 0..jobs.clusters.len() {
                must_settle |= self.follow_need(pool, workload).unwrap_or(false);
            }
            if std::mem::take(&mut must_settle) {
                while self.replace_stuck(pool).is_some() {}
                self.settle_counts(pool);
                must_settle = self.replace_stuck(pool).is_some();
                continue;
            }
            let clusters = self.nodes[pool]
                .jobs
                .iter_mut()
                .flat_map(|jobs| jobs.clusters.iter_mut().flatten());
            if clusters.map(Cluster::schedule).filter(|has_run| *has_run).count() == 0 {
                break;
            }
        }
        let overruns = self.nodes[pool].jobs.iter_mut().flat_map(|jobs| &mut jobs.overruns);
        for (workload, overrun) in self.counts[pool].pool.workloads.iter().zip(overruns) {
            self.meter.count_overrun(workload.id, std::mem::take(overrun));
        }
    }

    fn cluster(&mut self, pool: usize, workload: usize) -> Option<&mut Cluster<'a>> {
        self.nodes[pool].jobs.as_mut()?.clusters[workload].as_mut()
    }

    /// Takes a cluster's need, and gives back what it has no use for. Says whether anything changed.
    fn follow_need(&mut self, pool: usize, workload: usize) -> Option<bool> {
        let cluster = self.nodes[pool].jobs.as_mut()?.clusters[workload].as_mut()?;
        let (counts, mut has_changed) = (&mut self.counts[pool], false);
        if let Some(need) = cluster.next_need() {
            has_changed = counts.set_need(workload, need.nodes, need.home);
            self.meter.review(counts, workload);
        }
        let (home, wanted, id) =
            (counts.pool.workloads[workload].home, cluster.need().home, cluster.jobs.home);
        let has_blocks = !(cluster.need().blocks.is_empty() && counts.blocks[workload].is_empty());
        for _ in wanted..counts.holding(workload, home) {
            has_changed |= self.give_back(pool, workload, id).is_some();
        }
        if has_blocks || self.counts[pool].borrowed[workload] > 0 || self.counts[pool].pool.lingers
        {
            let mut scratch = std::mem::take(&mut self.scratch);
            has_changed |= self.follow_blocks(pool, workload, &mut scratch).unwrap_or(false);
            self.scratch = scratch;
        }
        Some(has_changed)
    }

    fn follow_blocks(
        &mut self,
        pool: usize,
        workload: usize,
        Scratch { lenders, empty, unmet }: &mut Scratch,
    ) -> Option<bool> {
        let cluster = self.cluster(pool, workload)?;
        lenders.clear();
        empty.clear();
        for (lender, nodes) in cluster.spare_elsewhere() {
            lenders.push(lender);
            empty.push(nodes);
        }
        fit_blocks(&cluster.need().blocks, empty, unmet);
        let counts = &mut self.counts[pool];
        let mut has_changed = counts.blocks[workload] != *unmet;
        counts.blocks[workload].clone_from(unmet);
        let (borrowed, linger) =
            (counts.borrowed[workload], counts.policy(counts.pool.workloads[workload].home).linger);
        let mut kept = borrowed - empty.iter().sum::<u32>();
        if linger > 0.0 {
            kept = self.linger(pool, workload, kept, micros(linger));
        }
        let unwanted = lenders
            .iter()
            .zip(&*empty)
            .rev()
            .flat_map(|(lender, nodes)| (0..*nodes).map(move |_| *lender));
        for lender in unwanted.take(borrowed.saturating_sub(kept) as usize) {
            has_changed |= self.give_back(pool, workload, lender).is_some();
        }
        Some(has_changed)
    }

    /// `site` is its place in the scenario.
    fn give_back(&mut self, pool: usize, workload: usize, site: usize) -> Option<()> {
        let node = self.cluster(pool, workload)?.to_give_back(site)?;
        let (site, node) = self.nodes[pool].jobs.as_ref()?.place_of(node);
        self.vacate(pool, site, node);
        Some(())
    }

    /// Nobody waits for a node to be drained while another at home is idle. This frees one who does.
    fn replace_stuck(&mut self, pool: usize) -> Option<()> {
        let (nodes, counts) = (&self.nodes[pool], &self.counts[pool]);
        let jobs = nodes.jobs.as_ref()?;
        let claimed = |site: usize| {
            let short = counts.short.iter().map(|one| (one, &counts.pool.workloads[one]));
            let own = short.filter(|(_, workload)| workload.home == site && workload.fits(site));
            own.map(|(one, _)| counts.demand[one] - counts.held[one]).sum::<u32>()
        };
        let has_both = |site: &usize| {
            let drained = || counts.supply[*site].idle - nodes.idle_and_draining(*site);
            jobs.drains[*site] > 0 && drained() > 0 && drained() > claimed(*site)
        };
        let stuck = |site: usize| {
            let mut waited_for = jobs.draining[site]
                .ones()
                .rev()
                .filter_map(|node| Some((node, nodes.holder(site, node)?)));
            let (node, _) = waited_for.find(|(_, holder)| nodes.has_idle_for(*holder, site))?;
            Some((site, node))
        };
        let (site, node) = (0..jobs.drains.len()).filter(has_both).find_map(stuck)?;
        self.vacate(pool, site, node);
        Some(())
    }
}
