//! What `squeue` says of jobs, and which of them more nodes could start.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sublet_batch::cpus_taken;
use sublet_scenario::{expand_host_list, quote};

use super::guest_partition;
use super::nodes::Node;
use crate::survey::undivided;
use crate::{Outcome, Running, Scope, Survey, Waiting};

/// A constraint comes last, since it may hold `|`.
pub(super) const FORMAT: &str = "--Format=JobID:|,ArrayJobID:|,ArrayTaskID:|,StateCompact:|,Reason:|,\
    Partition:|,NumCPUs:|,NumNodes:|,MinCpus:|,MinMemory:|,tres-alloc:|,OverSubscribe:|,TimeLimit:|,TimeUsed:|,\
    NodeList:|,ReqNodes:|,Reservation:|,Requeue:|,BatchFlag:|,RestartCnt:|,PriorityLong:|,\
    Dependency:|,HetJobID:|,Licenses:;,Feature:|";
const FIELDS: usize = 24;
/// How the reasons begin that more nodes can do away with. Arrays and licences are counted apart.
const WANT_OF_NODES: [&str; 8] = [
    "None",
    "Priority",
    "Resources",
    "ReqNodeNotAvail",
    "Nodes required",
    "WaitingForScheduling",
    "JobArrayTaskLimit",
    "Licenses",
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Job<'a> {
    id: &'a str,
    array: &'a str,
    tasks: Option<&'a str>,
    is_pending: bool,
    reason: &'a str,
    partitions: &'a str,
    cpus: u32,
    nodes: u32,
    cpus_on_a_node: u32,
    /// In megabytes. These two are for the whole job.
    memory: f64,
    gpus: f64,
    /// What it asks of each node, or else of each CPU. squeue does not say which.
    least_memory: f64,
    is_exclusive: bool,
    time_limit: f64,
    time_used: f64,
    hosts: &'a str,
    named_hosts: Option<&'a str>,
    constraint: Option<&'a str>,
    licences: Option<&'a str>,
    /// It is held, or waits for another job or for a reservation's nodes.
    is_held_back: bool,
    /// A batch job in one piece, which Slurm would run again.
    is_requeued_if_lost: bool,
    has_restarted: bool,
    priority: u64,
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !["", "(null)", "N/A"].contains(text))
}

/// As in `1-02:03:04` and `3:04`. Anything else has no end.
pub(super) fn seconds(text: &str) -> f64 {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock =
        clock.split(':').try_fold(0.0, |sum, part| Some(60.0 * sum + part.parse::<f64>().ok()?));
    clock
        .zip(days.parse::<f64>().ok())
        .map_or(f64::INFINITY, |(clock, days)| clock + 86_400.0 * days)
}

/// From a list such as `cpu=4,mem=1.50G,gres/gpu=2`.
pub(super) fn amount(resources: &str, name: &str) -> f64 {
    let mut entries = resources.split(',').filter_map(|entry| entry.split_once('='));
    entries.find(|(key, _)| *key == name).map_or(0.0, |(_, text)| number(text))
}

/// A unit counts from the megabyte.
fn number(text: &str) -> f64 {
    let power = "KMGTP".chars().position(|unit| text.ends_with(unit)).map_or(0, |it| it as i32 - 1);
    text.trim_end_matches(char::is_alphabetic).parse().unwrap_or(0.0) * 1024_f64.powi(power)
}

/// The tasks in a list such as `1,3,5-9:2%4`, and how many may run at once.
fn tasks(list: &str) -> (u32, u32) {
    let (ranges, throttle) = list.split_once('%').unwrap_or((list, ""));
    let count = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
        span.checked_div(step.parse().ok()?)?.checked_add(1)
    };
    let all = ranges.split(',').filter_map(count).fold(0, u32::saturating_add);
    (all, throttle.parse().unwrap_or(u32::MAX))
}

pub(super) fn read(printed: &str) -> Outcome<Vec<Job<'_>>> {
    let job = |line| {
        Job::read(line).ok_or_else(|| format!("squeue printed {}, which is not a job", quote(line)))
    };
    printed.lines().map(job).collect()
}

