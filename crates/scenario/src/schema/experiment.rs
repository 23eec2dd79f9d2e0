//! The `experiment` table.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::values::{
    Count, Name, Offset, OneOrMany, Percentage, PositiveCount, PositiveNumber, Quantity,
};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Experiment {
    /// What the sites are.
    #[schemars(extend("default" = "processes"))]
    run: Option<Stage>,
    /// The model time to play.
    duration: Option<Quantity>,
    /// Model seconds in a real second.
    speedup: Option<PositiveNumber>,
    /// The largest error that passes.
    tolerance: Option<Percentage>,
    /// Each seed gives another load.
    #[schemars(extend("default" = [1]))]
    seeds: Option<OneOrMany<Count>>,
    /// The runs of each seed.
    #[schemars(extend("default" = 1))]
    repeats: Option<PositiveCount>,
    /// Each as KIND:SITE@TIME+LENGTH, such as "kill:east@10m+5m" or "cut:east,west@1h+20m".
    faults: Option<OneOrMany<String>>,
    /// How long a message takes between two sites, one way, in model time.
    #[schemars(extend("default" = 0))]
    delay: Option<Quantity>,
    /// The most that a message takes beyond that, at random.
    #[schemars(extend("default" = 0))]
    jitter: Option<Quantity>,
    /// The share of messages that are lost.
    #[schemars(extend("default" = 0))]
    loss: Option<Percentage>,
    /// The pairs of sites that differ from those.
    links: Option<Vec<WiredPair>>,
    /// How much too fast a site's clock runs, as { east = "100ppm", west = "-1%" }.
    skew: Option<BTreeMap<String, Offset>>,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "lowercase")]
enum Stage {
    Virtual,
    Processes,
    Containers,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct WiredPair {
    /// The two sites.
    between: [Name; 2],
    /// One way, in model time.
    delay: Option<Quantity>,
    /// The most that a message takes beyond that.
    jitter: Option<Quantity>,
    /// The share of messages that are lost.
    loss: Option<Percentage>,
}
