//! A site's machines: whether they are ready to be lent, and whether they came home.

use sublet_results::{Examination, Examined, Homecoming};

use crate::table::{Table, row};
use crate::{Report, counted};

pub fn examination(site: &str, examination: &Examination) -> Report {
    let rows = examination.findings.iter().map(|Examined { subject, finding }| {
        let verdict = finding.verdict.replace("failed", "FAILED");
        row![subject, &finding.check, verdict, &finding.detail]
    });
    let count =
        |verdict| examination.findings.iter().filter(|it| it.finding.verdict == verdict).count();
    let warnings = counted(count("warning"), "warning");
    let line = match examination.passed {
        true => format!("READY, with {warnings}."),
        false => {
            format!("NOT READY: {} failed, with {warnings}.", counted(count("failed"), "check"))
        }
    };
    Report {
        title: format!("The cluster and machines of {site}"),
        tables: vec![Table::new(
            "findings",
            "Checks",
            &["of", "check", "verdict", "what it found"],
            rows,
        )],
        verdict: Some((examination.passed, vec![line])),
        ..Report::default()
    }
}

pub fn homecomings(nodes: &[Homecoming]) -> Report {
    let stirred = nodes.iter().filter(|it| it.guest.is_some() || it.error.is_some());
    let rows =
        stirred.map(|it| row![&it.node, it.guest.as_ref(), it.error.as_deref().unwrap_or("home")]);
    let home = nodes.iter().filter(|it| it.error.is_none()).count();
    let remedy = "For the others, start the machine's agent, or reboot it. An agent ends a stay that has run out.";
    let again = "A daemon that runs may lend them again. `sublet drain` prevents that.";
    Report {
        title: format!("At home: {home} of {}.", counted(nodes.len(), "machine")),
        tables: vec![Table::new("nodes", "Machines", &["node", "was with", "now"], rows).tidy()],
        notes: vec![if home < nodes.len() { remedy } else { again }.into()],
        ..Report::default()
    }
}
