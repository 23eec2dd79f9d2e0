//! Two Kubernetes clusters, each with an API server and a scheduler. East borrows west's one machine.
//!
//! There is no kubelet. The driver's commands register the node as one would, and the test ends pods.

use serde_json::{Value, json};

use super::loopback;
use crate::free_ports;
use crate::kubernetes::start_api_server;
use crate::lab::{Daemon, Lab, eventually};

const SCENARIO: &str = r#"
policy.reclaim = "always"
daemon.poll_every = 0.3
[[site]]
name = "east"
nodes = ["e1"]
lendable = []
driver = { kind = "kubernetes", config = "east.config" }
workload = [{ name = "_web" }]
[[site]]
name = "west"
nodes = ["w1"]
address.w1 = "ADDRESS"
policy.max_borrow = 0
hooks.notice = 1
workload = [{ name = "batch" }]
[site.driver]
kind = "kubernetes"
config = "west.config"
agent_port = PORT
stop = "echo stop >>steps"
start = "echo start >>steps"
join = "echo join >>steps; ./register $SUBLET_GUEST_FOLDER/kubeconfig $SUBLET_GUEST_NODE $SUBLET_GUEST_TAINTS"
leave = "echo leave >>steps; ./fall-silent $SUBLET_GUEST_FOLDER/kubeconfig $SUBLET_GUEST_NODE"
"#;
const REGISTER: &str = r#"#!/bin/bash -e
jq -n --arg name "$2" --arg taints "$3" '{cpu: "4", memory: "4Gi", pods: "1k"} as $room | {
    apiVersion: "v1", kind: "Node", metadata: {name: $name},
    spec: {taints: [$taints | scan("([^=,]+)=([^:]*):([^,]+)") | {key: .[0], value: .[1], effect: .[2]}]},
    status: {capacity: $room, allocatable: $room, conditions: [{type: "Ready", status: "True"}]}
}' | kubectl --kubeconfig "$1" create -f -
# The controller that would lift this does not run.
kubectl --kubeconfig "$1" taint node "$2" node.kubernetes.io/not-ready-
"#;
const FALL_SILENT: &str = r#"#!/bin/bash
kubectl --kubeconfig "$1" patch node "$2" --subresource status -p '{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}' || true
"#;

struct Cluster {
    lab: Lab,
    _servers: ([Daemon; 2], Daemon),
}

impl Cluster {
    /// Its site gets an account with only the rights of the shipped role.
    fn start(main: &Lab, site: &str, node: &str) -> Self {
        let lab = Lab::new("");
        let servers = start_api_server(&lab);
        let scheduler = lab.background(
            "kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0",
        );
        let [register, config] = ["register".into(), format!("{site}.config")]
            .map(|name| main.path(&name).display().to_string());
        lab.sh(&format!(
            "{register} kubeconfig {node} ''
             kubectl apply -f $PROJECT/deploy/kubernetes/sublet.yaml
             cp kubeconfig {config}
             kubectl --kubeconfig {config} config set-credentials test --token $(kubectl -n sublet create token site)"
        ));
        Self { lab, _servers: (servers, scheduler) }
    }

    fn pod(&self, name: &str, mut spec: Value, requests: Value) {
        spec["containers"] = json!([container("main", requests)]);
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec });
        self.lab.write("pod.json", &pod.to_string());
        self.lab.sh("kubectl create -f pod.json");
    }

    #[track_caller]
    fn await_bound(&self, pod: &str, node: &str) {
        self.lab
            .await_output(&format!("kubectl get pod {pod} -o jsonpath={{.spec.nodeName}}"), node);
    }

    fn end(&self, pod: &str) {
        self.lab.sh(&format!("kubectl delete pod {pod} --force --grace-period 0"));
    }
}

fn container(name: &str, requests: Value) -> Value {
    json!({ "name": name, "image": "none", "resources": { "requests": requests } })
}

