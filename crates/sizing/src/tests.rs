use std::collections::BTreeMap;

use rand::RngExt;
use sublet_policy::Seed;
use sublet_scenario::{Loader, Queue, Quorum};

use crate::*;

fn planned(terms: &Queue, arrivals: &[u64]) -> Outcome {
    let plan = best_plan(terms, arrivals).unwrap();
    outcome(terms, arrivals, |period, _, _| plan[period])
}

#[test]
fn the_plan_is_as_good_as_trying_every_one() {
    for seed in 0..3000 {
        let rng = &mut Seed(seed).stream();
        let mut price = |most: u32| {
            f64::from(rng.random_range(0..=most)) * f64::from(u8::from(rng.random_bool(0.85)))
        };
        let (revenue, penalty, cost, start_cost) = (price(60), price(12), price(40), price(50));
        let mut terms = Queue::new(revenue, penalty, cost, rng.random_range(1..=4));
        (terms.start_cost, terms.start_delay, terms.wait) =
            (start_cost, rng.random_range(0..=2), rng.random_range(0..=2));
        terms.time_limit = rng.random_bool(0.3).then(|| rng.random_range(1..=3));
        let arrivals: Vec<u64> = (0..rng.random_range(1..=6))
            .map(|_| rng.random_range(0..=9_u64).saturating_sub(3))
            .collect();
        let nth = |plan: u32| {
            outcome(&terms, &arrivals, |period, _, _| {
                1 + plan / terms.max.pow(period as u32) % terms.max
            })
            .utility
        };
        let best = (0..terms.max.pow(arrivals.len() as u32)).map(nth).fold(f64::MIN, f64::max);
        assert_eq!(planned(&terms, &arrivals).utility, best, "{terms:?} {arrivals:?}");
    }
}

/// Drops no state, and has no bound.
fn utility_by_plain_recursion(terms: &Queue, arrivals: &[u64]) -> f64 {
    let mut best = BTreeMap::from([((1, 0), 0.0)]);
    for (period, jobs) in arrivals.iter().enumerate() {
        let agreed: u64 = arrivals[..=period].iter().rev().take(terms.wait as usize).sum();
        for ((before, queue), sum) in std::mem::take(&mut best) {
            for nodes in 1..=terms.max {
                let run = (queue + jobs).min(nodes.into());
                let left = queue + jobs - run;
                let gain = terms.revenue * run as f64
                    - terms.penalty * left.saturating_sub(agreed) as f64
                    - terms.cost * f64::from(nodes)
                    - terms.start_cost * f64::from(nodes.saturating_sub(before));
                let known = best.entry((nodes, left)).or_insert(f64::MIN);
                *known = known.max(sum + gain);
            }
        }
    }
    best.into_values().fold(f64::MIN, f64::max)
}

#[test]
fn bounds_drop_no_state_of_the_best_long_plan() {
    for seed in 0..60 {
        let rng = &mut Seed(seed).stream();
        let penalty = [0.0, 0.125, 1.0, 8.0][seed as usize % 4];
        let mut terms =
            Queue::new(50.0, penalty, rng.random_range(0..55).into(), rng.random_range(2..8));
        (terms.start_cost, terms.wait) = (rng.random_range(1..200).into(), rng.random_range(0..4));
        let arrivals =
            Vec::from_iter((0..60).map(|_| rng.random_range(0..12_u64).saturating_sub(4)));
        assert_eq!(
            planned(&terms, &arrivals).utility,
            utility_by_plain_recursion(&terms, &arrivals),
            "{seed}"
        );
    }
}

#[test]
fn with_the_papers_parameters_the_plan_and_the_controller_keep_up_with_the_backlog_clamped() {
    let arrivals = [12, 9, 3, 0, 0, 5, 8, 2, 1, 14, 0, 3];
    for terms in [Queue::new(50.0, 1.0, 30.0, 8), Queue::new(50.0, 20.0, 30.0, 7)] {
        let clamped =
            outcome(&terms, &arrivals, |_, _, waiting| waiting.clamp(1, terms.max.into()) as u32)
                .utility;
        assert!(planned(&terms, &arrivals).utility >= clamped);
        assert!(controlled(&terms, &arrivals).utility > clamped - 0.02 * clamped.abs());
    }
}

#[test]
fn a_period_charges_starts_delays_lateness_and_losses() {
    let mut terms = Queue::new(10.0, 1.0, 2.0, 5);
    (terms.start_cost, terms.start_delay, terms.wait, terms.time_limit) = (3.0, 1, 1, Some(2));
    let periods = outcome(&terms, &[9, 1, 0], |_, _, _| 3).periods;
    let found: Vec<_> = periods
        .iter()
        .map(|period| (period.run, period.late, period.lost, period.utility))
        .collect();
    assert_eq!(
        found,
        [(1, 0, 0, 10.0 - 6.0 - 6.0), (3, 5, 5, 30.0 - 5.0 - 6.0), (1, 0, 0, 10.0 - 6.0)]
    );
}

