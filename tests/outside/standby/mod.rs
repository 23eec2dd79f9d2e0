//! Sites and a market on real etcd.

mod faults;

use serde_json::{Value, json};

use crate::lab::{Daemon, Lab, eventually, releases};
use crate::{free_ports, in_project};

/// One member, on ports that it keeps when it is started again.
struct Etcd<'a> {
    lab: &'a Lab,
    line: String,
    address: String,
    process: Daemon,
}

impl<'a> Etcd<'a> {
    fn start(lab: &'a Lab, scheme: &str, more: &str) -> Self {
        let [address, peer] = free_ports().map(|port| format!("127.0.0.1:{port}"));
        let line = format!(
            "etcd --data-dir etcd --listen-client-urls {scheme}://{address} --advertise-client-urls {scheme}://{address} \
             --listen-peer-urls http://{peer} --heartbeat-interval 10 --election-timeout 100 {more}"
        );
        let process = lab.background(&line);
        eventually("etcd serves", || {
            lab.read("others.log").contains("ready to serve client requests")
        });
        Self { lab, line, address, process }
    }

    fn store(&self) -> String {
        format!("--store etcd://{}", self.address)
    }

    fn control(&self, words: &str) -> String {
        self.lab.sh(&format!("etcdctl --endpoints {} {words} 2>&1 || true", self.address))
    }
}

