//! A standing testbed's services.

use sublet_results::{Role, TestbedStatus};

use crate::table::{Table, row};
use crate::{Report, counted};

pub fn testbed(testbed: &TestbedStatus, file: &str) -> Report {
    let rows = testbed.services.iter().map(|service| {
        let scheme = if service.role == Role::Dashboard { "http://" } else { "" };
        let state = service.health.clone().err().unwrap_or("healthy".into());
        row![&service.name, format!("{scheme}{}", service.address), state]
    });
    let healthy = testbed.services.iter().filter(|service| service.health.is_ok()).count();
    let all = counted(testbed.services.len(), "service");
    let place = if testbed.processes { "as processes" } else { "in containers" };
    let observes = "The file has a hooks table, so the sites only observe: they touch no machine, and take no jobs from brokers.";
    Report {
        title: format!("The testbed runs {place}, with {healthy} of {all} healthy."),
        about: Vec::from_iter(testbed.observes.then(|| observes.into())),
        tables: vec![Table::new("services", "Services", &["service", "address", "state"], rows)],
        notes: vec![
            format!("To play load into it:   sublet validate {file} --testbed"),
            format!("For other commands:     export SUBLET_TLS={}", testbed.tls.display()),
        ],
        ..Report::default()
    }
}