#[test]
fn the_controller_beats_a_fixed_size_and_a_target_on_bursts() {
    let (rng, mut level) = (&mut Seed(3).stream(), 2);
    let arrivals: Vec<u64> = (0..1500)
        .map(|_| {
            level = if rng.random_bool(0.04) { [0, 4, 30][rng.random_range(0..3)] } else { level };
            rng.random_range(0..=2 * level)
        })
        .collect();
    let mut terms = Queue::new(50.0, 1.0, 30.0, 60);
    (terms.start_cost, terms.start_delay) = (20.0, 1);
    let (ours, theirs) =
        (controlled(&terms, &arrivals).utility, Yardsticks::new(&terms, &arrivals));
    let best = theirs.best_plan.unwrap().utility;
    assert!(
        ours > theirs.fixed.utility.max(theirs.target.utility)
            && (0.6 * best..best).contains(&ours),
        "{ours} of {best}"
    );
}

fn quorum(more: &str) -> Quorum {
    let text = format!(
        "site = [{{ name = 's', nodes = 9, workload = [{{ name = 'w', quorum = {{ tasks = ['a', 'b', 'c'], links = [['a', 'b'], ['b', 'c']], compute = 10, \
         transfer = '100MB', node.free = 0.5, link.bandwidth = '400Mbit', steps = 100000, {more} }} }}] }}]"
    );
    Loader::new().parse(&text, "test.toml").unwrap().sites[0].workloads[0].quorum.clone().unwrap()
}

/// Each new placement with its first step. The next node by number is always there to be had.
fn placements(quorum: &Quorum, steps: u64) -> Vec<(u64, String)> {
    let (mut mapping, mut job, mut held, mut given, mut seen) =
        (Mapping::new(quorum), Job::new(Seed(1), "s", "w"), Vec::new(), 0, Vec::new());
    loop {
        while held.len() < mapping.demand() as usize {
            given += 1;
            held.push(Held { node: format!("s/s-{given}"), is_home: true, ready: true });
        }
        mapping.follow(quorum, &held);
        job.start(quorum, mapping.placement());
        let step = std::iter::repeat_with(|| job.tick(quorum)).flatten().next().unwrap();
        seen.push((step.number, step.nodes.concat().replace("s/s-", "")));
        seen.dedup_by(|new, old| new.1 == old.1);
        let left = mapping.step(quorum, &step.times, &held);
        held.retain(|candidate| !left.contains(&candidate.node));
        if step.number == steps {
            return seen;
        }
    }
}

#[test]
fn noise_alone_moves_nothing() {
    assert_eq!(placements(&quorum("noise = 0.3"), 20_000), [(1, "123".into())]);
}

#[test]
fn noise_moves_nothing_where_the_least_is_nearly_all_that_there_is() {
    let mut quorum = quorum("noise = 0.05");
    (quorum.free.least, quorum.bandwidth.least) = (0.99, 0.99e9);
    assert_eq!(placements(&quorum, 20_000), [(1, "123".into())]);
}

#[test]
fn where_moving_one_end_does_not_mend_a_link_the_other_moves() {
    let slow = [2, 4, 5, 6]
        .map(|n| format!("{{ step = 1, link = ['s/s-1', 's/s-{n}'], bandwidth = '1Mbit' }}"));
    let mut quorum = quorum(&format!("noise = 0, disturbances = [{}]", slow.join(", ")));
    quorum.links.truncate(1);
    let used: Vec<String> =
        placements(&quorum, 100).into_iter().map(|placement| placement.1).collect();
    assert_eq!(used, ["123", "143", "543"]);
}

#[test]
fn the_middle_of_a_chain_moves_if_moving_its_end_did_not_help() {
    let slow =
        [1, 4].map(|n| format!("{{ step = 1, link = ['s/s-2', 's/s-{n}'], bandwidth = '1Mbit' }}"));
    let quorum = quorum(&format!("noise = 0, disturbances = [{}]", slow.join(", ")));
    let used: Vec<String> =
        placements(&quorum, 100).into_iter().map(|placement| placement.1).collect();
    assert_eq!(used, ["123", "423", "453"]);
}

#[test]
fn a_long_healthy_run_delays_no_move_and_nodes_go_before_links() {
    let both = "noise = 0, disturbances = [{ step = 5000, link = ['s/s-2', 's/s-3'], bandwidth = '1Mbit' }, { step = 5000, node = 's/s-1', free = 0.01 }]";
    assert_eq!(
        placements(&quorum(both), 5100),
        [(1, "123".into()), (5005, "423".into()), (5007, "425".into())]
    );
}
