//! Brokers in front of real sites.

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::{Value, json};
use sublet_client::{Grid, GridOptions, v1};
use sublet_proto::message;

use crate::column;
use crate::lab::{Daemon, Lab, SUBLET, eventually, signal};

/// East has 8 CPUs for jobs, and west 4 once its mail has reported.
const SITES: &str = "costs = { local_move = 0, remote_move = 0 }
agreement = [{ to = 'cms', kind = 'unlimited' }, { to = 'atlas', kind = 'fixed', share = '50%' }]
[[site]]
name = 'east'
nodes = 2
machine = { cpu = 4 }
workload = [{ name = 'grid', jobs = true }]
[[site]]
name = 'west'
nodes = 1
machine = { cpu = 4 }
workload = [{ name = 'grid', jobs = true }, { name = 'mail' }]
";

struct Stand {
    lab: Lab,
    /// The flag that names the registry.
    at: String,
    registry: Daemon,
    east: Daemon,
    west: Daemon,
    brokers: [Daemon; 2],
}

impl Stand {
    fn new(secure: bool) -> Self {
        let lab = Lab::new(SITES);
        lab.json("certs --scenario sublet.toml broker/one broker/two org/cms org/atlas operator");
        let tls = |role: &str| if secure { format!("--tls certs/{role}") } else { String::new() };
        let registry = lab.serve(&format!("registry {}", tls("registry")));
        let registry_flag = format!("--registry {}", registry.address);
        let [east, west] = ["east", "west"].map(|name| {
            lab.site(name, &format!("{registry_flag} {}", tls(&format!("site.{name}"))))
        });
        lab.tell(&west, &format!("demand mail 0 {}", tls("operator")));
        let brokers = ["one", "two"].map(|name| {
            lab.serve(&format!(
                "broker --name {name} {registry_flag} {}",
                tls(&format!("broker.{name}"))
            ))
        });
        let stand = Self { lab, at: registry_flag, registry, east, west, brokers };
        eventually("both brokers have joined", || {
            stand.ask(&format!("status {}", tls("operator")))["brokers"].as_object().unwrap().len()
                == 2
        });
        stand.await_free(&tls("operator"), &[8, 4]);
        stand
    }

    fn ask(&self, words: &str) -> Value {
        serde_json::from_str(&self.lab.run(&format!("{words} {} --json", self.at)).out).unwrap()
    }

    /// At two brokers in a row, since each command goes to the one with fewer clients.
    fn await_free(&self, more: &str, free: &[u32]) {
        let agrees =
            |_| column(&self.ask(&format!("agreement list {more}"))["sites"], "free_cpus") == free;
        eventually("the brokers have heard", || (0..2).all(agrees));
    }
}

#[test]
fn a_job_is_placed_started_kept_across_a_crash_and_finished() {
    let mut stand = Stand::new(false);
    assert_eq!(stand.ask("place --org atlas/top --cpus 3 --start run-1")["site"]["site"], "east");
    stand.lab.restart(&mut stand.east);
    stand.await_free("", &[5, 4]);
    let used = &stand.lab.tell(&stand.east, "agreement list atlas")["sites"][0]["standings"][0];
    assert_eq!((&used["used_cpus"], &used["share_cpus"]), (&json!(3), &json!(4)));
    let refused = stand.ask("place --org atlas --cpus 3 --start run-2");
    assert!(
        refused["site"].is_null()
            && column(&refused["refusals"], "rule").iter().all(|rule| rule == "fixed"),
        "{refused}"
    );
    assert_eq!(stand.lab.run(&format!("place --org alice --cpus 1 {}", stand.at)).code, Some(1));
    let again = "place --org atlas/top --cpus 3 --start run-1";
    assert_eq!(stand.lab.tell(&stand.east, again)["repeat"], true);
    stand.lab.tell(&stand.east, "finish --org atlas run-1");
    assert_eq!(stand.lab.run(&format!("{again} --site {}", stand.east.address)).code, Some(1));
    stand.lab.tell(&stand.east, "agreement set alice --fixed 50%");
    stand.lab.write("sublet.toml", &SITES.replace("50%", "60%"));
    stand.lab.fails(&format!("reload --site {}", stand.east.address), 2, &["110%"]);
    stand.await_free("", &[8, 4]);
}

