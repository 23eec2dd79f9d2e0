//! `[[agreement]]` tables, and the `[grid]` table.

use schemars::JsonSchema;

use super::values::{Name, Number, Percentage, PositiveCount, Quantity, RandomTime};

/// The terms on which an organisation's jobs are admitted.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Agreement {
    /// The organisation that passes on part of its share, as a middleman.
    from: Option<Name>,
    /// ORG or ORG/GROUP. `*`, `ORG/*` and `*/*` stand for each that has no agreement of its own.
    to: String,
    /// When a job is admitted.
    kind: Kind,
    /// For "fixed" and "extensible": the part of what the provider has, as 0.3 or "30%".
    share: Option<Percentage>,
    /// For "commitment": the part of the CPU time of a long period.
    epoch: Option<Budget>,
    /// For "commitment": the part of the CPUs that it may use until that is spent.
    burst: Option<Budget>,
    /// It ends by itself after this time.
    lifetime: Option<Quantity>,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum Kind {
    /// If the CPUs are free.
    Unlimited,
    /// If the consumer stays within its share.
    Fixed,
    /// Also above its share, onto CPUs that no other consumer with jobs there has a claim to.
    Extensible,
    /// Within the budgets `epoch` and `burst`.
    Commitment,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Budget {
    /// A time, such as "30d".
    period: Quantity,
    /// As 0.2 or "20%".
    fraction: Percentage,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Grid {
    /// How many sites to make up. Without it, the file's own are taken.
    sites: Option<PositiveCount>,
    /// Their nodes together, with one CPU each.
    #[schemars(extend("default" = 1000))]
    nodes: Option<PositiveCount>,
    /// The deviation of the logarithm of their sizes. At 0 all are alike.
    #[schemars(extend("default" = 0))]
    skew: Option<Number>,
    /// Organisations that send jobs.
    #[schemars(extend("default" = 3))]
    organisations: Option<PositiveCount>,
    /// Groups in each organisation.
    #[schemars(extend("default" = 1))]
    groups: Option<PositiveCount>,
    /// Hosts that send jobs.
    #[schemars(extend("default" = 12))]
    clients: Option<PositiveCount>,
    /// Decision points.
    #[schemars(extend("default" = 3))]
    brokers: Option<PositiveCount>,
    /// The time between one client's jobs.
    #[schemars(extend("default" = 1))]
    job_every: Option<Quantity>,
    /// How long a job runs.
    #[schemars(extend("default" = { "exponential": 120 }))]
    job_time: Option<RandomTime>,
    /// The CPUs that a job takes.
    #[schemars(extend("default" = 1))]
    job_cpus: Option<PositiveCount>,
}
