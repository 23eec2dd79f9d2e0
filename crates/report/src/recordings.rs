//! What was understood of each recording.

use sublet_scenario::{Recording, Recordings, format_seconds};

use crate::table::{Table, row};

/// A plot's size, in characters.
const WIDTH: usize = 64;
const HEIGHT: usize = 3;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(crate) fn tables(recordings: &Recordings) -> [Table; 2] {
    let summaries = recordings.traces.iter().map(|(name, recording)| {
        let Recording { first, last, reading, mean_nodes, peak_nodes, .. } = recording;
        let dropped = reading.rows_dropped.values().sum::<usize>();
        row![name, first, last, reading.rows_used as u64, dropped as u64, *mean_nodes, *peak_nodes]
    });
    let dropped = recordings.traces.iter().flat_map(|(name, recording)| {
        recording
            .reading
            .rows_dropped
            .iter()
            .map(move |(kind, rows)| row![name, *rows as u64, *kind])
    });
    let header =
        ["demand", "from (UTC)", "to (UTC)", "rows used", "dropped", "mean nodes", "peak nodes"];
    [
        Table::new("recordings", "Recordings", &header, summaries),
        Table::new("dropped", "Rows that were dropped", &["demand", "rows", "which"], dropped),
    ]
}

/// The mean demand in each of `WIDTH` equal stretches.
fn means(steps: &[(f64, u32)], duration: f64) -> [f64; WIDTH] {
    let (mut means, stretch) = ([0.0; WIDTH], duration / WIDTH as f64);
    let ends = steps.iter().skip(1).map(|(time, _)| *time).chain([duration]);
    for ((start, nodes), end) in steps.iter().zip(ends) {
        let (start, end) = (start / stretch, end / stretch);
        for (column, mean) in
            means.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
        {
            *mean += f64::from(*nodes) * (end.min(column as f64 + 1.0) - start.max(column as f64));
        }
    }
    means
}

/// A small plot of each recording's demand, in text.
pub(crate) fn plots(recordings: &Recordings) -> String {
    let plot = |(name, recording): (&String, &Recording)| {
        let means = means(&recording.steps, recordings.duration);
        let top = (means.iter().copied().fold(1.0, f64::max) - 1e-6).ceil();
        let mut text = format!("{name}: nodes needed, read as {}\n", recording.reading.read_as);
        for line in (0..HEIGHT).rev() {
            let bar = |mean: &f64| {
                // Any demand at all shows, so that a gap stands out from a lull.
                let eighths = (mean / top * (8 * HEIGHT) as f64 - 1e-6).ceil() as usize;
                EIGHTHS[eighths.saturating_sub(8 * line).min(8)]
            };
            let label = [(HEIGHT - 1, top), (0, 0.0)].into_iter().find(|it| it.0 == line);
            let label = label.map(|(_, nodes)| nodes.to_string()).unwrap_or_default();
            text += format!("{label:>7} │{}", String::from_iter(means.iter().map(bar))).trim_end();
            text.push('\n');
        }
        text + &format!(
            "{:>10}{:>rest$}\n",
            0,
            format_seconds(recordings.duration.round()),
            rest = WIDTH - 1
        )
    };
    Vec::from_iter(recordings.traces.iter().map(plot)).join("\n")
}
