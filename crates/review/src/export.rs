//! A history as files: a scenario, its recordings, and what was held.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use sublet_proto::v1::EndedJob;
use sublet_scenario::is_name;
use sublet_studies::Source;
use toml::{Table, Value};

use crate::history::{SiteHistory, Steps, summed};
use crate::merge::{merged, table, tables};
use crate::{Error, History, Span, length, written};

const SCENARIO: &str = "sublet.toml";
/// By this line, a later export knows that it may replace the file.
const HEADING: &str =
    "# Written by `sublet export`, which replaces this file while this line is its first.";
/// Jobs stand for a workload's demand only if they took this share of what it held. Services never end.
const OF_HOLDINGS: f64 = 0.5;

/// The stretches, put end to end in model time, from the second in which the period began.
struct Export<'a> {
    history: &'a History,
    stretches: &'a [Span],
    files: Vec<(String, String)>,
    demands: Table,
    /// How the sites' files schedule their workloads' jobs.
    queues: Table,
}

fn name_of(table: &Table) -> Result<String, Error> {
    let name = table.get("name").and_then(Value::as_str).filter(|name| is_name(name));
    name.map(str::to_owned)
        .ok_or_else(|| Error::failed("a site's scenario has a table with no sound name"))
}

fn entries<const N: usize>(pairs: [(&str, Value); N]) -> Table {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Text from a cluster, which must stay in its cell and be no formula.
fn plain(text: &str) -> String {
    let kept = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c), "_");
    kept.trim_start_matches('-').to_owned()
}

impl Export<'_> {
    /// In model microseconds since 1970, for one that is this long into the stretches.
    fn instant(&self, elapsed: u64) -> u64 {
        self.history.span[0] / 1_000_000 * 1_000_000
            + (elapsed as f64 * self.history.speedup) as u64
    }

    fn end(&self) -> u64 {
        self.instant(self.stretches.iter().copied().map(length).sum())
    }

    fn add_recording(&mut self, name: &str, steps: &Steps) {
        let (mut text, mut elapsed, mut rows) = ("time,nodes\n".to_owned(), 0, Vec::new());
        for &[from, to] in self.stretches {
            let [first, last] =
                [from + 1, to].map(|instant| steps.partition_point(|(time, _)| *time < instant));
            let opening = (from, steps[..first].last().map_or(0, |(_, nodes)| *nodes));
            for (time, nodes) in [opening].iter().chain(&steps[first..last.max(first)]) {
                let time = self.instant(elapsed + time.saturating_sub(from));
                rows.pop_if(|(earlier, _)| *earlier == time);
                rows.push((time, *nodes));
            }
            elapsed += to - from;
        }
        rows.pop_if(|(time, _)| *time == self.end());
        rows.push((self.end(), rows.last().map_or(0, |(_, nodes)| *nodes)));
        for (time, nodes) in rows {
            _ = writeln!(text, "{}.{:06},{nodes}", time / 1_000_000, time % 1_000_000);
        }
        let file = format!("{}.csv", name.replace('/', "."));
        let keys = entries([
            ("trace", file.clone().into()),
            ("per_node", 1.into()),
            ("time_format", "seconds".into()),
        ]);
        self.demands.insert(name.into(), keys.into());
        self.files.push((file, text));
    }

    /// As `sacct` would print them. Gives the file's name.
    fn add_log(&mut self, name: &str, jobs: &[&EndedJob]) -> String {
        let (mut text, speedup) = (
            "JobID|User|Partition|Submit|Start|End|TimelimitRaw|AllocCPUS\n".to_owned(),
            self.history.speedup,
        );
        for job in jobs {
            let [submitted, started, ended] =
                [job.submitted, job.started, job.ended].map(|second| {
                    self.instant(
                        second
                            .saturating_sub(self.history.span[0] / 1_000_000)
                            .saturating_mul(1_000_000),
                    ) / 1_000_000
                });
            let (id, partition, minutes) = (
                plain(&job.id),
                plain(&job.partition),
                (job.time_limit as f64 * speedup / 60.0).ceil(),
            );
            _ = writeln!(
                text,
                "{id}|{}|{partition}|{submitted}|{started}|{ended}|{minutes}|{}",
                job.user, job.cpus
            );
        }
        self.files.push_mut((format!("{}.jobs.txt", name.replace('/', ".")), text)).0.clone()
    }

    /// Gives the name of its demand.
    fn add_workload(&mut self, site: &SiteHistory, workload: &str) -> String {
        let name = format!("{}/{workload}", site.about.site);
        self.add_recording(&name, site.demand.get(workload).unwrap_or(&Vec::new()));
        let jobs =
            Vec::from_iter(site.jobs.get(workload).into_iter().flat_map(|jobs| jobs.values()));
        let Some(node_cpus) = jobs.last().map(|job| job.node_cpus.max(1)) else { return name };
        let file = self.add_log(&name, &jobs);
        let taken: f64 = jobs
            .iter()
            .map(|job| f64::from(job.cpus.div_ceil(node_cpus)) * (job.ended - job.started) as f64)
            .sum();
        let sums =
            summed(&site.parts, self.history.span).workloads.remove(workload).unwrap_or_default();
        if taken * self.history.speedup
            >= OF_HOLDINGS * (sums.demand_node_seconds - sums.short_node_seconds)
        {
            let mut keys = entries([
                ("trace", file.into()),
                ("per_node", node_cpus.into()),
                ("scheduler", "easy".into()),
            ]);
            keys.extend(
                self.queues.get(&name).and_then(Value::as_table).cloned().unwrap_or_default(),
            );
            // A scenario may name only partitions that its log has.
            if let Some(allowed) =
                keys.get_mut("guest_jobs").and_then(|guests| guests.get_mut("partitions"))
                && allowed.as_str() != Some("all")
            {
                let mut names =
                    allowed.as_array().cloned().unwrap_or_else(|| vec![allowed.clone()]);
                names.retain(|name| {
                    jobs.iter().any(|job| name.as_str() == Some(&plain(&job.partition)))
                });
                *allowed = names.into();
            }
            self.demands.insert(name.clone(), keys.into());
        }
        name
    }

    fn add_outages(&mut self, site: &SiteHistory, name: &str, pool: &mut Table) {
        // Until a site has joined, nobody can have its nodes.
        let absent = (site.about.from_micros > self.history.span[0])
            .then_some((0, sublet_scenario::limits::POOL_NODES as u32));
        let steps: &Steps =
            &absent.into_iter().chain(site.down.get(name).into_iter().flatten().copied()).collect();
        if steps.iter().any(|(_, nodes)| *nodes > 0) {
            let name = format!("{}/{name}/down", site.about.site);
            self.add_recording(&name, steps);
            pool.insert("down".into(), name.into());
        }
    }

    fn add_site(&mut self, history: &SiteHistory, site: &mut Table) -> Result<(), Error> {
        if name_of(site)? != history.about.site {
            return Err(Error::failed("a site has given another's scenario"));
        }
        if site.contains_key("nodes") || site.contains_key("elastic") {
            self.add_outages(history, "default", site);
        }
        for pool in tables(site, "pool") {
            self.add_outages(history, &name_of(pool)?, pool);
        }
        for workload in tables(site, "workload") {
            let demand = self.add_workload(history, &name_of(workload)?);
            workload.insert("demand".into(), demand.into());
        }
        Ok(())
    }
}

