//! The data folder: its format, its backups, and what happens when it cannot be trusted.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::lab::{Lab, SUBLET, eventually};
use crate::{PAIR, column};

const SERVE_WEST: &str = "serve site --name west --data west --listen 127.0.0.1:0";
const KEPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/1");

/// The kept folders were written by the first release, and must never be written again.
fn lab_with_format_1() -> Lab {
    let lab = Lab::new(&fs::read_to_string(Path::new(KEPT).join("sublet.toml")).unwrap());
    for site in ["east", "west"] {
        fs::create_dir(lab.path(site)).unwrap();
        for file in fs::read_dir(Path::new(KEPT).join(site)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), lab.path(site).join(file.file_name())).unwrap();
        }
    }
    lab
}

#[test]
fn a_kept_folder_of_format_1_opens_whole() {
    let lab = lab_with_format_1();
    let west = lab.site("west", "");
    let status = lab.status(&west);
    assert_eq!(lab.read("west/format"), "2\n");
    assert_eq!(column(&status["nodes"], "state"), ["held", "held", "drained", "down"]);
    assert_eq!(column(&status["nodes"], "holder")[..2], ["west/mail", "east/shop"]);
    assert_eq!(column(&status["nodes"], "token"), [1, 2, 0, 0]);
    assert_eq!(status["workloads"]["west/mail"]["demand"], 1);
    assert_eq!(column(&lab.tell(&west, "audit west-2")["decisions"], "action"), ["lend"]);
    assert!(lab.tell(&west, "accounts")["peers"][0]["lent_node_seconds"].as_f64() > Some(0.0));

    let east = lab.site("east", "");
    let held = &lab.tell(&east, "assignments")["assignments"];
    assert_eq!(
        (column(held, "node"), &held[1]["attributes"]),
        (vec![json!("east-1"), json!("west-2")], &json!({ "cpu": "8" }))
    );
}

#[test]
fn a_kept_backup_of_format_1_restores() {
    let lab = lab_with_format_1();
    fs::copy(Path::new(KEPT).join("west.backup"), lab.path("west.backup")).unwrap();
    lab.json("restore west.backup --data restored");
    let west = lab.serve("site --name west --data restored");
    assert_eq!(
        column(&lab.status(&west)["nodes"], "state"),
        ["idle", "releasing", "drained", "down"]
    );
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let lab = lab_with_format_1();
    lab.write("west/format", "3\n");
    let before = fs::read(lab.path("west/db")).unwrap();
    lab.fails(SERVE_WEST, 2, &["has format 3", "newer sublet"]);
    assert_eq!(fs::read(lab.path("west/db")).unwrap(), before);
    lab.write("newer", "{\"sublet_backup_format\":3,\"records\":0}\n");
    lab.fails("restore newer --data other", 2, &["has format 3"]);
}

#[test]
fn a_damaged_folder_points_to_restore() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |db| db.truncate(1500), |db| db[600..900].fill(0xAB)];
    for damage in damages {
        let lab = lab_with_format_1();
        let mut database = fs::read(lab.path("west/db")).unwrap();
        damage(&mut database);
        fs::write(lab.path("west/db"), database).unwrap();
        lab.fails(SERVE_WEST, 2, &["damaged", "sublet restore"]);
    }
}

#[test]
fn a_snapshot_that_was_cut_short_does_not_block_a_start() {
    let lab = lab_with_format_1();
    lab.write("west/snap.0000000000000060.generating", "torn");
    assert_eq!(lab.status(&lab.site("west", ""))["nodes"][1]["token"], 2);
}

