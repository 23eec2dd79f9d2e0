//! The daemons, and the commands that call them.

use serde_json::Value;

use super::transcript::{Transcript, check};
use crate::column;
use crate::formats::kept_by;

/// Moves take no time and no term ends, so only the script changes anything.
const FEDERATION: &str = "costs = { local_move = 0, remote_move = 0 }
policy.lease = '1year'
market = { clear_every = '90years', bid_duration = '1h' }
agreement = [{ to = 'physics', kind = 'extensible', share = '50%' }]
[[site]]
name = 'east'
nodes = 1
pool = [{ name = 'own', nodes = 4, machine.cpu = 8, policy.max_lend = 0 }]
workload = [
    { name = 'shop', priority = 2 },
    { name = 'grid', pool = 'own', jobs = true },
    { name = 'batch', pool = 'own', queue = { period = '5m', revenue = 50, penalty = 1, cost = 30, max = 1 } },
    { name = 'solver', pool = 'own', quorum = { tasks = ['a', 'b'], compute = '10s' } },
]
[[site]]
name = 'west'
nodes = 1
machine.cpu = 4
workload = [{ name = 'mail' }]
";

fn has_one_active_lease(leases: &Value) -> bool {
    column(&leases["leases"], "state") == ["active"]
}

#[test]
fn sites_and_brokers() {
    check(FEDERATION, |transcript| {
        let registry = transcript.serve("registry --lifetime 1h");
        let joining = format!("--registry {}", registry.address);
        let east = transcript.serve(&format!("site --name east --data east {joining}"));
        let mut west = transcript.lab.site("west", &joining);
        let _broker = transcript.serve(&format!("broker --name hub {joining}"));
        let _dashboard = transcript.serve(&format!("dashboard {joining}"));
        transcript.show(&format!("health {}", east.address));

        let [at_east, at_west] = [&east, &west].map(|site| format!("--site {}", site.address));
        reports(transcript, &at_east);
        lending(transcript, &at_east, &at_west, &joining);
        jobs(transcript, &at_east, &joining);
        west.kill();
        upkeep(transcript, &at_east);
    });
}

fn reports(transcript: &mut Transcript<'_>, at_east: &str) {
    transcript.show(&format!("demand shop 1 --dry-run {at_east}"));
    transcript.show(&format!("demand shop 1 {at_east}"));
    transcript.show(&format!("queue batch --period 1 --arrivals 2 --waiting 2 {at_east}"));
    transcript.lab.json(&format!("demand solver 2 {at_east}"));
    transcript.lab.json(&format!("demand grid 0 {at_east}"));
    transcript.show(&format!("step solver 1 a=10 b=10 {at_east}"));
}

fn lending(transcript: &mut Transcript<'_>, at_east: &str, at_west: &str, registry: &str) {
    transcript.lab.json(&format!("demand mail 0 {at_west}"));
    transcript.lab.json(&format!("demand shop 3 {at_east}"));
    for site in [at_east, at_west] {
        transcript.wait_for(&format!("leases {site}"), has_one_active_lease);
        transcript.wait_for(&format!("status {site}"), |status| {
            let peers: Vec<&Value> = status["peers"].as_object().unwrap().values().collect();
            matches!(peers[..], [peer] if peer["connected"] == true && peer["lendable"] == 0)
        });
    }
    transcript.wait_for(&format!("why shop {at_east}"), |why| {
        column(&why["reasons"], "rule").last().is_some_and(|rule| rule == "idle")
    });
    transcript.wait_for(&format!("status {registry}"), |all| all["brokers"]["hub"].is_object());
    transcript.show(&format!("status {at_east}"));
    transcript.show_measured(&format!("status {registry}"));
    transcript.show(&format!("why shop {at_east}"));
    transcript.show(&format!("assignments {at_east}"));
    transcript.show_measured(&format!("leases {at_east}"));
    transcript.show_measured(&format!("accounts {at_west}"));
    transcript.show_measured(&format!("audit west-1 {at_west}"));
    transcript.show(&format!("export --out past {registry}"));
}

