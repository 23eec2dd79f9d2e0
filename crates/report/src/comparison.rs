//! Several policies side by side.

use sublet_evaluator::replay::Resampling;
use sublet_evaluator::{Difference, Prediction, WaitFigures};

use crate::plot::{MOST_SERIES, Plot, Series, Shape, Stroke};
use crate::prediction::{doubtful, method, time_above};
use crate::table::{Cell, Table, row};
use crate::waits::{minutes, spoken};
use crate::{Lead, Report};

/// The first is what the others are held against.
pub fn comparison(all: &[(&str, &Prediction, Difference)], seed: u64) -> Report {
    let mut about: Vec<String> = all
        .iter()
        .map(|(name, prediction, _)| format!("{name}: {}.", method(prediction, seed)))
        .collect();
    about.extend(
        all.iter()
            .any(|(_, prediction, _)| {
                prediction.runs.is_some() && prediction.figures.jobs.is_none()
            })
            .then(|| {
                "All met the same load, so their differences are known better than their totals."
                    .into()
            }),
    );
    let rare = |cost: fn(&Prediction) -> f64, prediction: &Prediction| {
        all.iter().any(|(_, other, _)| cost(other) > 0.0).then(|| cost(prediction))
    };
    let costs = all.iter().map(|(name, prediction, _)| {
        let (costs, rate) = (prediction.figures.costs, &prediction.cost_rate);
        let (operating, extra) = (
            rare(|prediction| prediction.figures.costs.operating, prediction),
            rare(|prediction| prediction.figures.costs.extra, prediction),
        );
        row![
            *name,
            costs.violation,
            costs.remote,
            costs.reallocation,
            operating,
            extra,
            costs.total,
            rate.p95,
            rate.p99,
            rate.worst
        ]
    });
    let header = [&["scenario"][..], &crate::COST_COLUMNS, &["p95", "p99", "worst"]].concat();
    let first = all[0].1.figures.costs.total;
    let differences = all.iter().skip(1).map(|(name, _, difference)| {
        let [low, high] = doubtful(difference.interval);
        let verdict = match (difference.real, low) {
            (true, _) if difference.total < 0.0 => "cheaper",
            (true, _) => "dearer",
            (_, Some(_)) => "within chance",
            _ => "the same",
        };
        row![
            *name,
            difference.total,
            low,
            high,
            (first > 0.0).then(|| 100.0 * difference.total / first),
            verdict
        ]
    });
    let by_site = all.iter().flat_map(|(name, prediction, _)| {
        prediction.figures.sites.iter().map(move |(site, figures)| (site, name, figures))
    });
    let mut by_site: Vec<_> = by_site.collect();
    by_site.sort_by_key(|(site, ..)| *site);
    let by_site = by_site.into_iter().map(|(site, name, figures)| {
        row![
            site,
            *name,
            figures.costs.total,
            figures.alone,
            figures.saving,
            figures.lent,
            figures.borrowed
        ]
    });
    let drawn = || all.iter().take(MOST_SERIES).enumerate();
    let bars = drawn().map(|(colour, (name, prediction, _))| {
        let costs = prediction.figures.costs;
        Series {
            stroke: Stroke::Filled,
            ..Series::line(
                *name,
                colour,
                [costs.violation, costs.remote, costs.reallocation, costs.total]
                    .map(|cost| (0.0, cost)),
            )
        }
    });
    let shares = all.iter().flat_map(|(name, prediction, _)| {
        prediction.cost_rate.cumulative.iter().map(|[rate, share]| row![*name, *rate, *share])
    });
    Report {
        title: "Side by side".into(),
        about,
        tables: vec![
            Table::new("costs", "Cost per second", &header, costs).tidy(),
            Table::new(
                "differences",
                &format!("Against {}", all[0].0),
                &["scenario", "difference", "95% low", "95% high", "%", "verdict"],
                differences,
            )
            .tidy(),
            Table::new(
                "sites",
                "By site",
                &["site", "scenario", "total", "alone", "saving", "nodes lent", "nodes borrowed"],
                by_site,
            )
            .tidy(),
        ],
        plots: vec![
            Plot {
                name: "costs".into(),
                title: "Costs side by side".into(),
                y: "cost per second",
                shape: Shape::Bars(
                    ["violation", "remote", "reallocation", "total"].map(String::from).into(),
                ),
                series: bars.collect(),
            },
            Plot {
                name: "distribution".into(),
                title: "How often the cost is above each rate".into(),
                y: "% of the time",
                shape: Shape::Steps { x: "cost per second".into(), whole: false },
                series: drawn()
                    .map(|(colour, (name, prediction, _))| {
                        Series::line(*name, colour, time_above(prediction))
                    })
                    .collect(),
            },
        ],
        series: vec![Table::new(
            "distribution",
            "",
            &["scenario", "cost per second", "share of time at or below"],
            shares,
        )],
        ..Report::default()
    }
    .with_waits_compared(all, seed)
}

