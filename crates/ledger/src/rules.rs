//! What the users' rules know of the site, and the cycles by which a policy changes of itself.

use sublet_policy::{Seed, Supply, cycle_seed, has_cycles};
use sublet_scenario::{Facts, PeerFacts, SiteFacts, WorkloadFacts};

use crate::ledger::Timer;
use crate::pool::{Pool, Rank};
use crate::{Ledger, Micros, Name, micros};

/// However fast a testbed runs, cycles leave the daemon time for its other work.
const SHORTEST_CYCLE: Micros = 1000;

impl Ledger {
    /// Of a guest or a home workload in a pool, and of `peer`, which is this site for a local matter.
    pub(crate) fn facts<'a>(
        &'a self,
        pool: &Pool,
        workload: &'a Rank,
        peer: &'a Name,
    ) -> Facts<'a> {
        let (Supply { up, idle, lent }, name) =
            (pool.supply(), Name::from(pool.spec.name.as_str()));
        let demand = pool.demand.try_into().unwrap_or(u32::MAX);
        let site =
            SiteFacts { name: &self.site.name, up, idle, lent, borrowed: pool.borrowed, demand };
        let workload =
            match self.workloads.get(&workload.2).filter(|_| workload.1 == self.site.name) {
                Some(own) => own.facts(),
                None => {
                    let held = pool.guests.get(workload).map_or(0, |nodes| nodes.len() as u32);
                    WorkloadFacts {
                        site: &workload.1,
                        name: &workload.2,
                        priority: workload.0.0,
                        held,
                        ..WorkloadFacts::default()
                    }
                }
            };
        let mut facts = PeerFacts { name: peer, ..PeerFacts::default() };
        if *peer != self.site.name {
            let (out, back) = (self.lent_to(peer, &name), self.borrowed_from(peer, &name));
            let before = self.traded_before.get(&(peer.clone(), name)).copied().unwrap_or_default();
            (facts.lent, facts.lent_hours) = (out.0, (out.1 - before[0]) / 3600.0);
            (facts.borrowed, facts.borrowed_hours) = (back.0, (back.1 - before[1]) / 3600.0);
        }
        Facts { site, workload, peer: facts }
    }

    /// For a testbed's run, which like the model's starts with no history.
    pub(crate) fn forget_history(&mut self) {
        let traded = self.peer_accounts().into_iter();
        self.traded_before =
            traded.map(|it| ((it.peer, it.pool), [it.lent_seconds, it.counted_seconds])).collect();
        self.restart_cycles();
    }

    pub(crate) fn restart_cycles(&mut self) {
        self.timers.retain(|(_, timer)| !matches!(timer, Timer::Cycle(_)));
        self.pools.values_mut().for_each(|pool| (pool.decayed, pool.cycles) = (0, 0));
        self.pools
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|pool| self.start_cycle(pool, self.now));
    }

    fn start_cycle(&mut self, name: &Name, start: Micros) {
        let pool = &self.pools[name];
        if has_cycles(&pool.spec.policy, pool.decay_steps) {
            let length = cycle_seed(Seed(self.site.seed), &self.site.name, name).term(
                &pool.spec.policy.cycle.into(),
                0,
                pool.cycles,
            );
            let end = (start + micros(length / self.site.speedup)).max(self.now + SHORTEST_CYCLE);
            self.timers.insert((end, Timer::Cycle(name.clone())));
        }
    }

    pub(crate) fn end_cycle(&mut self, name: &Name, due: Micros) {
        let Some(pool) = self.pools.get_mut(name) else { return };
        (pool.decayed, pool.cycles) = ((pool.decayed + 1).min(pool.decay_steps), pool.cycles + 1);
        self.start_cycle(name, due);
    }
}
