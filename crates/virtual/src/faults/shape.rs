//! Random scenarios.

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_scenario::{Loader, Scenario};

pub type Dice = Xoshiro256PlusPlus;

/// The one that sends jobs.
pub(super) const ORGANISATION: &str = "physics";

const QUICK_DAEMONS: &str = "costs = { local_move = 0.05, remote_move = 0.2 }
daemon = { grace = 2, parallel_hooks = 3 }\n";
const HOOKS: &str =
    "release = 'x', assign = 'x', check = 'x', attach = 'x', detach = 'x', check_every = 9";
const MARKET: &str = "market = { clear_every = 3, bid_duration = 6, deliver_within = 3, allowance = 2000, credits_per_cost = 10";
const QUORUM: &str = "quorum = { tasks = ['a', 'b'], compute = 1, node = { free = 0.6 }, credit = 0.5, avoid_for = 6 }";
const QUEUE: &str =
    "queue = { period = 1, revenue = 50, penalty = 5, cost = 10, max = 3, horizon = 3 }";
const FAILURES: &str = "failures = { up = { exponential = 1500 }, down = { exponential = 200 } }";

/// What a random federation has beyond the plain model.
#[derive(Debug, Clone, Copy, Default)]
pub struct Features {
    /// Hooks, and times so short that a lease's whole life takes seconds.
    pub daemons: bool,
    /// Nodes that fail by the scenario's own clock.
    pub failures: bool,
    pub rules: bool,
    pub market: bool,
    pub jobs: bool,
    /// Quorums and queues.
    pub sizing: bool,
    pub elastic: bool,
    pub lost_data: bool,
}

impl Features {
    pub(super) fn draw(dice: &mut Dice) -> Self {
        let [rules, market, jobs, sizing, elastic, lost_data] =
            [0.3, 0.2, 0.3, 0.3, 0.3, 0.3].map(|chance| dice.random_bool(chance));
        Self { daemons: true, failures: false, rules, market, jobs, sizing, elastic, lost_data }
    }
}

pub fn pick<T: Clone>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.random_range(0..choices.len())].clone()
}

/// The shape of a federation, whose policies can be drawn again and again.
pub struct Shape {
    pub(super) features: Features,
    top: String,
    /// For each site, the rest of its table.
    sites: Vec<String>,
    lease: f64,
}

fn site(dice: &mut Dice, features: Features, two_pools: bool) -> String {
    let is_elastic = features.elastic && dice.random();
    let mut lines = vec![match is_elastic {
        true => format!("elastic.max = {}", dice.random_range(1..=3)),
        false => format!("nodes = {}", dice.random_range(0..=4)),
    }];
    if features.daemons {
        let elastic = if is_elastic { ", create = 'x', destroy = 'x'" } else { "" };
        let hooks = if is_elastic {
            HOOKS
        } else {
            pick(dice, &["adopt = 'x'", "attach = 'x', detach = 'x'", HOOKS, HOOKS])
        };
        lines.push(format!("hooks = {{ notice = {}, {hooks}{elastic} }}", pick(dice, &[1, 3])));
    }
    lines.extend((features.failures && dice.random_bool(0.3)).then(|| FAILURES.into()));
    lines.extend(
        two_pools
            .then(|| format!("pool = [{{ name = 'gpu', nodes = {} }}]", dice.random_range(0..=2))),
    );
    for number in 0..dice.random_range(1..=3) {
        let pool = if two_pools && dice.random() { "gpu" } else { "default" };
        let kind = match number {
            0 if features.jobs => "jobs = true",
            _ if features.sizing && dice.random() => pick(dice, &[QUORUM, QUORUM, QUORUM, QUEUE]),
            _ => "demand = 'any'",
        };
        let priority = dice.random_range(1..=3);
        lines.push(format!(
            "[[site.workload]]\nname = 'w{number}'\npool = '{pool}'\npriority = {priority}\n{kind}"
        ));
    }
    lines.join("\n")
}