impl<'a> Job<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let mut fields = line.strip_suffix('|')?.splitn(FIELDS, '|');
        let mut next = || fields.next();
        let count = |text: &str| text.split('-').next()?.parse::<u32>().ok();
        let (id, array, tasks, state) = (next()?, next()?, given(next()?), next()?);
        let (reason, partitions) = (next()?, next()?);
        let (cpus, nodes, cpus_on_a_node) = (count(next()?), count(next()?), count(next()?));
        let least_memory = number(next()?);
        let (resources, sharing, limit, used) = (next()?, next()?, next()?, next()?);
        let (hosts, named_hosts, reservation) = (next()?, given(next()?), given(next()?));
        let (requeue, batch, restarts, priority) = (next()?, next()?, next()?, next()?);
        let (dependency, component) = (given(next()?), given(next()?));
        let (licences, constraint) = next()?.rsplit_once(';')?;
        Some(Self {
            id,
            array,
            tasks,
            is_pending: state == "PD",
            reason,
            partitions,
            cpus: cpus.unwrap_or(1).max(1),
            nodes: nodes.unwrap_or(1).max(1),
            cpus_on_a_node: cpus_on_a_node.unwrap_or(1),
            memory: amount(resources, "mem"),
            gpus: amount(resources, "gres/gpu").max(amount(resources, "gres:gpu")),
            least_memory,
            is_exclusive: sharing == "NO",
            time_limit: seconds(limit),
            time_used: Some(seconds(used)).filter(|used| used.is_finite()).unwrap_or(0.0),
            hosts,
            named_hosts,
            constraint: given(constraint),
            licences: given(licences),
            is_held_back: priority == "0" || reservation.or(dependency).is_some(),
            is_requeued_if_lost: requeue == "1" && batch != "0" && component.is_none(),
            has_restarted: restarts != "0",
            priority: priority.parse().ok()?,
        })
    }

    pub fn wants_licences(&self) -> bool {
        self.is_pending && self.licences.is_some()
    }

    fn waits_for_nodes(&self) -> bool {
        !self.is_held_back && WANT_OF_NODES.iter().any(|start| self.reason.starts_with(start))
    }

    /// Its greatest share of a node, summed over its nodes.
    fn share(&self, size: &Node) -> u32 {
        let amounts = [(self.memory, size.memory), (self.gpus, size.gpus)];
        cpus_taken(
            self.cpus,
            amounts.map(|(own, all)| (own, (all > 0.0).then_some(all))),
            size.cpus,
        )
    }

    /// Its size, and the least that it takes of one node. `None` if no node could take that.
    fn size(&self, size: &Node) -> Option<(u32, u32)> {
        let share = self.share(size);
        // Slurm may spread tasks over any nodes, but not memory or GPUs that are asked of each node.
        let (nodes, cpus) = (f64::from(self.nodes), self.cpus_on_a_node);
        let is_per_cpu = self.memory > 1.01 * nodes * self.least_memory;
        let memory = self.least_memory * if is_per_cpu { f64::from(cpus) } else { 1.0 };
        // Memory of 0 stands for all of a node's.
        let memory = if memory > 0.0 { memory } else { self.memory / nodes };
        let piece = Self { cpus, memory, gpus: self.gpus / nodes, ..*self }.share(size);
        let whole_nodes = self.nodes.max(share.div_ceil(size.cpus)).saturating_mul(size.cpus);
        match self.nodes {
            _ if piece > size.cpus || (self.gpus > 0.0 && size.gpus == 0.0) => None,
            _ if self.is_exclusive => Some((whole_nodes, size.cpus)),
            1 if piece >= share => Some((undivided(piece, size.cpus), piece)),
            nodes => {
                Some((share.max((nodes - 1).saturating_mul(size.cpus).saturating_add(1)), piece))
            }
        }
    }

    fn could_use(&self, name: &str, node: &Node) -> bool {
        let words = self.constraint.unwrap_or("").split(|c: char| "&|[](),*".contains(c));
        let is_named =
            |list| expand_host_list(list).is_ok_and(|all| all.iter().any(|it| it == name));
        self.named_hosts.is_some_and(is_named)
            || words.into_iter().any(|word| node.features.iter().any(|feature| feature == word))
    }
}

/// What is left for the jobs further down the queue.
struct Allowances<'a> {
    licences: BTreeMap<&'a str, u32>,
    /// By array, the tasks that run or have been counted.
    tasks: BTreeMap<&'a str, u32>,
}

impl<'a> Allowances<'a> {
    fn new(jobs: &[Job<'a>], licences: &'a str) -> Self {
        let free = |line: &'a str| {
            let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
            Some((field("LicenseName=")?, field("Free=")?.parse().ok()?))
        };
        let mut tasks = BTreeMap::new();
        for job in jobs.iter().filter(|job| !job.is_pending && job.tasks.is_some()) {
            *tasks.entry(job.array).or_default() += 1;
        }
        Self { licences: licences.lines().filter_map(free).collect(), tasks }
    }

    /// How many of the jobs that one line stands for could run now, given nodes.
    fn take(&mut self, job: &Job<'a>) -> u32 {
        let (mut count, throttle) = job.tasks.map_or((1, u32::MAX), tasks);
        if job.tasks.is_some() {
            // A task with a line of its own does not show its array's throttle.
            let is_throttled = throttle == u32::MAX && job.reason == "JobArrayTaskLimit";
            let counted = self.tasks.entry(job.array).or_default();
            count = if is_throttled { 0 } else { count.min(throttle.saturating_sub(*counted)) };
            *counted = counted.saturating_add(count);
        }
        let wanted = job.licences.iter().flat_map(|list| list.split([',', ';'])).map(|entry| {
            let (name, each) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
            (name, each.parse().unwrap_or(1_u32).max(1))
        });
        let free = |(name, each)| self.licences.get(name).map_or(0, |free| free / each);
        count = wanted.clone().map(free).fold(count, u32::min);
        for (name, each) in wanted {
            self.licences.entry(name).and_modify(|free| *free = free.saturating_sub(count * each));
        }
        count
    }
}

