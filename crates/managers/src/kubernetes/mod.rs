//! Kubernetes, through its API server.
//!
//! sublet's mark is a taint of its own, so an operator's cordon is neither mistaken for it nor undone.

mod examine;
mod names;
mod pods;
mod requests;

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use sublet_proto::v1::{EndedJob, Finding};
use tokio::sync::OnceCell;

use crate::{Brokered, Manager, NodeState, Offer, Outcome, Scope, Survey};

const WITHDRAWN: &str = "sublet/withdrawn";
/// Its value is the workload, whose pods must tolerate it.
const BORROWED: &str = "sublet/borrowed";
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(30);
/// The scheduler works from a cache, so it may still bind a pod just after a taint.
const SCHEDULER_LAG: Duration = Duration::from_secs(1);

/// For a guest's `kubelet --register-with-taints`.
pub fn registration_taints(workload: &str) -> String {
    format!("{WITHDRAWN}=:NoSchedule,{BORROWED}={}:NoSchedule", names::label_value(workload))
}

fn words(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("Kubernetes refuses: {}", status.message),
        error => format!("Kubernetes cannot be reached: {error}"),
    }
}

/// What is gone already counts as done, and what a disruption budget forbids is tried again later.
fn unless_gone<T>(outcome: kube::Result<T>) -> Outcome<()> {
    match outcome {
        Err(kube::Error::Api(status)) if [404, 429].contains(&status.code) => Ok(()),
        outcome => outcome.map(drop).map_err(words),
    }
}

fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