#[test]
fn a_restore_raises_tokens_and_releases_every_node_before_reuse() {
    let hooks = "hooks = { release = 'echo release $SUBLET_NODE >> ran', assign = 'echo assign $SUBLET_NODE >> ran' }";
    let lab = Lab::new(&format!("{PAIR}{hooks}\ndaemon.parallel_hooks = 1"));
    let mut west = lab.site("west", "");
    lab.tell(&west, "backup copy");
    lab.fails("backup other --data west", 1, &["in use"]);
    lab.tell(&west, "demand mail 2");
    eventually("both are ready", || column(&lab.status(&west)["nodes"], "ready") == [true; 2]);
    west.stop();
    lab.json("backup later --data west");
    lab.fails("restore copy --data west", 2, &["is not empty"]);
    fs::remove_dir_all(lab.path("west")).unwrap();
    let copy = lab.read("copy");
    lab.write("cut", copy.trim_end().rsplit_once('\n').unwrap().0);
    lab.fails("restore cut --data west", 2, &["of its", "records"]);

    lab.write("changed", &copy.replace("west-1", "west-7"));
    lab.fails("restore changed --data west", 2, &["has changed"]);

    lab.json("restore copy --data west");
    lab.fails("backup sublet.toml --data west", 2, &["is not a backup"]);
    lab.fails("predict --report sublet.toml", 2, &["is not a page"]);
    lab.write("ran", "");
    lab.restart(&mut west);
    eventually("both are released", || column(&lab.status(&west)["nodes"], "state") == ["idle"; 2]);
    assert_eq!(lab.status(&west)["pools"]["default"]["refusal"]["rule"], "unreported");
    lab.tell(&west, "demand mail 1");
    eventually("one is ready", || lab.status(&west)["nodes"][0]["ready"] == true);
    assert_eq!(lab.read("ran"), "release west-1\nrelease west-2\nassign west-1\n");
    assert!(lab.status(&west)["nodes"][0]["token"].as_u64() > Some(2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_write_stops_acknowledgements_and_loses_none() {
    let lab = Lab::new(PAIR);
    let mut limited = lab.command("sh", "-c");
    limited.args([&format!("trap '' XFSZ; exec \"$0\" {SERVE_WEST} --json --log error"), SUBLET]);
    let mut west = lab.launch(limited, "site --name west --data west").unwrap();
    // Only now, since a start makes the log, which is larger.
    let pid = west.child.id();
    assert!(
        lab.command("prlimit", &format!("--fsize=50000 --pid {pid}")).status().unwrap().success()
    );
    let fails = |nodes: &u32| {
        lab.run(&format!("demand mail {nodes} --site {}", west.address)).code != Some(0)
    };
    let refused = (1..2000).find(fails).unwrap();
    assert_eq!(west.child.wait().unwrap().code(), Some(1));
    assert!(
        lab.read("daemons.log").contains("cannot write to west"),
        "{}",
        lab.read("daemons.log")
    );
    lab.restart(&mut west);
    let kept = lab.status(&west)["workloads"]["west/mail"]["demand"].as_u64().unwrap() as u32;
    assert!(refused > 1 && (refused - 1..=refused).contains(&kept), "{kept} of {refused}");
}

/// sled does not sync the files in which it keeps large values.
#[test]
fn even_the_largest_records_stay_out_of_blobs() {
    let attributes: Vec<String> = (0..250).map(|index| format!("k{index:02x} = '\"'")).collect();
    let west =
        format!("nodes = '{}[1-300]'\nmachine = {{ {} }}", "n".repeat(120), attributes.join(", "));
    let lab = Lab::new(&PAIR.replace("nodes = 2", &west));
    let mut pair = lab.pair("--log error");
    lab.tell(&pair.east, "demand shop 301");
    lab.await_borrowed(&pair.east, 300);
    lab.restart(&mut pair.east);
    lab.await_borrowed(&pair.east, 300);
    for site in ["east", "west"] {
        assert_eq!(fs::read_dir(lab.path(site).join("blobs")).unwrap().count(), 0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn opening_the_store_takes_little_memory() {
    let lab = Lab::new(PAIR);
    let west = lab.site("west", "");
    let status = fs::read_to_string(format!("/proc/{}/status", west.child.id())).unwrap();
    let own = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kilobytes: u32 = own.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kilobytes < 18_000, "{kilobytes} kB");
}
