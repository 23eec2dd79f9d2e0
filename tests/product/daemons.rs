//! Running sites, as their operators and workload managers see them.

use futures_util::stream;
use rustix::process::Signal;
use serde_json::{Value, json};
use sublet_client::Site;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::lab::{Lab, eventually, signal};
use crate::{PAIR, column, connect};

#[test]
fn a_site_borrows_explains_and_gives_back() {
    let lab = Lab::new(&format!("{PAIR}policy.reserve = 1"));
    let pair = lab.pair("");
    lab.tell(&pair.east, "demand east/shop 3");
    lab.await_borrowed(&pair.east, 1);
    let shop = &lab.status(&pair.east)["workloads"]["east/shop"];
    assert_eq!(["demand", "local", "borrowed", "short"].map(|field| &shop[field]), [3, 1, 1, 1]);
    let nodes = &lab.status(&pair.west)["nodes"];
    assert_eq!(column(nodes, "holder"), [json!("east/shop"), Value::Null]);
    assert_eq!(
        (column(nodes, "state"), column(nodes, "token")),
        (vec![json!("held"), json!("idle")], vec![json!(1), json!(0)])
    );

    let why = &lab.tell(&pair.east, "why shop")["reasons"];
    assert_eq!(column(why, "rule"), ["idle", "reserve"]);
    assert_eq!(why[1]["detail"], "it has 1 idle, and keeps a reserve of 1");
    let federation = lab.json(&format!("status --registry {}", pair.registry.address));
    assert_eq!(federation["sites"]["west"]["nodes"], *nodes);

    lab.tell(&pair.east, "demand shop 0");
    lab.await_borrowed(&pair.east, 0);
    eventually("both sides' accounts agree", || {
        let [east, west] =
            [&pair.east, &pair.west].map(|site| lab.tell(site, "accounts")["peers"][0].clone());
        west["lent_node_seconds"].as_f64() > Some(0.0)
            && east["borrowed_node_seconds"] == west["lent_node_seconds"]
    });
    let csv = lab.run(&format!("accounts --csv --site {}", pair.west.address)).out;
    assert!(
        csv.starts_with("site,peer,pool,lent_node_hours,")
            && csv.contains("\nwest,east,default,0.0"),
        "{csv}"
    );
}

#[test]
fn restarted_on_the_same_data_a_site_has_its_leases_and_its_demand() {
    let lab = Lab::new(PAIR);
    let mut pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 3");
    lab.await_borrowed(&pair.east, 2);
    pair.registry.kill();
    let before = [&pair.east, &pair.west].map(|site| lab.status(site));
    assert_eq!(pair.west.stop(), Some(0));
    for (site, before) in [&mut pair.east, &mut pair.west].into_iter().zip(before) {
        lab.restart(site);
        let after = lab.status(site);
        assert_eq!(
            (&after["workloads"], &after["nodes"]),
            (&before["workloads"], &before["nodes"])
        );
    }
    lab.tell(&pair.east, "demand shop 1");
    eventually("the nodes are home", || {
        column(&lab.status(&pair.west)["nodes"], "state") == ["idle"; 2]
    });
}

#[test]
fn with_the_registry_down_for_three_terms_leases_renew() {
    let lab = Lab::new(&format!("{PAIR}policy.lease = 0.2"));
    let mut pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 2");
    lab.await_borrowed(&pair.east, 1);
    pair.registry.kill();
    let count = |action: &str| {
        let actions = column(&lab.tell(&pair.west, "audit --limit 10000")["decisions"], "action");
        actions.iter().filter(|logged| *logged == action).count()
    };
    let before = count("renew");
    eventually("three more terms have passed", || count("renew") > before + 3);
    assert_eq!((count("lend"), count("close")), (1, 0));
}

