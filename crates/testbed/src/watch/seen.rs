//! The demand that a running federation has seen, and what the model says that it should have cost.

use std::collections::VecDeque;

use sublet_client::v1;
use sublet_evaluator::replay::{Action, Script};
use sublet_ledger::Gist;
use sublet_scenario::Scenario;

/// The daemons' own random terms and lots are not known, so the model is replayed with several.
const SEEDS: u64 = 8;
const MOST_EVENTS: usize = 100_000;

/// Times are real seconds on the wall clock, on which the sites are taken to agree.
#[derive(Debug, Default)]
pub(super) struct SeenLoad {
    /// What held before the first of the events, each with its site's place.
    opening: Vec<(usize, Action)>,
    events: VecDeque<(f64, usize, Action)>,
    /// For each site, the last line of its audit log that has been read. Empty until the first look.
    read_up_to: Vec<u64>,
    began: f64,
}

pub(super) fn wall_seconds(time: jiff::Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

fn demand(workload: &str, nodes: u32) -> Option<Action> {
    Some(Action::Demand { workload: workload.split_once('/')?.1.to_owned(), nodes })
}

fn action(line: &v1::Decision) -> Option<Action> {
    match Gist::of(&line.action, &line.reason)? {
        Gist::Demand(nodes) => demand(line.workload.as_ref()?, nodes),
        Gist::NodeUp(up) => Some(Action::Node { node: line.node.clone()?, up }),
        _ => None,
    }
}

fn has_same_subject(one: &Action, other: &Action) -> bool {
    match (one, other) {
        (Action::Demand { workload: one, .. }, Action::Demand { workload: other, .. })
        | (Action::Node { node: one, .. }, Action::Node { node: other, .. }) => one == other,
        _ => false,
    }
}

impl SeenLoad {
    /// Starts from the sites as they are: each one's status, and the last lines of its audit log.
    pub fn begin(now: f64, sites: &[(&v1::GetStatusResponse, &[v1::Decision])]) -> Self {
        let (mut at_home, mut in_all) = (Vec::new(), Vec::new());
        for (site, (status, _)) in sites.iter().enumerate() {
            let down = status.nodes.iter().filter(|node| node.state == "down");
            at_home.extend(
                down.map(|node| (site, Action::Node { node: node.name.clone(), up: false })),
            );
            for (name, workload) in &status.workloads {
                // Each first gets the home nodes that it has, and only then asks for the rest.
                at_home.extend(demand(name, workload.local).map(|action| (site, action)));
                in_all.extend(
                    demand(name, workload.demand).map(|action| (workload.short, site, action)),
                );
            }
        }
        in_all.sort_by_key(|(short, ..)| *short);
        let last = |(_, lines): &(_, &[v1::Decision])| lines.last().map_or(0, |line| line.sequence);
        Self {
            opening: at_home
                .into_iter()
                .chain(in_all.into_iter().map(|(_, site, action)| (site, action)))
                .collect(),
            events: VecDeque::new(),
            read_up_to: sites.iter().map(last).collect(),
            began: now,
        }
    }

    /// Says whether these lines follow on from those before, with none missed and no new run begun.
    pub fn follow(&mut self, sites: &[(&v1::GetStatusResponse, &[v1::Decision])]) -> bool {
        let mut is_whole = self.read_up_to.len() == sites.len();
        for (site, ((_, lines), read)) in sites.iter().zip(&mut self.read_up_to).enumerate() {
            let (first, last) =
                (lines.first().zip(lines.last())).map_or((0, 0), |(a, b)| (a.sequence, b.sequence));
            is_whole &= first <= *read + 1 && last >= *read;
            for line in lines.iter().filter(|line| line.sequence > *read) {
                is_whole &= Gist::of(&line.action, &line.reason) != Some(Gist::Reset);
                let event = line.time.parse().ok().zip(action(line));
                self.events.extend(event.map(|(time, action)| (wall_seconds(time), site, action)));
            }
            *read = last;
        }
        self.events.make_contiguous().sort_by(|a, b| a.0.total_cmp(&b.0));
        is_whole
    }

    /// Folds what is older than this into the opening.
    pub fn forget_before(&mut self, time: f64) {
        let surplus = self.events.len().saturating_sub(MOST_EVENTS);
        let old = self.events.partition_point(|(when, ..)| *when < time).max(surplus);
        for (when, site, action) in self.events.drain(..old) {
            self.opening
                .retain(|(other, earlier)| *other != site || !has_same_subject(earlier, &action));
            self.opening.push((site, action));
            self.began = when;
        }
    }

    /// The least and the most that the model makes of the stretch, per model second.
    pub fn replay(
        &self,
        scenario: &Scenario,
        speedup: f64,
        stretch: [f64; 2],
    ) -> Result<[f64; 2], sublet_evaluator::Error> {
        let model_time = |time: f64| 1.0 + (time - self.began).max(0.0) * speedup;
        let mut range = [f64::INFINITY, 0.0];
        for seed in 1..=SEEDS {
            let opening = self.opening.iter().map(|(site, action)| (0.0, *site, action));
            let events =
                self.events.iter().map(|(time, site, action)| (model_time(*time), *site, action));
            let script =
                Script::of_actions(scenario, seed, opening.chain(events), stretch.map(model_time))?;
            let total = script.replay(scenario, &[])?.figures.costs.total;
            range = [range[0].min(total), range[1].max(total)];
        }
        Ok(range)
    }
}
