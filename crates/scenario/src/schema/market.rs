//! The `[market]` and `[economy]` tables.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::values::{Bounds, Count, Number, PositiveCount, PositiveNumber, Quantity, Share};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Market {
    /// Who wins, and what they pay.
    #[schemars(extend("default" = "vickrey"))]
    mechanism: Option<Mechanism>,
    /// The time between clearings.
    #[schemars(extend("default" = "1m"))]
    clear_every: Option<Quantity>,
    /// The time in which a bundle must arrive whole, or be refunded.
    #[schemars(extend("default" = "10m"))]
    deliver_within: Option<Quantity>,
    /// The time for which a site's own bids ask. Without it, that is five clearings.
    bid_duration: Option<Quantity>,
    /// The credits that a unit of penalty is worth, in a site's own bids.
    #[schemars(extend("default" = 1))]
    credits_per_cost: Option<Number>,
    /// The credits that an account gets when it opens, and at each renewal.
    #[schemars(extend("default" = 100_000))]
    allowance: Option<Count>,
    /// The allowance by site, where it differs.
    allowances: Option<BTreeMap<String, Count>>,
    /// The time between renewals.
    #[schemars(extend("default" = "1d"))]
    allowance_every: Option<Quantity>,
    /// The share of its balance above `tax_above` that an account loses at a renewal. Under a
    /// committee the default is 1.
    #[schemars(extend("default" = 0.5))]
    tax: Option<Share>,
    /// The credits that are free of tax. Without it, that is the allowance, or 0 under a committee.
    tax_above: Option<Count>,
    /// Credits for a node-hour: the committee's rate, and the first commodity price.
    #[schemars(extend("default" = 100))]
    price: Option<PositiveNumber>,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum Mechanism {
    /// A combinatorial auction, in which winners pay the value that they displace.
    Vickrey,
    /// The same auction, in which winners pay what they bid.
    PayAsBid,
    /// One posted price for each pool, which follows the excess of demand.
    Commodity,
    /// Awards of node-hours, which are metered and served in order of asking.
    Committee,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Economy {
    /// Producers of each commodity.
    #[schemars(extend("default" = 100))]
    producers: Option<PositiveCount>,
    /// The fewest and the most slots of a producer.
    #[schemars(extend("default" = [2, 10]))]
    slots: Option<Bounds<PositiveCount>>,
    /// Consumers in the case of under-demand.
    #[schemars(extend("default" = 100))]
    consumers: Option<PositiveCount>,
    /// Consumers in the case of over-demand.
    #[schemars(extend("default" = 400))]
    over_demand_consumers: Option<PositiveCount>,
    /// What a consumer gets every morning, in place of what it has left.
    #[schemars(extend("default" = 1_000_000))]
    budget: Option<Number>,
    /// The fewest and the most jobs that a consumer gets every morning.
    #[schemars(extend("default" = [1, 100]))]
    morning_jobs: Option<Bounds<Count>>,
    /// The probability of one more job in each step.
    #[schemars(extend("default" = 0.1))]
    job_probability: Option<Share>,
    /// The steps of the shortest and the longest job.
    #[schemars(extend("default" = [1, 60]))]
    job_steps: Option<Bounds<PositiveCount>>,
    /// The steps of a day.
    #[schemars(extend("default" = 1440))]
    day_steps: Option<PositiveCount>,
    /// How many days are simulated.
    #[schemars(extend("default" = 4))]
    days: Option<PositiveCount>,
}