#[test]
fn members_lapse_and_come_back_and_a_name_cannot_be_taken_twice() {
    let lab = Lab::new(PAIR);
    let mut pair = lab.pair("");
    let registry = pair.registry.address.clone();
    let members =
        || lab.json(&format!("status --registry {registry}"))["sites"].as_object().unwrap().len();
    eventually("both have joined", || members() == 2);
    let twin = lab.serve(&format!("site --name east --data twin --registry {registry}"));
    eventually("the twin is refused", || {
        lab.read("daemons.log").contains("another data folder is registered as east")
    });
    drop(twin);

    pair.west.kill();
    eventually("west has lapsed", || members() == 1);
    lab.tell(&pair.east, "forget west");
    assert_eq!(lab.status(&pair.east)["peers"], json!({}));
    lab.restart(&mut pair.registry);
    lab.restart(&mut pair.west);
    eventually("both are back", || members() == 2);
}

#[test]
fn a_port_or_a_data_folder_in_use_is_named() {
    let lab = Lab::new(PAIR);
    let mut east = lab.site("east", "");
    let (taken, serve) = (east.address.clone(), "serve site --listen 127.0.0.1:0 --name");
    lab.fails(&format!("serve registry --listen {taken}"), 1, &[&taken, "in use"]);
    lab.fails(&format!("{serve} east --data east"), 1, &["east: the data folder is in use"]);
    lab.fails(&format!("{serve} eats --data other"), 2, &["did you mean `east`"]);
    lab.fails(&format!("{serve} west --data ."), 2, &["has other files in it"]);
    lab.fails(&format!("demand --site {taken} shpo 1"), 2, &["did you mean `shop`"]);
    lab.fails(&format!("demand --site {taken} shop -1"), 2, &["-1"]);
    lab.fails(&format!("status --registry {taken}"), 1, &["is not a registry"]);
    east.kill();
    lab.fails(&format!("{serve} west --data east"), 2, &["belongs to the site `east`"]);
}

#[test]
fn a_reload_is_versioned_and_a_bad_file_leaves_the_old_policy() {
    let lab = Lab::new(PAIR);
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 0");
    let state = || {
        let status = lab.status(&west);
        [status["config_version"].clone(), status["pools"]["default"]["lendable"].clone()]
    };
    assert_eq!(
        (lab.tell(&west, "reload")["changed"].clone(), state()),
        (json!(false), [json!(1), json!(2)])
    );
    lab.write("sublet.toml", &format!("{PAIR}policy.reserve = 1"));
    signal(&west.child, Signal::HUP);
    eventually("the new policy is in force", || state() == [2, 1]);
    lab.write("sublet.toml", &format!("{PAIR}policy = {{ reserve = 2, max_lnd = 0 }}"));
    lab.fails(
        &format!("reload --site {}", west.address),
        2,
        &["sublet.toml:10", "old policy stays"],
    );
    assert_eq!(state(), [2, 1]);
}

#[test]
fn a_dry_run_says_what_would_happen_and_changes_nothing() {
    let lab = Lab::new(PAIR);
    let pair = lab.pair("");
    eventually("east hears west", || lab.status(&pair.east)["peers"]["west"]["lendable"] == 2);
    let before = lab.status(&pair.east);
    let reply = lab.tell(&pair.east, "demand shop 2 --dry-run");
    assert_eq!(column(&reply["decisions"], "action"), ["demand", "assign", "ask"]);
    assert_eq!(lab.status(&pair.east), before);
}

#[test]
fn nodes_fail_drain_and_come_back() {
    let lab = Lab::new(PAIR);
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    let steps = [
        ("node west-1 down", ["down", "held"]),
        ("drain west-2", ["down", "drained"]),
        ("node west-1 up", ["held", "drained"]),
        ("resume west-2", ["held", "idle"]),
    ];
    for (command, states) in steps {
        lab.tell(&west, command);
        assert_eq!(column(&lab.status(&west)["nodes"], "state"), states, "{command}");
    }
    lab.tell(&west, "drain --whole-site");
    assert_eq!(lab.status(&west)["pools"]["default"]["refusal"]["rule"], "drained");
}

