//! The manual's reference pages, which are made from the help, the schema and the protos.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use super::{HELP, runnable_commands, snapshot_name};
use crate::lab::Lab;

fn assert_page(name: &str, title: &str, body: &str) {
    let path = format!("{}/../../docs/reference/{name}.md", env!("CARGO_MANIFEST_DIR"));
    let page = format!("# {title}\n\n<!-- Generated: see CONTRIBUTING.md. -->\n{body}");
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        std::fs::write(&path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|old| old == page);
    assert!(is_current, "{name}.md is out of date; run this test with INSTA_UPDATE=always");
}

/// As text in a table's cell. What stands between backticks is code already.
fn escaped(text: &str) -> String {
    let escape = |(nth, part): (usize, &str)| match nth % 2 {
        0 => ['<', '[', '*']
            .iter()
            .fold(part.to_owned(), |part, mark| part.replace(*mark, &format!("\\{mark}"))),
        _ => part.to_owned(),
    };
    Vec::from_iter(text.split('`').enumerate().map(escape))
        .join("`")
        .replace('|', "\\|")
        .replace('\n', " ")
}

/// Each argument or flag in a command's help, with what is said of it.
fn flags(help: &str) -> Vec<(String, String)> {
    let mut found: Vec<(String, String)> = Vec::new();
    let lines = help.lines().skip_while(|line| !line.starts_with("Usage:")).skip(1);
    for line in lines.filter(|line| line.starts_with("  ") && !line.trim().is_empty()) {
        let text = line.trim();
        if line.len() - line.trim_start().len() <= 6 {
            let (name, said) = text.split_once("  ").unwrap_or((text, ""));
            found.push((name.to_owned(), said.trim().to_owned()));
        } else if let Some((_, said)) = found.last_mut() {
            let (mark, text) = text.strip_prefix("- ").map_or((" ", text), |value| ("; ", value));
            *said = Vec::from_iter(format!("{said}{mark}{text}").split_whitespace())
                .join(" ")
                .replace(":;", ":")
                .replace(" Possible values", ". One of");
        }
    }
    found.retain(|(name, _)| !["--json", "-h, --help"].contains(&name.as_str()));
    found
}

#[test]
fn the_page_of_commands_is_current() {
    let mut page = "\nEach takes `--json`, and exits with 0 for success, 1 for a check or call that failed, and 2 for bad input.\n".to_owned();
    let mut commands = Vec::from_iter(runnable_commands());
    commands.sort_by_key(|command| {
        HELP[""].find(&format!("\n  {} ", command.split(' ').next().unwrap()))
    });
    let mut first_at = BTreeMap::new();
    for command in commands {
        let help = &HELP[command];
        let about = Vec::from_iter(help.lines().take_while(|line| !line.is_empty())).join(" ");
        let usage = help.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap();
        write!(page, "\n## {command}\n\n`{usage}`\n\n{}.\n", escaped(&about)).unwrap();
        let (mut rows, mut shared) = (String::new(), BTreeMap::<_, Vec<_>>::new());
        for (name, said) in flags(help) {
            match *first_at.entry((name.clone(), said.clone())).or_insert(command) {
                first if first == command => {
                    writeln!(rows, "| `{name}` | {} |", escaped(&said)).unwrap()
                }
                first => shared
                    .entry(first)
                    .or_default()
                    .push(format!("`{}`", name.split(' ').next().unwrap())),
            }
        }
        if !rows.is_empty() {
            write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
        }
        let shared = shared.iter().map(|(first, names)| {
            format!("As for [{first}](#{}): {}.", snapshot_name(first), names.join(", "))
        });
        page.extend(
            Some(Vec::from_iter(shared).join(" "))
                .filter(|it| !it.is_empty())
                .map(|it| format!("\n{it}\n")),
        );
    }
    assert_page("commands", "Commands", &page);
}

/// The tables that a value may be, and the words.
fn forms(value: &Value, found: &mut Vec<String>) {
    if let Some(table) = value["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        found.push(format!("See [{table}](#{}).", table.to_lowercase()));
    }
    found.extend(value["const"].as_str().map(|word| {
        format!("`\"{word}\"`: {}", escaped(value["description"].as_str().unwrap_or_default()))
    }));
    let words = value["enum"].as_array().into_iter().flatten();
    found.extend(words.map(|word| format!("May be `{word}`.")));
    let choices =
        ["allOf", "anyOf", "oneOf"].iter().filter_map(|key| value[key].as_array()).flatten();
    let inner = ["items", "additionalProperties"].iter().filter_map(|key| value.get(key));
    choices.chain(inner).for_each(|part| forms(part, found));
}

#[test]
fn the_page_of_scenario_keys_is_current() {
    let schema: Value = serde_json::from_str(&Lab::new("").run("schema").out).unwrap();
    let mut page = "\nEvery key of the file. [Scenarios](../scenarios.md) says how they fit together, and how times and prices are written.\n".to_owned();
    let mut tables = Vec::from_iter(
        schema["definitions"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, table)| (name.as_str(), table)),
    );
    let first = ["Site", "Workload", "Demand", "GuestJobs", "Policy", "Costs"];
    tables.sort_by_key(|(name, _)| first.iter().position(|it| it == name).unwrap_or(first.len()));
    let mut first_at = BTreeMap::new();
    for (name, table) in [("Top", &schema)].into_iter().chain(tables) {
        let about = table["description"].as_str().map(|text| format!("\n{}\n", escaped(text)));
        write!(page, "\n## {name}\n{}", about.unwrap_or_default()).unwrap();
        let (mut rows, mut shared) = (String::new(), BTreeMap::<_, Vec<_>>::new());
        for (key, value) in table["properties"].as_object().into_iter().flatten() {
            let mut said = vec![escaped(value["description"].as_str().unwrap_or_default())];
            forms(value, &mut said);
            said.dedup();
            let default = value.get("default").map(|it| format!("`{it}`")).unwrap_or_default();
            said.retain(|words| *words != format!("May be {default}."));
            let row = format!("| `{key}` | {default} | {} |\n", said.join(" ").trim());
            match *first_at.entry(row.clone()).or_insert(name) {
                first if first == name => rows += &row,
                first => shared.entry(first).or_default().push(format!("`{key}`")),
            }
        }
        if !rows.is_empty() {
            write!(page, "\n| Key | Default | Meaning |\n|---|---|---|\n{rows}").unwrap();
        }
        for (first, keys) in shared {
            write!(page, "\nAs in [{first}](#{}): {}.\n", first.to_lowercase(), keys.join(", "))
                .unwrap();
        }
    }
    assert_page("scenario", "Scenario keys", &page);
}

#[test]
fn the_page_of_protos_is_current() {
    let section = |(path, _): &(&str, &str)| {
        format!("\n## {path}\n\n```protobuf\n{{{{#include ../../proto/{path}}}}}\n```\n")
    };
    let about = "\nEvery call and field, as the files in `proto` have them. [gRPC by example](../grpc-reference.md) makes each call.\n";
    assert_page(
        "protos",
        "Protos",
        &(about.to_owned() + &String::from_iter(sublet_proto::FILES.iter().map(section))),
    );
}
