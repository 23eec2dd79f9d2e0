//! Workloads that size themselves, with their work emulated.

use sublet_policy::Seed;
use sublet_sizing::{Backlog, Controller, Job, Mapping, Period, Step};

use super::nodes::Nodes;
use super::{Micros, micros};
use crate::federation::Workload;

/// What such a workload has done.
#[derive(Debug, Clone, Default, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Work {
    pub periods: Vec<Period>,
    pub steps: Vec<Step>,
}

/// What a tick has finished.
pub(super) enum Done {
    Period(Period),
    /// And whether a task was then moved.
    Step(Step, bool),
}

pub(super) enum SelfSizing {
    Queue { backlog: Backlog, controller: Controller, open: Option<u64> },
    Quorum { job: Job, mapping: Mapping },
}

/// The outcome of a tick.
pub(super) struct Ticked {
    pub demand: u32,
    /// Sites and nodes.
    pub leave: Vec<(usize, usize)>,
    pub done: Option<Done>,
}

impl SelfSizing {
    pub fn new(workload: &Workload<'_>, seed: Seed) -> Option<Self> {
        let queue = workload.spec.queue.map(|queue| Self::Queue {
            backlog: Backlog::new(queue),
            controller: Controller::default(),
            open: None,
        });
        let job = || Job::new(seed, workload.facts().site, workload.name);
        queue.or_else(|| {
            workload
                .spec
                .quorum
                .as_ref()
                .map(|quorum| Self::Quorum { job: job(), mapping: Mapping::new(quorum) })
        })
    }

    /// A period is judged at its end, by the nodes that are held then.
    pub fn tick(
        &mut self,
        index: usize,
        workload: &Workload<'_>,
        jobs: u64,
        nodes: &mut Nodes<'_>,
        now: Micros,
    ) -> Option<Ticked> {
        match self {
            Self::Queue { backlog, controller, open } => {
                let done = open
                    .replace(jobs)
                    .map(|jobs| Done::Period(backlog.run(jobs, nodes.held(index).count() as u32)));
                Some(Ticked {
                    demand: controller.decide(
                        workload.spec.queue.as_ref()?,
                        jobs,
                        backlog.waiting + jobs,
                    ),
                    leave: Vec::new(),
                    done,
                })
            }
            Self::Quorum { job, mapping } => {
                let quorum = workload.spec.quorum.as_ref()?;
                let (step, moves) = (job.tick(quorum), mapping.moves);
                if job.is_running() {
                    return None;
                }
                let is_ready = |site: usize, since: Micros| {
                    since + micros(workload.spec.costs.move_time(site != workload.home, false))
                        <= now
                };
                let (places, held): (Vec<_>, Vec<_>) = nodes
                    .held(index)
                    .map(|(site, node, since)| {
                        (
                            (site, node),
                            sublet_sizing::Held {
                                node: nodes.name(site, node),
                                is_home: site == workload.home,
                                ready: is_ready(site, since),
                            },
                        )
                    })
                    .unzip();
                mapping.follow(quorum, &held);
                let left = step
                    .as_ref()
                    .map(|step| mapping.step(quorum, &step.times, &held))
                    .unwrap_or_default();
                job.start(quorum, mapping.placement());
                nodes.avoid(index, mapping.avoided());
                let leave = places
                    .into_iter()
                    .zip(&held)
                    .filter(|(_, held)| left.contains(&held.node))
                    .map(|(place, _)| place)
                    .collect();
                Some(Ticked {
                    demand: mapping.demand(),
                    leave,
                    done: step.map(|step| Done::Step(step, mapping.moves > moves)),
                })
            }
        }
    }
}
