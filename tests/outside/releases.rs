//! Each release's daemons beside today's, so that a federation can upgrade one site at a time.
//!
//! `SUBLET_RELEASES` names the folder in which `.ci/build-releases` has put their programs.

use serde_json::Value;

use crate::lab::{Daemon, Lab, SUBLET, eventually, releases};

/// The grace is longer than a test waits, so a lease ends in time only if the two sites agree on it.
const SCENARIO: &str = "costs = { local_move = 0, remote_move = 0.2 }
policy.lease = 1
daemon.grace = '1h'
[[site]]
name = 'east'
nodes = 0
workload = [{ name = 'shop' }]
[[site]]
name = 'west'
nodes = 1
machine.cpu = 8
workload = [{ name = 'mail' }]
";

fn released_programs() -> impl Iterator<Item = String> {
    let folder =
        std::env::var("SUBLET_RELEASES").expect("run .ci/build-releases, and name its folder");
    releases().map(move |release| {
        let program =
            crate::in_project("").join(&folder).join(format!("sublet-{}", release.version));
        assert!(program.exists(), "{} has not been built", program.display());
        program.to_str().unwrap().to_owned()
    })
}

/// West owns the one node, and east borrows it.
struct Federation<'a> {
    lab: Lab,
    /// The program that gives every command, as an operator's scripts would.
    client: &'a str,
    registry: Daemon,
    borrower: Daemon,
    owner: Daemon,
}

impl<'a> Federation<'a> {
    fn start(owner: &'a str, borrower: &str) -> Self {
        println!("{owner} lends to {borrower}");
        let lab = Lab::new(SCENARIO);
        let serve = |program: &str, words: &str| {
            let command =
                lab.command(program, &format!("serve {words} --listen 127.0.0.1:0 --json"));
            lab.launch(command, words).unwrap_or_else(|| panic!("{}", lab.read("daemons.log")))
        };
        let registry = serve(owner, "registry --lifetime 2s");
        let site =
            |name| format!("site --name {name} --data {name} --registry {}", registry.address);
        let (borrower, client) = (serve(borrower, &site("east")), owner);
        Self { owner: serve(owner, &site("west")), borrower, registry, client, lab }
    }