#[test]
fn a_job_whose_client_vanishes_is_freed_at_its_time_limit() {
    let stand = Stand::new(false);
    stand.ask("place --org cms --cpus 8 --start lost --time-limit 0.5");
    eventually("it is freed", || {
        column(&stand.lab.tell(&stand.east, "audit")["decisions"], "action")
            .contains(&json!("free-job"))
    });
    stand.await_free("", &[8, 4]);
}

#[test]
fn nodes_that_are_lent_or_borrowed_change_what_a_site_offers() {
    let stand = Stand::new(false);
    stand.lab.tell(&stand.west, "demand mail 2");
    stand.await_free("", &[4, 0]);
    stand.lab.tell(&stand.west, "demand mail 0");
    stand.lab.tell(&stand.east, "demand grid 3");
    stand.await_free("", &[12, 0]);
}

#[test]
fn agreements_change_while_running_and_only_by_those_who_may() {
    let mut stand = Stand::new(true);
    let place = |stand: &Stand, org: &str| {
        format!("place --org {org} --cpus 2 {} --tls certs/org.cms", stand.at)
    };
    assert_eq!(
        stand.ask("agreement set cms/small --fixed 10% --tls certs/org.cms")["sites"],
        json!(["east", "west"])
    );
    stand.lab.restart(&mut stand.east);
    assert_eq!(stand.lab.run(&format!("{} --start a", place(&stand, "cms/small"))).code, Some(1));
    stand.ask("agreement withdraw cms/small --tls certs/org.cms");
    eventually("it is admitted", || {
        stand.lab.run(&format!("{} --start a", place(&stand, "cms/small"))).code == Some(0)
    });

    let (lab, east) = (&stand.lab, format!("--site {}", stand.east.address));
    lab.fails(&place(&stand, "atlas"), 1, &["org/atlas"]);
    lab.fails(
        &format!("agreement set atlas/x --unlimited {} --tls certs/org.cms", stand.at),
        1,
        &["org/atlas"],
    );
    for role in ["org.atlas", "broker.one"] {
        lab.fails(
            &format!("agreement set atlas --unlimited {east} --tls certs/{role}"),
            1,
            &["operator/east"],
        );
        lab.fails(&format!("status {east} --tls certs/{role}"), 1, &["reader/east"]);
    }
    lab.fails(
        &format!("agreement set alice --fixed 60% {east} --tls certs/operator"),
        2,
        &["promised 110%"],
    );
}

#[tokio::test]
async fn a_client_leaves_a_hung_broker_then_uses_its_last_view_and_never_overfills_a_site() {
    let mut stand = Stand::new(false);
    let grid =
        Grid::new(&[stand.registry.address.parse().unwrap()], GridOptions::default()).unwrap();
    let job = message!(v1::Job { consumer: "cms".into(), cpus: 1 });
    let first = grid.start("0", &job).await.unwrap().broker.unwrap();
    let hung = &stand.brokers[usize::from(first == "two")].child;
    signal(hung, Signal::STOP);
    waitpid(Some(Pid::from_child(hung)), WaitOptions::UNTRACED).unwrap();
    let second = grid.start("1", &job).await.unwrap().broker.unwrap();
    assert_ne!(first, second);
    eventually("the fault is known", || stand.ask("status")["brokers"][&first]["suspect"] == true);

    stand.brokers.iter_mut().for_each(Daemon::kill);
    let mut started = 2;
    for id in 2..20 {
        let Ok(placement) = grid.start(&id.to_string(), &job).await else { continue };
        assert_eq!(placement.broker, None);
        started += usize::from(placement.site.is_some());
    }
    assert_eq!(started, 12);
}

#[test]
fn the_supervisor_starts_a_missing_broker_and_retires_a_spare_one() {
    let lab = Lab::new(SITES);
    let registry = lab.serve("registry");
    let registry_flag = format!("--registry {}", registry.address);
    let mut command =
        lab.command(SUBLET, &format!("serve supervisor {registry_flag} --cooldown 0.1"));
    command.args([
        "--start",
        "echo start $SUBLET_BROKER >> ran",
        "--retire",
        "echo retire $SUBLET_BROKER >> ran",
    ]);
    let mut supervisor = Daemon::from(command.stderr(std::process::Stdio::null()).spawn().unwrap());
    eventually("it asks for a broker", || lab.read("ran").starts_with("start auto-1\n"));
    let _brokers =
        ["auto-1", "mine"].map(|name| lab.serve(&format!("broker --name {name} {registry_flag}")));
    eventually("it retires its own", || lab.read("ran").ends_with("retire auto-1\n"));
    assert_eq!(supervisor.stop(), Some(0));
}
