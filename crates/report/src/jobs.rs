//! What brokers and sites say of jobs and agreements.

use sublet_proto::v1;
use sublet_scenario::format_seconds;

use crate::table::{Table, row};
use crate::{Report, counted};

/// `title` says what was decided.
pub fn placement(title: String, sites: &[v1::Candidate], refusals: &[v1::Shortfall]) -> Report {
    let sites = sites.iter().map(|it| row![&it.site, &it.address, it.free_cpus, it.capacity_cpus]);
    let refusals =
        refusals.iter().map(|it| row![&it.rule, it.sites, format!("{}: {}", it.site, it.detail)]);
    let tables = vec![
        Table::new("sites", "Best first", &["site", "address", "free CPUs", "CPUs"], sites),
        Table::new("refusals", "What refused", &["rule", "sites", "for example"], refusals),
    ];
    Report { title, tables, ..Report::default() }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

fn terms(it: &v1::Agreement) -> Option<String> {
    let budget = |it: v1::Budget| {
        format!("{} of {}", percent(it.fraction), format_seconds(it.period_seconds))
    };
    match it.epoch.zip(it.burst) {
        Some((epoch, burst)) => Some(format!("{}, bursts of {}", budget(epoch), budget(burst))),
        None => (it.kind != "unlimited").then(|| percent(it.share)),
    }
}

pub fn agreements(sites: &[v1::SiteAgreements]) -> Report {
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let agreements = sites.iter().flat_map(|site| {
        site.agreements.iter().map(|it| {
            let left = it.lifetime_seconds.map(|seconds| format_seconds(seconds.ceil()));
            row![&site.site, present(&it.from), &it.to, &it.kind, terms(it), left]
        })
    });
    let standings = sites.iter().flat_map(|site| {
        site.standings.iter().map(|it| {
            let hours = |seconds: Option<f64>| seconds.map(|seconds| seconds / 3600.0);
            row![
                &site.site,
                present(&it.via),
                &it.to,
                it.used_cpus,
                it.share_cpus,
                hours(it.spent_cpu_seconds),
                hours(it.budget_cpu_seconds)
            ]
        })
    });
    let sum = |of: fn(&v1::SiteAgreements) -> usize| sites.iter().map(of).sum::<usize>();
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
            counted(sum(|it| it.agreements.len()), "agreement"),
            counted(sites.len(), "site"),
            sum(|it| it.free_cpus as usize),
            counted(sum(|it| it.capacity_cpus as usize), "CPU")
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
    let rows = brokers.iter().map(|it| {
        row![
            &it.name,
            &it.address,
            it.clients,
            it.placements_per_second,
            it.faults,
            it.suspect.then_some("not answering")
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
