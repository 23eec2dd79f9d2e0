//! Three members of etcd and two daemons of east, each a host of its own, while they are killed, paused and cut off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{Daemon, Lab, eventually, signal};

/// The pools `out` and `in` have one loan each way that nothing should end. In `default` nodes never rest.
const SCENARIO: &str = "policy = { lease = 2, reclaim = 'always' }
[[site]]
name = 'east'
nodes = 6
hooks = { assign = './hook', release = './hook' }
pool = [{ name = 'out', nodes = 2 }, { name = 'in', nodes = 0 }, { name = 'none', nodes = 0 }]
workload = [{ name = 'shop' }, { name = 'steady', pool = 'in' }, { name = 'counter', pool = 'none' }]
[[site]]
name = 'west'
nodes = 0
hooks = { attach = './hook', detach = './hook' }
pool = [{ name = 'in', nodes = 1 }, { name = 'out', nodes = 0 }]
workload = [{ name = 'burst' }, { name = 'steady', pool = 'out' }]
";

/// A node's files say who has access, whether a guest uses it, and its highest token.
const HOOK: &str = r#"#!/bin/bash
node=nodes/$SUBLET_NODE
clash() { echo "$SUBLET_HOOK $SUBLET_NODE $SUBLET_TOKEN: $1" >>clashes; }
echo >>hooks
case $SUBLET_HOOK in
assign | release)
    exec 9>"$node.lock"
    flock -n 9 || clash "another hook runs"
    [ ! -e "$node.used" ] || [ "$SUBLET_HOOK" = assign -a "$(readlink "$node.used")" = "$SUBLET_TOKEN" ] || clash "a guest is on it" ;;&
assign)
    [ "$SUBLET_TOKEN" -ge "$(readlink "$node.token" || echo 0)" ] || clash "its token is old"
    [ "$(readlink "$node.user" || echo "$SUBLET_HOLDER_SITE")" = "$SUBLET_HOLDER_SITE" ] || clash "another has access"
    ln -sfn "$SUBLET_TOKEN" "$node.token"; ln -sfn "$SUBLET_HOLDER_SITE" "$node.user" ;;
release) rm -f "$node.user" ;;
attach) [ "$(readlink "$node.user")" = west ] || clash "it has no access"; ln -sfn "$SUBLET_TOKEN" "$node.used" ;;
detach) rm -f "$node.used" ;;
esac
"#;

const MEMBERS: [u8; 3] = [11, 12, 13];
const DAEMONS: [u8; 2] = [21, 22];
/// It has the bridge, the registry, west and the callers.
const HUB: u8 = 1;
const EAST: &str = "--site 10.77.0.21:7101,10.77.0.22:7101";
const WEST: &str = "--site 10.77.0.1:7102";

/// Network namespaces, by the last part of their addresses. None reaches this machine's network.
struct Hosts<'a>(&'a Lab);

fn namespace(host: u8) -> String {
    format!("sublet-{}-{host}", std::process::id())
}

fn members(form: impl Fn(u8) -> String) -> String {
    MEMBERS.map(form).join(",")
}

impl<'a> Hosts<'a> {
    fn new(lab: &'a Lab) -> Self {
        let (hosts, hub) = (Self(lab), namespace(HUB));
        lab.sh(&format!(
            "ip netns add {hub}; ip -n {hub} link add lan type bridge; ip -n {hub} addr add 10.77.0.1/24 dev lan
             ip -n {hub} link set lan up; ip -n {hub} link set lo up"
        ));
        for (host, own) in MEMBERS.into_iter().chain(DAEMONS).map(|host| (host, namespace(host))) {
            lab.sh(&format!(
                "ip netns add {own}; ip -n {hub} link add to{host} type veth peer eth0 netns {own}; ip -n {hub} link set to{host} master lan up
                 ip -n {own} addr add 10.77.0.{host}/24 dev eth0; ip -n {own} link set eth0 up; ip -n {own} link set lo up"
            ));
        }
        hosts
    }

    fn run(&self, host: u8, line: &str) -> Daemon {
        self.0.background(&format!("ip netns exec {} {line}", namespace(host)))
    }

