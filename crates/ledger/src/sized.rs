//! Workloads that size themselves: their reports in, and their demand and their tasks' nodes out.
//!
//! Only a report that is whole, sound and new moves anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sublet_scenario::{Quorum, limits, quote};
use sublet_sizing::{Controller, Held, Mapping, Times};

use crate::pool::Workload;
use crate::{Decision, Key, Ledger, Name, Rejection};

/// What is stored of a workload's reports.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reports {
    /// The number of the latest period or step.
    last: Option<u64>,
    controller: Controller,
}

#[derive(Debug, Clone)]
pub struct QueueReport {
    pub period: Option<u64>,
    pub arrivals: Option<f64>,
    pub waiting: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct StepReport {
    pub step: Option<u64>,
    /// Seconds by task.
    pub compute: BTreeMap<String, f64>,
    /// Seconds by the two tasks of a link.
    pub communicate: Vec<([String; 2], f64)>,
}

fn bad(field: &'static str, fault: String) -> Rejection {
    Rejection::BadReport { field, fault }
}

fn numbered(field: &'static str, number: Option<u64>) -> Result<u64, Rejection> {
    number.ok_or_else(|| {
        bad(field, "it is missing; number the reports, so that a repeat is known".into())
    })
}

fn jobs(field: &'static str, count: Option<f64>) -> Result<u64, Rejection> {
    match count {
        Some(count) if count.fract() == 0.0 && (0.0..=limits::JOBS as f64).contains(&count) => {
            Ok(count as u64)
        }
        Some(count) => Err(bad(
            field,
            format!("{count} is not a whole number of jobs from 0 to {}", limits::JOBS),
        )),
        None => Err(bad(field, "it is missing; send 0 if there are none".into())),
    }
}

fn times(quorum: &Quorum, report: &StepReport) -> Result<Times, Rejection> {
    let seconds = |field, of: String, time: Option<f64>| match time {
        Some(time) if time > 0.0 && time <= limits::LONGEST_TIME => Ok(time),
        Some(time) => Err(bad(field, format!("{time} for {of} is not a time above zero"))),
        None => Err(bad(field, format!("the time of {of} is missing"))),
    };
    let mut named =
        report.compute.keys().chain(report.communicate.iter().flat_map(|(ends, _)| ends));
    if let Some(name) = named.find(|name| !quorum.tasks.contains(name)) {
        return Err(bad("compute_seconds", format!("the workload has no task {}", quote(name))));
    }
    let told: BTreeMap<[&String; 2], f64> = report
        .communicate
        .iter()
        .flat_map(|([a, b], time)| [([a, b], *time), ([b, a], *time)])
        .collect();
    let compute = quorum.tasks.iter().map(|task| {
        seconds("compute_seconds", format!("task {task}"), report.compute.get(task).copied())
    });
    let links = quorum.links.iter().map(|ends| ends.map(|at| &quorum.tasks[at]));
    let communicate = links.map(|[a, b]| {
        seconds("links", format!("the link from {a} to {b}"), told.get(&[a, b]).copied())
    });
    let times = Times {
        compute: compute.collect::<Result<_, _>>()?,
        communicate: communicate.collect::<Result<_, _>>()?,
    };
    match report.communicate.len() == quorum.links.len() {
        true => Ok(times),
        false => Err(bad(
            "links",
            format!(
                "the workload has {} links; report each once, and no other",
                quorum.links.len()
            ),
        )),
    }
}

impl Reports {
    /// False for a repeat, which is answered and changes nothing.
    fn is_new(&self, number: u64) -> Result<bool, Rejection> {
        match self.last {
            Some(last) if number < last => Err(Rejection::LateReport { number, last }),
            last => Ok(last != Some(number)),
        }
    }
}

impl Workload {
    pub fn quorum(&self) -> Option<&Quorum> {
        self.spec.as_ref()?.quorum.as_ref()
    }

    /// The nodes of one owner that it will not take.
    pub fn avoided(&self, owner: &str) -> Vec<Name> {
        self.mapping
            .avoided()
            .filter_map(|it| it.strip_prefix(owner)?.strip_prefix('/'))
            .map(Name::from)
            .collect()
    }
}

impl Ledger {
    pub(crate) fn report_queue(
        &mut self,
        name: &Name,
        report: &QueueReport,
    ) -> Result<(), Rejection> {
        let Some(workload) = self.workloads.get_mut(name) else { return Ok(()) };
        let terms =
            workload.spec.as_ref().and_then(|it| it.queue).ok_or(Rejection::NotSized("queue"))?;
        let (arrivals, waiting, reports) = (
            jobs("arrivals", report.arrivals)?,
            jobs("waiting", report.waiting)?,
            &mut workload.demand.reports,
        );
        let period = numbered("period", report.period)?;
        if reports.is_new(period)? {
            reports.last = Some(period);
            let nodes = reports.controller.decide(&terms, arrivals, waiting);
            workload.last_sizing = Some(format!(
                "in its latest period {arrivals} jobs came and {waiting} waited, so it asked for {nodes} nodes"
            ));
            self.store(Key::Demand(name.clone()));
            self.set_demand(name, nodes);
        }
        Ok(())
    }

