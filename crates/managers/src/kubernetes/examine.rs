//! Whether a Kubernetes cluster is set up to lend and to borrow.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use sublet_proto::v1::Finding;

use kube::api::ListParams;

use super::{Kubernetes, words};
use crate::findings::{FAILED, OK, finding, required, some_of};
use crate::{Outcome, Scope};

/// Each is a verb, a resource and its part.
const RIGHTS: [(&str, &str, &str); 7] = [
    ("get", "nodes", ""),
    ("list", "nodes", ""),
    ("patch", "nodes", ""),
    ("delete", "nodes", ""),
    ("list", "pods", ""),
    ("delete", "pods", ""),
    ("create", "pods", "eviction"),
];

pub(super) async fn examine(cluster: &Kubernetes, scope: &Scope) -> Vec<Finding> {
    let version = async { cluster.client().await?.apiserver_version().await.map_err(words) };
    match version.await {
        Ok(version) => vec![
            finding("versions", OK, format!("Kubernetes {}", version.git_version)),
            required("rights", rights(cluster).await),
            required("nodes", own_nodes(cluster, scope).await),
        ],
        Err(fault) => vec![finding("cluster", FAILED, fault)],
    }
}

async fn rights(cluster: &Kubernetes) -> Outcome<String> {
    let (api, mut lacking) = (Api::all(cluster.client().await?), Vec::new());
    for (verb, resource, part) in RIGHTS {
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            subresource: Some(part.into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = api.create(&Default::default(), &review).await.map_err(words)?;
        if !answer.status.is_some_and(|status| status.allowed) {
            lacking.push(format!("{verb} {resource}/{part}").trim_end_matches('/').to_owned());
        }
    }
    match lacking.is_empty() {
        true => Ok("this account may change nodes and evict pods".into()),
        false => {
            Err(format!("this account may not {}; add that to its ClusterRole", lacking.join(", ")))
        }
    }
}

async fn own_nodes(cluster: &Kubernetes, scope: &Scope) -> Outcome<String> {
    let mut missing = scope.nodes.clone();
    cluster.list(ListParams::default(), |node: Node| _ = missing.remove(&node.name_any())).await?;
    match missing.is_empty() {
        true => Ok(format!("Kubernetes knows all {}", scope.nodes.len())),
        false => Err(format!("Kubernetes does not know {}; correct `nodes`", some_of(missing))),
    }
}
