//! Clients and checkers that are not sublet's own.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::lab::{Lab, eventually};
use crate::read;

#[test]
fn the_reference_has_a_working_line_for_each_call() {
    let lab = Lab::new(&read("scenarios/three-sites.toml"));
    let registry = lab.serve("registry");
    let registry_flag = format!("--registry {}", registry.address);
    let (site, broker) = (
        lab.site("west", &format!("--testbed {registry_flag}")),
        lab.serve(&format!("broker {registry_flag}")),
    );
    eventually("the broker has joined", || {
        lab.run(&format!("place --org a --cpus 1 --list 1 {registry_flag}")).code == Some(0)
    });
    let other = Lab::new(
        read("docs/sizing.md").split("```toml").nth(1).unwrap().split("```").next().unwrap(),
    );
    let sized = other.site("east", "");
    other.write("market.toml", &read("scenarios/market.toml"));
    let market = other.serve("market market.toml --data bank");
    // The made-up east is given an address of this test's own.
    let reference = read("docs/grpc-reference.md").replace("127.0.0.1:7101", &registry.address);
    let mut lines: Vec<&str> =
        reference.lines().filter(|line| line.starts_with("grpcurl")).collect();
    let variables = [
        ("SITE", &site.address),
        ("REGISTRY", &registry.address),
        ("BROKER", &broker.address),
        ("SIZED", &sized.address),
        ("MARKET", &market.address),
    ];
    // Those of an agent need a cluster, and are run in `lending`.
    for line in lines.iter().filter(|line| !line.contains("$AGENT")) {
        let output = lab.shell(line).envs(variables).output().unwrap();
        assert!(
            output.stdout.starts_with(b"{"),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    let calls = sublet_proto::FILES.iter().flat_map(|(_, text)| {
        text.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next())
    });
    for call in calls {
        let position = lines.iter().position(|line| line.ends_with(&format!("/{call}")));
        lines.swap_remove(position.unwrap_or_else(|| panic!("no line for {call}")));
    }
    let unknown = lab.sh(&format!(
        "! grpcurl -plaintext -d '{{\"workload\": \"x\"}}' {} sublet.v1.SiteService/SetDemand 2>&1",
        site.address
    ));
    assert!(unknown.contains("\"reason\": \"UNKNOWN_NAME\""), "{unknown}");
}

#[test]
fn the_python_client_places_jobs_and_fails_over() {
    let lab = Lab::new(&read("scenarios/three-sites.toml"));
    let testbed = lab.testbed("--processes");
    // West offers its CPUs a moment after it starts, and the news takes another to reach both.
    for broker in ["broker-1", "broker-2"] {
        let query = format!(
            "cd .sublet/sublet/certs/operator; grpcurl -cacert ca.pem -cert cert.pem -key key.pem -servername broker.sublet \
             -d '{{\"job\": {{\"consumer\": \"physics\", \"cpus\": 1}}}}' {} sublet.v1.BrokerService/Query",
            testbed.address(broker)
        );
        eventually("the broker offers west", || lab.sh(&query).contains("freeCpus"));
    }
    let line = format!(
        "PYTHONPATH=$PROJECT/proto python3 -B $PROJECT/deploy/python/place.py --registry {} --org physics --tls .sublet/sublet/certs/operator",
        testbed.address("registry")
    );
    let mut client = lab.shell(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut ids, mut answers) =
        (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
    let mut start = |id: &str| {
        writeln!(ids, "{id}").unwrap();
        answers.next().unwrap().unwrap().strip_prefix(&format!("{id} west ")).unwrap().to_owned()
    };
    let first = start("one");
    lab.json(&format!("testbed break kill {first}"));
    assert_ne!(start("two"), first);
    drop(ids);
    assert!(client.wait().unwrap().success());
    assert_eq!(
        testbed.tell("west", "agreement list physics")["sites"][0]["standings"][0]["used_cpus"],
        2
    );
}

#[test]
fn a_browser_shows_names_as_text_and_keeps_the_page_current() {
    let lab =
        Lab::new(&format!("name = '<img src=x onerror=alert(1)>'\n{}", crate::lab::CONTENDED));
    let testbed = lab.testbed("--processes");
    let line = format!(
        "python3 -B $PROJECT/tests/outside/browse.py http://{}",
        testbed.address("dashboard")
    );
    let mut browser =
        lab.shell(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut wanted, mut seen) =
        (browser.stdin.take().unwrap(), BufReader::new(browser.stdout.take().unwrap()).lines());
    let mut sees = |text: &str| {
        writeln!(wanted, "{text}").unwrap();
        assert_eq!(seen.next().unwrap().unwrap(), text);
    };
    sees("<img src=x onerror=alert(1)>");
    testbed.tell("west", "demand mail 0");
    testbed.tell("east", "demand shop 2");
    sees("west → east");
    sees("lacks 1 of 2");
    lab.json("testbed break kill dashboard");
    sees("The dashboard does not answer");
    drop(wanted);
    assert!(browser.wait().unwrap().success());
}

#[test]
fn a_dashboard_on_https_takes_only_a_readers_certificate() {
    let lab = Lab::new(crate::lab::CONTENDED);
    lab.json("certs dashboard reader reader/east org/cms");
    let registry = lab.serve("registry");
    let dashboard =
        lab.serve(&format!("dashboard --registry {} --https certs/dashboard", registry.address));
    let page = dashboard.address.replace("127.0.0.1", "https://localhost");
    let status = |role: Option<&str>| {
        let own = role
            .map(|role| format!("--cert certs/{role}/cert.pem --key certs/{role}/key.pem"))
            .unwrap_or_default();
        lab.sh(&format!("curl -s --noproxy '*' -o /dev/null -w %{{http_code}} --cacert certs/ca.pem {own} {page} || true"))
    };
    assert_eq!(
        [Some("reader"), Some("reader.east"), Some("org.cms"), None].map(status),
        ["200", "403", "403", "000"]
    );
    lab.json("certs --revoke reader");
    crate::lab::eventually("a revoked reader is refused", || status(Some("reader")) == "000");
}

#[test]
fn each_deployment_file_passes_its_own_checker() {
    let lab = Lab::new("");
    lab.sh("cd $PROJECT/proto; buf lint");
    lab.sh("cd $PROJECT/deploy/prometheus; promtool check rules alerts.yml; promtool test rules alerts.test.yml");
    assert_eq!(lab.sh("cp $PROJECT/deploy/systemd/* .; systemd-analyze verify ./sublet@east.service ./sublet-agent.service 2>&1"), "");
    lab.sh("cd $PROJECT/deploy; shellcheck --severity=warning up build-static */hook */demand ../.ci/* ../tests/formats/write");
}