impl Report {
    /// Where all have jobs, their waits come first.
    fn with_waits_compared(mut self, all: &[(&str, &Prediction, Difference)], seed: u64) -> Self {
        let jobs = all
            .iter()
            .map(|(name, prediction, _)| Some((*name, prediction.figures.jobs.as_ref()?)));
        let Some(jobs) = jobs.collect::<Option<Vec<(&str, &WaitFigures)>>>() else { return self };
        let ((first_name, first), resampling) =
            (jobs[0], Resampling::new(jobs[0].1.weeks.len(), seed));
        let rows = jobs.iter().enumerate().map(|(nth, (name, own))| {
            let change = own.change_from(first, &resampling).filter(|_| nth > 0);
            let change = change.map(|[low, high]| {
                format!("{:+.1} to {:+.1}", low / 60.0 + 0.0, high / 60.0 + 0.0)
            });
            row![
                *name,
                minutes(own.wait_mean),
                change,
                minutes(own.wait_p95),
                own.killed,
                Cell::Rounded(own.lost_cpu_seconds / 3600.0, 1)
            ]
        });
        let header =
            ["scenario", "mean", "change, 95% sure", "p95", "runs killed", "CPU-hours lost"];
        let sites = &all[0].1.figures.sites;
        let at = |site: &String, prediction: &Prediction| {
            prediction.figures.sites.get(site).cloned().unwrap_or_default()
        };
        let by_site = sites.keys().flat_map(|site| {
            all.iter().filter_map(move |(name, prediction, _)| {
                let own = at(site, prediction);
                let (jobs, alone) =
                    (own.jobs?, own.jobs_alone.map(|alone| minutes(alone.wait_mean)));
                Some(row![
                    site,
                    *name,
                    alone,
                    minutes(jobs.wait_mean),
                    minutes(jobs.wait_p95),
                    jobs.killed
                ])
            })
        });
        if all
            .iter()
            .flat_map(|(_, prediction, _)| prediction.figures.workloads.values())
            .all(|own| own.jobs.is_some())
        {
            self.series.append(&mut self.tables);
            self.plots.clear();
        }
        self.tables.splice(
            ..0,
            [
                Table::new("waits", "Minutes waited", &header, rows).tidy(),
                Table::new(
                    "waits-by-site",
                    "By site",
                    &["site", "scenario", "mean alone", "mean", "p95", "runs killed"],
                    by_site,
                )
                .tidy(),
            ],
        );
        let bars =
            all.iter().take(MOST_SERIES).enumerate().map(|(colour, (name, prediction, _))| {
                let waits = sites.keys().map(|site| {
                    (0.0, at(site, prediction).jobs.map_or(0.0, |jobs| jobs.wait_mean / 60.0))
                });
                Series { stroke: Stroke::Filled, ..Series::line(*name, colour, waits) }
            });
        let shape = Shape::Bars(sites.keys().cloned().collect());
        let plot = Plot {
            name: "waits".into(),
            title: "Mean wait by site".into(),
            y: "minutes",
            shape,
            series: bars.collect(),
        };
        let better = |best: (_, _), other: (_, _)| {
            if WaitFigures::rank(other.1) < WaitFigures::rank(best.1) { other } else { best }
        };
        let (name, best) = jobs.iter().copied().fold(jobs[0], better);
        let passed_over = crate::waits::passed_over(best, jobs.iter().map(|(_, jobs)| *jobs));
        let against = if name == first_name {
            String::new()
        } else {
            format!(", against {} with {first_name}", spoken(first.wait_mean))
        };
        let sentence = format!(
            "Jobs wait least with {name}: {} on average{against}.{passed_over}",
            spoken(best.wait_mean)
        );
        self.leads = vec![Lead { sentence, plot: Some(plot) }];
        self
    }
}
