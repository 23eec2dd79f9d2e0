//! The Kubernetes manifests and hooks, against a real API server. There is no kubelet, so a pod that
//! is evicted stays until it is deleted by force.

use serde_json::json;

use crate::free_ports;
use crate::lab::{Daemon, Lab, eventually};

pub fn start_api_server(lab: &Lab) -> [Daemon; 2] {
    let [client, peer, api] = free_ports().map(|port| format!("127.0.0.1:{port}"));
    lab.write("tokens.csv", "secret,admin,1,system:masters\n");
    lab.sh("openssl genrsa -out accounts.pem 2048");
    let etcd = lab.background(&format!(
        "etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://{client} --advertise-client-urls http://{client} --listen-peer-urls http://{peer}"
    ));
    let server = lab.background(&format!(
        "kube-apiserver --etcd-servers http://{client} --bind-address 127.0.0.1 --secure-port {} --cert-dir api \
         --advertise-address 192.0.2.1 --endpoint-reconciler-type none --token-auth-file tokens.csv --authorization-mode RBAC \
         --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem --service-account-issuer test \
         --service-cluster-ip-range 10.0.0.0/24 --disable-admission-plugins ServiceAccount",
        &api[10..]
    ));
    lab.sh(&format!(
        "kubectl config set-cluster test --server https://{api} --insecure-skip-tls-verify
         kubectl config set-credentials test --token secret
         kubectl config set-context test --cluster test --user test
         kubectl config use-context test"
    ));
    eventually("the API server is up", || {
        lab.succeeds("kubectl get --raw /readyz; kubectl get namespace default")
    });
    [server, etcd]
}

#[test]
fn the_manifests_are_accepted_and_nodes_follow_pods_under_their_role() {
    let lab = Lab::of_cluster("kubernetes");
    let _servers = start_api_server(&lab);
    lab.sh("kubectl apply --validate=strict --warnings-as-errors -f $PROJECT/deploy/kubernetes/sublet.yaml");
    lab.sh("cp kubeconfig limited; kubectl --kubeconfig limited config set-credentials test --token $(kubectl -n sublet create token site)");
    let create = |object: serde_json::Value| {
        lab.write("object.json", &object.to_string());
        lab.sh("kubectl create -f object.json");
    };
    for (name, holder) in [("k1", "nobody"), ("k2", "east.batch"), ("k3", "nobody")] {
        create(json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": { "name": name, "labels": { "sublet/holder": holder } },
            "spec": { "taints": [{ "key": "sublet/holder", "value": holder, "effect": "NoSchedule" }] },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
        }));
    }
    let pod = |name: &str, holder: &str, cpu: &str, node: Option<&str>| {
        create(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name },
            "spec": {
                "nodeName": node, "nodeSelector": { "sublet/holder": holder },
                "containers": [{ "name": "c", "image": "none", "resources": { "requests": { "cpu": cpu } } }],
            },
        }));
    };
    let node = |name: &str| {
        let path = r#"{.metadata.labels.sublet/holder} {.spec.taints[?(@.key=="sublet/holder")].value} {.spec.unschedulable}"#;
        lab.sh(&format!("kubectl get node {name} -o 'jsonpath={path}'"))
    };

    pod("old", "east.batch", "1", Some("k2"));
    let east = lab.cluster_site("KUBECONFIG=$PWD/limited");
    lab.await_nodes(&east, "idle east/batch idle");
    for (name, cpu) in [("a", "4"), ("b", "3500m"), ("c", "1"), ("too-large", "1k")] {
        pod(name, "east.shop", cpu, None);
    }
    lab.await_nodes(&east, "east/shop east/shop* east/shop");
    eventually("k2 is cordoned", || node("k2") == "east.batch east.batch true");
    assert_eq!(
        (node("k1"), lab.sh("kubectl get pod old -o name")),
        ("east.shop east.shop".into(), "pod/old".into())
    );

    lab.write("sublet.toml", &lab.read("sublet.toml").replace("\"30m\"", "0"));
    lab.json(&format!("reload --site {}", east.address));
    lab.await_nodes(&east, "east/shop east/shop east/shop");
    assert!(node("k2") == "east.shop east.shop" && !lab.succeeds("kubectl get pod old"));
    lab.sh("kubectl taint node k3 sublet/holder-");
    eventually("the drift is repaired", || node("k3") == "east.shop east.shop");
}
