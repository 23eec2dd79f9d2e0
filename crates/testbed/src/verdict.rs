//! The two checks.

use sublet_evaluator::{Costs, Figures};
use sublet_scenario::Scenario;

/// The differences of the costs together, as a share of the replayed total unless that is 0.
pub(crate) fn error(measured: &Costs, replayed: &Costs) -> f64 {
    let parts = measured.parts().into_iter().zip(replayed.parts());
    share(parts.map(|((_, measured), (_, replayed))| (measured - replayed).abs()).sum(), replayed)
}

pub(crate) fn share(cost: f64, replayed: &Costs) -> f64 {
    if replayed.total > 0.0 { cost / replayed.total } else { cost }
}

/// Names each cost that makes up a real part of an error over the tolerance, the largest first.
pub(crate) fn differences(measured: &Figures, replayed: &Figures, tolerance: f64) -> Vec<String> {
    if error(&measured.costs, &replayed.costs) <= tolerance {
        return Vec::new();
    }
    let gap = |ours: &Costs, theirs: &Costs, part: usize| {
        (ours.parts()[part].1 - theirs.parts()[part].1).abs()
    };
    let weight = |part: usize| share(gap(&measured.costs, &replayed.costs, part), &replayed.costs);
    let mut parts: Vec<usize> = (0..replayed.costs.parts().len())
        .filter(|part| weight(*part) >= tolerance / 4.0 && weight(*part) > 0.0)
        .collect();
    parts.sort_by(|a, b| weight(*b).total_cmp(&weight(*a)));
    let describe = |part: usize| {
        let ((cost, ours), (_, theirs)) =
            (measured.costs.parts()[part], replayed.costs.parts()[part]);
        let workloads = measured.workloads.iter().zip(replayed.workloads.values());
        let gaps =
            workloads.map(|((name, ours), theirs)| (name, gap(&ours.costs, &theirs.costs, part)));
        let worst = gaps.max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name);
        format!("{cost} differs: measured {ours:.4}, replayed {theirs:.4}, most of all for {worst}")
    };
    parts.into_iter().map(describe).collect()
}

/// Queues whose utility differs by more than this share of their turnover, and jobs whose pace does.
pub(crate) fn work_differences(
    scenario: &Scenario,
    measured: &Figures,
    replayed: &Figures,
    tolerance: f64,
) -> Vec<String> {
    let specs = scenario.sites.iter().flat_map(|site| &site.workloads);
    let differs = |(name, spec): (String, &sublet_scenario::Workload)| {
        let (ours, theirs) = (measured.workloads.get(&name)?, replayed.workloads.get(&name)?);
        let (what, ours, theirs, scale) =
            match (ours.queue.zip(theirs.queue).zip(spec.queue), ours.job.zip(theirs.job)) {
                (Some(((ours, theirs), terms)), _) => (
                    "utility in a period",
                    ours.utility,
                    theirs.utility,
                    theirs.utility.abs().max(terms.cost * theirs.capacity),
                ),
                (_, Some((ours, theirs))) => (
                    "steps in an hour",
                    3600.0 * ours.steps,
                    3600.0 * theirs.steps,
                    3600.0 * theirs.steps,
                ),
                _ => return None,
            };
        ((ours - theirs).abs() > tolerance * scale).then(|| {
            format!("{name} differs in its {what}: measured {ours:.4}, replayed {theirs:.4}")
        })
    };
    crate::measure::workload_names(scenario).zip(specs).filter_map(differs).collect()
}

/// The range is the model's, which knows no delay, and may be a single point. So the measured
/// total may lie outside it by as much as the first check allows.
pub(crate) fn outside(
    measured: &Costs,
    replayed: &Costs,
    [low, high]: [f64; 2],
    tolerance: f64,
) -> Option<String> {
    let beyond = (low - measured.total).max(measured.total - high);
    (share(beyond, replayed) > tolerance).then(|| {
        let total = measured.total;
        format!("the measured total {total:.4} is outside {low:.4} to {high:.4}, which holds 99.9% of the model's runs")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs([violation, remote, reallocation]: [f64; 3]) -> Costs {
        let mut costs = Costs::default();
        (costs.violation, costs.remote, costs.reallocation) = (violation, remote, reallocation);
        costs.total = violation + remote + reallocation;
        costs
    }

    #[test]
    fn errors_of_opposite_sign_do_not_cancel() {
        assert_eq!(error(&costs([1.5, 0.5, 2.0]), &costs([1.0, 1.0, 2.0])), 0.25);
        assert_eq!(error(&costs([0.5, 0.0, 0.0]), &costs([0.0; 3])), 0.5);
    }

    #[test]
    fn a_total_outside_the_range_fails_on_either_side() {
        let fails = |total| {
            outside(&costs([total, 0.0, 0.0]), &costs([1.0, 0.0, 0.0]), [0.5, 1.5], 0.05).is_some()
        };
        assert_eq!([0.4, 0.47, 1.0, 1.53, 1.6].map(fails), [true, false, false, false, true]);
    }
}
