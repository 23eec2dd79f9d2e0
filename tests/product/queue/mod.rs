//! Jobs across a federation of real daemons: borrowing for them, waiting, and running once.

mod replay;
mod storm;

use serde_json::{Value, json};
use sublet_client::{Broker, Site, v1};
use sublet_proto::message;

use crate::column;
use crate::lab::{Daemon, Lab, eventually};

const OPEN: &str = "costs = { local_move = 0, remote_move = 0.2 }
agreement = [{ to = '*', kind = 'unlimited' }]
";
/// Two sites of one CPU that lend nothing, and a third that only bears witness.
const APART: &str = "policy.max_lend = 0
site = [
    { name = 'east', nodes = 1, workload = [{ name = 'grid', jobs = true }] },
    { name = 'west', nodes = 1, workload = [{ name = 'grid', jobs = true }] },
    { name = 'north', nodes = 1 },
]";

struct Federation {
    lab: Lab,
    registry: Daemon,
    sites: Vec<Daemon>,
    brokers: Vec<Daemon>,
}

impl Federation {
    fn new(scenario: &str, sites: &[&str], cpus: u64) -> Self {
        let lab = Lab::new(&format!("{OPEN}{scenario}"));
        let registry = lab.serve("registry");
        let at = format!("--registry {} --log error", registry.address);
        let sites: Vec<_> = sites.iter().map(|name| lab.site(name, &at)).collect();
        let brokers = ["one", "two"]
            .map(|name| lab.serve(&format!("broker --name {name} --interval 0.02 {at}")));
        let federation = Self { lab, registry, sites, brokers: brokers.into() };
        for site in &federation.sites {
            eventually("the sites have met", || {
                let peers = federation.lab.status(site)["peers"].as_object().unwrap().clone();
                peers.values().filter(|peer| peer["connected"] == true).count() + 1
                    == federation.sites.len()
            });
        }
        eventually("both brokers know the sites and each other", || {
            (0..2).all(|broker| {
                federation
                    .status(broker)
                    .is_some_and(|it| (it.capacity_cpus, it.brokers) == (cpus, 2))
            })
        });
        federation
    }

    fn status(&self, broker: usize) -> Option<v1::GetBrokerStatusResponse> {
        let address = self.brokers[broker].address.parse().unwrap();
        let ask =
            || block_on(async { Broker::connect(&address, None).await.ok()?.status().await.ok() });
        std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
    }

    fn words(&self, words: &str) -> String {
        format!("{words} --registry {}", self.registry.address)
    }

    /// Whatever its exit code.
    fn ask(&self, words: &str) -> Value {
        let ran = self.lab.run(&format!("{} --json", self.words(words)));
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{words}: {}", ran.err))
    }