#[test]
fn a_scheduler_binds_a_pod_to_a_borrowed_node_which_then_comes_home() {
    let ([port], address) = (free_ports(), loopback(4));
    let lab = Lab::new(
        &SCENARIO.replace("ADDRESS", &address.to_string()).replace("PORT", &port.to_string()),
    );
    lab.write("register", REGISTER);
    lab.write("fall-silent", FALL_SILENT);
    lab.sh("chmod +x register fall-silent; $SUBLET certs");
    let (east, west) = (Cluster::start(&lab, "east", "e1"), Cluster::start(&lab, "west", "w1"));
    lab.sh(&format!(
        "mkdir -p guests/east; cp {} guests/east",
        east.lab.path("kubeconfig").display()
    ));
    let registry = lab.serve("registry --tls certs/registry");
    let _agent = lab.daemon(&format!("$SUBLET serve agent --name west --node w1 --data w1 --tls certs/agent.west --listen {address}:{port}"));
    let daemons = ["east", "west"].map(|name| {
        lab.site(name, &format!("--tls certs/site.{name} --registry {}", registry.address))
    });
    let await_status = |place: usize, query: &str, expected: &str| {
        let (address, name) = (&daemons[place].address, ["east", "west"][place]);
        lab.await_output(&format!("$SUBLET status --site {address} --tls certs/operator.{name} --json | jq -r '{query}'"), expected);
    };
    for name in ["east", "west"] {
        assert_eq!(
            lab.json(&format!("doctor --name {name} --tls certs/operator.{name}"))["passed"],
            true
        );
    }

    // Each waiting pod but the first two takes a node, by another kind of request.
    let (whole, little) = (json!({ "cpu": "4" }), json!({ "cpu": "10m", "memory": "1k" }));
    east.pod("full", json!({}), whole.clone());
    east.await_bound("full", "e1");
    let mut sidecar = container("side", json!({ "cpu": "3" }));
    sidecar["restartPolicy"] = "Always".into();
    east.pod("too-large", json!({}), json!({ "cpu": "1k" }));
    let gated = json!({ "schedulingGates": [{ "name": "example.org/gate" }] });
    east.pod("gated", gated, whole.clone());
    let waiting = [
        ("init", json!({ "initContainers": [container("init", whole.clone())] })),
        ("sidecar", json!({ "initContainers": [sidecar] })),
        ("pod-level", json!({ "resources": { "requests": whole } })),
        ("memory", json!({ "initContainers": [container("init", json!({ "memory": "3Gi" }))] })),
    ];
    for ((name, spec), demand) in waiting.into_iter().zip(2..) {
        east.pod(name, spec, little.clone());
        await_status(0, ".workloads[].demand", &demand.to_string());
    }
    assert_eq!(lab.read("steps"), "", "none of them tolerates a borrowed node");
    east.end("init sidecar pod-level memory too-large gated");

    // A cordon keeps the machine from guests.
    west.lab.sh("kubectl cordon w1");
    await_status(1, ".nodes[0].state", "down");
    let tolerant = json!({ "tolerations": [{ "key": "sublet/borrowed", "operator": "Exists" }] });
    east.pod("guest", tolerant, whole.clone());
    await_status(0, ".workloads[].short", "1");
    assert_eq!(
        west.lab
            .sh("kubectl get node w1 -o jsonpath={.spec.unschedulable}; kubectl uncordon w1 >&2"),
        "true"
    );
    east.await_bound("guest", "west.w1");
    assert_eq!(lab.read("steps"), "stop\njoin\n");

    // The guest is a bare pod that never ends, so only its machine's agent can shut it out.
    west.pod("own", json!({}), whole);
    west.await_bound("own", "w1");
    assert_eq!(lab.read("steps"), "stop\njoin\nleave\nstart\n");
    east.lab.await_output("kubectl get nodes,pods -o name", "node/e1\npod/full");

    // A pod that carries a job's id finishes that job.
    let at = format!("--site {} --tls certs/operator.east", daemons[0].address);
    east.end("full");
    lab.take_jobs("_web", &at);
    eventually("it has its node", || {
        lab.run(&format!("place --org cms --cpus 1 --start run-1 {at}")).code == Some(0)
    });
    east.lab.sh("kubectl run tagged --image none --labels sublet/workload=grid,sublet/org=cms,sublet/job=run-1");
    east.await_bound("tagged", "e1");
    lab.await_job("run-1", &at, "running");
    east.lab.sh(
        r#"kubectl patch pod tagged --subresource status -p '{"status":{"phase":"Succeeded"}}'"#,
    );
    lab.await_job("run-1", &at, "finished");

    // A pod that has run to its end is in the site's history.
    east.pod("done", json!({}), json!({ "cpu": "1500m" }));
    east.await_bound("done", "e1");
    let status = r#"{"status": {"phase": "Succeeded", "startTime": "%s", "containerStatuses":
        [{"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 0, "finishedAt": "%s"}}}]}}"#;
    east.lab.sh(&format!(
        "kubectl patch pod done --subresource status -p \"$(printf '{status}' $(date -u +%FT%TZ) $(date -u -d '1 hour' +%FT%TZ))\""
    ));
    lab.await_output(
        &format!("$SUBLET export {at} --out past &>/dev/null; cut -d'|' -f8 past/*.jobs.txt"),
        "AllocCPUS\n1500",
    );
}
