//! `driver` tables. A pool's overrides its site's key by key, unless it names another kind.

use super::Field;
use super::operation::command;
use crate::{Driver, DriverKind, Error};

const KINDS: [(&str, DriverKind); 2] =
    [("slurm", DriverKind::Slurm), ("kubernetes", DriverKind::Kubernetes)];

pub(super) fn driver(base: Option<&Driver>, table: &Field<'_>) -> Result<Option<Driver>, Error> {
    if table.is_word("none") {
        return Ok(None);
    }
    table.allow_keys(&[
        "kind",
        "config",
        "agent_port",
        "guests",
        "scratch",
        "stop",
        "start",
        "join",
        "leave",
    ])?;
    let kind = match base.filter(|_| table.get("kind").is_none()) {
        Some(base) => base.kind,
        None => table.require("kind", "\"slurm\"")?.choice(&KINDS)?,
    };
    let mut driver = base.filter(|base| base.kind == kind).cloned().unwrap_or(Driver::new(kind));
    table.update("config", &mut driver.config, |field| field.text().map(Some))?;
    table.update("guests", &mut driver.guests, Field::text)?;
    table.update("agent_port", &mut driver.agent_port, |field| {
        let port = field.count().ok().and_then(|port| u16::try_from(port).ok());
        port.filter(|port| *port > 0).ok_or_else(|| field.expected("a port from 1 to 65535"))
    })?;
    table.update("scratch", &mut driver.scratch, |field| {
        let folder = |field: &Field<'_>| match field.text()? {
            path if path.starts_with('/') && !path.trim_matches('/').is_empty() => Ok(path),
            _ => Err(field.expected("a folder's whole path, such as \"/tmp\"")),
        };
        field.one_or_many().iter().map(folder).collect()
    })?;
    for (key, target) in [("stop", &mut driver.stop), ("start", &mut driver.start)] {
        table.update(key, target, |field| {
            command(field)?.ok_or_else(|| field.expected("a command"))
        })?;
    }
    table.update("join", &mut driver.join, command)?;
    table.update("leave", &mut driver.leave, command)?;
    Ok(Some(driver))
}
