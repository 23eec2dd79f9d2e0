//! Saved answers to range queries.

use serde_json::{Value, json};
use sublet_scenario::{Error, Recorded};

use crate::{assert_reads, assert_refused};

/// A sample a minute, and none where a value is `_`.
fn series(instance: &str, values: &str) -> Value {
    let samples = (0..).zip(values.split(' ')).filter(|(_, value)| *value != "_");
    let samples =
        samples.map(|(minute, value)| json!([1_700_000_000.781 + 60.0 * f64::from(minute), value]));
    json!({ "metric": { "job": "web", "instance": instance }, "values": Vec::from_iter(samples) })
}

fn answer(all: &[Value]) -> Value {
    json!({ "status": "success", "data": { "resultType": "matrix", "result": all } })
}

fn read(answer: &impl ToString, series: &str) -> Result<Recorded, Error> {
    let series = (!series.is_empty()).then(|| series.to_owned());
    crate::read("q.json", &answer.to_string(), |trace| trace.series = series)
}

#[track_caller]
fn assert_sum(all: &[&str], mean: f64, warnings: &[&str]) {
    let all = Vec::from_iter(all.iter().map(|values| series(values, values)));
    let read = read(&answer(&all), "all").unwrap();
    // The times have fractions, which a mean feels in its last digits.
    let rounded = (read.recording.mean_nodes * 1e6).round() / 1e6;
    assert_eq!(rounded, mean, "{read:?}");
    let exact = read.recording.mean_nodes;
    assert_reads(Ok(read), exact, warnings);
}

#[test]
fn each_sample_stands_for_one_step_and_an_absent_series_adds_nothing() {
    assert_sum(&["1 1 1 5"], 2.0, &[]);
    assert_sum(&["4 4 _ _ _ _ _ 8"], 2.0, &["no sample for up to 5m"]);
    assert_sum(&["1 1 1 1", "8 _ _ _"], 3.0, &["gaps"]);
    assert_sum(&["4 4 _ _", "_ _ 2 2"], 3.0, &["2 series have gaps"]);
    assert_sum(&["2 NaN 4 4"], 3.0, &["NaN"]);
}

#[test]
fn what_rounding_leaves_needs_no_node() {
    assert_sum(&["0.1 0", "0.2 0", "0.7 0"], 0.5, &[]);
    assert_sum(&["3.0000000000004 1e-15 -2e-16 1"], 1.0, &[]);
    assert_sum(&["611111.137 0", "299999.219 0"], 455_555.5, &[]);
}

#[test]
fn scraped_samples_hold_as_prometheus_holds_them() {
    let values = json!([[0, "2"], [15.004, "2"], [61, "2"], [76.004, "2"], [91.008, "2"]]);
    assert_reads(read(&json!([{ "metric": {}, "values": values }]), ""), 2.0, &[]);
}

#[test]
fn pages_that_were_saved_one_after_another_are_one_recording() {
    let [first, second] = ["1 1 1", "_ _ 1 5"].map(|values| answer(&[series("a", values)]));
    let read = read(&format!("{first}\n{second}\n"), "").unwrap().recording;
    assert_eq!((read.peak_nodes, read.reading.rows_used), (5, 4));
}

#[test]
fn series_are_chosen_by_whole_labels() {
    let all = [("n1", "1 1"), ("n10", "2 2"), ("n2:9100", "4 4"), ("n20:9100", "8 8")];
    let all = answer(&all.map(|(instance, values)| series(instance, values)));
    for (wanted, mean, warnings) in [
        ("instance=n1", 1.0, &[][..]),
        ("n1", 1.0, &[]),
        ("instance=n2", 4.0, &[]),
        (r#"{job="web", instance="n10"}"#, 2.0, &[]),
        ("job=web", 15.0, &[]),
        (":9100", 12.0, &["n20:9100"]),
    ] {
        assert_reads(read(&all, wanted), mean, warnings);
    }
    assert_refused(read(&all, ""), "has 4 series");
    assert_refused(read(&all, "instance=n3"), "none of its 4 series");
}

#[test]
fn the_servers_own_words_are_passed_on() {
    let mut partial = answer(&[series("a", "1 1")]);
    partial["warnings"] = json!(["a store is\u{1b} down"]);
    assert_reads(read(&partial, ""), 1.0, &["a store is  down"]);
    assert_refused(
        read(&json!({ "status": "error", "error": "too many samples" }), ""),
        "too many samples",
    );
    assert_refused(read(&answer(&[]), ""), "has no samples");
    assert_refused(read(&answer(&[json!({ "metric": {}, "value": [0, "1"] })]), ""), "query_range");
    assert_refused(read(&answer(&[series("a", "1 +Inf")]), ""), "not a load");
    assert_refused(read(&&partial.to_string()[..40], ""), "cut short");
}
