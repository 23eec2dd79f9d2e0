//! From what workloads were told to what they had, lacked and waited for.

use std::collections::BTreeMap;

use sublet_engines::Figures;
use sublet_engines::replay::{Holding, Played, Replay, Script, Usage, WorkloadUsage};
use sublet_results::Tenure;
use sublet_scenario::WorkloadFacts;

use crate::{Observation, Roster};

/// A node that changes hands within this many seconds was taken from its holder.
const AT_ONCE: f64 = 1.0;

/// Means over the measured part of a run, by the places of workloads and sites.
#[derive(Debug, Clone)]
pub(crate) struct Outcome {
    pub usage: Usage,
    pub figures: Figures,
    pub lenders: BTreeMap<(usize, usize), f64>,
    pub at_home: Vec<f64>,
    /// The seconds by which a hand-over was late, on average.
    pub lateness: Vec<f64>,
    /// The most nodes that it held or needed.
    pub peak: Vec<u32>,
}

/// What a workload needs and holds, from an instant on.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Standing {
    pub since: f64,
    pub demand: u32,
    pub held: u32,
    pub borrowed: u32,
}

impl Standing {
    pub fn short(&self) -> u32 {
        self.demand.saturating_sub(self.held)
    }
}

pub(crate) fn overlap([from, until]: [f64; 2], [start, end]: [f64; 2]) -> f64 {
    (until.min(end) - from.max(start)).max(0.0)
}

/// For each workload, in order of time.
pub(crate) fn standings(roster: &Roster<'_>, seen: &Observation) -> Vec<Vec<Standing>> {
    let of_demand = |steps: &Vec<(f64, u32)>| {
        Vec::from_iter(steps.iter().map(|(time, nodes)| (*time, Some(*nodes), 0, false)))
    };
    let mut changes: Vec<_> = seen.demands.iter().map(of_demand).collect();
    for tenure in &seen.tenures {
        let is_borrowed = tenure.owner != roster.workloads[tenure.workload].home;
        let both = [(tenure.held, None, 1, is_borrowed), (tenure.lost, None, -1, is_borrowed)];
        changes[tenure.workload].extend(both);
    }
    let follow = |mut changes: Vec<(f64, Option<u32>, i32, bool)>| {
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut now, mut all) = (Standing::default(), vec![Standing::default()]);
        for (since, demand, by, is_borrowed) in changes {
            now = Standing {
                since,
                demand: demand.unwrap_or(now.demand),
                held: now.held.saturating_add_signed(by),
                borrowed: now.borrowed.saturating_add_signed(if is_borrowed { by } else { 0 }),
            };
            all.pop_if(|last| last.since == since);
            all.push(now);
        }
        all
    };
    changes.into_iter().map(follow).collect()
}

pub(crate) fn standing_at(standings: &[Standing], time: f64) -> Standing {
    standings[standings.partition_point(|it| it.since <= time).saturating_sub(1)]
}

pub(crate) fn holding_at(standings: &[Standing], time: f64) -> Holding {
    let Standing { demand, held, borrowed, .. } = standing_at(standings, time);
    Holding { demand, local: held - borrowed, borrowed, ..Holding::default() }
}

/// The tenures of each node, oldest first.
pub(crate) fn by_node<'a>(
    tenures: impl IntoIterator<Item = &'a Tenure>,
) -> impl Iterator<Item = Vec<&'a Tenure>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    tenures.into_iter().for_each(|it| nodes.entry((it.owner, &it.node)).or_default().push(it));
    nodes.into_values()
}

pub(crate) fn played<'a>(roster: &'a Roster<'a>, seen: &'a Observation) -> Vec<Played<'a>> {
    let records = seen.jobs.iter();
    records
        .filter_map(|(place, record)| {
            Some(Played { jobs: roster.workloads[*place].jobs.as_ref()?, record })
        })
        .collect()
}

impl Outcome {
    pub fn of_model(replay: &Replay, duration: f64) -> Self {
        let (usage, lenders) = (replay.usage.clone(), replay.lenders.clone());
        let late = |own: &WorkloadUsage| {
            own.overrun / (own.local_moves + own.remote_moves).max(1.0 / duration)
        };
        let lateness = usage.workloads.iter().map(late).collect();
        Self { lenders, lateness, figures: replay.figures.clone(), ..Self::of_usage(usage) }
    }

    fn of_usage(usage: Usage) -> Self {
        let count = usage.workloads.len();
        let (at_home, lateness, peak) = (vec![0.0; count], vec![0.0; count], vec![0; count]);
        Self {
            usage,
            figures: Figures::default(),
            lenders: BTreeMap::new(),
            at_home,
            lateness,
            peak,
        }
    }