    #[track_caller]
    fn tell(&self, site: &Daemon, words: &str) -> Value {
        let words = format!("{words} --site {} --json", site.address);
        let output = self.lab.command(self.client, &words).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn node(&self) -> Value {
        self.tell(&self.owner, "status")["nodes"][0].clone()
    }

    fn borrowed(&self) -> Value {
        self.tell(&self.borrower, "assignments")["assignments"][0].clone()
    }

    /// The reasons of the owner's decisions of one kind.
    fn decisions(&self, action: &str) -> Vec<String> {
        let audit = self.tell(&self.owner, "audit west-1 --limit 10000");
        let all = audit["decisions"].as_array().unwrap().iter();
        all.filter(|line| line["action"] == action).map(|line| line["reason"].to_string()).collect()
    }

    /// Gives the token of the lease.
    fn wait_until_borrowed(&self) -> Value {
        eventually("the borrower may use the node", || self.borrowed()["ready"] == true);
        let (borrowed, node) = (self.borrowed(), self.node());
        assert_eq!((&borrowed["node"], &borrowed["token"]), (&node["name"], &node["token"]));
        assert_eq!(
            (&node["holder"], &borrowed["attributes"]["cpu"]),
            (&"east/shop".into(), &"8".into())
        );
        borrowed["token"].clone()
    }

    /// The borrower asks for a second term only once it has understood the answer about the first.
    fn check_renewal(&self, token: &Value) {
        let before = self.decisions("renew").len();
        eventually("the lease is renewed twice", || self.decisions("renew").len() >= before + 2);
        assert_eq!(self.wait_until_borrowed(), *token);
    }

    /// `field` of the node comes to be `expected`, by when the borrower must have left it.
    #[track_caller]
    fn wait_until_back(&self, field: &str, expected: &str) {
        eventually(&format!("the node's {field} is {expected}"), || {
            let node = self.node();
            node[field] == expected && (node["holder"].is_null() || node["ready"] == true)
        });
        assert_ne!(self.borrowed()["ready"], true);
    }

    fn check_return(&self) {
        self.tell(&self.borrower, "demand shop 0");
        self.wait_until_back("state", "idle");
        let seconds = |site, field: &str| self.tell(site, "accounts")["peers"][0][field].as_f64();
        eventually("the accounts agree", || {
            seconds(&self.borrower, "borrowed_node_seconds")
                == seconds(&self.owner, "lent_node_seconds")
        });
        assert!(seconds(&self.owner, "lent_node_seconds") > Some(1.0));
    }

    fn lend(&self) -> Value {
        self.tell(&self.owner, "demand mail 0");
        self.tell(&self.borrower, "demand shop 1");
        self.wait_until_borrowed()
    }
}

#[test]
fn a_release_and_today_lend_to_each_other() {
    for released in released_programs() {
        for [owner, borrower] in [[&released, SUBLET], [SUBLET, &released]] {
            let federation = Federation::start(owner, borrower);
            federation.check_renewal(&federation.lend());

            // The policy does not reclaim, so the owner has to decline a renewal.
            federation.tell(&federation.owner, "demand mail 1");
            federation.wait_until_back("holder", "west/mail");

            // Under a long term only a recall can end the lease.
            federation.lab.write("sublet.toml", &SCENARIO.replace("lease = 1", "lease = '1h'"));
            federation.tell(&federation.owner, "reload");
            federation.lend();
            federation.tell(&federation.owner, "drain west-1");
            federation.wait_until_back("state", "drained");

            federation.tell(&federation.owner, "resume west-1");
            federation.wait_until_borrowed();
            federation.check_return();
        }
    }
}

#[test]
fn a_lease_stands_while_each_daemon_is_upgraded_in_place() {
    for released in released_programs() {
        for order in [["owner", "borrower", "registry"], ["registry", "borrower", "owner"]] {
            let mut federation = Federation::start(&released, &released);
            let token = federation.lend();
            for role in order {
                let daemon = match role {
                    "owner" => &mut federation.owner,
                    "borrower" => &mut federation.borrower,
                    _ => &mut federation.registry,
                };
                assert_eq!(daemon.stop(), Some(0));
                // This starts today's program, on the same port and data.
                federation.lab.restart(daemon);
                federation.check_renewal(&token);
            }
            federation.check_return();
        }
    }
}

/// East has room for two jobs, and for a third if it borrows.
const JOBS: &str = "costs = { local_move = 0, remote_move = 0.2 }
agreement = [{ to = 'cms', kind = 'unlimited' }]
site = [
    { name = 'east', nodes = 2, workload = [{ name = 'grid', jobs = true }] },
    { name = 'west', nodes = 1 },
]";

#[test]
fn a_releases_client_places_jobs_at_todays_daemons_and_todays_client_at_a_releases() {
    for released in released_programs() {
        for [client, broker, east, west] in [
            [&released, SUBLET, SUBLET, SUBLET],
            [SUBLET, &released, &released, &released],
            [SUBLET, SUBLET, SUBLET, &released],
        ] {
            let lab = Lab::new(JOBS);
            let serve = |program: &str, words: &str| {
                let command =
                    lab.command(program, &format!("serve {words} --listen 127.0.0.1:0 --json"));
                lab.launch(command, words).unwrap()
            };
            let registry = serve(broker, "registry");
            let at = format!("--registry {}", registry.address);
            let site =
                |program, name| serve(program, &format!("site --name {name} --data {name} {at}"));
            let (sites, _broker) =
                ([site(west, "west"), site(east, "east")], serve(broker, &format!("broker {at}")));
            let ask = |words: &str| lab.command(client, words).output().unwrap().status.success();
            let jobs = if east == SUBLET { 3 } else { 2 };
            for id in 0..jobs {
                eventually("it starts", || {
                    ask(&format!("place --org cms --cpus 1 --start {id} {at}"))
                });
            }
            assert!(!ask(&format!("place --org cms --cpus 1 --start one-more {at}")));
            assert_eq!(lab.status(&sites[1])["workloads"]["east/grid"]["demand"], jobs);
            assert!(ask(&format!("finish --org cms 0 --site {}", sites[1].address)));
        }
    }
}
