//! Sites that lose their data or their peers, with leases standing.

use rustix::process::Signal;

use crate::lab::{Daemon, Lab, eventually, signal};
use crate::{PAIR, column};

impl Lab {
    /// The nodes that a site's workloads may use now.
    pub fn ready_at(&self, site: &Daemon) -> Vec<String> {
        let held = self.tell(site, "assignments");
        let ready =
            held["assignments"].as_array().unwrap().iter().filter(|held| held["ready"] == true);
        ready.map(|held| held["node"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn an_owner_without_its_records_gets_its_node_back_only_once_the_guest_has_stopped() {
    for restores in [false, true] {
        let draining = "nodes = 0\nhooks.detach = 'touch told; test -e empty || exit 75'";
        let lab = Lab::new(&PAIR.replace("nodes = 1", draining));
        let mut pair = lab.pair("");
        lab.tell(&pair.west, "backup west.backup");
        lab.tell(&pair.east, "demand shop 1");
        lab.await_borrowed(&pair.east, 1);

        pair.west.kill();
        std::fs::remove_dir_all(lab.path("west")).unwrap();
        if restores {
            lab.json("restore west.backup --data west");
        }
        lab.restart(&mut pair.west);
        lab.tell(&pair.west, "demand mail 2");
        eventually("the guest is told to go", || lab.path("told").exists());
        eventually("the node that was not lent is usable", || !lab.ready_at(&pair.west).is_empty());
        assert_eq!(lab.ready_at(&pair.west), ["west-2"]);
        assert_eq!(column(&lab.tell(&pair.west, "leases")["leases"], "state"), ["recalled"]);

        lab.write("empty", "");
        eventually("the owner has both", || lab.ready_at(&pair.west).len() == 2);
        let tokens = column(&lab.status(&pair.west)["nodes"], "token");
        assert!(tokens.iter().all(|token| token.as_u64() > Some(1 << 32)), "{tokens:?}");
    }
}

#[test]
fn a_new_folder_asks_the_guests_that_the_registry_lists_though_its_old_name_is_still_there() {
    for moves in [false, true] {
        let lab = Lab::new(&PAIR.replace("nodes = 1", "nodes = 0"));
        let registry =
            lab.serve(if moves { "registry --lifetime 8s" } else { "registry --lifetime 5m" });
        let more = format!("--registry {}", registry.address);
        let (east, mut west) = (lab.site("east", &more), lab.site("west", &more));
        lab.tell(&west, "demand mail 0");
        lab.tell(&east, "demand shop 1");
        lab.await_borrowed(&east, 1);
        west.kill();
        std::fs::remove_dir_all(lab.path("west")).unwrap();
        if moves {
            // East goes on dialling the old address.
            let west = lab.site("west", &more);
            lab.tell(&west, "demand mail 2");
            eventually("the owner uses the node", || {
                lab.ready_at(&west).contains(&"west-1".to_owned())
            });
            assert_eq!(lab.ready_at(&east), [""; 0]);
        } else {
            signal(&east.child, Signal::STOP);
            lab.restart(&mut west);
            eventually("it waits for the guest", || {
                lab.status(&west)["awaited_peers"][0] == "east"
            });
        }
    }
}

#[test]
fn with_recover_a_new_folder_waits_for_every_peer_that_the_file_names() {
    let lab = Lab::new(PAIR);
    lab.site("west", "").stop();
    let west = lab.site("west", "--recover");
    lab.tell(&west, "demand mail 1");
    assert_eq!(lab.status(&west)["awaited_peers"], serde_json::json!(["east"]));
    assert!(lab.run(&format!("status --site {}", west.address)).out.contains("`sublet forget`"));
    assert!(lab.ready_at(&west).is_empty());
    lab.tell(&west, "forget east");
    assert_eq!(lab.ready_at(&west), ["west-1"]);
}

#[test]
fn a_dead_peer_stays_forgotten_while_the_registry_still_lists_it() {
    let lab = Lab::new(PAIR);
    let registry = lab.serve("registry --lifetime 5m");
    let more = format!("--registry {}", registry.address);
    let (east, mut west) = (lab.site("east", &more), lab.site("west", &more));
    let hears = |peer: &str| lab.status(&east)["peers"][peer]["connected"] == true;
    eventually("the sites have met", || hears("west"));
    west.kill();
    eventually("west is missed", || !hears("west"));
    lab.tell(&east, "forget west");

    // A site reads the registry as it starts, and then dials the peer once.
    let (mut east, tries) =
        (east, || lab.read("daemons.log").matches("cannot hear the peer").count());
    let before = tries();
    lab.restart(&mut east);
    eventually("east has tried west's address", || tries() > before);
    assert_eq!(lab.status(&east)["peers"], serde_json::json!({}));
    lab.restart(&mut west);
    eventually("a live peer comes back", || {
        lab.status(&east)["peers"]["west"]["connected"] == true
    });
}

#[test]
fn a_guest_whose_renewal_is_declined_gets_its_notice_and_sees_it_coming() {
    let east = "nodes = 0\nhooks = { notice = '10m', detach = 'echo $SUBLET_NOTICE_SECONDS >> told; exit 75' }";
    let lab = Lab::new(&format!(
        "{}hooks.notice = '20m'\npolicy.lease = 1",
        PAIR.replace("nodes = 1", east)
    ));
    let pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 1");
    lab.await_borrowed(&pair.east, 1);
    for site in [&pair.east, &pair.west] {
        let lease = &lab.tell(site, "leases")["leases"][0];
        assert_eq!(lease["notice_seconds"], 600.0);
        assert!((600.0..633.0).contains(&lease["seconds_until_gone"].as_f64().unwrap()), "{lease}");
    }
    lab.tell(&pair.west, "demand mail 2");
    eventually("the guest is told to go", || lab.read("told").contains('\n'));
    assert!(lab.read("told").starts_with("600\n"), "{}", lab.read("told"));
}

#[test]
fn a_workload_takes_an_idle_node_and_does_not_wait_for_a_dead_borrowers() {
    let west =
        "workload = [{ name = 'mail' }, { name = 'urgent', priority = 3 }]\npolicy.reclaim = true";
    let lab = Lab::new(&PAIR.replace("workload = [{ name = 'mail' }]", west));
    let mut pair = lab.pair("");
    ["urgent 0", "mail 1"]
        .iter()
        .for_each(|words| _ = lab.tell(&pair.west, &format!("demand {words}")));
    lab.tell(&pair.east, "demand shop 2");
    lab.await_borrowed(&pair.east, 1);
    pair.east.kill();
    ["urgent 1", "mail 0"]
        .iter()
        .for_each(|words| _ = lab.tell(&pair.west, &format!("demand {words}")));
    eventually("it has the idle node", || lab.ready_at(&pair.west) == ["west-1"]);
    assert_eq!(column(&lab.status(&pair.west)["nodes"], "state"), ["held", "releasing"]);
}
