//! What happened in a period, for someone who does not run the clusters.

use sublet_evaluator::{Figures, Objective};
use sublet_results::{Advised, Moment, Review};
use sublet_scenario::format_seconds;

use crate::plot::{Plot, Series, Shape, time_unit};
use crate::table::{Cell, Table, figure, row};
use crate::waits::{minutes, spoken};
use crate::{Lead, Report, grouped};

/// Whole and grouped, unless it is small.
pub(crate) fn amount(number: f64) -> String {
    if number.abs() < 1000.0 {
        figure(number)
    } else {
        format!("{}{}", if number < 0.0 { "-" } else { "" }, grouped(number.abs().round() as usize))
    }
}

/// To the hour, if it is over a day.
pub(crate) fn roughly(seconds: f64) -> String {
    let unit = [(86_400.0, 3600.0), (3600.0, 60.0)]
        .into_iter()
        .find(|(least, _)| seconds >= *least)
        .map_or(1.0, |(_, unit)| unit);
    format_seconds((seconds / unit).round().max(1.0) * unit)
}

fn short(figures: &Figures) -> f64 {
    figures.workloads.values().map(|workload| workload.short).fold(0.0, |sum, short| sum + short)
}

pub(crate) fn savings(review: &Review) -> String {
    let (alone, period) = (review.alone.costs.total * review.seconds, roughly(review.seconds));
    let verb = match (review.observed_only, review.saved < 0.0) {
        (false, false) => "saved",
        (false, true) => "lost",
        (true, false) => "would have saved",
        (true, true) => "would have lost",
    };
    let share = if alone > 0.0 && review.saved.abs() <= alone {
        format!(", which is {:.0}% of the cost without it", 100.0 * review.saved.abs() / alone)
    } else {
        String::new()
    };
    format!("In {period}, sharing {verb} {}{share}.", amount(review.saved.abs()))
}

fn needs(review: &Review) -> String {
    let hours = |figures| amount(short(figures) * review.seconds / 3600.0);
    let shared =
        if review.observed_only && review.is_whole { &review.replayed } else { &review.measured };
    let waits = [&review.measured, &review.replayed, &review.alone]
        .map(|figures| figures.jobs.as_ref().map(|jobs| spoken(jobs.wait_mean)));
    match (waits, review.observed_only) {
        ([Some(seen), ..], true) if !review.is_whole => format!("Jobs waited {seen} on average."),
        ([Some(seen), Some(shared), _], true) => {
            format!("Jobs waited {seen} on average. With sharing they would have waited {shared}.")
        }
        ([Some(seen), _, Some(alone)], false) => format!(
            "Jobs waited {seen} on average. With no sharing they would have waited {alone}."
        ),
        (_, true) => format!(
            "Work lacked {} node-hours. With sharing it would have lacked {}.",
            hours(&review.alone),
            hours(shared)
        ),
        (_, false) => format!(
            "Work lacked {} node-hours. With no sharing it would have lacked {}.",
            hours(shared),
            hours(&review.alone)
        ),
    }
}

fn advised(advice: &Advised) -> String {
    let settings = advice.settings.join(", ");
    match advice.objective {
        _ if settings.is_empty() => "No other policy that was tried would have done better.".into(),
        Objective::Wait => format!(
            "With {settings}, the model's mean wait would be {} in place of {}.",
            spoken(advice.after),
            spoken(advice.before)
        ),
        _ => format!(
            "With {settings}, the federation would pay {:.0}% less on such load.",
            100.0 * (1.0 - advice.after / advice.before)
        ),
    }
}

fn overall(review: &Review) -> Table {
    let all = [&review.measured, &review.replayed, &review.alone];
    let line = |label: &str, scale: f64, of: fn(&Figures) -> Option<f64>| {
        let mut values = all.map(|figures| of(figures).map(|value| value * scale));
        values[1].take_if(|_| !review.is_whole);
        let places = crate::table::decimals(
            values.iter().flatten().fold(0.0, |most, value| value.abs().max(most)),
        );
        let cells =
            values.map(|value| value.map_or(Cell::Empty, |value| Cell::Rounded(value, places)));
        values
            .iter()
            .flatten()
            .any(|value| *value != 0.0)
            .then(|| [label.into()].into_iter().chain(cells).collect())
    };
    let (whole, hours) = (review.seconds, review.seconds / 3600.0);
    let rows = [
        line("node-hours lacked", hours, |it| Some(short(it))),
        line("node-hours borrowed", hours, |it| {
            Some(it.sites.values().map(|site| site.borrowed).sum())
        }),
        line("mean wait, minutes", 1.0 / 60.0, |it| Some(it.jobs.as_ref()?.wait_mean)),
        line("95% waited at most, minutes", 1.0 / 60.0, |it| Some(it.jobs.as_ref()?.wait_p95)),
        line("cost of lacking nodes", whole, |it| Some(it.costs.violation)),
        line("cost of borrowed nodes", whole, |it| Some(it.costs.remote)),
        line("cost of hand-overs", whole, |it| Some(it.costs.reallocation)),
        line("cost of owning and running", whole, |it| Some(it.costs.operating)),
        line("extra costs", whole, |it| Some(it.costs.extra)),
        line("cost in all", whole, |it| Some(it.costs.total)),
    ];
    let first = if review.observed_only { "as decided" } else { "measured" };
    Table::new(
        "review",
        "Over the period",
        &["what", first, "the model", "no sharing"],
        rows.into_iter().flatten(),
    )
    .tidy()
}

