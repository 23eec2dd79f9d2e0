//! Workloads that size themselves: their reports in, and their demand and their tasks' nodes out.
//!
//! Only a report that is whole, sound and new moves anything.

use sublet_scenario::format_seconds;
use sublet_sizing::{Held, Mapping};

use super::{Demand, Workload};
use crate::context::Context;
use crate::{CommandError, Decision, Key, Name, QueueReport, Record, StepReport, seconds};

impl Workload {
    /// The nodes of one owner that it will not take.
    pub(crate) fn avoided(&self, owner: &str) -> Vec<Name> {
        let nodes =
            self.mapping.avoided().filter_map(|node| node.strip_prefix(owner)?.strip_prefix('/'));
        nodes.map(Name::from).collect()
    }

    /// Stores the tasks' nodes and the parts of the quorum's memory that the change touches.
    pub(super) fn edit_mapping<T>(
        &mut self,
        context: &mut Context,
        change: impl FnOnce(&mut Mapping) -> T,
    ) -> T {
        fn differing<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = usize> {
            (0..old.len().max(new.len())).filter(|index| old.get(*index) != new.get(*index))
        }
        let (before, name) = (self.mapping.clone(), &self.rank.workload);
        let outcome = change(&mut self.mapping);
        if self.mapping != before {
            differing(&before.nodes, &self.mapping.nodes)
                .for_each(|task| context.store(Key::Task(name.clone(), task)));
            differing(&before.memory(), &self.mapping.memory())
                .for_each(|part| context.store(Key::Quorum(name.clone(), part)));
        }
        outcome
    }

    /// Takes note of a report's number. False for a repeat, which is answered and changes nothing.
    fn is_new(&mut self, number: u64) -> Result<bool, CommandError> {
        match self.report.sizing.last {
            Some(last) if number < last => Err(CommandError::LateReport { number, last }),
            _ => Ok(self.report.sizing.last.replace(number) != Some(number)),
        }
    }

    /// What it last decided, and what it waits for.
    pub(crate) fn sizing_notes(&self, context: &Context) -> Vec<String> {
        let (queue, quorum) = (self.spec.queue, self.spec.quorum.as_ref());
        let usual = queue.map(|queue| queue.period).or(quorum.map(|quorum| 10.0 * quorum.compute));
        let silent =
            self.report.reported.map(|then| seconds(context.now - then) * context.site.speedup);
        let overdue = silent.filter(|silent| usual.is_some_and(|usual| *silent > 2.0 * usual)).map(
            |silent| {
                format!(
                    "no report has come for {}, so its demand stays as it is",
                    format_seconds(silent.round())
                )
            },
        );
        let moves = quorum.map(|quorum| self.mapping.explain(quorum)).unwrap_or_default();
        moves
            .into_iter()
            .chain(self.last_sizing.clone())
            .chain(overdue)
            .filter(|_| self.demand() > 0)
            .collect()
    }
}

impl Demand {
    /// Says whether the record still has a place in the scenario.
    pub fn load(&mut self, record: &Record) -> bool {
        let (Record::Demand(name, _) | Record::Task(name, ..) | Record::Quorum(name, ..)) = record
        else {
            return true;
        };
        let load = |Workload { report, mapping, .. }: &mut Workload| match record {
            Record::Task(_, task, node) => {
                mapping.nodes.get_mut(*task).map(|place| *place = Some(node.clone()))
            }
            Record::Quorum(_, _, memory) => mapping.remember(memory),
            Record::Demand(_, demand) => Some(report).map(|report| *report = demand.report.clone()),
            _ => None,
        };
        self.edit(name, load).flatten().is_some()
    }

    /// Gives the new demand, unless the report is a repeat.
    pub fn report_queue(
        &mut self,
        context: &mut Context,
        name: &Name,
        report: &QueueReport,
    ) -> Result<Option<u32>, CommandError> {
        let Some(workload) = self.workloads.get_mut(name) else { return Ok(None) };
        let terms = workload.spec.queue.ok_or(CommandError::NotSized("queue"))?;
        let (period, arrivals, waiting) = report.checked()?;
        Ok(workload.is_new(period)?.then(|| {
            let nodes = workload.report.sizing.controller.decide(&terms, arrivals, waiting);
            workload.last_sizing = Some(format!(
                "in its latest period {arrivals} jobs came and {waiting} waited, so it asked for {nodes} nodes"
            ));
            context.store(Key::Demand(name.clone()));
            nodes
        }))
    }

    /// Gives the nodes that the quorum has left, unless the report is a repeat.
    pub fn report_step(
        &mut self,
        context: &mut Context,
        name: &Name,
        report: &StepReport,
        held: &[Held],
    ) -> Result<Option<Vec<String>>, CommandError> {
        let Some(workload) = self.workloads.get_mut(name) else { return Ok(None) };
        let spec = workload.spec.clone();
        let quorum = spec.quorum.as_ref().ok_or(CommandError::NotSized("quorum"))?;
        let (step, times) = report.checked(quorum)?;
        workload.mapping.placement().ok_or(CommandError::Unplaced)?;
        Ok(workload.is_new(step)?.then(|| {
            let before = (workload.mapping.moves, workload.mapping.demand());
            let left = workload.edit_mapping(context, |mapping| mapping.step(quorum, &times, held));
            if before != (workload.mapping.moves, workload.mapping.demand()) {
                let decision =
                    Decision::new("reconfigure", workload.mapping.explain(quorum).join("; "));
                context.log(decision.workload(&context.site.name, name));
            }
            left
        }))
    }

    /// Keeps a running quorum's tasks on nodes that it holds. If that changes its demand, gives the
    /// nodes that it has no use for.
    pub fn follow_quorum(
        &mut self,
        context: &mut Context,
        name: &Name,
        held: &[Held],
    ) -> Option<Vec<String>> {
        let workload = self.workloads.get_mut(name).filter(|workload| workload.demand() > 0)?;
        let spec = workload.spec.clone();
        let quorum = spec.quorum.as_ref()?;
        workload.edit_mapping(context, |mapping| mapping.follow(quorum, held));
        (workload.demand() != workload.mapping.demand()).then(|| workload.mapping.unused(held))
    }

    /// A report of demand starts a quorum's job. With 0 it ends that, and starts a queue's numbers
    /// afresh. Gives the demand that the report stands for.
    pub fn restart_sizing(&mut self, context: &mut Context, name: &Name, nodes: u32) -> u32 {
        let Some(workload) = self.workloads.get_mut(name) else { return nodes };
        if nodes == 0 {
            (workload.report.sizing, workload.last_sizing) = Default::default();
            let fresh = workload.spec.quorum.as_ref().map(Mapping::new).unwrap_or_default();
            workload.edit_mapping(context, |mapping| *mapping = fresh);
        }
        if nodes > 0 && workload.spec.quorum.is_some() { workload.mapping.demand() } else { nodes }
    }
}
