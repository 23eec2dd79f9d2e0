//! sublet beside other programs, which `.ci/run` installs.

mod clients;
mod containers;
mod editors;
mod kubernetes;
#[path = "../lab.rs"]
pub mod lab;
mod lending;
mod manual;
mod recordings;
mod releases;
mod slurm;
mod standby;

use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Daemon, Lab, SUBLET};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_project(path)).unwrap()
}

fn free_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port())
}

impl Lab {
    /// With the site of one of the folders in `deploy`, made quick.
    fn of_cluster(folder: &str) -> Self {
        let scenario = read(&format!("deploy/{folder}/site.toml")).replace("\"30s\"", "0.3");
        let lab = Self::new(&scenario.replace("[site.hooks]", "[site.hooks]\ncheck_every = 1"));
        for program in ["hook", "demand"] {
            std::os::unix::fs::symlink(
                in_project(&format!("deploy/{folder}/{program}")),
                lab.path(program),
            )
            .unwrap();
        }
        lab
    }

    /// Slurm's and Kubernetes' commands find only the lab's own clusters.
    fn shell(&self, line: &str) -> Command {
        let mut command = self.command("bash", "-ec");
        command
            .arg(line)
            .env("SLURM_CONF", self.path("slurm.conf"))
            .env("KUBECONFIG", self.path("kubeconfig"));
        command.env("HOME", self.path("")).env("SUBLET", SUBLET).env("PROJECT", in_project(""));
        command
    }

    fn succeeds(&self, line: &str) -> bool {
        self.shell(line).output().unwrap().status.success()
    }

    /// Gives what it printed.
    #[track_caller]
    fn sh(&self, line: &str) -> String {
        let output = self.shell(line).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{line}: {out}{err}");
        out.trim().to_owned()
    }

    fn background(&self, line: &str) -> Daemon {
        self.shell(&format!("exec {line} >>others.log 2>&1")).spawn().unwrap().into()
    }

    /// `setting` goes before the command, to give its hooks a variable.
    fn cluster_site(&self, setting: &str) -> Daemon {
        let line = format!(
            "{setting} exec $SUBLET serve site --name east --data east --listen 127.0.0.1:0 --json"
        );
        self.launch(self.shell(&line), "").unwrap_or_else(|| panic!("{}", self.read("daemons.log")))
    }

    /// Waits for each node's holder, or else its state, with `*` while it is being set up.
    #[track_caller]
    fn await_nodes(&self, site: &Daemon, expected: &str) {
        let describe = |assignment: &serde_json::Value| match assignment["holder"].as_str() {
            Some(holder) => {
                format!("{holder}{}", if assignment["ready"] == true { "" } else { "*" })
            }
            None => assignment["state"].as_str().unwrap().to_owned(),
        };
        let mut last = String::new();
        lab::eventually(&format!("the nodes are {expected}"), || {
            let now = self.status(site)["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(" ");
            if std::mem::replace(&mut last, now) != last {
                println!("{last}\n{}", self.read("daemons.log").lines().last().unwrap_or(""));
            }
            last == expected
        });
    }
}
