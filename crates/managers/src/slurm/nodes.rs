//! What `sinfo` says of nodes.

use std::collections::BTreeMap;

use sublet_scenario::quote;

use super::MARK;
use crate::{NodeState, Outcome};

/// The reason comes last, since it may hold anything.
pub(super) const FORMAT: &str =
    "--Format=NodeList:|,StateComplete:|,CPUsState:|,Memory:|,Gres:|,Features:|,Reason:|";
pub(super) const MEGABYTE: f64 = 1_048_576.0;
/// A node that merely does not respond is not among these: Slurm sets it down in its own time.
const OUT_OF_SERVICE: [&str; 14] = [
    "down",
    "drain",
    "error",
    "fail",
    "future",
    "invalid_reg",
    "maintenance",
    "powered_down",
    "powering_down",
    "powering_up",
    "reboot_issued",
    "reboot_requested",
    "reserved",
    "unknown",
];

#[derive(Debug, Clone, Default)]
pub(super) struct Node {
    /// Such as `idle+drain`.
    flags: String,
    pub used_cpus: u32,
    pub cpus: u32,
    /// In megabytes.
    pub memory: f64,
    pub gpus: f64,
    pub features: Vec<String>,
    reason: String,
}

impl Node {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.split('+').any(|own| own.trim_end_matches('*') == flag)
    }

    pub fn state(&self) -> NodeState {
        let is_withdrawn = self.is("drain") && self.reason == MARK;
        // A node that is away is meant to fall silent, and so to be set down.
        let is_expected = |flag: &str| is_withdrawn && ["drain", "down", "unknown"].contains(&flag);
        let is_out = OUT_OF_SERVICE.iter().any(|flag| self.is(flag) && !is_expected(flag));
        let reason =
            if self.reason == "none" { String::new() } else { format!(" ({})", self.reason) };
        NodeState {
            is_withdrawn,
            is_borrowed: self.is("dynamic_norm") && self.features.iter().any(|it| it == MARK),
            fault: is_out.then(|| format!("Slurm has it as {}{reason}", self.flags)),
            is_set_aside: (self.is("drain") && !is_withdrawn)
                || ["fail", "maintenance", "reserved"].iter().any(|flag| self.is(flag)),
            has_work: self.used_cpus > 0 || self.is("completing"),
            free_cpus: self.cpus.saturating_sub(self.used_cpus),
        }
    }
}

/// The GPUs in a list such as `gpu:a100:4(S:0-1),mps:100`.
fn gpus(resources: &str) -> f64 {
    let entries = resources.split(',').filter(|entry| entry.starts_with("gpu:"));
    entries
        .filter_map(|entry| entry.split('(').next()?.rsplit(':').next()?.parse::<f64>().ok())
        .sum()
}

/// A node has a line for each of its partitions.
pub(super) fn read(printed: &str) -> Outcome<BTreeMap<String, Node>> {
    let mut all = BTreeMap::<String, Node>::new();
    // A partition with no nodes has a line with no name.
    for line in printed.lines().filter(|line| !line.starts_with('|')) {
        let fields: Vec<&str> = line.trim_end_matches('|').splitn(7, '|').collect();
        let [name, flags, cpus, memory, resources, features, reason] = fields[..] else {
            return Err(format!("sinfo printed {}, which is not a node", quote(line)));
        };
        let count = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(0);
        all.entry(name.to_owned()).or_insert_with(|| Node {
            flags: flags.to_lowercase(),
            used_cpus: count(cpus.split('/').next()),
            cpus: count(cpus.rsplit('/').next()),
            memory: memory.parse().unwrap_or(0.0),
            gpus: gpus(resources),
            features: features.split(',').map(String::from).collect(),
            reason: reason.to_owned(),
        });
    }
    Ok(all)
}

#[test]
fn only_a_drain_with_sublets_reason_is_sublets() {
    let cases = [
        // (state, reason, is withdrawn, is out of service)
        ("idle+not_responding", "none", false, false),
        ("down+drain+not_responding", "sublet", true, false),
        ("idle+drain+maintenance", "sublet", true, true),
        ("idle+drain", "Epilog error", false, true),
        ("idle+drain", "sublet | or not", false, true),
        ("idle+reserved", "none", false, true),
    ];
    for (flags, reason, is_withdrawn, is_out) in cases {
        let line = format!("n1|{flags}|0/0/4/4|1000|gpu:a:2(S:0-1),gpu:1|(null)|{reason}|");
        let node = &read(&line).unwrap()["n1"];
        let state = node.state();
        assert_eq!(
            (state.is_withdrawn, state.fault.is_some(), node.gpus),
            (is_withdrawn, is_out, 3.0),
            "{line}"
        );
    }
}
