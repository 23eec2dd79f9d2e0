//! A folder to work in, the programs that run there, and what they use.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Result;

pub struct Lab {
    pub folder: tempfile::TempDir,
    target: PathBuf,
}

/// Killed when it is dropped.
pub struct Server {
    pub child: Child,
    pub address: String,
}

pub struct Ran {
    pub result: Value,
    pub code: Option<i32>,
    pub complaint: String,
    pub seconds: f64,
    pub peak_mb: f64,
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn number(value: &Value) -> Result<f64> {
    Ok(value.as_f64().ok_or("a figure is missing from a result")?)
}

/// A field of the process's status, such as `VmRSS`.
pub fn megabytes(child: &Child, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    Some(
        status
            .lines()
            .find(|line| line.starts_with(field))?
            .split_whitespace()
            .nth(1)?
            .parse::<f64>()
            .ok()?
            / 1000.0,
    )
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| format!("{command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file)
}

pub fn build() -> Result<()> {
    cargo("build --quiet --release --bins --examples")
}

pub fn cargo(words: &str) -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo run` sets these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let starts = |start: &str| name.to_string_lossy().starts_with(start);
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].into_iter().any(starts) {
            cargo.env_remove(name);
        }
    }
    succeed(cargo.args(words.split(' ')).current_dir(source("")))
}

impl Lab {
    pub fn new() -> Result<Self> {
        let target = std::env::current_exe()?
            .ancestors()
            .nth(3)
            .ok_or("run this with `cargo xtask`")?
            .to_owned();
        // Not in /tmp, which may be in memory, where nothing is durable.
        Ok(Self { folder: tempfile::tempdir_in(&target)?, target })
    }

    pub fn command(&self, program: &Path, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.folder).stdout(Stdio::piped());
        command
    }

    pub fn binary(&self) -> PathBuf {
        self.target.join("release/sublet")
    }

    pub fn sublet(&self, words: &str) -> Command {
        self.command(&self.binary(), &format!("{words} --json"))
    }

    pub fn write(&self, file: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.folder.path().join(file), text)?)
    }

    pub fn python(&self, script: &str, words: &str) -> Result<Command> {
        let home = self.target.join("peers/python");
        let packages = "stormpy==2.0.* simpy accasim==1.1.3";
        if std::fs::read_to_string(home.join("installed")).ok().as_deref() != Some(packages) {
            succeed(Command::new("python3").args(["-m", "venv"]).arg(&home))?;
            succeed(
                Command::new(home.join("bin/pip"))
                    .args(["install", "--quiet"])
                    .args(packages.split(' ')),
            )?;
            std::fs::write(home.join("installed"), packages)?;
        }
        let mut command = self.command(&home.join("bin/python"), "");
        command.arg(source(script)).args(words.split_whitespace());
        Ok(command)
    }

    pub fn etcd(&self) -> Result<PathBuf> {
        let home = self.target.join("peers/conda");
        if !home.join("bin/etcd").exists() {
            succeed(
                Command::new("micromamba")
                    .args(["create", "-y", "-q", "-c", "conda-forge", "etcd", "-p"])
                    .arg(&home),
            )?;
        }
        Ok(home.join("bin/etcd"))
    }

    /// Runs a program that prints JSON.
    pub fn run(&self, command: Command) -> Result<Ran> {
        let what = format!("{command:?}");
        let ran = self.try_run(command)?;
        if ran.result.is_null() {
            Err(format!("{what} gave no result: {}", ran.complaint).into())
        } else {
            Ok(ran)
        }
    }

    /// Likewise for one that may refuse.
    pub fn try_run(&self, mut command: Command) -> Result<Ran> {
        let complaint = tempfile::NamedTempFile::new_in(&self.folder)?;
        let (file, began, mut peak_mb) =
            (tempfile::NamedTempFile::new_in(&self.folder)?, Instant::now(), 0.0);
        let mut child = command.stdout(file.reopen()?).stderr(complaint.reopen()?).spawn()?;
        while child.try_wait()?.is_none() {
            peak_mb = megabytes(&child, "VmHWM").unwrap_or(peak_mb);
            std::thread::sleep(Duration::from_millis(1));
        }
        let (seconds, result) =
            (began.elapsed().as_secs_f64(), serde_json::from_slice(&std::fs::read(&file)?));
        Ok(Ran {
            result: result.unwrap_or_default(),
            code: child.wait()?.code(),
            complaint: std::fs::read_to_string(&complaint)?,
            seconds,
            peak_mb,
        })
    }

    /// Starts a program whose first line says where it listens.
    pub fn start(&self, mut command: Command) -> Result<Server> {
        let (mut server, mut line) =
            (Server { child: command.spawn()?, address: String::new() }, String::new());
        BufReader::new(server.child.stdout.as_mut().ok_or("it has no output")?)
            .read_line(&mut line)?;
        server.address = serde_json::from_str::<Value>(&line)?["listen"]
            .as_str()
            .ok_or("it names no address")?
            .to_owned();
        Ok(server)
    }

    pub fn serve(&self, words: &str) -> Result<Server> {
        self.start(self.sublet(&format!("serve {words} --listen 127.0.0.1:0 --log error")))
    }
}