fn jobs(transcript: &mut Transcript<'_>, at_east: &str, registry: &str) {
    let place = "place --org physics --cpus 2";
    transcript.wait_for(&format!("{place} --list 2 {registry}"), |answer| {
        column(&answer["sites"], "free_cpus") == [8]
    });
    transcript.show(&format!("{place} --list 2 {registry}"));
    transcript.show(&format!("{place} {registry}"));
    transcript.show_measured(&format!("{place} --start first {at_east}"));
    transcript.show_measured(&format!("job get --org physics first {registry}"));
    transcript.show_measured(&format!("job list {registry}"));
    transcript.show_first_line(&format!("job watch {registry}"));
    transcript.show_measured(&format!("job statement {registry}"));
    transcript.show(&format!("agreement set biology --epoch 20%/30d --burst 40%/1h {at_east}"));
    transcript.show(&format!("agreement list {at_east}"));
    transcript.show(&format!("agreement list physics {at_east}"));
    transcript.show(&format!("agreement withdraw biology {at_east}"));
    transcript.show_measured(&format!("job cancel --org physics first {registry}"));
    transcript.show(&format!("finish --org physics first {at_east}"));
}

fn upkeep(transcript: &mut Transcript<'_>, at_east: &str) {
    for words in [
        "node east-1 down",
        "node east-1 up",
        "drain east-1",
        "resume east-1",
        "drain --whole-site",
        "resume --whole-site",
        "reload",
        "backup east.backup",
        "forget west",
    ] {
        transcript.show(&format!("{words} {at_east}"));
    }
    transcript.show_measured("restore east.backup --data restored");
}

#[test]
fn a_review() {
    check(crate::PAIR, |transcript| {
        let pair = transcript.lab.pair("");
        transcript.lab.tell(&pair.east, "demand shop 4");
        transcript.lab.await_borrowed(&pair.east, 2);
        let review = format!("review --registry {} --last 1s", pair.registry.address);
        transcript.wait_for(&review, |review| {
            let measured = review["measured"]["total"].as_f64().unwrap_or(0.0);
            review["seconds"] == 1.0
                && review["alone"]["total"] == 6.0
                && (measured - 2.0).abs() < 0.01
                && review["measured"]["reallocation"] == 0.0
        });
        transcript.show_measured(&review);
    });
}

#[test]
fn a_market() {
    // No clearing comes, so a bid stays open.
    check(&format!("{FEDERATION}policy.reserve_price = 1"), |transcript| {
        let market = transcript.serve("market --data new-bank");
        let at_market = format!("--market {}", market.address);
        let _pair = transcript.lab.pair(&at_market);
        transcript.wait_for(&format!("market status {at_market}"), |status| {
            status["offers"]["west/default"]["nodes"] == 1
        });
        let bid = "market bid east/shop --id first --duration 100h --bundle 500:west=1";
        transcript.show_measured(&format!("{bid} {at_market}"));
        transcript.show_measured(&format!("market status {at_market}"));
        transcript.show_measured(&format!("market cancel east first {at_market}"));

        // This one has a history: bids that have been cleared, and a price.
        transcript.lab.copy_in(&kept_by("0.1.0"));
        let market = transcript.lab.serve("market --data bank");
        transcript.show_measured(&format!("market status --market {}", market.address));
        transcript.show_measured(&format!("market bids --market {}", market.address));
    });
}

#[test]
fn a_machine_whose_cluster_is_missing() {
    let scenario = "[[site]]
name = 'east'
nodes = ['e1']
address.e1 = '127.0.0.1'
policy.lend_to = ['west']
driver = { kind = 'kubernetes', config = '/nowhere', join = 'true', leave = 'true' }
";
    check(scenario, |transcript| {
        let lab = transcript.lab;
        lab.json("certs");
        let agent =
            transcript.serve("agent --name east --node e1 --data e1 --tls certs/agent.east");
        let port = format!("agent_port = {}, kind", agent.address.rsplit(':').next().unwrap());
        lab.write("sublet.toml", &lab.read("sublet.toml").replace("kind", &port));
        transcript.show_failing("doctor --name east --tls certs/operator.east");
        transcript.show_failing("bring-home --name east --tls certs/operator.east");
    });
}
