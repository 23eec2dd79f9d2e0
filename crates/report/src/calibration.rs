//! How close the model comes to the waits that logs recorded.

use sublet_scenario::{Scenario, format_seconds};
use sublet_studies::{Calibration, MeanWaits};

use crate::plot::{BLUE, GREY, ORANGE, Plot, Series, Shape};
use crate::table::{Table, row};
use crate::waits::{minutes, spoken};
use crate::{Lead, Report, scenario};

fn lead(fit: &Calibration) -> Lead {
    let MeanWaits { recorded, before, after } = fit.judged_on;
    let ([recorded, before, after], site) = ([recorded, before, after].map(spoken), &fit.site);
    let passes = match fit.schedule_every {
        0.0 => "at every event".into(),
        every => format!("every {}", format_seconds(every)),
    };
    let sentence = match fit.holds {
        true => format!(
            "{site}: with {:.0}% of its nodes out of service and scheduling {passes}, the model waits {after} in place of {before}, where the log has {recorded}.",
            100.0 * fit.out_of_service
        ),
        false => format!(
            "{site}: no fit came closer. The model waits {before}, where the log has {recorded}."
        ),
    };
    let bars = |label, colour, wait: fn(&MeanWaits) -> f64| {
        Series::bars(label, colour, [&fit.fitted_on, &fit.judged_on].map(|half| wait(half) / 60.0))
    };
    let plot = Plot {
        name: format!("calibration-{site}"),
        title: format!("Mean wait at {site}, alone"),
        y: "minutes",
        shape: Shape::Bars(vec!["first half, fitted".into(), "second half, unseen".into()]),
        series: vec![
            bars("as the log recorded", ORANGE, |half| half.recorded),
            bars("as the scenario is", GREY, |half| half.before),
            bars("with the fit", BLUE, |half| half.after),
        ],
    };
    Lead { sentence, plot: Some(plot) }
}

pub fn calibration(scenario: &Scenario, file: &str, fits: &[Calibration]) -> Report {
    let rows = fits.iter().flat_map(|fit| {
        [("first, fitted", fit.fitted_on), ("second, unseen", fit.judged_on)].map(
            |(half, waits)| {
                row![
                    &fit.site,
                    half,
                    minutes(waits.recorded),
                    minutes(waits.before),
                    minutes(waits.after)
                ]
            },
        )
    });
    let settings = fits.iter().filter(|fit| fit.holds).flat_map(|fit| &fit.settings);
    let settings: Vec<String> = settings.map(|setting| format!("--set {setting}")).collect();
    Report {
        title: scenario::title(scenario, file),
        leads: fits.iter().map(lead).collect(),
        about: vec![
            "Each fit is made on the first half of its log. The figures above are from the second."
                .into(),
        ],
        tables: vec![Table::new(
            "calibration",
            "Minutes waited alone",
            &["site", "half", "recorded", "as it is", "with the fit"],
            rows,
        )],
        notes: Vec::from_iter(
            (!settings.is_empty()).then(|| format!("Advised: {}", settings.join(" "))),
        ),
        ..Report::default()
    }
}