impl Lab {
    /// Each record of a backup, whatever the order of its fields.
    fn records(&self, backup: &str) -> Vec<Value> {
        self.read(backup).lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn await_refusal(&self, words: &str, part: &str) {
        eventually(&format!("`{words}` says `{part}`"), || self.run(words).err.contains(part));
    }

    #[track_caller]
    fn once_served(&self, words: &str) -> Value {
        eventually(&format!("`{words}` is served"), || self.run(words).code == Some(0));
        self.json(words)
    }
}

#[test]
fn what_a_release_stored_moves_to_etcd_and_back_unchanged() {
    for release in releases() {
        let lab = Lab::new("");
        lab.sh(&format!(
            "cp -R {}/. .",
            in_project(&format!("tests/formats/{}", release.version)).display()
        ));
        let etcd = Etcd::start(&lab, "http", "");
        let store = etcd.store();
        for (folder, name) in [("harbour", "harbour"), ("ridge", "ridge"), ("bank", "market")] {
            lab.json(&format!("backup first --data {folder}"));
            lab.json(&format!("restore first --move {store}"));
            lab.await_refusal(
                &format!("restore first --move {store}"),
                "has these records already",
            );
            lab.json(&format!("backup second {store} --name {name}"));
            lab.json(&format!("restore second --move --data {folder}-back"));
            lab.json(&format!("backup third --data {folder}-back"));
            assert!(lab.records("first").len() > 3);
            assert_eq!(lab.records("first"), lab.records("third"), "{name}");
        }
        lab.await_refusal(&format!("backup any {store}"), "has records of market, harbour, ridge");
        lab.await_refusal(
            &format!("restore harbour.backup --move {store}/other"),
            "could lend a node twice",
        );

        let [in_folder, in_etcd] = ["", &store].map(|store| lab.site("harbour", store));
        let [before, after] = [&in_folder, &in_etcd].map(|site| lab.status(site));
        assert_eq!(
            (&before["nodes"], &before["workloads"]),
            (&after["nodes"], &after["workloads"])
        );
        let mut stranger = lab.site("ridge", &format!("{store}/empty"));
        assert_eq!(
            stranger.child.wait().unwrap().code(),
            Some(2),
            "it began afresh beside its old records"
        );
    }
}

/// 40,000 records and 36 MB, where a transaction holds 128 and 1.5 MiB.
#[test]
fn a_commit_beyond_etcds_limits_is_whole_even_if_its_writer_dies_and_old_revisions_are_compacted() {
    let (lab, count) = (Lab::new(""), 40_000);
    let etcd = Etcd::start(&lab, "http", "");
    let lines = (0..count).map(|nth| format!("[\"market/{nth:05}\",\"{}\"]\n", "x".repeat(900)));
    lab.write(
        "large",
        &format!(
            "{}\n{}",
            json!({ "sublet_backup_format": 1, "records": count }),
            String::from_iter(lines)
        ),
    );
    let mut writer = lab.background(&format!("$SUBLET restore large {}", etcd.store()));
    let has = |key: &str| {
        etcd.control(&format!("get --keys-only /sublet/{key}")) == format!("/sublet/{key}")
    };
    eventually("it has begun to write them out", || has("records/market/market/00000"));
    writer.kill();
    assert!(!has(&format!("records/market/market/{}", count - 1)), "it was killed too late");

    lab.json(&format!("backup copy {}", etcd.store()));
    assert!(lab.read("copy").lines().skip(1).eq(lab.read("large").lines().skip(1)));
    assert!(!has("staged/market/whole"));
    eventually("it has compacted", || {
        etcd.control("get any --rev 3").contains("has been compacted")
    });
}

const HOOKED: &str = "[[site]]
name = 'east'
nodes = 300
pool = [{ name = 'real', nodes = ['n1'], hooks = { assign = './hook', release = './hook' } }]
workload = [{ name = 'shop', pool = 'real' }, { name = 'bulk' }]
";
/// It waits while the file `hold` is there.
const HOOK: &str = "exec 9>lock; flock -n 9 || echo overlap >>hooks
echo $SUBLET_HOOK >>hooks; while [ -e hold ]; do sleep 0.05; done";

fn hooked() -> Lab {
    let lab = Lab::new(HOOKED);
    lab.write("hook", HOOK);
    lab.sh("chmod +x hook");
    lab
}

#[test]
fn with_etcd_down_or_full_a_site_says_so_and_leaves_its_work_alone() {
    let lab = hooked();
    let mut etcd = Etcd::start(&lab, "http", "--quota-backend-bytes 4000000");
    let site = lab.site("east", &etcd.store());
    let at = format!("--site {}", site.address);
    lab.once_served(&format!("demand bulk 300 {at}"));
    lab.json(&format!("demand shop 1 {at}"));
    let held = || lab.once_served(&format!("assignments shop {at}"))["assignments"].clone();
    eventually("it has its node", || held()[0]["ready"] == true);
    let before = (held(), lab.read("hooks"));

    etcd.process.kill();
    let refused = lab.run(&format!("demand shop 0 {at}"));
    assert!(
        refused.code == Some(1)
            && refused.err.contains(&format!("etcd://{}/sublet is out of service", etcd.address)),
        "{refused:?}"
    );
    etcd.process = lab.background(&etcd.line);
    assert_eq!((held(), lab.read("hooks")), before);

    eventually("etcd is full", || {
        lab.sh(&format!(
            "head -c 1000000 /dev/zero | etcdctl --endpoints {} put filler 2>&1 || true",
            etcd.address
        ))
        .contains("space exceeded")
    });
    lab.await_refusal(&format!("demand shop 1 {at}"), "database space exceeded");
    let revision = lab
        .sh(&format!("etcdctl --endpoints {} get any -w json | jq .header.revision", etcd.address));
    [&format!("compact --physical {revision}"), "defrag", "alarm disarm"]
        .into_iter()
        .for_each(|words| _ = etcd.control(words));
    assert_eq!((held(), lab.read("hooks")), before);
    assert_eq!(lab.status(&site)["workloads"]["east/bulk"]["local"], 300);
    lab.json(&format!("export {at} --out past"));
    assert!(lab.read("past/east.bulk.csv").ends_with(",300\n"));
}

#[test]
fn a_paused_leaders_hook_is_ended_before_its_standby_runs_it_again_and_callers_follow_over_tls() {
    let lab = hooked();
    lab.json("certs --scenario sublet.toml --host 127.0.0.1");
    let etcd = Etcd::start(
        &lab,
        "https",
        "--cert-file certs/registry/cert.pem --key-file certs/registry/key.pem --trusted-ca-file certs/registry/ca.pem --client-cert-auth",
    );
    let start = |data: &str| {
        lab.serve(&format!("site --name east --data {data} --tls certs/site.east --metrics 127.0.0.1:0 {} --store-tls certs/site.east", etcd.store()))
    };
    let at = |site: &Daemon| format!("--site {} --tls certs/operator.east", site.address);
    let first = start("first");
    lab.once_served(&format!("status {}", at(&first)));
    let mut second = start("second");
    lab.write("hold", "");
    lab.json(&format!("demand shop 1 {}", at(&second)));
    assert!(
        first.metrics().contains("sublet_leader 1") && second.metrics().contains("sublet_leader 0"),
        "{}",
        second.metrics()
    );
    eventually("its hook runs", || lab.read("hooks") == "assign\n");

    crate::lab::signal(&first.child, rustix::process::Signal::STOP);
    eventually("the standby runs it", || lab.read("hooks") != "assign\n");
    lab.sh("rm hold");
    lab.json(&format!("demand shop 1 --site {} {}", first.address, at(&second)));
    crate::lab::signal(&first.child, rustix::process::Signal::CONT);
    eventually("the old leader passes calls on", || {
        lab.once_served(&format!("assignments {}", at(&first)))["assignments"][0]["ready"] == true
    });
    assert_eq!(lab.read("hooks"), "assign\nassign\n");

    assert_eq!(second.stop(), Some(0));
    assert_eq!(
        lab.once_served(&format!("status {}", at(&first)))["workloads"]["east/shop"]["local"],
        1
    );
}

#[test]
fn a_markets_standby_has_its_bids_and_sites_find_it() {
    let lab = Lab::new(
        "market.clear_every = '90years'
        policy.reserve_price = 1
        site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop' }] }, { name = 'west', nodes = 2, workload = [{ name = 'mail' }] }]",
    );
    let etcd = Etcd::start(&lab, "http", "");
    let mut first = lab.serve(&format!("market {}", etcd.store()));
    lab.once_served(&format!("market status --market {}", first.address));
    let second = lab.serve(&format!("market {}", etcd.store()));
    let at = format!("--market {},{}", first.address, second.address);
    let [_east, west] = ["east", "west"].map(|name| lab.site(name, &at));
    let await_offer = |nodes: u32| {
        lab.json(&format!("demand mail {} --site {}", 2 - nodes, west.address));
        eventually("west's offer is heard", || {
            lab.once_served(&format!("market status {at}"))["offers"]["west/default"]["nodes"]
                == nodes
        });
    };
    await_offer(2);
    lab.once_served(&format!(
        "market bid east/shop --id first --duration 1h --bundle 500:west=1 {at}"
    ));
    first.kill();
    await_offer(1);
    assert_eq!(lab.json(&format!("market bids {at}"))["bids"][0]["id"], "first");
}