#[test]
fn the_audit_log_keeps_only_its_last_lines() {
    let lab = Lab::new(&format!("{PAIR}daemon.audit_entries = 5"));
    let mut west = lab.site("west", "");
    for nodes in [1, 0, 1] {
        lab.tell(&west, &format!("demand mail {nodes}"));
    }
    lab.restart(&mut west);
    let lines = &lab.tell(&west, "audit")["decisions"];
    assert_eq!(column(lines, "action"), ["demand", "vacate", "demand", "assign", "start"]);
    assert_eq!(column(&lab.tell(&west, "audit west-1 --before 8")["decisions"], "sequence"), [6]);
}

#[test]
fn one_trace_follows_a_borrow_across_sites_and_metrics_count_it() {
    let lab = Lab::new(PAIR);
    let pair = lab.pair("--log-json --metrics 127.0.0.1:0");
    eventually("east hears west", || lab.status(&pair.east)["peers"]["west"]["lendable"] == 2);
    lab.tell(&pair.east, "demand shop 2");
    lab.await_borrowed(&pair.east, 1);
    let traces = |action: &str| {
        let lines = lab.read("daemons.log");
        let lines = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let chosen =
            lines.filter(|line| line["action"] == action && line["workload"] == "east/shop");
        chosen.map(|line| line["span"]["trace"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    eventually("the borrow is logged", || traces("borrow").len() == 1);
    assert_eq!([traces("lend"), traces("borrow")], [traces("demand"), traces("demand")]);

    let page = pair.west.metrics();
    for line in
        ["sublet_lent_nodes{peer=\"east\"} 1.0", "sublet_decisions_total{action=\"lend\"} 1"]
    {
        assert!(page.contains(line), "no {line} in {page}");
    }
}

#[tokio::test]
async fn a_stream_of_assignments_carries_each_nodes_address_and_attributes() {
    let lab =
        Lab::new(&format!("{PAIR}address = '{{node}}.example.org'\nmachine = {{ cpu = 64 }}"));
    let pair = lab.pair("");
    let east = Site::connect(&pair.east.address.parse().unwrap(), None).await.unwrap();
    let mut states = east.watch_assignments(Some("shop")).await.unwrap();
    assert_eq!(states.message().await.unwrap().unwrap().assignments, []);
    east.set_demand("shop", 2).await.unwrap();
    let borrowed = loop {
        let state = states.message().await.unwrap().unwrap();
        if let Some(found) = state
            .assignments
            .into_iter()
            .find(|assignment| assignment.ready && assignment.owner == "west")
        {
            break found;
        }
    };
    assert_eq!((&*borrowed.address, &*borrowed.attributes["cpu"]), ("west-1.example.org", "64"));
}

#[tokio::test]
async fn both_daemons_serve_health_and_both_versions_of_reflection() {
    macro_rules! services {
        ($version:ident, $channel:expr) => {{
            use tonic_reflection::pb::$version as pb;
            let message_request =
                Some(pb::server_reflection_request::MessageRequest::ListServices(String::new()));
            let request = pb::ServerReflectionRequest { host: String::new(), message_request };
            let mut client = pb::server_reflection_client::ServerReflectionClient::new($channel);
            let mut replies =
                client.server_reflection_info(stream::iter([request])).await.unwrap().into_inner();
            format!("{:?}", replies.message().await.unwrap().unwrap().message_response)
        }};
    }
    let lab = Lab::new(PAIR);
    for (daemon, service) in
        [(lab.serve("registry"), "RegistryService"), (lab.site("east", ""), "SiteService")]
    {
        let (channel, service) = (connect(&daemon).await, format!("sublet.v1.{service}"));
        for listed in [services!(v1, channel.clone()), services!(v1alpha, channel.clone())] {
            assert!(listed.contains(&service) && !listed.contains("Testbed"), "{listed}");
        }
        let mut health = tonic_health::pb::health_client::HealthClient::new(channel);
        let reply = health.check(tonic_health::pb::HealthCheckRequest { service }).await;
        assert_eq!(reply.unwrap().into_inner().status(), ServingStatus::Serving);
    }
}