    /// A node counts as the model counts it: held from the news of it, and charged its move. Any more
    /// time for which the workload could not use it is charged as well.
    pub fn of_run(roster: &Roster<'_>, script: &Script, seen: &Observation) -> Self {
        let (window, standings) = ([script.start, script.end], standings(roster, seen));
        let span = (script.end - script.start).max(1e-9);
        let mut outcome = Self::of_usage(Usage::zero(roster.scenario));
        for (workload, standings) in standings.iter().enumerate() {
            outcome.count_shortage(roster, workload, standings, window);
        }
        let mut hand_overs = vec![0.0_f64; roster.workloads.len()];
        for tenures in by_node(&seen.tenures) {
            for (index, tenure) in tenures.iter().enumerate() {
                let was_needed =
                    index.checked_sub(1).map(|last| tenures[last]).is_some_and(|last| {
                        let after =
                            standing_at(&standings[last.workload], last.lost.min(script.end));
                        last.workload != tenure.workload
                            && last.lost > tenure.held - AT_ONCE
                            && after.short() > 0
                    });
                outcome.count_holding(
                    roster,
                    tenure,
                    overlap([tenure.held, tenure.lost], window) / span,
                );
                let counts = outcome.count_move(roster, tenure, was_needed, window);
                hand_overs[tenure.workload] += f64::from(counts);
            }
        }
        for (workload, count) in hand_overs.into_iter().enumerate() {
            outcome.lateness[workload] =
                outcome.usage.workloads[workload].overrun * span / count.max(1.0);
        }
        seen.work.iter().for_each(|(workload, work)| outcome.usage.add_work(*workload, work, span));
        outcome.figures = outcome.usage.figures(roster.scenario);
        outcome.figures.add_jobs(roster.scenario, &played(roster, seen), script.seed);
        outcome
    }

    fn count_shortage(
        &mut self,
        roster: &Roster<'_>,
        workload: usize,
        standings: &[Standing],
        window: [f64; 2],
    ) {
        let (member, usage) = (&roster.workloads[workload], &mut self.usage.workloads[workload]);
        let (site, spec) = (roster.site_name(member.home), member.spec);
        let ends = standings.iter().skip(1).map(|next| next.since).chain([f64::INFINITY]);
        for (standing, until) in standings.iter().zip(ends) {
            let Standing { since, demand, held, borrowed } = *standing;
            let share = overlap([since, until], window) / (window[1] - window[0]).max(1e-9);
            let facts = WorkloadFacts {
                site,
                name: &spec.name,
                priority: spec.priority,
                held,
                demand,
                borrowed,
            };
            usage.short += share * f64::from(standing.short());
            usage.extra += share * spec.costs.extra_rate(facts);
            self.peak[workload] = self.peak[workload].max(held).max(demand);
        }
    }

    fn count_holding(&mut self, roster: &Roster<'_>, tenure: &Tenure, share: f64) {
        let (member, owner) =
            (&roster.workloads[tenure.workload], &roster.scenario.sites[tenure.owner]);
        let price = owner.pool(&member.spec.pool).map_or(0.0, |pool| pool.costs.busy_node);
        self.usage.running[tenure.owner] += share * price;
        if tenure.owner == member.home {
            self.at_home[tenure.workload] += share;
        } else {
            let usage = &mut self.usage.workloads[tenure.workload];
            usage.borrowed += share;
            usage.rent += share * member.spec.costs.rent(&owner.name);
            self.usage.lent[tenure.owner] += share;
            *self.lenders.entry((tenure.workload, tenure.owner)).or_default() += share;
        }
    }

    /// Says whether the hand-over bears on the window. `was_needed` is by the node's last holder.
    fn count_move(
        &mut self,
        roster: &Roster<'_>,
        tenure: &Tenure,
        was_needed: bool,
        window: [f64; 2],
    ) -> bool {
        let (member, usage) =
            (&roster.workloads[tenure.workload], &mut self.usage.workloads[tenure.workload]);
        let (costs, is_remote) = (&member.spec.costs, tenure.owner != member.home);
        let ready = tenure.usable.first().map(|[from, _]| *from);
        let halfway = tenure.held + costs.move_time(is_remote, false) + costs.busy_move / 2.0;
        let is_busy = !is_remote
            && costs.busy_move > 0.0
            && ready.map_or(was_needed, |ready| ready > halfway);
        let due = tenure.held + costs.move_time(is_remote, is_busy);
        let after_due = [due.max(window[0]), tenure.lost.min(window[1])];
        let used: f64 = tenure.usable.iter().map(|usable| overlap(*usable, after_due)).sum();
        let late = overlap(after_due, window) - used;
        let (is_new, rate) = (
            (window[0]..window[1]).contains(&tenure.held),
            1.0 / (window[1] - window[0]).max(1e-9),
        );
        usage.overrun += late * rate;
        if is_new {
            *(if is_remote { &mut usage.remote_moves } else { &mut usage.local_moves }) += rate;
            usage.busy_moves += f64::from(is_busy) * rate;
            usage.overrun -= ready.map_or(0.0, |ready| (due - ready).max(0.0)) * rate;
        }
        is_new || late > 1e-9
    }
}
