//! `daemon`, `hooks` and `driver` tables.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::values::{Command, Count, DriverKind, OneOrMany, OrNone, PositiveCount, Quantity};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Daemon {
    /// How long after a term the owner waits for a silent borrower. The borrower stops halfway.
    #[schemars(extend("default" = "30s"))]
    grace: Option<Quantity>,
    /// A pool lends nothing while one of its demand reports is older than this. Without it, only demand that
    /// a driver or a demand_command polls goes stale, after ten times poll_every.
    stale_after: Option<OrNone<Quantity>>,
    /// The highest priority that a peer may claim, as { west = 2 }.
    priority_caps: Option<BTreeMap<String, Count>>,
    /// The most hooks that run at once. Checks take at most half.
    #[schemars(extend("default" = 16))]
    parallel_hooks: Option<PositiveCount>,
    /// The lines that the audit log keeps.
    #[schemars(extend("default" = 100_000))]
    audit_entries: Option<Count>,
    /// The time between runs of a workload's `demand_command`.
    #[schemars(extend("default" = "30s"))]
    poll_every: Option<Quantity>,
    /// The most room that the site's history takes on disk. The oldest goes first, and 0 keeps none.
    #[schemars(extend("default" = "512MiB"))]
    history_size: Option<Quantity>,
    /// Who may read that history, beside the site's own roles and operators: sites, or identities such as "reader".
    share_history: Option<OneOrMany<String>>,
}

/// Each hook is a line for `sh -c`, or a list of a program and its arguments.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Hooks {
    /// At the owner: cuts a holder's access to a node.
    release: Option<Command>,
    /// At the owner: sets a node up for a holder.
    assign: Option<Command>,
    /// At the owner: says whether a node works, and is set up as the record has it.
    check: Option<Command>,
    /// At the owner: prints the workload that is on a new node, or nothing.
    adopt: Option<Command>,
    /// At the borrower: adds a borrowed node to the workload manager.
    attach: Option<Command>,
    /// At the borrower: takes a borrowed node out of the workload manager.
    detach: Option<Command>,
    /// Makes a node of an elastic pool.
    create: Option<Command>,
    /// Does away with a node of an elastic pool.
    destroy: Option<Command>,
    /// How long one run of a hook may take.
    #[schemars(extend("default" = "5m"))]
    timeout: Option<Quantity>,
    /// How long `release` and `detach` may answer that they are still draining.
    #[schemars(extend("default" = "1h"))]
    notice: Option<Quantity>,
    /// The time between checks of a node.
    #[schemars(extend("default" = "5m"))]
    check_every: Option<Quantity>,
}

/// Paths are relative to this file. The machines' agents run the commands, each of which must be safe to repeat.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Driver {
    /// The workload manager. A pool takes its site's.
    kind: Option<DriverKind>,
    /// The cluster's slurm.conf or kubeconfig. Without it, that is the one which its own commands use.
    config: Option<String>,
    /// The port of each node's agent, at the node's `address`.
    #[schemars(extend("default" = 7110))]
    agent_port: Option<PositiveCount>,
    /// On each machine: a folder that has a folder for each site which it may join.
    #[schemars(extend("default" = "guests"))]
    guests: Option<String>,
    /// The folders of which a guest's Slurm jobs get empty ones, wiped when it leaves.
    #[schemars(extend("default" = ["/tmp", "/var/tmp", "/dev/shm"]))]
    scratch: Option<OneOrMany<String>>,
    /// Stops the machine's own slurmd or kubelet. Without it, systemctl does.
    stop: Option<Command>,
    /// Starts that again. Without it, systemctl does.
    start: Option<Command>,
    /// Prepares the machine for a guest. For Kubernetes it starts the guest's kubelet.
    join: Option<Command>,
    /// Cleans up after a guest. For Kubernetes it stops the guest's kubelet and containers.
    leave: Option<Command>,
}
