//! A workload's `queue` and `quorum` tables, and the `[network]`.

use schemars::JsonSchema;

use super::values::{Bounds, Count, Name, Number, PositiveCount, PositiveNumber, Quantity, Share};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Queue {
    /// The time for which a job takes one node. The other times are whole periods.
    period: Quantity,
    /// For each job that is run.
    revenue: Number,
    /// For each job that is left late, in each period.
    penalty: Number,
    /// For each node that is held, in each period.
    cost: Number,
    /// The most nodes. The least is 1.
    max: PositiveCount,
    /// For each node that is added.
    #[schemars(extend("default" = 0))]
    start_cost: Option<Number>,
    /// A new node is paid for, and runs nothing, for this long.
    #[schemars(extend("default" = 0))]
    start_delay: Option<Quantity>,
    /// A job is late once it has waited longer than this.
    #[schemars(extend("default" = 0))]
    wait: Option<Quantity>,
    /// A job that has not been run this long after it came is lost.
    time_limit: Option<Quantity>,
    /// How far the controller looks ahead. Without it, that is 24 periods.
    horizon: Option<Quantity>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Quorum {
    /// Each has a node of its own. A running task is known by its place, so add new ones last.
    tasks: Vec<Name>,
    /// The pairs of tasks that talk.
    links: Option<Vec<[Name; 2]>>,
    /// A task's time in a step, on a wholly free node.
    compute: Quantity,
    /// The bytes over a link in a step, such as "50MB". It is required with `links`.
    transfer: Option<Quantity>,
    /// What a node must be. Each bound is the least, or [LEAST, MOST].
    node: Option<NodeBounds>,
    /// What a link must be.
    link: Option<LinkBounds>,
    /// The cap on each running utility.
    #[schemars(extend("default" = 3))]
    credit: Option<PositiveNumber>,
    /// The steps for which a node that was left is not taken again.
    #[schemars(extend("default" = 200))]
    avoid_for: Option<Count>,
    /// Whether it moves at all.
    #[schemars(extend("default" = true))]
    reconfigure: Option<bool>,
    /// For emulation: the job's length, after which it repeats.
    #[schemars(extend("default" = 200))]
    steps: Option<PositiveCount>,
    /// For emulation: each time's deviation, as a share of it.
    #[schemars(extend("default" = 0.05))]
    noise: Option<Share>,
    /// For emulation: nodes that are loaded, and links that degrade.
    disturbances: Option<Vec<Disturbance>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct NodeBounds {
    /// Its CPUs.
    cpu: Option<Bounds<Quantity>>,
    /// Its GPUs.
    gpu: Option<Bounds<Quantity>>,
    /// Its memory, such as "512GiB".
    memory: Option<Bounds<Quantity>>,
    /// Its disk, such as "2TB".
    disk: Option<Bounds<Quantity>>,
    /// The share of it that is free.
    free: Option<Bounds<Share>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct LinkBounds {
    /// The least, such as "100Mbit", or [LEAST, MOST].
    bandwidth: Option<Bounds<Quantity>>,
    /// The most, such as "40ms", or [LEAST, MOST].
    delay: Option<Bounds<Quantity>>,
    /// The greatest share of packets, or [LEAST, MOST].
    loss: Option<Bounds<Share>>,
}

/// Either a `node` with `free`, or a `link` with `bandwidth`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{ "required": ["node", "free"] }, { "required": ["link", "bandwidth"] }]))]
struct Disturbance {
    /// The first step that it hits, from 1.
    step: Count,
    /// The first step that it no longer hits.
    until: Option<Count>,
    /// The node, as SITE/NODE.
    node: Option<String>,
    /// The share of that node that is left free.
    free: Option<Share>,
    /// The two ends of the link, each as SITE/NODE.
    link: Option<[String; 2]>,
    /// The bandwidth that is left of that link.
    bandwidth: Option<Quantity>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Network {
    #[schemars(flatten)]
    usual: LinkQuality,
    /// The links that differ from the usual.
    links: Option<Vec<Link>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Link {
    /// Two sites, or one site twice.
    between: [Name; 2],
    #[schemars(flatten)]
    quality: LinkQuality,
}

#[derive(JsonSchema)]
struct LinkQuality {
    /// Bits per second, or text such as "100Mbit" or "12MB/s".
    #[schemars(extend("default" = "1Gbit"))]
    bandwidth: Option<Quantity>,
    /// A time, such as "40ms".
    #[schemars(extend("default" = 0))]
    delay: Option<Quantity>,
    /// The share of packets that is lost.
    #[schemars(extend("default" = 0))]
    loss: Option<Share>,
}