    fn start(&self, host: u8) -> Daemon {
        let address = format!("10.77.0.{host}");
        if MEMBERS.contains(&host) {
            let all = members(|member| format!("m{member}=http://10.77.0.{member}:2380"));
            return self.run(host, &format!(
                "etcd --name m{host} --data-dir m{host} --initial-cluster {all} --pre-vote --listen-client-urls http://{address}:2379 \
                 --advertise-client-urls http://{address}:2379 --listen-peer-urls http://{address}:2380 --initial-advertise-peer-urls http://{address}:2380"
            ));
        }
        // Each seems to be a machine of its own, so that neither can go by the other's clock.
        self.0.write(&format!("boot{host}"), &address);
        self.run(host, &format!(
            "unshare --time --boottime {host}000 sh -ec 'mount --bind boot{host} /proc/sys/kernel/random/boot_id; exec $SUBLET serve site --name east --data east{host} --insecure \
             --listen {address}:7101 --registry 10.77.0.1:7100 --store etcd://{}'",
            members(|member| format!("10.77.0.{member}:2379"))
        ))
    }

    /// What it printed, if it succeeded.
    fn ask(&self, line: &str) -> Option<Value> {
        let output = self
            .0
            .shell(&format!("exec ip netns exec {} timeout 3 {line}", namespace(HUB)))
            .output()
            .unwrap();
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    #[track_caller]
    fn tell(&self, words: &str) -> Value {
        let mut answer = None;
        eventually(words, || {
            answer = self.ask(&format!("$SUBLET {words} --json"));
            answer.is_some()
        });
        answer.unwrap()
    }

    fn leader_of_east(&self) -> u8 {
        let mut seat = None;
        eventually("the seat is read", || {
            seat = self.ask(&format!(
                "etcdctl --endpoints {} get --print-value-only /sublet/seat/site.east",
                members(|it| format!("10.77.0.{it}:2379"))
            ));
            seat.is_some()
        });
        seat.unwrap()["address"].as_str().unwrap()[8..10].parse().unwrap()
    }

    /// Waits until all members and both daemons serve. Gives etcd's leader.
    fn await_health(&self) -> u8 {
        let mut leader = None;
        eventually("all members serve", || {
            let all = members(|member| format!("10.77.0.{member}:2379"));
            let status =
                self.ask(&format!("etcdctl --endpoints {all} endpoint health")).and_then(|_| {
                    self.ask(&format!("etcdctl --endpoints {all} endpoint status -w json"))
                });
            let leads = |it: &Value| it["Status"]["leader"] == it["Status"]["header"]["member_id"];
            leader = status.and_then(|all| all.as_array()?.iter().position(leads));
            leader.is_some()
        });
        DAEMONS.iter().for_each(|host| _ = self.tell(&format!("health 10.77.0.{host}:7101")));
        MEMBERS[leader.unwrap()]
    }

    /// The tokens of the loans that nothing should end, as both sites have them.
    fn steady_leases(&self) -> Vec<Value> {
        let all = [EAST, WEST]
            .map(|site| self.tell(&format!("leases {site}"))["leases"].as_array().unwrap().clone());
        let steady = all
            .into_iter()
            .flatten()
            .filter(|lease| lease["pool"] != "default" && lease["state"] == "active");
        steady.map(|lease| lease["token"].clone()).collect()
    }

    /// Those of east's nodes in a site's whole audit log, on the lines of one action.
    fn tokens(&self, site: &str, action: &str) -> BTreeSet<u64> {
        let (mut before, mut found) = (String::new(), BTreeSet::new());
        loop {
            let page = self.tell(&format!("audit {site} --limit 5000 {before}"))["decisions"]
                .as_array()
                .unwrap()
                .clone();
            let Some(first) = page.first() else { return found };
            before = format!("--before {}", first["sequence"]);
            found.extend(
                page.iter()
                    .filter(|line| line["action"] == action)
                    .filter_map(|line| line["token"].as_u64()),
            );
        }
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "{}",
                self.0.sh("grep -v 'action=\\|raft\\|etcdserver:' others.log | tail -60")
            );
        }
        for host in MEMBERS.into_iter().chain(DAEMONS).chain([HUB]) {
            self.0.succeeds(&format!("ip netns delete {}", namespace(host)));
        }
    }
}

/// Ends the load, however the test ends.
struct Until<'a>(&'a AtomicBool);