    fn ids(&self, state: &str) -> Vec<Value> {
        column(&self.ask(&format!("job list --state {state}"))["jobs"], "id")
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

#[test]
fn with_five_sites_full_a_job_runs_on_the_idle_nodes_of_a_sixth_and_they_go_back() {
    let takers = (1..=5).map(|site| {
        format!("{{ name = 's{site}', nodes = 2, workload = [{{ name = 'grid', jobs = true }}] }},")
    });
    let scenario = format!(
        "site = [{} {{ name = 'idle', nodes = 20, policy.reserve = 4 }}]",
        String::from_iter(takers)
    );
    let grid = Federation::new(&scenario, &["idle", "s1", "s2", "s3", "s4", "s5"], 10);
    for id in 1..=5 {
        let started = grid.ask(&format!("place --org cms --cpus 2 --start fill-{id}"));
        assert_eq!(started["status"]["borrowed"], false, "{started}");
    }
    let offered = |cpus: u32| grid.ask(&format!("place --org cms --cpus {cpus} --list 9"));
    eventually("each site is full, and could borrow", || {
        column(&offered(16)["sites"], "borrow_cpus") == [16; 5]
    });
    eventually("no more is to be had now", || {
        offered(17)["prospect"]["waiting_could_help"] == true
    });
    assert_eq!(offered(27)["prospect"]["waiting_could_help"], false);

    let started = grid.ask("place --org cms --cpus 8 --start wide");
    assert_eq!(
        (&started["status"]["state"], &started["status"]["borrowed"]),
        (&json!("running"), &json!(true))
    );
    assert!(started["status"]["waited_seconds"].as_f64() >= Some(0.2), "{started}");
    let lent = || {
        column(&grid.lab.status(&grid.sites[0])["nodes"], "holder")
            .iter()
            .filter(|it| !it.is_null())
            .count()
    };
    assert_eq!(lent(), 8);
    // The job cannot move to its site's own nodes, so it keeps the borrowed ones when those are freed.
    (1..=5).for_each(|id| _ = grid.ask(&format!("finish --org cms fill-{id}")));
    assert_eq!(lent(), 8);
    grid.ask("finish --org cms wide");
    eventually("the nodes are back", || lent() == 0);
}

#[test]
fn an_id_runs_at_one_site_whoever_is_asked_even_while_that_site_is_down() {
    let mut grid = Federation::new(APART, &["east", "west", "north"], 2);
    let first = grid.ask("place --org cms --cpus 1 --start once")["site"]["site"].clone();
    assert_eq!(grid.ask("place --org cms --cpus 1 --start once")["site"]["site"], first);
    let (home, other) = if first == "east" { (0, 1) } else { (1, 0) };
    let at_other =
        format!("place --org cms --cpus 1 --json --site {} --start", grid.sites[other].address);
    let refusal = |grid: &Federation| {
        serde_json::from_str::<Value>(&grid.lab.run(&format!("{at_other} once")).out).unwrap()["refusal"]["rule"].clone()
    };
    assert_eq!(refusal(&grid), "elsewhere");
    grid.sites[home].kill();
    assert_eq!(refusal(&grid), "unconfirmed");
    assert_eq!(grid.lab.run(&format!("{at_other} another")).code, Some(0));

    grid.lab.restart(&mut grid.sites[home]);
    eventually("a repeat names its site, though the grid is full", || {
        grid.ask("place --org cms --cpus 1 --start once")["site"]["site"] == first
    });
    grid.ask("finish --org cms once");
    grid.lab.fails(
        &grid.words("place --org cms --cpus 1 --start once --wait 9"),
        1,
        &["has ended"],
    );
    assert_eq!(column(&grid.ask("job statement")["statements"], "jobs"), [1, 1]);
}

#[test]
fn a_site_that_joins_later_is_told_of_the_ids_that_it_witnesses() {
    let sites = "a b c d e".split(' ').map(|name| {
        format!("{{ name = '{name}', nodes = 9, workload = [{{ name = 'grid', jobs = true }}] }},")
    });
    let grid = Federation::new(&format!("site = [{}]", String::from_iter(sites)), &["a"], 9);
    (0..9).for_each(|id| _ = grid.ask(&format!("place --org cms --cpus 1 --start {id}")));
    let later = ["b", "c", "d", "e"]
        .map(|name| grid.lab.site(name, &format!("--registry {}", grid.registry.address)));
    let ask = async |site: &Daemon, id: u32| {
        let note =
            message!(v1::JobNote { organisation: "cms".into(), id: id.to_string(), seconds: 1.0 });
        let request =
            message!(v1::WitnessJobsRequest { site: "onlooker".into(), notes: vec![note] });
        let site = Site::connect(&site.address.parse().unwrap(), None).await.unwrap();
        site.claims(async |mut grpc| grpc.witness_jobs(request).await).await.unwrap().rivals
            == ["a"]
    };
    for id in 0..9 {
        eventually("two of them know", || {
            later.iter().filter(|site| block_on(ask(site, id))).count() >= 2
        });
    }
}

#[test]
fn waiting_jobs_take_turns_go_to_whichever_site_has_room_and_outlive_brokers_and_sites() {
    let mut grid = Federation::new(APART, &["east", "west", "north"], 2);
    for id in ["first", "second"] {
        assert_eq!(
            grid.ask(&format!("place --org x --cpus 1 --start {id} --wait 60 --time-limit 1h"))["status"]
                ["state"],
            "running"
        );
    }
    eventually("a refusal gives a guess", || {
        let prospect = &grid.ask("place --org a --cpus 1")["prospect"];
        prospect["wait_seconds"]
            .as_f64()
            .is_some_and(|seconds| (3000.0..=3600.0).contains(&seconds))
    });
    for id in ["a1", "a2", "a3", "a4", "b1", "b2"] {
        let queued =
            grid.ask(&format!("place --org {} --cpus 1 --start {id} --wait 1h --detach", &id[..1]));
        assert_eq!(queued["status"]["state"], "waiting");
    }
    assert_eq!(grid.ask("job cancel --org a a3")["job"]["state"], "cancelled");
    assert_eq!(grid.ask("place --org c --cpus 1 --wait 0.2")["status"]["state"], "expired");
    let leader = usize::from(grid.status(1).unwrap().leads_queue);
    grid.brokers[leader].kill();
    (0..2).for_each(|site| grid.lab.restart(&mut grid.sites[site]));
    eventually("the other leads", || {
        grid.status(1 - leader)
            .is_some_and(|it| (it.leads_queue, it.waiting_jobs, it.capacity_cpus) == (true, 5, 2))
    });
    // A watcher is served by the same kind of stream as the leader, and a little later.
    eventually("both sites are listed", || grid.ids("waiting").len() == 5);

    let mut running = vec![("x", "first".to_owned()), ("x", "second".to_owned())];
    for _ in 0..5 {
        let (organisation, id) = running[running.len() - 2].clone();
        grid.ask(&format!("finish --org {organisation} {id}"));
        let is_new = |id: &&Value| running.iter().all(|known| known.1 != **id);
        eventually("the next has started", || grid.ids("running").iter().any(|id| is_new(&id)));
        let id = grid.ids("running").iter().find(is_new).unwrap().as_str().unwrap().to_owned();
        running.push((if id.starts_with('a') { "a" } else { "b" }, id));
    }
    assert_eq!(
        Vec::from_iter(running[2..].iter().map(|job| &*job.1)),
        ["a1", "b1", "a2", "b2", "a4"]
    );

    let page = |after: &str| grid.ask(&format!("job list --org a --limit 3 {after}"));
    assert_eq!(
        (column(&page("")["jobs"], "id"), &page("")["next_page_token"]),
        (vec![json!("a1"), json!("a2"), json!("a3")], &json!("a/a3"))
    );
    assert_eq!(
        (column(&page("--after a/a3")["jobs"], "id"), &page("--after a/a3")["next_page_token"]),
        (vec![json!("a4")], &json!(""))
    );
}

#[test]
fn a_job_goes_to_the_pool_that_has_its_gpus_and_its_memory() {
    let scenario = "[[site]]
name = 'east'
pool = [
    { name = 'default', nodes = 1, machine = { cpu = 8, memory = '32GiB' } },
    { name = 'gpu', nodes = 'g1', machine = { cpu = 16, memory = '256GiB', gpu = 4 } },
]
workload = [{ name = 'grid', jobs = true }, { name = 'learn', pool = 'gpu', jobs = true }]";
    let grid = Federation::new(scenario, &["east"], 24);
    let placed = |words: &str| {
        let status =
            &grid.ask(&format!("place --org a --cpus 1 --start --wait 60 {words}"))["status"];
        (status["pool"].as_str().unwrap().to_owned(), status["counted_cpus"].as_u64().unwrap())
    };
    let expected = [("default", 4), ("gpu", 4), ("gpu", 4), ("gpu", 1)]
        .map(|(pool, cpus)| (pool.to_owned(), cpus));
    assert_eq!(
        ["--memory 16GiB", "--gpus 1", "--memory 64GiB", "--pool gpu"].map(placed),
        expected
    );
    assert_eq!(grid.lab.status(&grid.sites[0])["workloads"]["east/learn"]["demand"], 1);
    for (words, rule) in [("--pool arm", "machine"), ("--gpus 5", "size")] {
        let refused = grid.ask(&format!("place --org a --cpus 1 --wait 1h {words}"));
        assert_eq!(
            (&refused["refusals"][0]["rule"], &refused["prospect"]["waiting_could_help"]),
            (&json!(rule), &json!(false))
        );
    }
    grid.lab.fails(&grid.words("place --org a --cpus 1 --memory 16"), 2, &["16GiB"]);
    grid.lab.fails(&grid.words("place --org a --cpus 1 --wait 31d"), 2, &["30 days"]);
}