    pub(crate) fn report_step(
        &mut self,
        name: &Name,
        report: &StepReport,
    ) -> Result<(), Rejection> {
        let held = self.held_nodes(&self.workloads[name]);
        let Some(workload) = self.workloads.get_mut(name) else { return Ok(()) };
        let spec = workload.spec.clone();
        let quorum =
            spec.as_ref().and_then(|it| it.quorum.as_ref()).ok_or(Rejection::NotSized("quorum"))?;
        let (times, step) = (times(quorum, report)?, numbered("step", report.step)?);
        if workload.mapping.placement().is_none() {
            return Err(Rejection::Unplaced);
        } else if !workload.demand.reports.is_new(step)? {
            return Ok(());
        }
        workload.demand.reports.last = Some(step);
        let before = (workload.mapping.moves, workload.mapping.demand());
        let left = workload.mapping.step(quorum, &times, &held);
        let (demand, has_news) = (
            workload.mapping.demand(),
            before != (workload.mapping.moves, workload.mapping.demand()),
        );
        if has_news {
            let reason = workload.mapping.explain(quorum).join("; ");
            self.log(Decision::new("reconfigure", reason).workload(&self.site.name, name));
            self.store_tasks(name);
        }
        self.set_demand(name, demand);
        self.give_up(&left);
        Ok(())
    }

    fn give_up(&mut self, nodes: &[String]) {
        for (owner, node) in nodes.iter().filter_map(|it| it.split_once('/')) {
            let lease = self
                .borrowed
                .values()
                .find(|it| it.leaving.is_none() && (&*it.lender, &*it.node) == (owner, node));
            match lease.map(|it| it.id()) {
                Some(id) => self.leave(&id, "no task runs on it"),
                None => self.vacate(&node.into(), "no task runs on it"),
            }
        }
    }

    /// A report of demand starts a quorum's job, or with 0 ends it. With 0 it also starts a queue's numbers afresh.
    pub(crate) fn restart_sizing(&mut self, name: &Name, nodes: u32) -> u32 {
        let Some(workload) = self.workloads.get_mut(name) else { return nodes };
        if nodes == 0 {
            (workload.demand.reports, workload.last_sizing) = Default::default();
            workload.mapping = workload.quorum().map(Mapping::new).unwrap_or_default();
        }
        let demand =
            workload.quorum().filter(|_| nodes > 0).map_or(nodes, |_| workload.mapping.demand());
        self.store_tasks(name);
        demand
    }

    fn held_nodes(&self, workload: &Workload) -> Vec<Held> {
        let home = workload.home_nodes.iter().map(|(_, node)| Held {
            node: format!("{}/{node}", self.site.name),
            is_home: true,
            ready: self.nodes[node].ready,
        });
        let leases = workload
            .leases
            .iter()
            .map(|(_, lender, token)| &self.borrowed[&(lender.clone(), *token)]);
        home.chain(leases.map(|it| Held {
            node: format!("{}/{}", it.lender, it.node),
            is_home: false,
            ready: it.is_usable(self.now),
        }))
        .collect()
    }

    /// Keeps each quorum's tasks on nodes that it holds.
    pub(crate) fn follow_quorums(&mut self) {
        for name in self.quorums.clone() {
            let held = self.held_nodes(&self.workloads[&name]);
            let Some(workload) =
                self.workloads.get_mut(&name).filter(|it| it.demand.nodes > Some(0))
            else {
                continue;
            };
            let (spec, before) = (workload.spec.clone(), workload.mapping.nodes.clone());
            spec.iter()
                .flat_map(|it| &it.quorum)
                .for_each(|quorum| workload.mapping.follow(quorum, &held));
            let (demand, is_stale) = (
                workload.mapping.demand(),
                workload.demand.nodes != Some(workload.mapping.demand()),
            );
            let unused = workload.mapping.unused(&held);
            if workload.mapping.nodes != before {
                self.store_tasks(&name);
            }
            if is_stale {
                self.set_demand(&name, demand);
                self.give_up(&unused);
                self.settle();
            }
        }
    }

    fn store_tasks(&mut self, name: &Name) {
        (0..self.workloads[name].mapping.nodes.len())
            .for_each(|task| self.store(Key::Task(name.clone(), task)));
    }

    /// What a workload that sizes itself last decided, and what it waits for.
    pub fn sizing_notes(&self, workload: &str) -> Vec<String> {
        let Some(workload) = self.workloads.get(workload).filter(|it| it.demand.nodes > Some(0))
        else {
            return Vec::new();
        };
        let spec = workload.spec.as_deref();
        let usual = spec.and_then(|it| {
            it.queue.map(|it| it.period).or(it.quorum.as_ref().map(|it| 10.0 * it.compute))
        });
        let silent = workload
            .demand
            .reported
            .map(|then| crate::seconds(self.now - then) * self.site.speedup);
        let overdue =
            silent.zip(usual).filter(|(silent, usual)| *silent > 2.0 * usual).map(|(silent, _)| {
                format!(
                    "no report has come for {}, so its demand stays as it is",
                    sublet_scenario::format_seconds(silent.round())
                )
            });
        let moves =
            workload.quorum().map(|quorum| workload.mapping.explain(quorum)).unwrap_or_default();
        moves.into_iter().chain(workload.last_sizing.clone()).chain(overdue).collect()
    }
}
