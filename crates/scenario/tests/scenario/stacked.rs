//! Tables that have several series in one column.

use sublet_scenario::{Error, Recorded};

use crate::{assert_reads, assert_refused};

/// Each series has a label, the second of its first row, and a value a minute, with `_` for no row.
fn table(heading: &str, all: &[(&str, u32, &str)]) -> String {
    let rows = all.iter().flat_map(|(label, first, values)| {
        let values = (0..).zip(values.split(' ')).filter(|(_, value)| *value != "_");
        values.map(move |(minute, value)| format!("{},{label},{value}\n", first + 60 * minute))
    });
    format!("time,{heading},load\n{}", String::from_iter(rows))
}

fn read(text: &str, series: &str) -> Result<Recorded, Error> {
    let series = (!series.is_empty()).then(|| series.to_owned());
    crate::read("load.csv", text, |trace| trace.series = series)
}

#[test]
fn hosts_are_summed_or_picked() {
    let hosts = [("a", 0, "10 30 0"), ("ab", 0, "1 3 0")];
    for heading in ["host", "colour"] {
        let text = table(heading, &hosts);
        assert_reads(read(&text, ""), 22.0, &[heading]);
        assert_reads(read(&text, "all"), 22.0, &[]);
        assert_reads(read(&text, &format!("{heading}=a")), 20.0, &[]);
        assert_reads(read(&text, "ab"), 2.0, &[]);
        assert_reads(read(&text, "none"), 2.0, &["repeat an earlier time"]);
        assert_refused(read(&text, "z"), "none of its 2 series");
    }
    assert_reads(read(&table("node_id", &[("7", 0, "1 1 1"), ("8", 0, "2 2 2")]), "all"), 3.0, &[]);
    let with_total = table("host", &[hosts[0], hosts[1], ("Total", 0, "11 33 0")]);
    let dropped = assert_reads(read(&with_total, "all"), 22.0, &[]).recording.reading.rows_dropped;
    assert_eq!(Vec::from_iter(dropped.into_values()), [3]);
}

#[test]
fn two_columns_may_name_a_series_together() {
    let all = [("eu,a", 0, "1 1"), ("eu,b", 0, "2 2"), ("us,a", 0, "4 4"), ("us,b", 0, "8 8")];
    let text = table("region,host", &all);
    assert_reads(read(&text, "all"), 15.0, &[]);
    assert_reads(read(&text, "region=eu"), 3.0, &[]);
}

#[test]
fn a_host_with_no_row_adds_nothing_and_an_empty_cell_holds() {
    let steady = ("a", 0, "1 1 1 1 1 1 1 1 1");
    assert_reads(
        read(&table("host", &[steady, ("b", 0, "4 4 _ _ _ _ _ _ _")]), "all"),
        2.0,
        &["absent"],
    );
    assert_reads(
        read(&table("host", &[steady, ("b", 0, "4 _ 4 4 _ _ _ 4 4")]), "all"),
        3.0,
        &["absent"],
    );
    assert_reads(
        read(&table("host", &[steady, ("b", 0, "4 NaN 4 4 4 4 4 4 4")]), "all"),
        5.0,
        &["empty"],
    );
}

#[test]
fn hosts_that_report_at_their_own_seconds_are_summed_too() {
    let all = [("a", 0, "8 8 8 8 8"), ("b", 30, "8 8 8 8")];
    assert_reads(read(&table("host", &all), ""), 15.0, &["summed"]);
    assert_reads(read(&table("phase", &all), ""), 8.0, &["take turns by `phase`"]);
    assert_reads(read(&table("phase", &all), "all"), 15.0, &[]);
}

#[test]
fn a_note_beside_one_series_does_not_make_it_several() {
    let text = "time,state,load\n0,ok,1\n60,ok,1\n120,slow,4\n180,slow,2\n240,ok,1\n";
    assert_reads(read(text, ""), 2.0, &[]);
    assert_reads(
        read(&format!("{text}60,corrected,5\n"), ""),
        3.0,
        &["repeat an earlier time", "read as one series"],
    );
}

#[test]
fn each_host_keeps_its_own_pace() {
    let all = [("a", 0, "1 1 1 1 1 1 1 1 1 1"), ("b", 0, "9 _ _ 9 _ _ 9 _ _ 9")];
    assert_reads(read(&table("host", &all), "all"), 10.0, &[]);
    let late = table("host", &[all[0], ("b", 1, "540 _ _ 540 _ _ 540")]);
    assert_reads(read(&late, "all"), 540.0, &[]);
}

#[test]
fn what_has_no_sum_is_not_summed_in_silence() {
    let rollup = table("host", &[("a", 0, "1 1"), ("b", 0, "2 2"), ("NULL", 0, "3 3")]);
    assert_reads(read(&rollup, "all"), 3.0, &[]);
    let metrics = table("host,metric", &[("a,cpu", 0, "1 1"), ("a,memory", 0, "9 9")]);
    assert_reads(read(&metrics, "host=a"), 10.0, &["more than one `metric`"]);
    let wide = table("host,latency", &[("a,7", 0, "1 1"), ("b,7", 0, "2 2")]);
    assert_refused(read(&wide, "all"), "--value-column");
    assert_refused(read("time,Average,Maximum\n0,1,2\n60,1,2\n", "all"), "no sum");
    let jobs = "start,finish,load\n2026-03-01,2026-03-09,1\n2026-03-02,2026-03-09,1\n2026-03-03,2026-03-09,1\n";
    assert_refused(read(jobs, ""), "overlap");
}
