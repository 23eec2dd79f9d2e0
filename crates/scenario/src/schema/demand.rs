//! `[demand.NAME]` tables, and the top-level keys that act on all of them.

use schemars::JsonSchema;

use super::values::{
    Count, Either, Number, Offset, OneOrMany, OrNone, PositiveNumber, Quantity, RandomTime,
};

/// Either levels that change at random, with `nodes`, or a recording, with `trace`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{ "required": ["nodes"] }, { "required": ["trace", "per_node"] }]))]
pub(super) struct Demand {
    /// The nodes needed at each level. It starts at the first. One level is a constant demand.
    nodes: Option<OneOrMany<Count>>,
    /// The time spent at a level: one for all, or a list.
    dwell: Option<OneOrMany<RandomTime>>,
    /// The odds of each next level, which may be the present one.
    weights: Option<Vec<Number>>,
    /// In place of `weights`: one row of odds for each level.
    transitions: Option<Vec<Vec<Number>>>,
    /// Bends the model as little as will give this mean.
    mean: Option<Number>,
    /// Bends the model as little as will give this variance.
    variance: Option<Number>,
    /// A table, a Prometheus range query or a log of jobs, relative to the scenario file. Or the address of a Prometheus server.
    trace: Option<String>,
    /// The load that one node serves. Demand is the value over this, rounded up.
    per_node: Option<PositiveNumber>,
    /// The header of the column of times. Without it, it is detected.
    time_column: Option<String>,
    /// The header of the column of load, or a list to sum. Without it, the first with numbers is taken.
    value_column: Option<OneOrMany<String>>,
    /// For times with no offset, such as "Europe/Berlin".
    #[schemars(extend("default" = "UTC"))]
    timezone: Option<String>,
    /// Moves the recording later by this time, or earlier with `-`.
    #[schemars(extend("default" = 0))]
    shift: Option<Offset>,
    /// A strptime pattern, "seconds", "milliseconds" or "spreadsheet". Without it, it is detected.
    time_format: Option<String>,
    /// The decimal mark. Without it, it is detected.
    #[schemars(extend("enum" = [".", ","]))]
    decimal: Option<String>,
    /// The time between rows, for a file with no time column. For a server, between samples: a minute, unless it is set.
    step: Option<Quantity>,
    /// Of several series: "all", or the labels of those to sum, as in "job=web,zone=a". With "none" a table's labels are ignored.
    series: Option<String>,
    /// What to ask a Prometheus server, in PromQL.
    query: Option<String>,
    /// For a log of jobs: the load is those submitted in each stretch of this time.
    count_every: Option<Quantity>,
    /// For a log of jobs: the partitions whose jobs are read.
    #[schemars(extend("default" = "all"))]
    partitions: Option<Partitions>,
    /// Replays a log's jobs through a queue. Without it, the log is a recording of demand.
    scheduler: Option<Scheduler>,
    /// Which waiting job is first in line.
    #[schemars(extend("default" = "submission"))]
    order: Option<QueueOrder>,
    /// The time between the scheduler's passes. At 0 it makes one after every event.
    #[schemars(extend("default" = 0))]
    schedule_every: Option<Quantity>,
    /// Which jobs may run on borrowed nodes.
    guest_jobs: Option<GuestJobs>,
    /// Whose jobs they are, if brokers place them: ORG or ORG/GROUP. Without it, the site's name.
    organisation: Option<String>,
}

type Partitions = OneOrMany<Either<String, Count>>;

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum Scheduler {
    /// A later job may start first, if that does not delay the first in line.
    Easy,
    /// Jobs start in the order of the queue.
    Fcfs,
    /// The jobs wait in the brokers' queue, for any site that admits them.
    Brokers,
    /// The log is a recording of demand.
    None,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum QueueOrder {
    /// The oldest.
    Submission,
    /// The oldest of the user who has lately used least.
    FairShare,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct GuestJobs {
    /// The most CPUs.
    #[schemars(extend("default" = "none"))]
    max_cpus: Option<OrNone<Count>>,
    /// The longest that a job is expected to run: the greater of its requested and its real time.
    #[schemars(extend("default" = "none"))]
    max_time: Option<OrNone<Quantity>>,
    /// The log's partitions whose jobs may run elsewhere.
    #[schemars(extend("default" = "all"))]
    partitions: Option<Partitions>,
    /// Whether one job may have nodes of several sites.
    #[schemars(extend("default" = false))]
    span_sites: Option<bool>,
    /// The factor by which a job on a borrowed node runs longer.
    #[schemars(extend("default" = 1))]
    slowdown: Option<PositiveNumber>,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
pub(super) enum Alignment {
    /// By their timestamps.
    Clock,
    /// Each from its own first row.
    Start,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Load {
    /// Multiplies each demand, as 1.2 does for 20% more.
    #[schemars(extend("default" = 1))]
    mean: Option<Number>,
    /// Spreads each demand about its mean, to this many times its variance.
    #[schemars(extend("default" = 1))]
    variance: Option<Number>,
}