impl Drop for Until<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Gives the longest time without service after each kind of fault.
fn weather(faults: usize) -> BTreeMap<String, Duration> {
    let lab = Lab::new(SCENARIO);
    lab.write("hook", HOOK);
    lab.sh("chmod +x hook; mkdir nodes");
    let hosts = Hosts::new(&lab);
    let mut running = BTreeMap::from_iter(
        MEMBERS.into_iter().chain(DAEMONS).map(|host| (host, hosts.start(host))),
    );
    let _others = [
        "registry --listen 10.77.0.1:7100",
        "site --name west --data west --listen 10.77.0.1:7102 --registry 10.77.0.1:7100",
    ]
    .map(|words| hosts.run(HUB, &format!("$SUBLET serve {words} --insecure")));
    for words in [format!("shop 0 {EAST}"), format!("steady 1 {EAST}"), format!("steady 2 {WEST}")]
    {
        hosts.tell(&format!("demand {words}"));
    }
    eventually("the steady loans are made", || hosts.steady_leases().len() == 6);
    let (steady, mut longest) = (hosts.steady_leases(), BTreeMap::<String, Duration>::new());
    let (is_over, reports) = (AtomicBool::new(false), AtomicU32::new(0));

    std::thread::scope(|scope| {
        let _until = Until(&is_over);
        for (seed, workload) in (0..).zip([format!("shop {EAST}"), format!("burst {WEST}")]) {
            let (hosts, is_over, reports) = (&hosts, &is_over, &reports);
            scope.spawn(move || {
                let mut dice = rand_xoshiro::SplitMix64::seed_from_u64(seed);
                while !is_over.load(Ordering::Relaxed) {
                    let told = hosts
                        .ask(&format!("$SUBLET demand {workload} {}", dice.random_range(0..=5)));
                    reports.fetch_add(u32::from(told.is_some()), Ordering::Relaxed);
                    std::thread::sleep(Duration::from_millis(100));
                }
            });
        }
        for nth in 0..faults {
            let (leading_member, kind) =
                (hosts.await_health(), ["kill", "pause", "cut"][nth / 2 % 3]);
            let (whom, host) = match (nth % 2, nth / 6 % 3) {
                (0, _) => ("the leader", hosts.leader_of_east()),
                (_, 0 | 1) => ("etcd's leader", leading_member),
                _ => (
                    "a follower",
                    MEMBERS.into_iter().find(|member| *member != leading_member).unwrap(),
                ),
            };
            let link = |change: &str| {
                _ = lab.sh(&format!("ip -n {} link set to{host} {change}", namespace(HUB)))
            };
            let (counter, victim) = (2 * nth + 1, running.get_mut(&host).unwrap());
            hosts.tell(&format!("demand counter {counter} {EAST}"));
            let began = Instant::now();
            match kind {
                "kill" => victim.kill(),
                "pause" => signal(&victim.child, Signal::STOP),
                _ => link("nomaster"),
            }
            assert_eq!(
                hosts.tell(&format!("status {EAST}"))["workloads"]["east/counter"]["demand"],
                counter
            );
            hosts.tell(&format!("demand counter {} {EAST}", counter + 1));
            eventually("west hears east", || {
                hosts.tell(&format!("status {WEST}"))["peers"]["east"]["connected"] == true
            });
            let worst = longest.entry(format!("{kind} {whom}")).or_default();
            *worst = began.elapsed().max(*worst);
            eventually(&format!("the steady loans stand after fault {nth}"), || {
                hosts.steady_leases() == steady
            });
            match kind {
                "kill" => *victim = hosts.start(host),
                "pause" => signal(&victim.child, Signal::CONT),
                _ => link("master lan"),
            }
        }
    });

    hosts.await_health();
    [format!("shop 2 {EAST}"), format!("burst 4 {WEST}")]
        .iter()
        .for_each(|words| _ = hosts.tell(&format!("demand {words}")));
    eventually("every node is where it belongs", || {
        lab.sh("ls nodes | grep -c 'used$' || true") == "6"
    });
    let (borrowed, lent) = (hosts.tokens(WEST, "borrow"), hosts.tokens(EAST, "lend"));
    println!(
        "{} reports, {} hooks, {} grants",
        reports.into_inner(),
        lab.read("hooks").len(),
        borrowed.len()
    );
    assert!(
        borrowed.len() > faults && borrowed.is_subset(&lent),
        "{:?}",
        borrowed.difference(&lent)
    );
    assert_eq!(lab.read("clashes"), "");
    let blind = lab.read("others.log").matches("after a reboot").count();
    println!("{blind} takeovers could not go on with the leader's clock");
    assert!(blind <= faults / 6);
    assert_eq!(
        lab.sh("grep 'did not answer\\|without a word\\|quarantine' others.log || true"),
        "",
        "a failover ended a lease"
    );
    longest
}

#[test]
fn each_kind_of_fault_leaves_every_lease_standing() {
    weather(6);
}

#[test]
#[ignore = "it takes minutes; run it with `cargo xtask standby`"]
fn service_is_back_within_ten_seconds_after_each_of_a_hundred_faults() {
    let longest = weather(100);
    println!("{longest:#?}");
    assert!(longest.values().all(|time| time.as_secs() < 10));
}