/// A job in the partitions of several workloads counts once, for the first by name.
fn workload_of(job: &Job<'_>, scope: &Scope) -> Option<usize> {
    let known = scope.workloads.iter().chain(&scope.other_workloads);
    let first = known.filter(|name| job.partitions.split(',').any(|own| own == *name)).min()?;
    scope.workloads.iter().position(|name| name == first)
}

/// The largest of the pool's nodes in each respect.
pub(super) fn node_size(
    scope: &Scope,
    nodes: &BTreeMap<String, Node>,
    counts_memory: bool,
) -> Node {
    let (own, mut size) = (scope.nodes.iter().filter_map(|name| nodes.get(name)), Node::default());
    for node in own {
        size.cpus = size.cpus.max(node.cpus);
        size.memory = if counts_memory { size.memory.max(node.memory) } else { 0.0 };
        size.gpus = size.gpus.max(node.gpus);
    }
    if size.cpus == 0 {
        size.cpus = scope.stated_cpus.max(1);
    }
    size
}

pub(super) fn survey<'a>(
    scope: &Scope,
    nodes: &BTreeMap<String, Node>,
    mut jobs: Vec<Job<'a>>,
    licences: &'a str,
    counts_memory: bool,
) -> Survey {
    let (size, mut allowances) =
        (node_size(scope, nodes, counts_memory), Allowances::new(&jobs, licences));
    let states = nodes.iter().map(|(name, node)| (name.clone(), node.state())).collect();
    let mut survey = Survey { node_cpus: size.cpus, nodes: states, ..Survey::default() };
    let lent: Vec<_> = nodes
        .iter()
        .filter(|(name, node)| scope.nodes.contains(*name) && node.state().is_withdrawn)
        .collect();
    jobs.sort_by_key(|job| (Reverse(job.priority), job.id.len(), job.id));
    for job in &jobs {
        let workload = workload_of(job, scope);
        if !job.is_pending {
            let (hosts, cpus) = (expand_host_list(job.hosts).unwrap_or_default(), job.share(&size));
            for host in &hosts {
                survey.nodes.entry(host.clone()).and_modify(|node| {
                    node.free_cpus = node.free_cpus.saturating_sub((cpus - job.cpus) / job.nodes);
                    node.has_work = true;
                });
            }
            let (workload, seconds) = (workload.unwrap_or(0), job.time_used);
            survey.running.push(Running { workload, nodes: hosts, cpus, seconds });
            continue;
        }
        let fitting = job.size(&size).filter(|_| job.waits_for_nodes());
        let count = fitting.map_or(0, |_| allowances.take(job));
        let Some(workload) = workload else { continue };
        let (queues, offered_to) =
            split_partitions(job, &scope.workloads[workload], &scope.lenders);
        // One that counts for nothing is listed only to have its offers taken back.
        if count == 0 && offered_to.is_empty() {
            continue;
        }
        let (cpus, piece) = fitting.unwrap_or((size.cpus, size.cpus));
        let is_choosy = job.named_hosts.or(job.constraint).is_some();
        survey.waiting.push(Waiting {
            id: job.id.to_owned(),
            workload,
            count,
            cpus,
            piece,
            asked: (cpus.min(job.cpus.max(piece)), job.time_limit),
            is_portable: job.is_requeued_if_lost && !job.has_restarted && !is_choosy,
            needs_lent_node: is_choosy
                && count > 0
                && lent.iter().any(|(name, node)| job.could_use(name, node)),
            offered_to: Some(offered_to),
            queues,
            is_resting: job.has_restarted,
        });
    }
    survey
}

/// The partitions that its user chose, and the lenders whose partitions have been added.
fn split_partitions(job: &Job<'_>, workload: &str, lenders: &[String]) -> (String, Vec<String>) {
    let (mut own, mut offered): (Vec<&str>, _) = (job.partitions.split(',').collect(), Vec::new());
    for lender in lenders.iter().filter(|_| job.partitions.contains('.')) {
        let guests = guest_partition(workload, lender);
        offered.extend(own.contains(&guests.as_str()).then(|| lender.clone()));
        own.retain(|name| *name != guests);
    }
    (own.join(","), offered)
}

#[test]
fn slurms_ways_of_writing_numbers_are_read() {
    assert_eq!(
        ["1-100%3", "1,3,5-9:2,20-21", "7"].map(tasks),
        [(100, 3), (7, u32::MAX), (1, u32::MAX)]
    );
    assert_eq!(["3:04", "1-02:00:01", "UNLIMITED"].map(seconds), [184.0, 93_601.0, f64::INFINITY]);
    let resources = "cpu=4,mem=1.50G,gres/gpu=2,gres/gpu:a100=2";
    assert_eq!(["mem", "gres/gpu", "node"].map(|name| amount(resources, name)), [1536.0, 2.0, 0.0]);
}