fn by_site(review: &Review) -> Table {
    let all = review
        .measured
        .sites
        .iter()
        .zip(review.replayed.sites.values())
        .zip(review.alone.sites.values());
    let rows = all.map(|(((name, seen), model), alone)| {
        let [lent, borrowed] = [true, false].map(|lends| {
            let own = review
                .loans
                .iter()
                .filter(|loan| *name == *if lends { &loan.lender } else { &loan.borrower });
            own.fold(0.0, |sum, loan| sum + loan.node_hours)
        });
        let shared = if review.observed_only && review.is_whole { model } else { seen };
        let [paid, without] = [shared, alone].map(|site| site.costs.total * review.seconds);
        let [wait, wait_alone] =
            [shared, alone].map(|site| site.jobs.as_ref().map(|jobs| minutes(jobs.wait_mean)));
        row![
            name,
            lent,
            borrowed,
            paid,
            without,
            seen.saving.map(|saving| saving * review.seconds),
            wait,
            wait_alone
        ]
    });
    let header = [
        "site",
        "node-hours lent",
        "borrowed",
        "cost",
        "alone",
        "saved",
        "minutes waited",
        "alone",
    ];
    Table::new("sites", "By site", &header, rows).tidy()
}

fn timeline(review: &Review) -> Plot {
    let (unit, seconds) = time_unit(review.seconds);
    let series = |nth, label: &str, of: fn(&Moment) -> f64| {
        let last = review.timeline.last().map(|moment| (review.seconds / seconds, of(moment)));
        Series::line(
            label,
            nth,
            review.timeline.iter().map(|moment| (moment.seconds / seconds, of(moment))).chain(last),
        )
    };
    Plot {
        name: "history".into(),
        title: format!(
            "Nodes needed, borrowed and lacked{}",
            if review.observed_only { ", as the daemons decided" } else { "" }
        ),
        y: "nodes",
        shape: Shape::Steps { x: unit.into(), whole: false },
        series: vec![
            series(0, "needed", |it| it.demand),
            series(2, "borrowed", |it| it.borrowed),
            series(5, "lacked", |it| it.short),
        ],
    }
}

pub fn review(review: &Review) -> Report {
    let subject =
        review.site.as_ref().or(review.name.as_ref()).map_or("the federation", String::as_str);
    let leads = [(savings(review), None), (needs(review), Some(timeline(review)))];
    let leads =
        leads.into_iter().chain(review.advice.as_ref().map(|advice| (advised(advice), None)));
    let mut about = vec![format!(
        "From {} to {}. Costs are in the units of the scenario's prices.",
        review.from, review.to
    )];
    about.extend(
        review
            .observed_only
            .then(|| "The daemons only observed: they decided, and no node changed hands.".into()),
    );
    about.extend((review.replayed_share < 0.999).then(|| {
        format!("The period has too many changes to replay, so all but the loans are estimated from {:.2}% of it, spread evenly.", 100.0 * review.replayed_share)
    }));
    about.extend(review.agrees.map(|agrees| match agrees {
        true => "The model, replayed on the recorded demand, agrees with what was measured.".into(),
        false => "The model and the measurements part, as the warnings say. Trust the figures for no sharing, and the advice, that much less.".into(),
    }));
    let loans = review.loans.iter().map(|loan| row![&loan.lender, &loan.borrower, loan.node_hours]);
    let diff = review.advice.as_ref().map(|advice| advice.diff.clone()).unwrap_or_default();
    Report {
        title: format!("Review of {subject}"),
        leads: leads.map(|(sentence, plot)| Lead { sentence, plot }).collect(),
        about,
        tables: vec![
            overall(review),
            by_site(review),
            Table::new("loans", "Who lent to whom", &["lender", "borrower", "node-hours"], loans),
        ],
        notes: Vec::from_iter((!diff.is_empty()).then(|| "The advised change:".into())),
        listing: diff,
        ..Report::default()
    }
}