impl Shape {
    /// `lease` is the usual term.
    pub fn draw(dice: &mut Dice, features: Features, lease: f64) -> Self {
        let mut top = "demand.any = { nodes = [0, 1, 2, 3], dwell = { exponential = 100 }, weights = [3, 3, 2, 1] }\n".to_owned();
        if features.daemons {
            top += QUICK_DAEMONS;
        }
        if features.market {
            top += &format!(
                "{MARKET}, mechanism = '{}' }}\n",
                pick(dice, &["vickrey", "pay-as-bid", "commodity", "committee"])
            );
        }
        if features.jobs {
            top += &format!(
                "agreement = [{{ to = '{ORGANISATION}', kind = 'extensible', share = '60%' }}]\n"
            );
        }
        let two_pools = dice.random_bool(0.2);
        let sites =
            (0..dice.random_range(2..=4)).map(|_| site(dice, features, two_pools)).collect();
        Self { features, top, sites, lease }
    }

    /// The text too, with a fresh policy for each site.
    pub fn scenario(&self, dice: &mut Dice) -> (String, Scenario) {
        let mut text = self.top.clone();
        for (number, rest) in self.sites.iter().enumerate() {
            let policy = self.policy(dice).join(", ");
            text += &format!("[[site]]\nname = 's{number}'\npolicy = {{ {policy} }}\n{rest}\n");
        }
        let loader = if self.features.daemons { Loader::new().for_daemon() } else { Loader::new() };
        let scenario = loader.parse(&text, "random.toml").expect("a random scenario is valid");
        (text, scenario)
    }

    fn policy(&self, dice: &mut Dice) -> Vec<String> {
        let some_sites = |dice: &mut Dice| {
            let names = (0..self.sites.len()).rev().filter(|_| dice.random_bool(0.7));
            format!("{:?}", names.map(|number| format!("s{number}")).collect::<Vec<_>>())
        };
        let rare = [
            ("preempt_local", "false".to_owned()),
            ("reclaim", pick(dice, &["true", "true", "'always'"]).to_owned()),
            ("repatriate", "true".to_owned()),
            ("break_cycles", "true".to_owned()),
            ("borrow_threshold", "2".to_owned()),
            ("max_borrow", dice.random_range(1..=3).to_string()),
            ("borrow_from", some_sites(dice)),
            ("lender", pick(dice, &["'proportional'", "'in-order'"]).to_owned()),
            ("donate_threshold", "2".to_owned()),
            ("reserve", "1".to_owned()),
            ("donate_below", "0.7".to_owned()),
            ("max_lend", dice.random_range(1..=2).to_string()),
            ("lend_to", some_sites(dice)),
            ("linger", (self.lease / 7.0).to_string()),
            ("reclaim_after", (self.lease / 3.1).to_string()),
            ("fair_share", "true".to_owned()),
            ("renew", pick(dice, &["'always'", "'unless-outranked'"]).to_owned()),
        ];
        let rich = [
            ("borrow_first", "true"),
            ("under_load", "{ above = 0.7, reserve = 1, reclaim = true, borrow_threshold = 2 }"),
            ("borrow_if", "'workload.priority + site.borrowed != 3 && peer.name != \"s0\"'"),
            ("lend_if", "'workload.held < workload.priority - 1 || site.idle > 2'"),
            ("renew_if", "'peer.lent < 2'"),
            ("keep", "'workload.name != \"w0\" || workload.held > 0'"),
            ("lender_score", "'-peer.idle'"),
            ("victim_score", "'workload.held'"),
        ];
        let rich: Vec<_> = rich
            .into_iter()
            .filter(|_| self.features.rules && dice.random_bool(0.2))
            .map(|(key, value)| (key, value.to_owned()))
            .collect();
        // A site that has lost its records waits out the terms that its file has now, so they stay.
        let term =
            self.lease * if self.features.lost_data { 1.0 } else { dice.random_range(0.2..2.0) };
        let is_random = if self.features.lost_data { self.sites.len() == 2 } else { dice.random() };
        let lease =
            if is_random { format!("{{ exponential = {term} }}") } else { term.to_string() };
        let price = (self.features.market && dice.random_bool(0.8))
            .then(|| ("reserve_price", "3600".to_owned()));
        let often = ["reclaim", "repatriate", "break_cycles", "lender", "renew"];
        (rare.into_iter())
            .filter(|(key, _)| dice.random_bool(if often.contains(key) { 0.4 } else { 0.12 }))
            .chain([("lease", lease)])
            .chain(rich)
            .chain(price)
            .map(|(key, value)| format!("{key} = {value}"))
            .collect()
    }
}
