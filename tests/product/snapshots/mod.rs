//! Every command's help, table and JSON, held against the files in `tests/snapshots`.
//!
//! `docs/guards.md` says which changes are allowed, and how to accept one.

mod planning;
mod redact;
mod reference;
mod running;
mod transcript;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use crate::lab::{Lab, SUBLET};

const SNAPSHOTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/snapshots");

/// The help of each command, by its words after `sublet`. They are found by reading that help.
static HELP: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let (lab, mut open, mut found) = (Lab::new(""), vec![String::new()], BTreeMap::new());
    while let Some(command) = open.pop() {
        let mut asking = lab.command(SUBLET, &format!("{command} --help"));
        let output = asking.env("COLUMNS", "100").env_remove("CLICOLOR_FORCE").output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
        let help = String::from_utf8(output.stdout).unwrap();
        open.extend(subcommands(&help).map(|name| format!("{command} {name}").trim().to_owned()));
        found.insert(command, help);
    }
    found
});

fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = list.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    // A description that is wrapped goes on with no name before it.
    names.filter(|name| !["", "help"].contains(name))
}

/// The commands that can be run, which leaves out those that only group others.
fn runnable_commands() -> impl Iterator<Item = &'static str> {
    let runnable = HELP.iter().filter(|(_, help)| subcommands(help).next().is_none());
    runnable.map(|(command, _)| command.as_str())
}

fn snapshot_name(command: &str) -> String {
    if command.is_empty() { "sublet".to_owned() } else { command.replace(' ', "-") }
}

fn assert_snapshot(folder: &str, command: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => Path::new(SNAPSHOTS).join(folder),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(snapshot_name(command), text) });
}

#[test]
fn help_is_unchanged() {
    for (command, help) in HELP.iter() {
        assert_snapshot("help", command, help);
    }
}

#[test]
fn every_command_has_a_snapshot_of_its_output() {
    // The first prints nothing, and the second what clap makes of the same definitions as the help.
    let exempt = ["serve supervisor", "completions"];
    for command in runnable_commands().filter(|command| !exempt.contains(command)) {
        let file = |folder| format!("{SNAPSHOTS}/{folder}/{}.snap", snapshot_name(command));
        let is_shown = ["output", "jobs"].map(file).iter().any(|file| Path::new(file).exists());
        assert!(is_shown, "show `{command}` in one of the transcripts");
    }
}
