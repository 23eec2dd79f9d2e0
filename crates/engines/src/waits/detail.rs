//! What reports show of a replay of jobs, beyond its figures.
#![expect(missing_docs, reason = "it is not offered")]

use std::collections::BTreeMap;

use sublet_batch::{Job, NodeId};
use sublet_scenario::units::seconds;

use super::Played;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobDetail {
    /// The seconds of each slice of `lending`.
    pub slice: f64,
    /// By the places of a lender and a borrower: the nodes lent on average, slice by slice.
    pub lending: BTreeMap<(usize, usize), Vec<f64>>,
    /// By the place of a lender, the rent that it earns in a second.
    pub rent: BTreeMap<usize, f64>,
    /// Empty unless they were asked for.
    pub rows: Vec<JobRow>,
}

/// A run of a job, or a job that was left out.
#[derive(Debug, Clone, PartialEq)]
pub struct JobRow {
    /// As `site/workload`.
    pub workload: String,
    pub job: String,
    pub submit: f64,
    pub cpus: u32,
    /// Its start and its end. `None` if it is too large.
    pub ran: Option<[f64; 2]>,
    /// Each as its name, with its CPUs.
    pub nodes: Vec<(String, u32)>,
    pub is_killed: bool,
    /// For one that is too large: whether the nodes that its site may borrow could run it.
    pub fits_shared: bool,
}

impl Played<'_> {
    /// Runs come first, in order of their start.
    pub fn rows(&self) -> Vec<JobRow> {
        let (jobs, layout) = (self.jobs, &self.jobs.layout);
        let workload = format!("{}/{}", layout.scenario.sites[jobs.home].name, jobs.workload.name);
        let row = |job: &Job| JobRow {
            workload: workload.clone(),
            job: jobs.log.id(jobs.logged(job)).to_owned(),
            submit: seconds(job.submitted),
            cpus: job.cpus,
            ran: None,
            nodes: Vec::new(),
            is_killed: false,
            fits_shared: false,
        };
        // Two sites may give their nodes the same names.
        let name = |node: NodeId| {
            let (own, site) = (layout.name(node), layout.site_of(node));
            let is_taken =
                (0..layout.sites()).any(|other| other != site && layout.find(other, own).is_some());
            if is_taken {
                format!("{}/{own}", layout.scenario.sites[site].name)
            } else {
                own.to_owned()
            }
        };
        let (mut runs, mut names) = (Vec::from_iter(&self.record.runs), BTreeMap::new());
        runs.sort_by_key(|run| (run.start, run.job));
        let runs = runs.into_iter().map(|run| JobRow {
            ran: Some([run.start, run.end].map(seconds)),
            nodes: run
                .nodes
                .iter()
                .map(|(node, cpus)| {
                    (names.entry(*node).or_insert_with(|| name(*node)).clone(), *cpus)
                })
                .collect(),
            is_killed: run.is_killed,
            ..row(&jobs.all[run.job as usize])
        });
        runs.chain(
            jobs.too_large.iter().map(|it| JobRow { fits_shared: it.fits_shared, ..row(&it.job) }),
        )
        .collect()
    }
}
