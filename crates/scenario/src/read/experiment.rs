//! The `experiment` table.

use super::Field;
use super::quorum::pair;
use crate::document::Value;
use crate::{Error, Experiment, Fault, Stage, Wire, WiredPair, Wiring, limits};

/// Each site that its network names is added to `sites`.
pub(super) fn experiment<'a>(
    table: &Field<'a>,
    sites: &mut Vec<(String, Field<'a>)>,
) -> Result<Experiment, Error> {
    table.allow_keys(&[
        "run",
        "duration",
        "speedup",
        "tolerance",
        "seeds",
        "repeats",
        "faults",
        "delay",
        "jitter",
        "loss",
        "links",
        "skew",
    ])?;
    let stages = [
        ("virtual", Stage::Virtual),
        ("processes", Stage::Processes),
        ("containers", Stage::Containers),
    ];
    let mut experiment = Experiment {
        duration: table.optional("duration", Field::seconds)?,
        speedup: table.optional("speedup", speedup)?,
        tolerance: table.optional("tolerance", Field::share)?,
        wiring: wiring(table, sites)?,
        ..Experiment::default()
    };
    table.update("run", &mut experiment.run, |field| field.choice(&stages))?;
    table.update("seeds", &mut experiment.seeds, |field| {
        field.one_or_many().iter().map(|seed| seed.count().map(u64::from)).collect()
    })?;
    table.update("repeats", &mut experiment.repeats, Field::count)?;
    table.update("faults", &mut experiment.faults, faults)?;
    let runs = experiment.seeds.len() * experiment.repeats as usize;
    if !(1..=limits::RUNS).contains(&runs) {
        let most = limits::RUNS;
        return Err(
            table.error(format!("its seeds and repeats make {runs} runs; ask for 1 to {most}"))
        );
    }
    Ok(experiment)
}

fn speedup(field: &Field<'_>) -> Result<f64, Error> {
    let (least, most) = limits::SPEEDUP.into_inner();
    let speedup = field.number().ok().filter(|number| limits::SPEEDUP.contains(number));
    speedup.ok_or_else(|| field.expected(&format!("a number from {least} to {most}")))
}

fn faults(field: &Field<'_>) -> Result<Vec<Fault>, Error> {
    let all = field.one_or_many();
    if all.len() > limits::FAULTS {
        return Err(field.error(format!("list at most {} faults", limits::FAULTS)));
    }
    let read = |field: &Field<'_>| field.text()?.parse().map_err(|why: String| field.error(why));
    all.iter().map(read).collect()
}

fn wire(table: &Field<'_>, mut wire: Wire) -> Result<Wire, Error> {
    let transit = |field: &Field<'_>| match field.seconds_or_zero()? {
        seconds if seconds <= limits::TRANSIT => Ok(seconds),
        _ => Err(field.expected("a time of up to a day, such as \"40ms\"")),
    };
    table.update("delay", &mut wire.delay, transit)?;
    table.update("jitter", &mut wire.jitter, transit)?;
    table.update("loss", &mut wire.loss, Field::share).map(|()| wire)
}

fn skew(field: &Field<'_>) -> Result<f64, Error> {
    let with_unit = |text: &str| {
        let (digits, unit) = [("ppm", 1e-6), ("%", 0.01), ("", 1.0)]
            .into_iter()
            .find_map(|(word, unit)| Some((text.strip_suffix(word)?, unit)))?;
        Some(digits.trim().parse::<f64>().ok()? * unit)
    };
    let skew = match field.value() {
        Value::Number(number) => Some(*number),
        Value::Text(text) => with_unit(&text.trim().to_lowercase()),
        _ => None,
    };
    skew.filter(|skew| skew.abs() <= limits::SKEW).ok_or_else(|| {
        field.expected(
            "how much too fast its clock runs, from \"-50%\" to \"50%\", such as \"100ppm\"",
        )
    })
}

fn wiring<'a>(table: &Field<'a>, sites: &mut Vec<(String, Field<'a>)>) -> Result<Wiring, Error> {
    let mut wiring = Wiring { usual: wire(table, Wire::default())?, ..Wiring::default() };
    let links =
        table.optional("links", |field| field.list("a list of tables"))?.unwrap_or_default();
    if links.len() > limits::LINKS {
        return Err(table.error(format!("list at most {} links", limits::LINKS)));
    }
    for link in links {
        link.allow_keys(&["between", "delay", "jitter", "loss"])?;
        let field = link.require("between", "[\"east\", \"west\"]")?;
        let mut between = pair(&field, "[\"east\", \"west\"]")?;
        between.sort();
        if between[0] == between[1] || wiring.links.iter().any(|known| known.between == between) {
            return Err(field.error("list each pair once, with two different sites"));
        }
        sites.extend(between.iter().map(|name| (name.clone(), field.clone())));
        wiring.links.push(WiredPair { between, wire: wire(&link, wiring.usual)? });
    }
    for (site, field) in table.optional("skew", Field::entries)?.unwrap_or_default() {
        wiring.skew.insert(site.to_owned(), skew(&field)?);
        sites.push((site.to_owned(), field));
    }
    Ok(wiring)
}