impl History {
    /// Each with its name.
    fn files(&self, stretches: &[Span]) -> Result<Vec<(String, String)>, Error> {
        let (mut scenario, _) = merged(self)?;
        let queues = table(&mut scenario, "demand").map(std::mem::take).unwrap_or_default();
        let mut export =
            Export { history: self, stretches, files: Vec::new(), demands: Table::new(), queues };
        for (site, history) in tables(&mut scenario, "site").zip(&self.sites) {
            export.add_site(history, site)?;
        }
        let [from, to] = [export.instant(0), export.end()].map(|instant| {
            Value::from(
                jiff::Timestamp::from_microsecond(instant as i64).unwrap_or_default().to_string(),
            )
        });
        if export.demands.values().any(|demand| demand.get("scheduler").is_some()) {
            scenario.remove("finish_moves");
        }
        scenario.extend(entries([
            ("period", entries([("from", from), ("to", to)]).into()),
            ("demand", export.demands.into()),
        ]));
        export.files.insert(0, (SCENARIO.into(), format!("{HEADING}\n\n{scenario}")));
        Ok(export.files)
    }

    /// Means over each part of the history.
    fn holdings(&self) -> String {
        let mut text = "from,seconds,site,workload,demand,short,borrowed,on_its_nodes\n".to_owned();
        for (site, part) in self
            .sites
            .iter()
            .flat_map(|site| site.parts.iter().map(|part| (&site.about.site, part)))
        {
            let (from, mean) =
                (written(part.from_micros), |sum: f64| format!("{:.4}", sum / part.seconds));
            let own =
                part.workloads.iter().map(|(name, sums)| (format!("{site}/{name}"), Some(sums)));
            let guests = part
                .holders
                .keys()
                .filter(|holder| !holder.starts_with(&format!("{site}/")))
                .map(|holder| (holder.clone(), None));
            for (name, sums) in own.chain(guests).filter(|(name, _)| name.split('/').all(is_name)) {
                let needs = sums.map(|it| {
                    [it.demand_node_seconds, it.short_node_seconds, it.borrowed_node_seconds]
                        .map(mean)
                });
                let held = mean(part.holders.get(&name).map_or(0.0, |held| held.node_seconds));
                _ = writeln!(
                    text,
                    "{from},{:.3},{site},{name},{},{held}",
                    part.seconds,
                    needs.unwrap_or_default().join(",")
                );
            }
        }
        text
    }

    /// Gives the files that it wrote. It replaces no scenario but that of an earlier export.
    pub fn export(&self, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let scenario = folder.join(SCENARIO);
        if scenario.exists()
            && !std::fs::read_to_string(&scenario).is_ok_and(|text| text.starts_with(HEADING))
        {
            return Err(Error::Input(format!(
                "{} exists, and is not from an export; name another folder",
                scenario.display()
            )));
        }
        let files = self
            .files(&self.stretches)?
            .into_iter()
            .chain([("holdings.csv".into(), self.holdings())]);
        write(folder, files)
    }

    /// The scenario of these stretches, for as long as the folder is kept.
    pub(crate) fn source(&self, stretches: &[Span]) -> Result<(Source, tempfile::TempDir), Error> {
        let folder = tempfile::tempdir().map_err(Error::failed)?;
        write(folder.path(), self.files(stretches)?.into_iter())?;
        let file = folder.path().join(SCENARIO);
        Ok((
            Source { file, settings: Vec::new(), from: None, to: None, shelf: Default::default() },
            folder,
        ))
    }
}

fn write(
    folder: &Path,
    files: impl Iterator<Item = (String, String)>,
) -> Result<Vec<PathBuf>, Error> {
    let one = |(name, text): (String, String)| {
        let path = folder.join(name);
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text));
        written
            .map_err(|error| {
                Error::Input(format!("{}: cannot be written: {error}", path.display()))
            })
            .map(|()| path)
    };
    files.map(one).collect()
}
