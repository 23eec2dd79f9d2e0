//! Runs the real binary in a folder of its own, on free loopback ports.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const SUBLET: &str = env!("CARGO_BIN_EXE_sublet");

/// Waits for a condition. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A line of `tests/releases`.
pub struct Release {
    pub version: &'static str,
    pub commit: &'static str,
}

/// Every release, oldest first.
pub fn releases() -> impl Iterator<Item = Release> {
    include_str!("releases").lines().map(|line| {
        let (version, commit) = line.split_once(' ').expect("a version and its commit");
        Release { version, commit }
    })
}

pub struct Lab(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub struct Daemon {
    pub child: Child,
    pub address: String,
    pub announced: Value,
    words: String,
}

impl Lab {
    /// With this as its `sublet.toml`.
    pub fn new(scenario: &str) -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        fs::create_dir(lab.path("tmp")).unwrap();
        lab.write("sublet.toml", scenario);
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `words` are split at spaces.
    pub fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command.env("TMPDIR", self.path("tmp")).env_remove("SUBLET_TLS").env_remove("SUBLET_LOG");
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        let output = self.command(SUBLET, words).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let ran = self.run(&format!("{words} --json"));
        assert_eq!(ran.code, Some(0), "{words}: {}{}", ran.out, ran.err);
        serde_json::from_str(&ran.out).unwrap()
    }

    /// Its log goes to `daemons.log`. `None` if it did not start.
    pub fn launch(&self, mut command: Command, words: &str) -> Option<Daemon> {
        let log = File::options().append(true).create(true).open(self.path("daemons.log"));
        let mut child = command.stdout(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let announced: Value =
            line.map_or(Value::Null, |line| serde_json::from_str(&line.unwrap()).unwrap());
        let address = announced["listen"].as_str().unwrap_or_default().to_owned();
        Some(Daemon { child, address, announced, words: words.to_owned() })
            .filter(|daemon| !daemon.address.is_empty())
    }

    fn serve_at(&self, words: &str, address: &str) -> Option<Daemon> {
        self.launch(
            self.command(SUBLET, &format!("serve {words} --listen {address} --json")),
            words,
        )
    }

    #[track_caller]
    pub fn serve(&self, words: &str) -> Daemon {
        let daemon = self.serve_at(words, "127.0.0.1:0");
        daemon.unwrap_or_else(|| panic!("{words}: {}", self.read("daemons.log")))
    }

    /// Its data folder has its name.
    #[track_caller]
    pub fn site(&self, name: &str, more: &str) -> Daemon {
        self.serve(&format!("site --name {name} --data {name} {more}"))
    }

    /// Kills it if it runs, and starts it on the same port and data.
    #[track_caller]
    pub fn restart(&self, daemon: &mut Daemon) {
        daemon.kill();
        eventually("the daemon starts again", || {
            let started = self.serve_at(&daemon.words, &daemon.address);
            let log = || self.read("daemons.log");
            assert!(started.is_some() || log().contains("the port of"), "{}", log());
            started.map(|started| *daemon = started).is_some()
        });
    }

    #[track_caller]
    pub fn status(&self, site: &Daemon) -> Value {
        self.json(&format!("status --site {}", site.address))
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

impl Daemon {
    pub fn kill(&mut self) {
        _ = self.child.kill();
        self.child.wait().unwrap();
    }

    /// The page that Prometheus would scrape.
    pub fn metrics(&self) -> String {
        fetch(self.announced["metrics"].as_str().unwrap(), "localhost", "/metrics")
    }

    /// Gives its exit code.
    pub fn stop(&mut self) -> Option<i32> {
        signal(&self.child, Signal::TERM);
        self.child.wait().unwrap().code()
    }
}

/// For one that listens nowhere.
impl From<Child> for Daemon {
    fn from(child: Child) -> Self {
        Self { child, address: String::new(), announced: Value::Null, words: String::new() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Takes a testbed down, however its test ends.
pub struct Standing<'a> {
    pub lab: &'a Lab,
    status: Value,
}

impl Lab {
    /// On free ports.
    #[track_caller]
    pub fn testbed(&self, more: &str) -> Standing<'_> {
        Standing { lab: self, status: self.json(&format!("testbed up --port 0 {more}")) }
    }
}

impl Standing<'_> {
    pub fn address(&self, service: &str) -> &str {
        let mut all = self.status["services"].as_array().unwrap().iter();
        all.find(|entry| entry["name"] == service).unwrap()["address"].as_str().unwrap()
    }

    pub fn project(&self) -> &str {
        self.status["project"].as_str().unwrap()
    }

    /// Runs a command against a site, as its operator.
    #[track_caller]
    pub fn tell(&self, site: &str, words: &str) -> Value {
        self.lab.json(&format!(
            "{words} --site {} --tls {}",
            self.address(site),
            self.status["tls"].as_str().unwrap()
        ))
    }

    #[track_caller]
    pub fn await_health(&self) {
        eventually("it is healthy", || self.lab.run("testbed status").code == Some(0));
    }

    /// The nodes that a site's workloads may use now.
    pub fn ready_nodes(&self, site: &str) -> Vec<String> {
        let all = self.tell(site, "assignments")["assignments"].as_array().unwrap().clone();
        all.iter()
            .filter(|held| held["ready"] == true)
            .map(|held| held["node"].as_str().unwrap().to_owned())
            .collect()
    }

    /// East must be able to borrow west's one node, and west to reclaim it, as in `CONTENDED`.
    pub fn check_that_a_cut_borrower_stops_first(&self) {
        self.tell("west", "demand mail 0");
        self.tell("east", "demand shop 1");
        eventually("east uses it", || self.ready_nodes("east") == ["west-1"]);
        self.lab.json("testbed break cut east");
        self.tell("west", "demand mail 1");
        eventually("west uses it", || self.ready_nodes("west") == ["west-1"]);
        let decision = |site: &str, action: &str| {
            let all = self.tell(site, "audit west-1")["decisions"].as_array().unwrap().clone();
            all.into_iter().find(|decision| decision["action"] == action).unwrap()
        };
        let (stopped, reused) = (decision("east", "return"), decision("west", "close"));
        assert!(stopped["reason"].as_str().unwrap().contains("did not answer"), "{stopped}");
        assert!(stopped["time"].as_str() < reused["time"].as_str(), "{stopped} {reused}");

        self.lab.json("testbed mend east");
        let seconds = |site: &str, field: &str| {
            self.tell(site, "accounts")["peers"][0][field].as_f64().unwrap()
        };
        eventually("the accounts agree", || {
            seconds("east", "borrowed_node_seconds") == seconds("west", "lent_node_seconds")
        });
        assert!(seconds("west", "lent_node_seconds") > 0.0);
    }
}

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        self.lab.run("testbed down");
    }
}

pub const CONTENDED: &str = "costs = { local_move = 0, remote_move = 0 }
policy = { lease = 2, reclaim = true }
daemon.grace = 3
[[site]]
name = 'east'
nodes = 0
workload = [{ name = 'shop' }]
[[site]]
name = 'west'
nodes = 1
workload = [{ name = 'mail', priority = 2 }]
";

/// The whole reply to an HTTP request.
pub fn fetch(address: &str, host: &str, path: &str) -> String {
    use std::io::{Read, Write};
    let (mut stream, mut reply) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}
