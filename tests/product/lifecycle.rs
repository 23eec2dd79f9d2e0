//! What a service manager sees of every daemon: exit codes, SIGHUP and health.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use tonic::Streaming;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::connect;
use crate::lab::{Daemon, Lab, SUBLET, eventually, signal};

const SCENARIO: &str = "market = { clear_every = '200ms', allowance_every = '200ms' }
site = [{ name = 'east', nodes = 1, workload = [{ name = 'shop' }] }]";
const SITE: &str = "site --name east --data east";
const MARKET: &str = "market --data bank";
const ANY_PORT: &str = "--listen 127.0.0.1:0";

/// The words after `serve` for each daemon that speaks gRPC, and its main service.
fn grpc_daemons(registry: &Daemon) -> [(String, &'static str); 4] {
    [
        ("registry".into(), "sublet.v1.RegistryService"),
        (SITE.into(), "sublet.v1.SiteService"),
        (format!("broker --registry {}", registry.address), "sublet.v1.BrokerService"),
        (MARKET.into(), "sublet.v1.MarketService"),
    ]
}

fn dashboard(registry: &Daemon) -> String {
    format!("dashboard --registry {}", registry.address)
}

fn supervisor(registry: &Daemon) -> String {
    format!("supervisor --registry {} --start true --retire true", registry.address)
}

/// A limit on the size of files stands in for a full disk, which takes root to make. With its signal
/// ignored, a write beyond the limit fails.
fn serve_with_file_limit(lab: &Lab, words: &str, blocks: &str) -> Command {
    let script =
        format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" serve {words} {ANY_PORT} --json");
    let mut command = lab.command("sh", "-c");
    command.args([&script, SUBLET]);
    command
}

struct HealthWatch(Streaming<HealthCheckResponse>);

impl HealthWatch {
    async fn start(daemon: &Daemon, service: &str) -> Self {
        let request = HealthCheckRequest { service: service.into() };
        let reply = HealthClient::new(connect(daemon).await).watch(request).await;
        let mut watch = Self(reply.unwrap().into_inner());
        assert_eq!(watch.next().await, Some(ServingStatus::Serving), "{service}");
        watch
    }

    /// `None` if the stream ends or breaks first.
    async fn next(&mut self) -> Option<ServingStatus> {
        let message = tokio::time::timeout(Duration::from_secs(90), self.0.message()).await;
        Some(message.expect("the watch hangs").ok()??.status())
    }
}

#[test]
fn a_port_in_use_is_not_bad_input() {
    let lab = Lab::new(SCENARIO);
    let (registry, socket) = (lab.serve("registry"), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = socket.local_addr().unwrap();
    for (words, _) in grpc_daemons(&registry) {
        lab.fails(&format!("serve {words} --listen {taken}"), 1, &["in use"]);
        lab.fails(&format!("serve {words} {ANY_PORT} --metrics {taken}"), 1, &["in use"]);
    }
    lab.fails(&format!("serve {} --listen {taken}", dashboard(&registry)), 1, &["in use"]);
}

#[test]
fn a_locked_data_folder_is_not_bad_input() {
    let lab = Lab::new(SCENARIO);
    for (words, folder) in [(SITE, "east"), (MARKET, "bank")] {
        let serve = format!("serve {words} {ANY_PORT}");
        let mut first = lab.serve(words);
        lab.fails(&serve, 1, &["the data folder is in use"]);
        assert_eq!(first.stop(), Some(0));

        let database = File::open(lab.path(folder).join("db")).unwrap();
        database.lock().unwrap();
        lab.fails(&serve, 1, &["the data folder is in use"]);
    }
}

#[test]
fn a_disk_with_no_room_is_not_bad_input() {
    let lab = Lab::new(SCENARIO);
    for words in [SITE, MARKET] {
        let output = serve_with_file_limit(&lab, words, "0").output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{words}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("too large"), "{output:?}");
        assert_eq!(lab.serve(words).stop(), Some(0), "{words}, once there is room");
    }
}