fn taint(key: &str, value: Option<String>) -> Taint {
    Taint { key: key.into(), value, effect: "NoSchedule".into(), time_added: None }
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// With no work, and no room.
fn state(node: &Node) -> NodeState {
    let has = |key| taints(node).iter().any(|taint| taint.key == key);
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let fault = match () {
        () if is_cordoned => Some("it is cordoned".into()),
        () if !is_ready(node) && !has(WITHDRAWN) => Some("it is not ready".into()),
        () => None,
    };
    NodeState {
        is_withdrawn: has(WITHDRAWN),
        is_borrowed: has(BORROWED),
        fault,
        is_set_aside: is_cordoned,
        ..NodeState::default()
    }
}

pub(crate) struct Kubernetes {
    config: Option<PathBuf>,
    client: OnceCell<Client>,
}

impl Kubernetes {
    pub fn new(config: Option<PathBuf>) -> Self {
        Self { config, client: OnceCell::new() }
    }

    async fn client(&self) -> Outcome<Client> {
        let connect = async || {
            let mut config = match &self.config {
                None => Config::infer().await.map_err(|error| error.to_string())?,
                Some(path) => {
                    let fault = |error| format!("{}: {error}", path.display());
                    let (file, options) =
                        (Kubeconfig::read_from(path), KubeConfigOptions::default());
                    Config::from_custom_kubeconfig(file.map_err(fault)?, &options)
                        .await
                        .map_err(fault)?
                }
            };
            (config.read_timeout, config.default_retry) = (Some(PATIENCE), false);
            Client::try_from(config).map_err(words)
        };
        self.client.get_or_try_init(connect).await.cloned()
    }

    async fn list<K>(&self, which: ListParams, mut take: impl FnMut(K) + Send) -> Outcome<()>
    where
        K: kube::Resource<DynamicType = ()>
            + Clone
            + std::fmt::Debug
            + k8s_openapi::serde::de::DeserializeOwned,
    {
        let (api, mut page) = (Api::<K>::all(self.client().await?), which.limit(PAGE));
        loop {
            let list = api.list(&page).await.map_err(words)?;
            list.items.into_iter().for_each(&mut take);
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    async fn get(&self, name: &str) -> Outcome<Option<Node>> {
        Api::all(self.client().await?).get_opt(name).await.map_err(words)
    }

    /// Those that the node itself brings are left out.
    async fn work_on(&self, name: &str) -> Outcome<Vec<(Api<Pod>, Pod)>> {
        let (client, mut all) = (self.client().await?, Vec::new());
        self.list(
            ListParams::default().fields(&format!("spec.nodeName={name},{UNFINISHED}")),
            |pod: Pod| {
                let api = Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
                all.extend((!pods::comes_with_node(&pod)).then_some((api, pod)));
            },
        )
        .await?;
        Ok(all)
    }

    /// Taints are replaced as a whole, so it fails if someone else has changed the node meanwhile.
    async fn retaint(&self, node: &Node, without: &[&str], with: Option<Taint>) -> Outcome<()> {
        let kept = taints(node).iter().filter(|taint| !without.contains(&&*taint.key));
        let after: Vec<Taint> = kept.cloned().chain(with).collect();
        if after == taints(node) {
            return Ok(());
        }
        let metadata = serde_json::json!({ "resourceVersion": node.resource_version() });
        let patch =
            Patch::Merge(serde_json::json!({ "metadata": metadata, "spec": { "taints": after } }));
        let api = Api::<Node>::all(self.client().await?);
        api.patch(&node.name_any(), &PatchParams::default(), &patch).await.map(drop).map_err(words)
    }
}

#[async_trait::async_trait]
impl Manager for Kubernetes {
    fn borrowed_name(&self, owner: &str, node: &str) -> String {
        names::node_name(&format!("{owner}.{node}"))
    }

    async fn survey(&self, scope: &Scope) -> Outcome<Survey> {
        let mut nodes = Vec::new();
        self.list(ListParams::default(), |node| nodes.push(node)).await?;
        let mut census = pods::Census::new(scope, &nodes);
        self.list(ListParams::default().fields(UNFINISHED), |pod| census.add(&pod)).await?;
        Ok(census.finish())
    }

    async fn brokered(&self) -> Outcome<Vec<Brokered>> {
        let (mut found, labelled) = (Vec::new(), ListParams::default().labels(pods::JOB));
        self.list(labelled, |pod| found.extend(pods::brokered(&pod))).await?;
        Ok(found)
    }

    async fn ended(&self, scope: &Scope) -> Outcome<Vec<EndedJob>> {
        let (mut nodes, mut found) = (Vec::new(), Vec::new());
        self.list(ListParams::default(), |node| nodes.push(node)).await?;
        let census = pods::Census::new(scope, &nodes);
        for phase in ["status.phase=Succeeded", "status.phase=Failed"] {
            self.list(ListParams::default().fields(phase), |pod| found.extend(census.ended(&pod)))
                .await?;
        }
        Ok(found)
    }

    async fn node(&self, name: &str) -> Outcome<Option<NodeState>> {
        let Some(node) = self.get(name).await? else { return Ok(None) };
        Ok(Some(NodeState { has_work: !self.work_on(name).await?.is_empty(), ..state(&node) }))
    }

    async fn withdraw(&self, name: &str) -> Outcome<()> {
        if let Some(node) = self.get(name).await?.filter(|node| !state(node).is_withdrawn) {
            self.retaint(&node, &[], Some(taint(WITHDRAWN, None))).await?;
            tokio::time::sleep(SCHEDULER_LAG).await;
        }
        Ok(())
    }

    async fn restore(&self, name: &str) -> Outcome<()> {
        match self.get(name).await? {
            Some(node) => self.retaint(&node, &[WITHDRAWN], None).await,
            None => Ok(()),
        }
    }

    async fn admit(&self, name: &str, workload: &str, _: Option<&str>) -> Outcome<()> {
        let node = self.get(name).await?.filter(|node| is_ready(node) && state(node).is_borrowed);
        let node = node.ok_or_else(|| {
            format!("{name} has not registered with the taint {BORROWED}, or is not ready")
        })?;
        let mark = taint(BORROWED, Some(names::label_value(workload)));
        self.retaint(&node, &[WITHDRAWN, BORROWED], Some(mark)).await
    }

    /// One pod that may not go keeps no other from going.
    async fn ask_to_leave(&self, name: &str) -> Outcome<()> {
        let mut outcome = Ok(());
        for (api, pod) in
            self.work_on(name).await?.iter().filter(|(_, pod)| pods::moves_with_no_loss(pod))
        {
            outcome =
                outcome.and(unless_gone(api.evict(&pod.name_any(), &EvictParams::default()).await));
        }
        outcome
    }

    /// A forced delete only forgets a pod, which then runs beside its replacement. So pods are asked
    /// to stop, and the node stays until they have, or until its kubelet has fallen silent.
    async fn remove(&self, name: &str) -> Outcome<()> {
        let Some(node) = self.get(name).await?.filter(|node| state(node).is_borrowed) else {
            return Ok(());
        };
        self.withdraw(name).await?;
        let (work, is_heard) = (self.work_on(name).await?, is_ready(&node));
        let grace = DeleteParams::default().grace_period(is_heard.into());
        for (api, pod) in &work {
            unless_gone(api.delete(&pod.name_any(), &grace).await)?;
        }
        if is_heard && !work.is_empty() {
            return Ok(());
        }
        unless_gone(
            Api::<Node>::all(self.client().await?).delete(name, &DeleteParams::default()).await,
        )
    }

    /// The scheduler finds borrowed nodes by itself.
    async fn offer(&self, _: &[Offer<'_>]) -> Outcome<()> {
        Ok(())
    }

    async fn examine(&self, scope: &Scope) -> Vec<Finding> {
        examine::examine(self, scope).await
    }
}
