//! The largest input that is accepted. Anything beyond gets a refusal that states the limit.

/// Bytes in a scenario file.
pub const SCENARIO_BYTES: u64 = 16 << 20;
/// Bytes in one recording.
pub const TRACE_BYTES: u64 = 256 << 20;
/// Bytes in one line of a table.
pub(crate) const LINE_BYTES: usize = 4 << 20;
/// Rows of a table that has times. With a time of its own for each, no recording has room for more.
pub(crate) const TIMED_ROWS: usize = 30_000_000;
/// Sites in a scenario.
pub const SITES: usize = 1_000;
/// Workloads in a scenario.
pub const WORKLOADS: usize = 5_000;
/// Nodes in a pool.
pub const POOL_NODES: usize = 100_000;
/// Nodes in a scenario.
pub const NODES: usize = 1_000_000;
/// Nodes that one workload may need.
pub const DEMAND: u32 = 1_000_000;
/// Levels in a demand model.
pub const LEVELS: usize = 1_000;
/// Bytes in a name.
pub const NAME_BYTES: usize = 128;
/// The shortest time other than zero, in seconds.
pub const SHORTEST_TIME: f64 = 0.001;
/// The longest time, in seconds: a century.
pub const LONGEST_TIME: f64 = 100.0 * 365.25 * 86_400.0;
/// The largest price, penalty or weight.
pub const NUMBER: f64 = 1e15;
/// Bytes in a node's name, or in its address.
pub const NODE_NAME_BYTES: usize = 255;
/// Bytes in the keys and values of a `machine` table. They are stored with every lease.
pub const MACHINE_BYTES: usize = 1024;
/// Pools at one site.
pub const POOLS: usize = 1_000;
/// Model seconds in a real second.
pub const SPEEDUP: std::ops::RangeInclusive<f64> = 0.001..=1_000_000.0;
/// Agreements at one site.
pub const AGREEMENTS: usize = 2_000;
/// Those of them by which one organisation passes a share to another.
pub const DELEGATIONS: usize = 200;
/// Sites in a registry, or in an emulated grid.
pub const MEMBERS: usize = 10_000;
/// Brokers in a registry.
pub const BROKERS: usize = 100;
/// Bytes in a job trace, once unpacked.
pub const JOB_TRACE_BYTES: u64 = 2 << 30;
/// Bytes in a rule.
pub const RULE_BYTES: usize = 2_000;
/// Levels of nesting in a rule.
pub const RULE_DEPTH: u16 = 24;
/// Cycles that a borrow threshold may take to decay to the lowest priority.
pub const DECAY_STEPS: u32 = 10_000;
/// Operators and dots in a rule.
pub const RULE_OPERATORS: usize = 200;
/// Periods in a queue's delay, agreement, time limit or horizon.
pub const PERIODS: u32 = 200;
/// Jobs that arrive in one period, or that wait.
pub const JOBS: u64 = 1_000_000_000;
/// Tasks in a quorum.
pub const TASKS: usize = 256;
/// Links between those tasks, or in the network.
pub const LINKS: usize = 4096;
/// Runs of one experiment: its seeds times its repeats.
pub const RUNS: usize = 1_000;
/// Faults in one run.
pub const FAULTS: usize = 1_000;
/// The share by which a testbed's clock runs fast or slow.
pub const SKEW: f64 = 0.5;
/// Seconds of delay, or of jitter, between two sites of an experiment.
pub const TRANSIT: f64 = 86_400.0;
/// Sizes of block that a queue of jobs would borrow at one time.
pub const BLOCKS: usize = 1_000;