#[test]
fn a_disk_that_cannot_be_read_is_not_bad_input() {
    let lab = Lab::new(SCENARIO);
    let registry = lab.serve("registry");
    // Nothing is mapped at the start of a process's own memory, so to read there gives EIO.
    std::fs::create_dir(lab.path("certs")).unwrap();
    for name in ["failing.toml", "certs/ca.pem"] {
        std::os::unix::fs::symlink("/proc/self/mem", lab.path(name)).unwrap();
    }
    for words in [SITE, MARKET, &dashboard(&registry)] {
        lab.fails(&format!("serve {words} failing.toml {ANY_PORT}"), 1, &["failing.toml"]);
    }
    for words in [format!("registry {ANY_PORT}"), supervisor(&registry)] {
        lab.fails(&format!("serve {words} --tls certs"), 1, &["ca.pem"]);
    }
}

#[test]
fn a_driver_needs_certificates_and_a_workload() {
    let lab = Lab::new("site = [{ name = 'east', nodes = 1, driver.kind = 'slurm' }]");
    let serve = format!("serve site --name east --data east {ANY_PORT}");
    lab.fails(&serve, 2, &["give --tls"]);
    lab.fails(&format!("{serve} --observe-only"), 2, &["no workload"]);
}

#[test]
fn bad_input_still_exits_with_2() {
    let lab = Lab::new(SCENARIO);
    lab.write("broken.toml", "site = [");
    for daemon in ["site --name east", "market"] {
        for (mistake, message) in [
            ("--data data missing.toml", "missing.toml"),
            ("--data data broken.toml", "broken.toml"),
            ("--data data --tls missing", "ca.pem"),
            ("--data sublet.toml", "cannot be the data folder"),
            ("--data sublet.toml/data", "cannot be the data folder"),
            ("--data .", "has other files in it"),
        ] {
            lab.fails(&format!("serve {daemon} {ANY_PORT} {mistake}"), 2, &[message]);
        }
    }
}

#[test]
fn sighup_ends_no_daemon() {
    let lab = Lab::new(SCENARIO);
    let registry = lab.serve("registry");
    let listening = grpc_daemons(&registry).map(|(words, _)| words);
    let mut daemons: Vec<Daemon> = listening.iter().map(|words| lab.serve(words)).collect();
    daemons.push(lab.serve(&dashboard(&registry)));
    let log = File::options().append(true).open(lab.path("daemons.log")).unwrap();
    let mut command = lab.command(SUBLET, &format!("serve {} --min 2", supervisor(&registry)));
    daemons.push(command.stderr(log).spawn().unwrap().into());
    eventually("the supervisor acts", || lab.read("daemons.log").contains("sound brokers"));

    daemons.iter().for_each(|daemon| signal(&daemon.child, Signal::HUP));
    eventually("the site has reloaded, and each of the others has warned", || {
        let log = lab.read("daemons.log");
        log.contains("reloaded") && log.matches("only a site reloads").count() == daemons.len() - 1
    });
    for daemon in &mut daemons {
        assert_eq!(daemon.stop(), Some(0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn health_watchers_hear_that_a_daemon_stops() {
    let lab = Lab::new(SCENARIO);
    let registry = lab.serve("registry");
    for (words, service) in grpc_daemons(&registry) {
        let mut daemon = lab.serve(&words);
        let watches =
            [HealthWatch::start(&daemon, "").await, HealthWatch::start(&daemon, service).await];
        signal(&daemon.child, Signal::TERM);
        for mut watch in watches {
            assert_eq!(watch.next().await, Some(ServingStatus::NotServing), "{words}");
        }
        assert_eq!(daemon.child.wait().unwrap().code(), Some(0), "{words}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn health_watchers_hear_that_a_write_failed() {
    let lab = Lab::new(SCENARIO);
    for (words, change) in [(SITE, Some("demand shop 1")), (MARKET, None)] {
        let command = serve_with_file_limit(&lab, words, "unlimited");
        let mut daemon = lab.launch(command, words).unwrap();
        let mut watch = HealthWatch::start(&daemon, "").await;
        let no_room = Rlimit { current: Some(0), maximum: Some(0) };
        prlimit(Some(Pid::from_child(&daemon.child)), Resource::Fsize, no_room).unwrap();
        // A market writes by itself, when it renews its allowances.
        if let Some(change) = change {
            lab.fails(&format!("{change} --site {}", daemon.address), 1, &[]);
        }
        assert_eq!(watch.next().await, Some(ServingStatus::NotServing), "{words}");
        assert_eq!(daemon.child.wait().unwrap().code(), Some(1), "{words}");
    }
}
