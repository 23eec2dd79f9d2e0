//! The functions and limits of `sublet-scenario`.

use std::ops::RangeInclusive;
use std::path::Path;

use sublet_scenario::{
    Error, TracedJob, format_seconds, limits, parse_seconds, parse_share, read_arrivals, read_jobs,
    setting_value, with_settings,
};

const _: fn(f64) -> String = format_seconds;
const _: fn(&str) -> Result<f64, String> = parse_seconds;
const _: fn(&str) -> Result<f64, String> = parse_share;

fn call_read_arrivals(path: impl AsRef<Path>, period: Option<f64>) -> Result<Vec<u64>, Error> {
    read_arrivals(path, period)
}

fn call_read_jobs(path: impl AsRef<Path>) -> Result<Vec<TracedJob>, Error> {
    read_jobs(path)
}

const _: fn(&str) -> serde_json::Value = setting_value;
const _: fn(&str, &[String]) -> Option<String> = with_settings;
const _: usize = limits::AGREEMENTS;
const _: usize = limits::BROKERS;
const _: u32 = limits::DECAY_STEPS;
const _: usize = limits::DELEGATIONS;
const _: u32 = limits::DEMAND;
const _: u64 = limits::JOBS;
const _: u64 = limits::JOB_TRACE_BYTES;
const _: usize = limits::LEVELS;
const _: usize = limits::LINKS;
const _: f64 = limits::LONGEST_TIME;
const _: usize = limits::MACHINE_BYTES;
const _: usize = limits::MEMBERS;
const _: usize = limits::NAME_BYTES;
const _: usize = limits::NODES;
const _: usize = limits::NODE_NAME_BYTES;
const _: f64 = limits::NUMBER;
const _: u32 = limits::PERIODS;
const _: usize = limits::POOLS;
const _: usize = limits::POOL_NODES;
const _: usize = limits::RULE_BYTES;
const _: u16 = limits::RULE_DEPTH;
const _: usize = limits::RULE_OPERATORS;
const _: u64 = limits::SCENARIO_BYTES;
const _: f64 = limits::SHORTEST_TIME;
const _: usize = limits::SITES;
const _: RangeInclusive<f64> = limits::SPEEDUP;
const _: usize = limits::TASKS;
const _: u64 = limits::TRACE_BYTES;
const _: usize = limits::WORKLOADS;
