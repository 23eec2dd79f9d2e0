//! What each release stored opens whole. `tests/formats/README.md` says what the folders hold.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};

use crate::column;
use crate::lab::{Daemon, Lab, eventually, releases};

const SITES: [&str; 2] = ["harbour", "ridge"];

pub fn kept_by(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats").join(version)
}

impl Lab {
    /// Copies all that is in a folder, so that the original is never written.
    pub fn copy_in(&self, folder: &Path) {
        let copied = self.command("cp", "-R").arg(folder.join(".")).arg(".").status();
        assert!(copied.unwrap().success(), "{} cannot be copied", folder.display());
    }

    /// Asks what the release was asked when it opened the same data, and wants the same answers.
    #[track_caller]
    fn check_answers(&self, recorded: &str, target: &str, started: Instant) {
        let lines = self.read(&format!("answers/{recorded}.jsonl"));
        assert!(!lines.is_empty(), "no answers of {recorded} are kept");
        for line in lines.lines() {
            let kept: Value = serde_json::from_str(line).unwrap();
            let command = kept["command"].as_str().unwrap();
            let answer = self.json(&format!("{command} {target}"));
            // No meter counts more than three nodes or CPUs, and the release answered within a second.
            let drift = 3.0 * (started.elapsed().as_secs_f64() + 1.0);
            check_contains(&answer, &kept["answer"], drift, &format!("{recorded}: {command}: "));
        }
    }

    /// The node and the state of each of a site's leases.
    fn leases(&self, site: &Daemon) -> Value {
        let leases = self.tell(site, "leases");
        let pairs = leases["leases"].as_array().unwrap().iter();
        pairs.map(|lease| (lease["node"].as_str().unwrap(), lease["state"].clone())).collect()
    }

    fn node(&self, site: &Daemon, name: &str) -> Value {
        let status = self.status(site);
        status["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name)
            .unwrap()
            .clone()
    }
}

/// A later version may add fields, and what counts time may have moved on by `drift`.
#[track_caller]
fn check_contains(actual: &Value, kept: &Value, drift: f64, place: &str) {
    match (actual, kept) {
        (Value::Object(fields), Value::Object(kept_fields)) => {
            for (name, kept) in kept_fields {
                let place = format!("{place}.{name}");
                let actual = fields.get(name).unwrap_or_else(|| panic!("{place} is gone"));
                check_contains(actual, kept, drift, &place);
            }
        }
        (Value::Array(items), Value::Array(kept_items)) if items.len() == kept_items.len() => {
            for (index, (actual, kept)) in items.iter().zip(kept_items).enumerate() {
                check_contains(actual, kept, drift, &format!("{place}[{index}]"));
            }
        }
        (Value::Number(number), Value::Number(kept_number)) => {
            let counters =
                ["node_seconds", "cpu_seconds", "move_seconds", "seconds_left", "extra_cost"];
            let counts_time = counters.iter().any(|name| place.ends_with(name));
            let gap = (number.as_f64().unwrap() - kept_number.as_f64().unwrap()).abs();
            assert!(
                gap <= if counts_time { drift } else { 0.0 },
                "{place} is {actual}, not {kept}"
            );
        }
        _ => assert_eq!(actual, kept, "{place}"),
    }
}

/// A lab for each release, with a copy of all that it stored.
fn labs() -> impl Iterator<Item = Lab> {
    releases().map(|release| {
        let lab = Lab::new("");
        lab.copy_in(&kept_by(release.version));
        lab
    })
}

#[test]
fn a_site_answers_from_a_kept_folder_as_its_release_did() {
    for lab in labs() {
        for name in SITES {
            let started = Instant::now();
            let site = lab.site(name, "");
            lab.check_answers(name, &format!("--site {}", site.address), started);
        }
    }
}

#[test]
fn a_market_answers_from_a_kept_folder_as_its_release_did() {
    for lab in labs() {
        let (started, bank) = (Instant::now(), lab.serve("market --data bank"));
        lab.check_answers("bank", &format!("--market {}", bank.address), started);
    }
}

#[test]
fn a_kept_backup_restores_with_its_books_and_its_nodes_out_of_service() {
    for lab in labs() {
        let [harbour, _] = SITES.map(|name| {
            lab.json(&format!("restore {name}.backup --data {name}-restored"));
            let started = Instant::now();
            let site = lab.serve(&format!("site --name {name} --data {name}-restored"));
            // Hand-overs would wait for the other site to say what it holds.
            for peer in SITES.into_iter().filter(|peer| *peer != name) {
                lab.tell(&site, &format!("forget {peer}"));
            }
            let target = format!("--site {}", site.address);
            lab.check_answers(&format!("{name}.backup"), &target, started);
            site
        });
        for (node, state) in
            [("harbour-4", "drained"), ("harbour-5", "down"), ("harbour-flaky-1", "quarantined")]
        {
            eventually(&format!("{node} is {state}"), || {
                lab.node(&harbour, node)["state"] == state
            });
        }
        // The guests may still be on these.
        for node in ["harbour-2", "harbour-3"] {
            assert_ne!(lab.node(&harbour, node)["state"], "idle");
        }
    }
}

#[test]
fn kept_leases_go_on_and_a_kept_recall_is_delivered() {
    for lab in labs() {
        let registry = lab.serve("registry");
        let joining = format!("--registry {}", registry.address);
        let [harbour, ridge] = SITES.map(|name| lab.site(name, &joining));
        // Nothing needs ridge-sold-1, and the market is away, so only the stored tickets keep it.
        let standing =
            json!({ "harbour-2": "active", "ridge-gpu-1": "active", "ridge-sold-1": "active" });
        eventually("only the recalled lease has ended", || {
            lab.leases(&harbour) == standing && lab.leases(&ridge) == standing
        });
        eventually("its node is drained", || lab.node(&harbour, "harbour-3")["state"] == "drained");
        let tokens = column(&lab.tell(&harbour, "leases")["leases"], "token");
        assert_eq!(tokens, [7, 1, 2]);

        lab.tell(&harbour, "demand train 0");
        eventually("a kept lease is returned", || {
            lab.node(&ridge, "ridge-gpu-1")["state"] == "idle"
        });
    }
}

#[test]
fn kept_jobs_reports_and_tokens_are_not_taken_for_new() {
    for lab in labs() {
        let harbour = lab.site("harbour", "");
        let at_harbour = format!("--site {}", harbour.address);
        assert_eq!(
            lab.tell(&harbour, "place --org physics --cpus 3 --start running --time-limit 50years")
                ["repeat"],
            true
        );
        let ended =
            lab.run(&format!("place --org physics --cpus 1 --start ended --json {at_harbour}"));
        assert_eq!(serde_json::from_str::<Value>(&ended.out).unwrap()["ended"], true);

        for stale in ["queue ce --period 1 --arrivals 2 --waiting 2", "step solver 2 a=10 b=10"] {
            lab.fails(&format!("{stale} {at_harbour}"), 2, &["is late"]);
        }
        let tasks = &lab.tell(&harbour, "step solver 4 a=10 b=10")["status"]["tasks"];
        assert_eq!(*tasks, json!({ "a": "harbour/harbour-mpi-3", "b": "harbour/harbour-mpi-2" }));

        let tokens = column(&lab.status(&harbour)["nodes"], "token");
        let highest = tokens.iter().map(Value::as_u64).max().unwrap();
        lab.tell(&harbour, "demand burst 2");
        assert!(lab.node(&harbour, "harbour-cloud-2")["token"].as_u64() > highest);
    }
}
