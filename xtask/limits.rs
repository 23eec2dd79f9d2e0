//! Input at and past the stated limits, under a cap on memory. It needs `prlimit`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use sublet_scenario::limits;

use crate::lab::Lab;
use crate::{Figures, Result};

/// On address space, of which the allocator and the threads reserve much that they never touch.
const CAP: u64 = 4 << 30;
const RECORDING: usize = limits::TRACE_BYTES as usize - 100;

struct Trial<'a> {
    lab: &'a Lab,
    peaks: Figures,
}

impl Trial<'_> {
    /// Writes parts between the two ends, for as long as they fit in so many bytes.
    fn fill(
        &self,
        file: &str,
        bytes: usize,
        [head, tail]: [&str; 2],
        part: impl Fn(u64) -> String,
    ) -> Result<()> {
        let mut out = BufWriter::new(File::create(self.lab.folder.path().join(file))?);
        let mut written = head.len() + tail.len();
        out.write_all(head.as_bytes())?;
        for part in (0..).map(part) {
            written += part.len();
            if written > bytes {
                break;
            }
            out.write_all(part.as_bytes())?;
        }
        Ok(out.write_all(tail.as_bytes()).and_then(|()| out.flush())?)
    }

    /// It must succeed or, if a `refusal` is given, say that.
    fn run(&mut self, name: &'static str, words: &str, refusal: Option<&str>) -> Result<()> {
        let mut command = self.lab.command(Path::new("prlimit"), &format!("--as={CAP}"));
        command.arg(self.lab.binary()).args(words.split(' ')).arg("--json");
        let ran = self.lab.try_run(command)?;
        eprintln!("{name}: {:.0} in {:.1} s", ran.peak_mb, ran.seconds);
        self.peaks.insert(name, ran.peak_mb);
        let said = format!("{}{}", ran.complaint, ran.result.get("error").unwrap_or_default());
        match refusal {
            None if ran.code == Some(0) => Ok(()),
            Some(limit) if ran.code == Some(2) && said.contains(limit) => Ok(()),
            _ => Err(format!("{name} ended with {:?}: {said}", ran.code).into()),
        }
    }
}

pub fn under_a_cap(lab: &Lab) -> Result<Figures> {
    let mut trial = Trial { lab, peaks: Figures::new() };
    let digit = |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes() % 10;
    let digits = String::from_iter((0..10_000).map(|row| format!("{}\n", digit(row))));
    trial.fill("in.csv", 57 << 20, ["", ""], |_| digits.clone())?;
    trial.run("fit_30_million_rows_mb", "fit --per-node 1 in.csv --step 1s", None)?;
    trial.fill("in.csv", RECORDING, ["", ""], |_| digits.clone())?;
    trial.run("fit_134_million_rows_mb", "fit --per-node 1 in.csv --step 1s", None)?;
    trial.run(
        "capacity_refused_mb",
        "capacity in.csv --revenue 5 --penalty 1 --cost 3 --max 9",
        Some("limit of"),
    )?;
    trial.fill("in.csv", RECORDING, ["time,load\n", ""], |row| {
        format!("{},{}\n", 30_000_000 - row, digit(row))
    })?;
    trial.run("fit_newest_first_mb", "fit --per-node 1 in.csv", None)?;
    trial.fill("in.csv", RECORDING, ["", ""], |_| "1,".repeat(1000))?;
    trial.run("fit_one_line_refused_mb", "fit --per-node 1 in.csv", Some("4 MiB"))?;
    trial.fill("in.csv", RECORDING + 100_000, ["", ""], |_| digits.clone())?;
    trial.run("fit_too_large_refused_mb", "fit --per-node 1 in.csv --step 1s", Some("256 MiB"))?;
    let ends = [r#"{"data":{"result":[{"metric":{},"values":[[1700000000,"0"]"#, "]}]}}"];
    trial.fill("in.json", RECORDING, ends, |row| {
        format!(r#",[{},"{}"]"#, 1_700_000_001 + row, digit(row))
    })?;
    trial.run("fit_prometheus_mb", "fit --per-node 1 in.json", None)?;
    let job = |row| {
        format!("{row} {} -1 {} 1 -1 -1 1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n", 10 * row, 101 + digit(row))
    };
    trial.fill("in.swf", RECORDING, ["", ""], job)?;
    trial.run("fit_swf_mb", "fit --per-node 1 in.swf", None)?;

    let workloads = limits::WORKLOADS / limits::SITES;
    let workloads = String::from_iter(
        (0..workloads).map(|one| format!("{{ name = 'w{one}', demand = 'd' }},")),
    );
    let site = |index| {
        format!(
            "[[site]]\nname = 's{index}'\nnodes = {}\nworkload = [{workloads}]\n",
            limits::NODES / limits::SITES
        )
    };
    let demand =
        "demand.d = { nodes = [199, 201], dwell = { exponential = 100 }, weights = [1, 1] }";
    lab.write(
        "sublet.toml",
        &format!("{demand}\n{}", String::from_iter((0..limits::SITES).map(site))),
    )?;
    trial.run("predict_largest_scenario_mb", "predict --max-events 1000000", None)?;
    trial.fill("sublet.toml", limits::SCENARIO_BYTES as usize, ["name = [", "]"], |_| {
        "[],".repeat(100)
    })?;
    trial.run("check_largest_file_refused_mb", "check", Some("1 to 1000"))?;
    Ok(trial.peaks)
}
