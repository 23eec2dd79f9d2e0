//! `[[site]]` tables, with their pools, workloads and costs.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::jobs::Agreement;
use super::operation::{Daemon, Driver, Hooks};
use super::policy::Policy;
use super::sizing::{Queue, Quorum};
use super::values::{
    Attribute, Command, Count, Either, Name, OneOrMany, OrNone, Quantity, RandomTime, Rule,
};

/// An owner of nodes, which runs one daemon.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Site {
    #[schemars(flatten)]
    default_pool: Pool,
    /// Pools beside the default one, which the site's own `nodes` make.
    pool: Option<Vec<Pool>>,
    /// What runs at the site.
    workload: Option<Vec<Workload>>,
    /// Usage agreements that hold at this site.
    agreement: Option<Vec<Agreement>>,
    /// How this site's daemon runs.
    daemon: Option<Daemon>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Pool {
    /// Letters, digits, `-` and `_`. A pool trades only with pools of the same name.
    name: Name,
    /// A count, a list of names, or a host list such as "g[01-16]".
    nodes: Option<Either<Count, OneOrMany<String>>>,
    /// In place of `nodes`: nodes that exist only while they are held.
    elastic: Option<Elastic>,
    /// What each node is, such as { cpu = 64, memory = "512GiB" }. Borrowers see it.
    machine: Option<BTreeMap<String, Attribute>>,
    /// Overrides the policy above it key by key.
    policy: Option<Policy>,
    /// Overrides the costs above it key by key.
    costs: Option<Costs>,
    /// How each node fails. Only predictions and `validate` use it.
    failures: Option<Failures>,
    /// Regular windows out of service. Only predictions and `validate` use it.
    maintenance: Option<Maintenance>,
    /// In place of `failures` and `maintenance`: the name of a [demand] table whose recording says how many nodes are down.
    down: Option<String>,
    /// The share of its nodes that are never in service. Only predictions and `validate` use it.
    #[schemars(extend("default" = 0))]
    out_of_service: Option<super::values::Percentage>,
    /// The commands that hand real machines over.
    hooks: Option<Hooks>,
    /// In place of hooks: the Slurm or Kubernetes cluster that the nodes belong to.
    driver: Option<OrNone<Driver>>,
    /// The only nodes that may be lent, as a list of names or a host list.
    lendable: Option<OneOrMany<String>>,
    /// Where borrowers reach a node: "{node}.example.org", or a table by node.
    address: Option<Either<String, BTreeMap<String, String>>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Elastic {
    /// The most nodes: a count, or their names.
    max: Either<Count, OneOrMany<String>>,
    /// The price of a node while it exists, which is the pool's `costs.busy_node`.
    price: Option<Quantity>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Failures {
    /// The time for which a node works.
    up: RandomTime,
    /// The time that its repair takes.
    down: RandomTime,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Maintenance {
    /// The time from the start of one window to that of the next.
    every: Quantity,
    /// The length of a window.
    lasts: Quantity,
    /// The time until the first window. Without it, that is `every` less `lasts`.
    first: Option<Quantity>,
    /// Takes only this many nodes, the last by name.
    nodes: Option<Count>,
}

/// Something that needs nodes.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Workload {
    /// Letters, digits, `-` and `_`. Other sites know it as SITE/NAME.
    name: Name,
    /// The name of a [demand] table. Each workload runs its own copy.
    demand: Option<String>,
    /// The pool that it draws on.
    #[schemars(extend("default" = "default"))]
    pool: Option<Name>,
    /// Higher wins.
    #[schemars(extend("default" = 1))]
    priority: Option<Count>,
    /// The price of a missing node. Without it, that is its priority.
    penalty: Option<Quantity>,
    /// Overrides its pool's costs key by key.
    costs: Option<WorkloadCosts>,
    /// The most nodes that it holds elsewhere. 0 keeps it at home.
    #[schemars(extend("default" = "none"))]
    max_borrow: Option<OrNone<Count>>,
    /// What a node must be: at least each number of its `machine`, and just each text or flag.
    needs: Option<BTreeMap<String, Attribute>>,
    /// It sizes itself, for a queue of jobs.
    queue: Option<Queue>,
    /// It is a parallel job, which leaves bad nodes and links.
    quorum: Option<Quorum>,
    /// A command that prints its demand, which the daemon runs every `daemon.poll_every`.
    demand_command: Option<Command>,
    /// Whether jobs that brokers send run on its nodes. A pool has at most one such workload.
    #[schemars(extend("default" = false))]
    jobs: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Costs {
    #[schemars(flatten)]
    of_workloads: WorkloadCosts,
    /// What its owner pays for each node, in any state.
    #[schemars(extend("default" = 0))]
    node: Option<Quantity>,
    /// What its owner pays on top while any workload holds the node.
    #[schemars(extend("default" = 0))]
    busy_node: Option<Quantity>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct WorkloadCosts {
    /// The price of a borrowed node: per second, or with a unit, as in "2.50/h".
    #[schemars(extend("default" = 0))]
    remote_node: Option<Quantity>,
    /// That price by lender, as in { west = "3/h" }.
    remote_node_from: Option<BTreeMap<String, Quantity>>,
    /// The time to set a node up for a workload of its own site.
    #[schemars(extend("default" = 2))]
    local_move: Option<Quantity>,
    /// The time to set a node up for another site's workload.
    #[schemars(extend("default" = 12))]
    remote_move: Option<Quantity>,
    /// Further time, if the node is taken from another workload.
    #[schemars(extend("default" = 0))]
    busy_move: Option<Quantity>,
    /// A rule: a further cost per second for each workload.
    extra: Option<Rule>,
}
