//! The types of `sublet-scenario`.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sublet_scenario::{
    Agreement, Alignment, Attribute, Axis, Bounds, Budget, Costs, Daemon, Demand, Disturbance,
    Economy, Error, Failures, Grid, Hooks, LenderChoice, Levels, Limit, Link, Loader, Maintenance,
    Market, Mechanism, Network, Policy, Pool, Queue, Quorum, Reclaim, Recorded, Recording,
    Recordings, Renew, Rule, Rules, Scenario, Site, Time, Trace, TracedJob, UnderLoad, Workload,
};

use crate::checks::AutoTraits;

fields! { Agreement: from: Option<String>, to: String, limit: Limit, lifetime: Option<f64> }
implements! { Agreement: Debug, Clone, PartialEq, Serialize, DeserializeOwned, AutoTraits }
const _: fn(Option<String>, String, Limit, Option<f64>) -> Result<Agreement, String> =
    Agreement::new;
const _: fn(&Agreement) -> Option<&str> = Agreement::divider;
const _: fn(&Agreement) -> &str = Agreement::provider;

const _: Alignment = Alignment::Clock;
const _: Alignment = Alignment::Start;
implements! { Alignment: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

const _: fn(f64) -> Attribute = Attribute::Number;
const _: fn(String) -> Attribute = Attribute::Text;
const _: fn(bool) -> Attribute = Attribute::Flag;
implements! { Attribute: Debug, Clone, PartialEq, Serialize, Display, AutoTraits }

fields! { Axis: key: String, values: Vec<String> }
implements! { Axis: Debug, Clone, PartialEq, Eq, FromStr<Err = String>, AutoTraits }
const _: fn(&Axis, usize) -> String = Axis::setting;
const _: fn(&[Axis]) -> u64 = Axis::points;
const _: fn(&[Axis], u64) -> Vec<usize> = Axis::point;

fields! { Bounds: least: f64, most: Option<f64> }
implements! { Bounds: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }
const _: fn(&Bounds, f64) -> bool = Bounds::hold;

fields! { Budget: period: f64, fraction: f64 }
implements! { Budget: Debug, Clone, Copy, PartialEq, Serialize, DeserializeOwned, AutoTraits }
const _: fn(f64, f64) -> Budget = Budget::new;

fields! { Costs:
    remote_node: f64, remote_node_from: BTreeMap<String, f64>, local_move: f64, remote_move: f64,
    busy_move: f64, node: f64, busy_node: f64, extra: Option<Rule>,
}
implements! { Costs: Debug, Clone, PartialEq, Serialize, Default, AutoTraits }
const _: fn(&Costs, &str) -> f64 = Costs::rent;
const _: fn(&Costs, bool, bool) -> f64 = Costs::move_time;

fields! { Daemon:
    grace: f64, stale_after: Option<f64>, priority_caps: BTreeMap<String, u32>, parallel_hooks: u32,
    audit_entries: u32, poll_every: f64,
}
implements! { Daemon: Debug, Clone, PartialEq, Serialize, Default, AutoTraits }

const _: fn(Levels) -> Demand = Demand::Levels;
const _: fn(Trace) -> Demand = Demand::Trace;
implements! { Demand: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { Disturbance: step: u64, until: Option<u64>, nodes: Vec<String>, value: f64 }
implements! { Disturbance: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { Economy:
    producers: u32, slots: [u32; 2], consumers: u32, over_demand_consumers: u32, budget: f64,
    morning_jobs: [u32; 2], job_probability: f64, job_steps: [u32; 2], day_steps: u32, days: u32,
}
implements! { Economy: Debug, Clone, Copy, PartialEq, Serialize, Default, AutoTraits }

fields! { Error: file: String, line: Option<usize>, key: String, message: String }
implements! { Error: Debug, Clone, PartialEq, Eq, Display, std::error::Error, AutoTraits }

fields! { Failures: up: Time, down: Time }
implements! { Failures: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }

fields! { Grid:
    sites: Option<u32>, nodes: u32, skew: f64, organisations: u32, groups: u32, clients: u32,
    job_every: f64, job_time: Time, job_cpus: u32, brokers: u32, agreements: Vec<Agreement>,
}
implements! { Grid: Debug, Clone, PartialEq, Serialize, Default, AutoTraits }

fields! { Hooks:
    release: Option<Vec<String>>, assign: Option<Vec<String>>, check: Option<Vec<String>>,
    adopt: Option<Vec<String>>, attach: Option<Vec<String>>, detach: Option<Vec<String>>,
    create: Option<Vec<String>>, destroy: Option<Vec<String>>, timeout: f64, notice: f64,
    check_every: f64,
}
implements! { Hooks: Debug, Clone, PartialEq, Serialize, Default, AutoTraits }

const _: LenderChoice = LenderChoice::MostIdle;
const _: LenderChoice = LenderChoice::Proportional;
const _: LenderChoice = LenderChoice::InOrder;
implements! { LenderChoice: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

fields! { Levels: nodes: Vec<u32>, dwell: Vec<Time>, transitions: Vec<Vec<f64>> }
implements! { Levels: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: fn(&Levels) -> [f64; 2] = Levels::moments;

const _: Limit = Limit::Unlimited;
const _: fn(f64) -> Limit = Limit::Fixed;
const _: fn(f64) -> Limit = Limit::Extensible;
variant_literal! { Limit::Commitment: epoch: Budget, burst: Budget }
implements! { Limit: Debug, Clone, Copy, PartialEq, Serialize, DeserializeOwned, AutoTraits }
const _: fn(&Limit) -> Option<f64> = Limit::share;
const _: fn(&Limit) -> &'static str = Limit::kind;

fields! { Link: bandwidth: f64, delay: f64, loss: f64 }
implements! { Link: Debug, Clone, Copy, PartialEq, Serialize, Default, AutoTraits }

implements! { Loader: Debug, Clone, Default, AutoTraits }
const _: fn() -> Loader = Loader::new;

fn loader_set(loader: Loader, setting: impl Into<String>) -> Loader {
    Loader::set(loader, setting)
}

fn loader_from(loader: Loader, moment: impl Into<String>) -> Loader {
    Loader::from(loader, moment)
}

fn loader_to(loader: Loader, moment: impl Into<String>) -> Loader {
    Loader::to(loader, moment)
}

const _: fn(Loader) -> Loader = Loader::for_daemon;

fn loader_load(loader: &Loader, path: impl AsRef<Path>) -> Result<Scenario, Error> {
    Loader::load(loader, path)
}

fn loader_parse(loader: &Loader, text: &str, path: impl AsRef<Path>) -> Result<Scenario, Error> {
    Loader::parse(loader, text, path)
}

fields! { Maintenance: first: f64, every: f64, lasts: f64, nodes: Option<u32> }
implements! { Maintenance: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }

fields! { Market:
    mechanism: Mechanism, clear_every: f64, deliver_within: f64, bid_duration: f64,
    credits_per_cost: f64, allowance: i64, allowances: BTreeMap<String, i64>, allowance_every: f64,
    tax: f64, tax_above: i64, price: f64,
}
implements! { Market: Debug, Clone, PartialEq, Serialize, AutoTraits }

const _: Mechanism = Mechanism::Vickrey;
const _: Mechanism = Mechanism::PayAsBid;
const _: Mechanism = Mechanism::Commodity;
const _: Mechanism = Mechanism::Committee;
implements! { Mechanism: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

fields! { Network: usual: Link, links: Vec<([String; 2], Link)> }
implements! { Network: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }
const _: fn(&Network, &str, &str) -> Link = Network::link;

fields! { Policy:
    preempt_local: bool, reclaim: Reclaim, borrow_first: bool, repatriate: bool, break_cycles: bool,
    borrow_threshold: u32, threshold_decay: f64, cycle: Time, max_borrow: Option<u32>,
    borrow_from: Option<Vec<String>>, lender: LenderChoice, donate_threshold: u32, reserve: u32,
    donate_below: f64, max_lend: Option<u32>, lend_to: Option<Vec<String>>, lease: Time,
    renew: Renew, reserve_price: Option<f64>, max_imbalance: Option<f64>, rules: Rules,
    under_load: Option<Box<UnderLoad>>,
}
implements! { Policy: Debug, Clone, PartialEq, Serialize, Default, AutoTraits }

fn policy_variants(policy: &Policy) -> impl Iterator<Item = &Policy> {
    Policy::variants(policy)
}

const _: fn(&Policy) -> bool = Policy::remembers;
const _: fn(&Policy) -> bool = Policy::has_rules;

fields! { Pool:
    name: String, nodes: Vec<String>, machine: BTreeMap<String, Attribute>, policy: Policy,
    failures: Option<Failures>, elastic: bool, maintenance: Option<Maintenance>, costs: Costs,
    lendable: Option<Vec<String>>, addresses: BTreeMap<String, String>, hooks: Hooks,
}
implements! { Pool: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: fn(&Pool) -> u32 = Pool::node_cpus;

fields! { Queue:
    period: f64, revenue: f64, penalty: f64, cost: f64, max: u32, start_cost: f64, start_delay: u32,
    wait: u32, time_limit: Option<u32>, horizon: u32,
}
implements! { Queue: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }
const _: fn(f64, f64, f64, u32) -> Queue = Queue::new;

fields! { Quorum:
    tasks: Vec<String>, links: Vec<[usize; 2]>, compute: f64, transfer: f64, free: Bounds,
    bandwidth: Bounds, delay: Bounds, loss: Bounds, credit: f64, avoid_for: u64, reconfigure: bool,
    sites: Option<Vec<String>>, steps: u64, noise: f64, disturbances: Vec<Disturbance>,
    network: Network,
}
implements! { Quorum: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: fn(&Quorum, Link) -> bool = Quorum::admits;

const _: Reclaim = Reclaim::Never;
const _: Reclaim = Reclaim::Outranked;
const _: Reclaim = Reclaim::Always;
implements! { Reclaim: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

fields! { Recorded: recording: Recording, start: f64, duration: f64, warnings: Vec<String> }
implements! { Recorded: Debug, Clone, PartialEq, AutoTraits }

fields! { Recording:
    first: String, last: String, rows: usize, mean_nodes: f64, peak_nodes: u32,
    steps: Vec<(f64, u32)>,
}
implements! { Recording: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { Recordings: duration: f64, traces: BTreeMap<String, Recording> }
implements! { Recordings: Debug, Clone, PartialEq, Serialize, AutoTraits }

const _: Renew = Renew::Always;
const _: Renew = Renew::UnlessNeeded;
const _: Renew = Renew::UnlessOutranked;
implements! { Renew: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

implements! { Rule: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: fn(&Rule) -> &str = Rule::text;
const _: fn(&Rule) -> bool = Rule::remembers;

fields! { Rules:
    borrow_if: Option<Rule>, lend_if: Option<Rule>, renew_if: Option<Rule>, keep: Option<Rule>,
    lender_score: Option<Rule>, victim_score: Option<Rule>,
}
implements! { Rules: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }

fields! { Scenario:
    name: Option<String>, costs: Costs, finish_moves: bool, align_traces: Option<Alignment>,
    network: Network, demands: BTreeMap<String, Demand>, sites: Vec<Site>, market: Option<Market>,
    economy: Option<Economy>, grid: Option<Grid>, recordings: Option<Recordings>,
    warnings: Vec<String>, unpredictable: Option<Error>,
}
implements! { Scenario: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: fn(Scenario, f64, f64) -> Scenario = Scenario::with_load;

fn scenario_load(path: impl AsRef<Path>) -> Result<Scenario, Error> {
    Scenario::load(path)
}

const _: for<'a> fn(&'a Scenario, &str) -> Option<&'a Site> = Scenario::site;
const _: fn(&Scenario) -> f64 = Scenario::longest_move;
const _: fn(&Scenario) -> Scenario = Scenario::alone;

fields! { Site:
    name: String, pools: Vec<Pool>, workloads: Vec<Workload>, daemon: Daemon,
    agreements: Vec<Agreement>,
}
implements! { Site: Debug, Clone, PartialEq, Serialize, AutoTraits }
const _: for<'a> fn(&'a Site, &str) -> Option<&'a Pool> = Site::pool;
const _: for<'a> fn(&'a Site, &str) -> Option<&'a Workload> = Site::workload;

const _: fn(f64) -> Time = Time::Exponential;
variant_literal! { Time::Pareto: mean: f64, shape: f64 }
variant_literal! { Time::Weibull: mean: f64, shape: f64 }
const _: fn(f64) -> Time = Time::Fixed;
implements! { Time: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }
const _: fn(&Time) -> f64 = Time::mean;

fields! { Trace:
    trace: String, per_node: f64, time_column: Option<String>, value_column: Vec<String>,
    timezone: String, shift: f64, time_format: Option<String>, decimal: Option<char>,
    step: Option<f64>, series: Option<String>, count_every: Option<f64>,
}
implements! { Trace: Debug, Clone, PartialEq, Serialize, AutoTraits }

fn trace_new(file: impl Into<String>, per_node: f64) -> Trace {
    Trace::new(file, per_node)
}

const _: fn(&Trace, Option<String>, Option<String>) -> Result<Recorded, Error> = Trace::read;

fields! { TracedJob:
    submitted: Option<f64>, run_time: Option<f64>, cpus: Option<u32>, group: Option<u32>,
}
implements! { TracedJob: Debug, Clone, Copy, PartialEq, AutoTraits }

fields! { UnderLoad: above: f64, keys: Vec<String>, policy: Policy }
implements! { UnderLoad: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { Workload:
    name: String, demand: Option<String>, pool: String, priority: u32, penalty: f64, costs: Costs,
    max_borrow: Option<u32>, needs: BTreeMap<String, Attribute>, at_most: BTreeMap<String, f64>,
    queue: Option<Queue>, quorum: Option<Quorum>, jobs: bool, demand_command: Option<Vec<String>>,
}
implements! { Workload: Debug, Clone, PartialEq, Serialize, AutoTraits }

fn workload_unmet_need(
    workload: &Workload,
    attribute: impl Fn(&str) -> Option<String>,
) -> Option<&str> {
    Workload::unmet_need(workload, attribute)
}

const _: fn(&Workload, &str) -> bool = Workload::may_run_at;
const _: fn(&Workload, &Pool) -> bool = Workload::fits;
