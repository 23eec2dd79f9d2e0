//! From a cluster's nodes and pods to a survey. Sizes are in thousandths of a CPU.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{SystemTime, UNIX_EPOCH};

use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Taint};
use kube::ResourceExt;
use sublet_batch::cpus_taken;
use sublet_proto::{message, v1};

use super::names::{label_value, may_be_of};
use super::requests::{Amounts, amounts, of_pod};
use super::{BORROWED, WITHDRAWN, state, taint, taints};
use crate::survey::undivided;
use crate::{Brokered, Running, Scope, Survey, Waiting};

/// The label by which a pod names its workload.
const WORKLOAD: &str = "sublet/workload";
/// Those by which it names the id and the organisation under which a broker placed it.
pub(super) const JOB: &str = "sublet/job";
const ORGANISATION: &str = "sublet/org";
/// Seconds. Well above the six minutes after which, by Kubernetes' manual, a Job tries again at the latest.
const LONGEST_BACK_OFF: i64 = 660;
const IN_A_CPU: f64 = 1000.0;
/// Labels that a lender's node can be expected to share.
const PLATFORM: [&str; 2] = ["kubernetes.io/os", "kubernetes.io/arch"];

fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

pub(super) fn brokered(pod: &Pod) -> Option<Brokered> {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let created = pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let changed = conditions
        .filter_map(|it| Some(it.last_transition_time.as_ref()?.0.as_second()))
        .fold(created, i64::max);
    let may_be_tried_again =
        controller(pod).is_some() && unix_seconds() < changed + LONGEST_BACK_OFF;
    Some(Brokered {
        organisation: pod.labels().get(ORGANISATION)?.clone(),
        id: pod.labels().get(JOB)?.clone(),
        submitted: created.max(0) as u64,
        has_ended: phase == Some("Succeeded") || (phase == Some("Failed") && !may_be_tried_again),
    })
}

fn controller(pod: &Pod) -> Option<&str> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    owner.map(|owner| owner.kind.as_str())
}

/// A daemon set's pod, or a static one.
pub(super) fn comes_with_node(pod: &Pod) -> bool {
    matches!(controller(pod), Some("DaemonSet" | "Node"))
}

/// A bare pod would be gone for good, and a job's would start from its beginning.
pub(super) fn moves_with_no_loss(pod: &Pod) -> bool {
    controller(pod).is_some_and(|kind| kind != "Job")
}

fn tolerates(pod: &PodSpec, taint: &Taint) -> bool {
    let is_open = |field: &Option<String>| field.as_deref().unwrap_or("").is_empty();
    pod.tolerations.iter().flatten().any(|own| {
        (is_open(&own.effect) || own.effect.as_ref() == Some(&taint.effect))
            && (is_open(&own.key) || own.key.as_ref() == Some(&taint.key))
            && (own.operator.as_deref() == Some("Exists")
                || own.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
    })
}

/// Whether the pod could run there, were the node at home, well and empty.
fn suits(pod: &PodSpec, node: &Node) -> bool {
    let is_lasting = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && taint.key != WITHDRAWN
            && !taint.key.starts_with("node.kubernetes.io/")
    };
    pod.node_selector.iter().flatten().all(|(key, value)| node.labels().get(key) == Some(value))
        && taints(node).iter().filter(is_lasting).all(|taint| tolerates(pod, taint))
}

/// Whether it asks for something that only some nodes of its own site have.
fn is_choosy(pod: &PodSpec) -> bool {
    let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    affinity.is_some_and(|it| it.required_during_scheduling_ignored_during_execution.is_some())
        || pod.node_selector.iter().flatten().any(|(key, _)| !PLATFORM.contains(&key.as_str()))
}

pub(super) struct Census<'a> {
    scope: &'a Scope,
    own: Vec<&'a Node>,
    /// The largest of the pool's nodes in each respect.
    size: Amounts,
    survey: Survey,
    /// By node, what its own pods take. That much of any node is never free.
    overhead: BTreeMap<String, u32>,
    /// Each with its place in line.
    waiting: Vec<((Reverse<i32>, i64), Waiting)>,
    now: i64,
}

impl<'a> Census<'a> {
    pub fn new(scope: &'a Scope, nodes: &'a [Node]) -> Self {
        let own: Vec<_> =
            nodes.iter().filter(|node| scope.nodes.contains(&node.name_any())).collect();
        let room =
            |node: &Node| amounts(node.status.as_ref().and_then(|it| it.allocatable.as_ref()));
        let mut size = Amounts::new();
        for (resource, amount) in own.iter().flat_map(|node| room(node)) {
            let most = size.entry(resource).or_default();
            *most = most.max(amount);
        }
        let node_cpus = ((size.get("cpu").copied().unwrap_or(scope.stated_cpus.into()) * IN_A_CPU)
            as u32)
            .max(1);
        let states = nodes.iter().map(|node| {
            let free_cpus = (room(node).get("cpu").unwrap_or(&0.0) * IN_A_CPU) as u32;
            (node.name_any(), crate::NodeState { free_cpus, ..state(node) })
        });
        let survey = Survey { node_cpus, nodes: states.collect(), ..Survey::default() };
        let now = unix_seconds();
        Self { scope, own, size, survey, overhead: BTreeMap::new(), waiting: Vec::new(), now }
    }

