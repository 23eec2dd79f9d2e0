//! A standing testbed's services.

use sublet_testbed::standing::{Role, Testbed};

use crate::table::{Table, row};
use crate::{Report, counted};

pub fn testbed(testbed: &Testbed, health: &[Result<(), String>], file: &str) -> Report {
    let rows = testbed.services.iter().zip(health).map(|(it, health)| {
        let scheme = if it.role == Role::Dashboard { "http://" } else { "" };
        row![
            &it.name,
            format!("{scheme}{}", it.address()),
            health.clone().err().unwrap_or("healthy".into())
        ]
    });
    let (healthy, all) = (health.iter().flatten().count(), counted(health.len(), "service"));
    let place = if testbed.processes { "as processes" } else { "in containers" };
    let observes =
        "The file has hooks, so the sites only observe: they run none, and take no jobs.";
    Report {
        title: format!("The testbed runs {place}, with {healthy} of {all} healthy."),
        about: Vec::from_iter(testbed.observes.then(|| observes.into())),
        tables: vec![Table::new("services", "Services", &["service", "address", "state"], rows)],
        notes: vec![
            format!("To play load into it:   sublet validate {file} --testbed"),
            format!("For other commands:     export SUBLET_TLS={}", testbed.operator().display()),
        ],
        ..Report::default()
    }
}
