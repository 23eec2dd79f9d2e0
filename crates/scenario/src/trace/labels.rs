//! Picks series by their labels, as the key `series` asks.

use std::collections::{BTreeMap, BTreeSet};

use crate::quote;

pub(super) type Labels = BTreeMap<String, String>;

/// How many series a message names.
const NAMED: usize = 4;

/// As in `job=web,zone=a` or `{job="web", zone="a"}`. A term with no `=` is a value of any label.
pub(super) fn terms(wanted: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let list = wanted.trim().trim_start_matches('{').trim_end_matches('}');
    list.split(',').map(|term| {
        let (name, value) =
            term.split_once('=').map_or((None, term), |it| (Some(it.0.trim()), it.1));
        (name, value.trim().trim_matches(['"', '\'']))
    })
}

fn matches(labels: &Labels, wanted: &str, is_value: fn(&str, &str) -> bool) -> bool {
    terms(wanted).all(|(name, wanted)| {
        let is_named = |own: &str| name.is_none_or(|name| own.eq_ignore_ascii_case(name));
        labels.iter().any(|(own, value)| is_named(own) && is_value(value, wanted))
    })
}

/// As `node1` is the host of `node1:9100` and of `node1.example.org`.
fn is_host_of(value: &str, host: &str) -> bool {
    value.strip_prefix(host).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
}

fn spelt(labels: &Labels) -> impl Iterator<Item = String> {
    labels.iter().map(|(name, value)| format!("{name}={value}"))
}

/// A label that sets the first series apart.
pub(super) fn example(all: &[&Labels]) -> String {
    let Some(first) = all.first() else { return String::new() };
    let is_own =
        |(name, value): &(&String, &String)| all.iter().any(|it| it.get(*name) != Some(value));
    let label = first.iter().find(is_own).or(first.iter().next());
    label.map(|(name, value)| format!("{name}={value}")).unwrap_or_default()
}

/// The first few, fit for a message.
pub(super) fn some_of(names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = if names.len() > NAMED { ", ..." } else { "" };
    Vec::from_iter(names.take(NAMED).map(|name| quote(name.as_ref()))).join(", ") + more
}

/// Which of `all` to sum, and a warning if the choice is in doubt.
pub(super) fn choose(all: &[&Labels], wanted: &str) -> Result<(Vec<bool>, Option<String>), String> {
    let tests: [&dyn Fn(&Labels) -> bool; 3] = [
        &|labels| wanted == "all" || spelt(labels).any(|label| label == wanted),
        &|labels| matches(labels, wanted, |value, wanted| value == wanted),
        &|labels| matches(labels, wanted, is_host_of),
    ];
    let marks = |test: &dyn Fn(&Labels) -> bool| Vec::from_iter(all.iter().map(|it| test(it)));
    if let Some(chosen) = tests.into_iter().map(marks).find(|chosen| chosen.contains(&true)) {
        return Ok((chosen, None));
    }
    // Scenarios of the first release may name any part of a label.
    let holding: BTreeSet<String> =
        all.iter().flat_map(|labels| spelt(labels)).filter(|it| it.contains(wanted)).collect();
    if holding.is_empty() {
        let remedy = format!("pick by a label, as in series = {:?}", example(all));
        return Err(format!("none of its {} series has {}; {remedy}", all.len(), quote(wanted)));
    }
    let (wanted, taken) = (quote(wanted), some_of(holding.iter()));
    let warning = format!("no label is just {wanted}, so the series with {taken} are summed");
    Ok((marks(&|labels| spelt(labels).any(|label| holding.contains(&label))), Some(warning)))
}