    /// Each pod also takes one of the places that a node has for pods. What no node has, a pod can never get.
    fn share(&self, mut requests: Amounts) -> u32 {
        requests.extend(self.size.contains_key("pods").then(|| ("pods".into(), 1.0)));
        let cpus = (requests.remove("cpu").unwrap_or(0.0) * IN_A_CPU).round() as u32;
        let whole =
            |name| (!self.size.is_empty()).then(|| self.size.get(name).copied().unwrap_or(0.0));
        let others = requests.iter().map(|(name, amount)| (*amount, whole(name)));
        cpus_taken(cpus.max(1), others, self.survey.node_cpus)
    }

    /// A pod that names none belongs to the first, if it could run in this pool.
    fn workload_of(&self, pod: &Pod) -> Option<usize> {
        let Some(label) = pod.labels().get(WORKLOAD) else { return Some(0) };
        let is_named = |name: &String| label_value(name) == *label;
        let is_anothers = self.scope.other_workloads.iter().any(is_named);
        self.scope.workloads.iter().position(is_named).or((!is_anothers).then_some(0))
    }

    /// For a pod that is over, if it ran on one of the pool's nodes or on a borrowed one.
    pub fn ended(&self, pod: &Pod) -> Option<v1::EndedJob> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let node = spec.node_name.as_ref()?;
        // A borrowed node may have gone home since.
        let is_ours = self.scope.nodes.contains(node)
            || self.scope.lenders.iter().any(|lender| may_be_of(node, lender));
        let containers = status.container_statuses.iter().flatten();
        let ends = containers
            .filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
        let mut namespace = DefaultHasher::new();
        pod.namespace().hash(&mut namespace);
        Some(message!(v1::EndedJob {
            workload: self
                .scope
                .workloads
                .get(self.workload_of(pod).filter(|_| is_ours && !comes_with_node(pod))?)?
                .clone(),
            id: pod.uid()?,
            user: namespace.finish() as u32,
            submitted: pod.metadata.creation_timestamp.as_ref()?.0.as_second().try_into().ok()?,
            started: status.start_time.as_ref()?.0.as_second().try_into().ok()?,
            ended: ends.map(|time| time.0.as_second()).max()?.try_into().ok()?,
            time_limit: spec.active_deadline_seconds.unwrap_or(0).max(0) as u64,
            cpus: self.share(of_pod(spec)),
            node_cpus: self.survey.node_cpus,
        }))
    }

    pub fn add(&mut self, pod: &Pod) {
        let Some(spec) = &pod.spec else { return };
        let (requests, workload) = (of_pod(spec), self.workload_of(pod));
        let asked = requests.get("cpu").map_or(0, |cpus| cpus.ceil() as u32);
        let cpus = self.share(requests);
        if let Some(name) = spec.node_name.clone().filter(|name| !name.is_empty()) {
            let Some(node) = self.survey.nodes.get_mut(&name) else { return };
            node.free_cpus = node.free_cpus.saturating_sub(cpus);
            if comes_with_node(pod) {
                let taken = self.overhead.entry(name).or_default();
                return *taken = taken.saturating_add(cpus);
            }
            node.has_work = true;
            let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
            let seconds = started.map_or(0, |time| (self.now - time.0.as_second()).max(0)) as f64;
            let (workload, cpus) = (workload.unwrap_or(0), cpus.div_ceil(IN_A_CPU as u32));
            return self.survey.running.push(Running {
                workload,
                nodes: vec![name],
                cpus,
                seconds,
            });
        }
        let is_held_back = spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty())
            || pod.metadata.deletion_timestamp.is_some()
            || comes_with_node(pod);
        let Some((workload, name)) =
            workload.and_then(|it| Some((it, self.scope.workloads.get(it)?)))
        else {
            return;
        };
        let mut suitable = self.own.iter().filter(|node| suits(spec, node)).peekable();
        let has_volume =
            spec.volumes.iter().flatten().any(|it| it.persistent_volume_claim.is_some());
        let is_portable = tolerates(spec, &taint(BORROWED, Some(label_value(name))))
            && !is_choosy(spec)
            && !has_volume;
        if is_held_back || (suitable.peek().is_none() && !(is_portable && self.own.is_empty())) {
            return;
        }
        let job = Waiting {
            id: pod.name_any(),
            workload,
            count: 1,
            cpus,
            piece: cpus,
            asked: (asked, spec.active_deadline_seconds.map_or(f64::INFINITY, |it| it as f64)),
            is_portable,
            needs_lent_node: is_choosy(spec) && suitable.any(|node| state(node).is_withdrawn),
            ..Waiting::default()
        };
        let created = pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        self.waiting.push(((Reverse(spec.priority.unwrap_or(0)), created), job));
    }

    pub fn finish(mut self) -> Survey {
        let overhead = self.scope.nodes.iter().filter_map(|name| self.overhead.get(name)).min();
        let node_cpus = self.survey.node_cpus.saturating_sub(overhead.copied().unwrap_or(0)).max(1);
        self.waiting.sort_by_key(|(place, _)| *place);
        let fitting =
            self.waiting.into_iter().map(|(_, job)| job).filter(|job| job.piece <= node_cpus);
        let waiting =
            fitting.map(|job| Waiting { cpus: undivided(job.piece, node_cpus), ..job }).collect();
        Survey { node_cpus, waiting, ..self.survey }
    }
}
