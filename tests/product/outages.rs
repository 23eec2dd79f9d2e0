//! Hooks that fail or hang for a cause that is not the node's, and the operator's commands.

use serde_json::json;

use crate::lab::{Lab, eventually};
use crate::{PAIR, column};

fn six_nodes(hooks: &str) -> Lab {
    Lab::new(&format!("{}hooks = {{ {hooks} }}", PAIR.replace("nodes = 2", "nodes = 6")))
}

#[test]
fn a_check_that_fails_everywhere_raises_an_alert_and_releases_none_of_the_sites_work() {
    let lab = six_nodes(
        "check_every = 0.2, check = 'test ! -e outage', assign = 'true', release = 'touch released'",
    );
    let west = lab.site("west", "--metrics 127.0.0.1:0");
    lab.tell(&west, "demand mail 6");
    eventually("the work runs", || lab.ready_at(&west).len() == 6);
    lab.write("outage", "");
    let faults = || column(&lab.status(&west)["nodes"], "fault");
    eventually("every check has failed", || faults() == ["the check hook exited with 1"; 6]);
    let outage = json!([{ "pool": "default", "hook": "check", "workload": null, "fault": "the check hook exited with 1" }]);
    assert_eq!(lab.status(&west)["outages"], outage);
    assert!(
        lab.run(&format!("status --site {}", west.address))
            .out
            .contains("OUTAGE in the pool default")
    );
    let metrics = west.metrics();
    assert!(
        metrics.contains(r#"sublet_hook_outage{pool="default",hook="check",workload=""} 1.0"#),
        "{metrics}"
    );

    std::fs::remove_file(lab.path("outage")).unwrap();
    eventually("every check has passed", || faults().iter().all(|fault| fault.is_null()));
    assert_eq!((lab.ready_at(&west).len(), lab.path("released").exists()), (6, false));
}

#[test]
fn an_assign_hook_that_fails_for_one_guest_leaves_the_pool_to_its_owner() {
    let lab = six_nodes("assign = 'test $SUBLET_WORKLOAD != shop', release = 'true'");
    let pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 2");
    eventually("the guest is blamed", || {
        lab.status(&pair.west)["outages"][0]["workload"] == "east/shop"
    });
    lab.tell(&pair.east, "demand shop 0");
    lab.tell(&pair.west, "demand mail 6");
    eventually("the owner has every node", || lab.ready_at(&pair.west).len() == 6);
}

#[test]
fn a_workload_takes_an_idle_node_and_does_not_wait_for_one_that_drains() {
    let west = "workload = [{ name = 'mail' }, { name = 'urgent', priority = 3 }]
        hooks = { assign = 'true', release = 'test $SUBLET_NODE = west-1 || exit 75' }";
    let lab = Lab::new(&PAIR.replace("workload = [{ name = 'mail' }]", west));
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 2");
    eventually("mail has both", || lab.ready_at(&west).len() == 2);
    lab.tell(&west, "demand urgent 1");
    lab.tell(&west, "demand mail 0");
    eventually("urgent has the idle node", || lab.ready_at(&west) == ["west-1"]);
    assert_eq!(column(&lab.status(&west)["nodes"], "holder"), [json!("west/urgent"), json!(null)]);
}

#[test]
fn drain_and_resume_take_host_lists_do_all_or_nothing_and_keep_a_reason() {
    let lab = six_nodes("");
    let west = lab.site("west", "");
    let states = || column(&lab.status(&west)["nodes"], "state");
    let at_west = |words: &str| format!("{words} --site {}", west.address);
    lab.fails(&at_west("drain west-[1-2] west-7"), 2, &["west-7"]);
    lab.fails(&at_west("drain west-[1-"), 2, &["not a host list"]);
    lab.fails(&at_west(&format!("drain west-1 --reason {}", "x".repeat(201))), 2, &["200 bytes"]);
    assert_eq!(states(), ["idle"; 6]);

    let drained = lab.tell(&west, "drain west-[1-2,4] west-6 --reason firmware");
    assert_eq!(drained["nodes"], json!(["west-1", "west-2", "west-4", "west-6"]));
    lab.fails(&at_west("resume west-[6-7]"), 2, &["west-7"]);
    lab.tell(&west, "resume west-1,west-2");
    assert_eq!(states(), ["idle", "idle", "idle", "drained", "idle", "drained"]);
    lab.tell(&west, "drain --whole-site --reason audit");
    let table = lab.run(&at_west("status")).out;
    assert_eq!(
        (table.matches("firmware").count(), table.contains("drained (audit)")),
        (2, true),
        "{table}"
    );
}
