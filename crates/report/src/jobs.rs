//! What brokers and sites say of jobs and agreements.

use sublet_proto::v1;
use sublet_scenario::format_seconds;

use crate::table::{Table, row};
use crate::{Report, counted};

/// `title` says what was decided.
pub fn placement(title: String, sites: &[v1::Candidate], refusals: &[v1::Shortfall]) -> Report {
    let sites = sites.iter().map(|candidate| {
        row![&candidate.site, &candidate.address, candidate.free_cpus, candidate.capacity_cpus]
    });
    let refusals = refusals.iter().map(|shortfall| {
        row![&shortfall.rule, shortfall.sites, format!("{}: {}", shortfall.site, shortfall.detail)]
    });
    let tables = vec![
        Table::new("sites", "Best first", &["site", "address", "free CPUs", "CPUs"], sites),
        Table::new("refusals", "What refused", &["rule", "sites", "for example"], refusals),
    ];
    Report { title, tables, ..Report::default() }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

fn terms(agreement: &v1::Agreement) -> Option<String> {
    let budget = |budget: v1::Budget| {
        format!("{} of {}", percent(budget.fraction), format_seconds(budget.period_seconds))
    };
    match agreement.epoch.zip(agreement.burst) {
        Some((epoch, burst)) => Some(format!("{}, bursts of {}", budget(epoch), budget(burst))),
        None => (agreement.kind != "unlimited").then(|| percent(agreement.share)),
    }
}

pub fn agreements(sites: &[v1::SiteAgreements]) -> Report {
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let agreements = sites.iter().flat_map(|site| {
        site.agreements.iter().map(|agreement| {
            let left = agreement.lifetime_seconds.map(|seconds| format_seconds(seconds.ceil()));
            row![
                &site.site,
                present(&agreement.from),
                &agreement.to,
                &agreement.kind,
                terms(agreement),
                left
            ]
        })
    });
    let standings = sites.iter().flat_map(|site| {
        site.standings.iter().map(|standing| {
            let hours = |seconds: Option<f64>| seconds.map(|seconds| seconds / 3600.0);
            row![
                &site.site,
                present(&standing.via),
                &standing.to,
                standing.used_cpus,
                standing.share_cpus,
                hours(standing.spent_cpu_seconds),
                hours(standing.budget_cpu_seconds)
            ]
        })
    });
    let sum = |count: fn(&v1::SiteAgreements) -> usize| sites.iter().map(count).sum::<usize>();
    let header = [
        "site",
        "via",
        "consumer",
        "CPUs used",
        "CPUs in share",
        "CPU-hours spent",
        "CPU-hours in epoch",
    ];
    Report {
        title: format!(
            "{} at {}, with {} of {} free.",
            counted(sum(|site| site.agreements.len()), "agreement"),
            counted(sites.len(), "site"),
            sum(|site| site.free_cpus as usize),
            counted(sum(|site| site.capacity_cpus as usize), "CPU")
        ),
        tables: vec![
            Table::new(
                "agreements",
                "Agreements",
                &["site", "from", "to", "kind", "share", "ends in"],
                agreements,
            )
            .tidy(),
            Table::new("use", "Use", &header, standings).tidy(),
        ],
        ..Report::default()
    }
}

pub(crate) fn brokers(brokers: &[v1::Broker]) -> Table {
    let rows = brokers.iter().map(|broker| {
        row![
            &broker.name,
            &broker.address,
            broker.clients,
            broker.placements_per_second,
            broker.faults,
            broker.suspect.then_some("not answering")
        ]
    });
    Table::new(
        "brokers",
        "Brokers",
        &["broker", "address", "clients", "placements a second", "faults", "note"],
        rows,
    )
    .tidy()
}

pub fn change(reply: &v1::SetGridAgreementResponse, withdrawn: bool) -> Report {
    let sites = if let [site] = &reply.sites[..] {
        site.clone()
    } else {
        counted(reply.sites.len(), "site")
    };
    let failures = reply.failures.iter().map(|(site, cause)| row![site, cause]);
    Report {
        title: format!("It is {} at {sites}.", if withdrawn { "not in force" } else { "in force" }),
        tables: vec![Table::new(
            "failures",
            "Unchanged; it is safe to ask again",
            &["site", "cause"],
            failures,
        )],
        ..Report::default()
    }
}
