//! Machines that move between two real clusters, by their sites' drivers and their agents.

mod brokered;
mod demand;
mod kubernetes;
mod outages;
mod slurm;
mod validation;

use crate::lab::{Daemon, Lab, eventually};

/// One that no other test has, so that its ports need not be free on 127.0.0.1.
fn loopback(host: u8) -> std::net::Ipv4Addr {
    let [.., high, low] = std::process::id().to_be_bytes();
    [127, high.clamp(1, 254), low, host].into()
}

impl Lab {
    /// Runs a line that ends in `$SUBLET serve`, and gives the daemon that it becomes.
    #[track_caller]
    fn daemon(&self, line: &str) -> Daemon {
        let started = self.launch(self.shell(&format!("exec {line} --json")), "");
        started.unwrap_or_else(|| panic!("{line}: {}", self.read("daemons.log")))
    }

    /// Gives the site of this workload another, `grid`, for brokers' jobs. `at` names that site as its operator.
    fn take_jobs(&self, workload: &str, at: &str) {
        let own = format!("workload = [{{ name = \"{workload}\" }}");
        let more = format!(
            "agreement = [{{ to = '*', kind = 'unlimited' }}]\n{own}, {{ name = 'grid', jobs = true }}"
        );
        self.write("sublet.toml", &self.read("sublet.toml").replacen(&own, &more, 1));
        self.json(&format!("reload {at}"));
    }

    #[track_caller]
    fn await_job(&self, id: &str, at: &str, state: &str) {
        self.await_output(
            &format!("$SUBLET job get --org cms {id} {at} --json | jq -r .job.state"),
            state,
        );
    }

    /// With the daemons' log in its failure.
    #[track_caller]
    fn await_output(&self, line: &str, expected: &str) {
        struct Last<'a>(&'a Lab, String);
        impl Drop for Last<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    println!("It printed: {}\n{}", self.1, self.0.read("daemons.log"));
                }
            }
        }
        let mut last = Last(self, String::new());
        eventually(&format!("`{line}` prints `{expected}`"), || {
            last.1 = self.sh(&format!("({line}) 2>&1 || true; sleep 0.05"));
            last.1 == expected
        });
    }
}
