//! The product as users meet it: the real binary, real daemons and real hooks.

mod brokers;
mod crashes;
mod daemons;
mod dashboard;
mod formats;
mod grid;
mod history;
mod hooks;
mod jobs;
#[path = "../lab.rs"]
pub mod lab;
mod lifecycle;
mod limits;
mod market;
mod outages;
mod planning;
mod queue;
mod recovery;
mod security;
mod sizing;
mod snapshots;
mod storage;
mod studies;
mod testbed;
mod validation;

use lab::{Daemon, Lab, eventually};
use serde_json::Value;

/// East has one node and west two. Moves take no time. More keys for west may follow.
const PAIR: &str = "costs = { local_move = 0, remote_move = 0 }
[[site]]
name = 'east'
nodes = 1
workload = [{ name = 'shop', priority = 2 }]
[[site]]
name = 'west'
nodes = 2
workload = [{ name = 'mail' }]
";

/// A registry with east and west in it.
struct Pair {
    registry: Daemon,
    east: Daemon,
    west: Daemon,
}

impl Lab {
    /// `more` is for both sites. West has reported that it needs nothing.
    fn pair(&self, more: &str) -> Pair {
        let registry = self.serve("registry --lifetime 2s");
        let more = format!("--registry {} {more}", registry.address);
        let pair =
            Pair { east: self.site("east", &more), west: self.site("west", &more), registry };
        self.tell(&pair.west, "demand mail 0");
        pair
    }

    /// Runs a command against a site.
    #[track_caller]
    fn tell(&self, site: &Daemon, words: &str) -> Value {
        self.json(&format!("{words} --site {}", site.address))
    }

    /// Waits until the site can use this many borrowed nodes.
    #[track_caller]
    fn await_borrowed(&self, site: &Daemon, nodes: usize) {
        eventually("the nodes are borrowed", || {
            let leases = self.tell(site, "leases");
            column(&leases["leases"], "state") == vec!["active"; nodes]
        });
    }

    /// Checks the exit code, and that the message has each of these in it.
    #[track_caller]
    fn fails(&self, words: &str, code: i32, parts: &[&str]) {
        let ran = self.run(words);
        assert_eq!(ran.code, Some(code), "{words}: {ran:?}");
        for part in parts {
            assert!(ran.err.contains(part), "{words}: no `{part}` in {}", ran.err);
        }
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

async fn connect(daemon: &Daemon) -> tonic::transport::Channel {
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", daemon.address));
    endpoint.unwrap().connect().await.unwrap()
}
