//! `sublet schema`, as taplo reads it. That is also what checks a file in Even Better TOML.

use crate::lab::Lab;

const SOUND: &str = "policy = { reserve = 1, lease = '10m', renew = 'always' }
demand.web = { nodes = [0, 2], dwell = { exponential = 100 }, weights = [1, 1] }
[[site]]
name = 'east'
nodes = 3
workload = [{ name = 'shop', demand = 'web', priority = 2 }]
";

fn lab_with_schema() -> Lab {
    let lab = Lab::new(SOUND);
    lab.sh("$SUBLET schema > sublet.schema.json");
    lab
}

/// Whether taplo and sublet accept the scenario, which names its schema as the docs advise.
fn verdicts(lab: &Lab, scenario: &str) -> [bool; 2] {
    lab.write("sublet.toml", &format!("#:schema ./sublet.schema.json\n{scenario}"));
    [lab.succeeds("taplo check sublet.toml"), lab.run("check").code == Some(0)]
}

#[test]
fn every_shipped_scenario_fits_the_schema() {
    let lab = lab_with_schema();
    lab.json("init starter.toml");
    let folders = "scenarios deploy tests/reference tests/formats crates/scenario/tests";
    let files = lab.sh(&format!("cd $PROJECT; find {folders} -name '*.toml'"));
    assert!(files.lines().count() > 40, "{files}");
    let shipped = files.lines().map(|file| format!("$PROJECT/{file}"));
    for file in shipped.chain(["starter.toml".to_owned()]) {
        lab.sh(&format!("taplo check --schema file://$PWD/sublet.schema.json - < {file}"));
    }
}

#[test]
fn an_editor_marks_typical_mistakes() {
    let lab = lab_with_schema();
    assert_eq!(verdicts(&lab, SOUND), [true, true]);
    for (mistake, sound, wrong) in [
        ("a misspelt key", "reserve", "reserv"),
        ("a misspelt key, deep down", "priority", "prioity"),
        ("a policy key in a site", "nodes = 3", "nodes = 3\nreclaim = true"),
        ("a number in quotes", "priority = 2", "priority = '2'"),
        ("a flag in quotes", "reserve = 1", "reclaim = 'true'"),
        ("a negative count", "reserve = 1", "reserve = -1"),
        ("part of a node", "nodes = 3", "nodes = 2.5"),
        ("a share as a percentage", "reserve = 1", "donate_below = 80"),
        ("an unknown choice", "'always'", "'sometimes'"),
        ("a time in words", "'10m'", "'soon'"),
        ("an unknown distribution", "exponential", "normal"),
        ("a name with a space", "'east'", "'east coast'"),
        ("no name", "name = 'east'", ""),
        ("single brackets", "[[site]]", "[site]"),
        ("a recording with no scale", "nodes = [0, 2]", "trace = 'load.csv'"),
        ("a steady key under load", "reserve = 1", "under_load = { above = 1, lease = 5 }"),
    ] {
        assert_eq!(verdicts(&lab, &SOUND.replacen(sound, wrong, 1)), [false, false], "{mistake}");
    }
}
