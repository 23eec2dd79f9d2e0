//! `daemon` and `hooks` tables, each of which overrides the one above it key by key.

use std::collections::BTreeMap;

use super::Field;
use super::driver::driver;
use crate::document::Value;
use crate::error::suggest;
use crate::{Daemon, Error, Hooks, is_address, is_name};

pub(super) fn daemon(base: &Daemon, owner: &Field<'_>) -> Result<Daemon, Error> {
    let mut daemon = base.clone();
    let Some(table) = owner.get("daemon") else { return Ok(daemon) };
    table.allow_keys(&[
        "grace",
        "stale_after",
        "priority_caps",
        "parallel_hooks",
        "audit_entries",
        "poll_every",
        "history_size",
        "share_history",
    ])?;
    table.update("grace", &mut daemon.grace, |field| match field.seconds()? {
        grace if grace >= 0.1 => Ok(grace),
        _ => Err(field.expected("a grace of 100ms or more, such as \"30s\"")),
    })?;
    table.update("stale_after", &mut daemon.stale_after, |field| match field.value() {
        Value::Text(text) if text.eq_ignore_ascii_case("none") => Ok(None),
        _ => field.seconds().map(Some),
    })?;
    if table.get("stale_after").is_some() {
        daemon.is_never_stale = daemon.stale_after.is_none();
    }
    table.update("priority_caps", &mut daemon.priority_caps, |field| {
        let cap = |(site, cap): (&str, Field<'_>)| match is_name(site) {
            true => Ok((site.to_owned(), cap.count()?)),
            false => Err(cap.error("this is not a site's name; write, say, { west = 2 }")),
        };
        field.entries()?.into_iter().map(cap).collect()
    })?;
    table.update("parallel_hooks", &mut daemon.parallel_hooks, |field| {
        let count = field.count_up_to(256).ok().filter(|count| *count > 0);
        count.ok_or_else(|| field.expected("a whole number from 1 to 256"))
    })?;
    table.update("audit_entries", &mut daemon.audit_entries, |f| f.count_up_to(10_000_000))?;
    table.update("poll_every", &mut daemon.poll_every, Field::seconds)?;
    table.update("history_size", &mut daemon.history_size, |field| {
        let size = field.text().ok().and_then(|text| text.parse::<bytesize::ByteSize>().ok());
        let size = size.map(|size| size.as_u64()).or(field.count().ok().map(u64::from));
        size.filter(|size| *size == 0 || (1 << 16..=4 << 30).contains(size))
            .ok_or_else(|| field.expected("a size from \"64KiB\" to \"4GiB\", or 0 for no history"))
    })?;
    table.update("share_history", &mut daemon.share_history, |field| {
        let named = |field: &Field<'_>| {
            let text = field.text().ok().filter(|text| text.split('/').all(is_name));
            text.ok_or_else(|| field.expected("a site's name, or an identity such as \"reader\""))
        };
        field.one_or_many().iter().map(named).collect()
    })?;
    Ok(daemon)
}

pub(super) fn hooks(base: &Hooks, owner: &Field<'_>) -> Result<Hooks, Error> {
    let mut hooks = base.clone();
    owner.update("driver", &mut hooks.driver, |table| driver(base.driver.as_ref(), table))?;
    if let Some(table) = owner.get("hooks") {
        update_hooks(&mut hooks, &table)?;
    }
    if hooks.driver.is_some() && hooks.has_commands() {
        let remedy = "a `driver` takes the place of the hooks' commands; remove one or the other";
        return Err(owner.get("driver").unwrap_or(owner.clone()).error(remedy));
    }
    Ok(hooks)
}

fn update_hooks(hooks: &mut Hooks, table: &Field<'_>) -> Result<(), Error> {
    let commands = [
        ("release", &mut hooks.release),
        ("assign", &mut hooks.assign),
        ("check", &mut hooks.check),
        ("adopt", &mut hooks.adopt),
        ("attach", &mut hooks.attach),
        ("detach", &mut hooks.detach),
        ("create", &mut hooks.create),
        ("destroy", &mut hooks.destroy),
    ];
    let keys = commands.iter().map(|(key, _)| *key).chain(["timeout", "notice", "check_every"]);
    table.allow_keys(&keys.collect::<Vec<_>>())?;
    for (key, target) in commands {
        table.update(key, target, command)?;
    }
    table.update("timeout", &mut hooks.timeout, Field::seconds)?;
    table.update("notice", &mut hooks.notice, Field::seconds_or_zero)?;
    table.update("check_every", &mut hooks.check_every, Field::seconds)
}

/// Text is a shell line, a list is a program and its arguments, and nothing lifts the hook.
pub(super) fn command(field: &Field<'_>) -> Result<Option<Vec<String>>, Error> {
    let words = match field.value() {
        Value::Text(line) if line.trim().is_empty() => Vec::new(),
        Value::Text(line) => vec!["sh".to_owned(), "-c".to_owned(), line.clone()],
        _ => (field
            .list("a shell line in quotes, or a list such as [\"./release\", \"--now\"]")?)
        .iter()
        .map(Field::text)
        .collect::<Result<_, _>>()?,
    };
    Ok((!words.is_empty()).then_some(words))
}

/// A pattern with `{node}` in it, or a table by node.
pub(super) fn addresses(
    field: &Field<'_>,
    nodes: &[String],
) -> Result<BTreeMap<String, String>, Error> {
    let address = |field: &Field<'_>, node: &str| {
        let address = field.text()?.replace("{node}", node);
        if !is_address(&address) {
            return Err(field.expected("a host name or address, such as \"{node}.example.org\""));
        }
        Ok((node.to_owned(), address))
    };
    if !matches!(field.value(), Value::Table(_)) {
        return nodes.iter().map(|node| address(field, node)).collect();
    }
    let entry = |(node, field): (&str, Field<'_>)| {
        known_node(&field, node, nodes)?;
        address(&field, node)
    };
    field.entries()?.into_iter().map(entry).collect()
}

/// `nodes` must be sorted.
pub(super) fn known_node(field: &Field<'_>, node: &str, nodes: &[String]) -> Result<(), Error> {
    nodes.binary_search_by(|known| known.as_str().cmp(node)).map(drop).map_err(|_| {
        let remedy = suggest(node, nodes.iter().map(String::as_str));
        field.error(format!("this pool has no node `{}`; {remedy}", node.escape_debug()))
    })
}
