//! A market for spare nodes, and the simulated economy.

use std::collections::BTreeMap;

use serde::Serialize;

/// How a market shares its nodes out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mechanism {
    /// A combinatorial auction, in which winners pay the value that they displace.
    Vickrey,
    /// The same auction, in which they pay what they bid.
    #[serde(rename = "pay-as-bid")]
    PayAsBid,
    /// One posted price for each pool, which follows the excess of demand.
    Commodity,
    /// Awards of node-hours, which are metered and served in order of asking.
    Committee,
}

/// The terms of a market. Currency is in whole credits.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Market {
    /// How it clears.
    pub mechanism: Mechanism,
    /// Seconds between clearings.
    pub clear_every: f64,
    /// Seconds in which a bundle must arrive whole, or be refunded.
    pub deliver_within: f64,
    /// Seconds for which a site's own bids ask.
    pub bid_duration: f64,
    /// The credits that a unit of the scenario's costs is worth.
    pub credits_per_cost: f64,
    /// What an account gets when it opens, and at each renewal.
    pub allowance: i64,
    /// By site, where that differs.
    pub allowances: BTreeMap<String, i64>,
    /// Seconds between renewals.
    pub allowance_every: f64,
    /// The share of its unspent credits that an account loses at a renewal.
    pub tax: f64,
    /// Credits that are free of that tax.
    pub tax_above: i64,
    /// Credits for a node-hour: the committee's rate, and the first commodity price.
    pub price: f64,
}

/// Producers and consumers of CPU and disk, after G-commerce. Time is in steps.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Economy {
    /// Of each commodity.
    pub producers: u32,
    /// The fewest and the most slots of one.
    pub slots: [u32; 2],
    /// In the case of under-demand.
    pub consumers: u32,
    /// In the case of over-demand.
    pub over_demand_consumers: u32,
    /// What each gets every morning, in place of what it has left.
    pub budget: f64,
    /// The fewest and the most jobs that each gets every morning.
    pub morning_jobs: [u32; 2],
    /// The probability of one more in each step.
    pub job_probability: f64,
    /// The shortest and the longest job.
    pub job_steps: [u32; 2],
    /// The steps of a day.
    pub day_steps: u32,
    /// How many days are simulated.
    pub days: u32,
}

impl Default for Economy {
    fn default() -> Self {
        Self {
            producers: 100,
            slots: [2, 10],
            consumers: 100,
            over_demand_consumers: 400,
            budget: 1e6,
            morning_jobs: [1, 100],
            job_probability: 0.1,
            job_steps: [1, 60],
            day_steps: 1440,
            days: 4,
        }
    }
}
