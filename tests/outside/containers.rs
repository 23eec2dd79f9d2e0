//! Testbeds under Docker.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::lab::{CONTENDED, Lab, Standing, eventually};
use crate::read;

#[test]
fn a_borrower_that_is_taken_off_the_network_stops_before_its_owner_reuses_the_node() {
    Lab::new(CONTENDED).testbed("").check_that_a_cut_borrower_stops_first();
}

#[test]
fn containers_pass_validation_and_lose_nothing_when_each_is_killed() {
    let lab = Lab::new(
        &read("scenarios/three-sites.toml")
            .replace("{ exponential = \"10m\" }\nreclaim", "\"1h\"\nreclaim"),
    );
    let testbed = lab.testbed("");
    let run = lab.json("validate --testbed --duration 3000 --speedup 100");
    assert!(run["measured"]["remote"].as_f64() > Some(0.0), "{run}");

    // It leaves the sites at the pace of real time, so that their leases outlast this test.
    lab.json("validate --testbed --duration 1 --speedup 1");
    for (site, demand) in
        [("west", "grid 0"), ("north", "grid 0"), ("north", "search 10"), ("east", "shop 11")]
    {
        testbed.tell(site, &format!("demand {demand}"));
    }
    let place = format!(
        "place --registry {} --tls .sublet/sublet/certs/operator --org physics --cpus 1",
        testbed.address("registry")
    );
    eventually("a job starts", || lab.run(&format!("{place} --start one")).code == Some(0));
    eventually("all is set up", || {
        testbed.ready_nodes("east").len() == 11 && testbed.ready_nodes("west").len() == 1
    });
    let state = || {
        ["east", "north", "west"].map(|site| {
            [testbed.tell(site, "assignments"), testbed.tell(site, "agreement list physics")]
        })
    };
    eventually("north is set up", || testbed.ready_nodes("north").len() == 10);
    let before = state();
    for service in ["registry", "east", "north", "west", "broker-1", "broker-2", "dashboard"] {
        lab.json(&format!("testbed break kill {service}"));
        assert_eq!(lab.run("testbed status").code, Some(1));
        lab.json(&format!("testbed mend {service}"));
        testbed.await_health();
    }
    assert_eq!(state(), before);
    eventually("brokers advise again", || lab.run(&place).code == Some(0));

    drive_with_python(&lab, &testbed);

    let project = testbed.project();
    let remains = || {
        lab.sh(&format!("(docker ps -a; docker volume ls; docker network ls; docker images) | grep -c {project} || true"))
    };
    assert_eq!(remains(), "15");
    lab.json("testbed down");
    assert_eq!(remains(), "0");
}

/// The package, as pip installs it in a fresh environment.
fn drive_with_python(lab: &Lab, testbed: &Standing<'_>) {
    // The lab's own HOME would hide pip's settings.
    let home = std::env::var("HOME").unwrap();
    lab.sh(&format!(
        "export HOME={home}; python3 -m venv fresh; fresh/bin/pip install -q $PROJECT/python"
    ));
    testbed.tell("east", "demand shop 0");
    testbed.tell("north", "demand search 0");
    let (python, registry) = (
        "SUBLET_TLS=.sublet/sublet/certs/operator fresh/bin/python -B $PROJECT/python",
        testbed.address("registry"),
    );
    assert!(read("python/example.py").lines().count() <= 10);
    assert!(["north", "west"].contains(&&*lab.sh(&format!("{python}/example.py {registry}"))));

    let line = format!("{python}/tests/drive.py {registry} {} shop", testbed.address("east"));
    let mut driver = lab.shell(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
    lab.json(&format!("testbed break {}", said.next().unwrap()));
    writeln!(driver.stdin.take().unwrap()).unwrap();
    assert_eq!(said.next().as_deref(), Some("ok"));
    assert!(driver.wait().unwrap().success());
}
