//! What brokers and sites say of jobs and agreements.

use std::collections::BTreeMap;

use sublet_proto::v1;
use sublet_scenario::format_seconds;

use crate::table::{Cell, Table, row};
use crate::{Report, counted, printable};

/// Why a job has no site.
pub fn nowhere(job: &v1::Job, refusals: &[v1::Shortfall]) -> String {
    match refusals {
        [] => {
            "No site takes jobs. A site does once one of its workloads has jobs = true.".to_owned()
        }
        _ => format!(
            "No site admits {} to {}.",
            job.consumer,
            counted(job.cpus as usize, "more CPU")
        ),
    }
}

/// In one unit, since it is a guess.
fn roughly(seconds: f64) -> String {
    let unit =
        [86_400.0, 3600.0, 60.0].into_iter().find(|unit| seconds >= 3.0 * unit).unwrap_or(1.0);
    format_seconds((seconds / unit).round().max(1.0) * unit)
}

/// `title` says what was decided.
pub fn placement(
    title: String,
    sites: &[v1::Candidate],
    refusals: &[v1::Shortfall],
    prospect: Option<&v1::Prospect>,
) -> Report {
    let hope =
        prospect.and_then(|prospect| match (prospect.waiting_could_help, prospect.wait_seconds) {
            (_, Some(seconds)) if refusals.is_empty() && seconds >= 1.0 => {
                Some(format!("It may wait about {}.", roughly(seconds)))
            }
            _ if refusals.is_empty() => None,
            (false, _) => Some("Waiting would not help.".into()),
            (true, Some(seconds)) => {
                Some(format!("Waiting could help, perhaps for {}: see --wait.", roughly(seconds)))
            }
            (true, None) => Some("Waiting could help: see --wait.".into()),
        });
    let sites = sites.iter().map(|it| {
        row![
            &it.site,
            &it.address,
            it.free_cpus,
            it.capacity_cpus,
            Some(it.borrow_cpus).filter(|cpus| *cpus > 0)
        ]
    });
    let refusals = refusals.iter().map(|shortfall| {
        row![&shortfall.rule, shortfall.sites, format!("{}: {}", shortfall.site, shortfall.detail)]
    });
    let tables = vec![
        Table::new(
            "sites",
            "Best first",
            &["site", "address", "free CPUs", "CPUs", "must borrow"],
            sites,
        )
        .tidy(),
        Table::new("refusals", "What refused", &["rule", "sites", "for example"], refusals),
    ];
    Report { title, about: Vec::from_iter(hope), tables, ..Report::default() }
}

fn job_table(jobs: &[v1::JobStatus]) -> Table {
    let time = |seconds: f64| format_seconds(seconds.round());
    let rows = jobs.iter().map(|status| {
        let job = status.job.clone().unwrap_or_default();
        let has_site = !matches!(&*status.state, "waiting" | "expired" | "refused");
        row![
            &job.consumer,
            &status.id,
            &status.state,
            has_site.then_some(&status.site),
            Some(&status.pool).filter(|pool| !["", "default"].contains(&pool.as_str())),
            job.cpus,
            Some(job.gpus).filter(|gpus| *gpus > 0),
            Some(status.counted_cpus).filter(|cpus| *cpus > job.cpus),
            status.borrowed.then_some("yes"),
            time(status.waited_seconds),
            (status.ran_seconds > 0.0).then(|| time(status.ran_seconds)),
            status.seconds_left.map(time)
        ]
    });
    let header = [
        "organisation",
        "id",
        "state",
        "site",
        "pool",
        "CPUs",
        "GPUs",
        "counts as",
        "borrowed",
        "waited",
        "ran",
        "left",
    ];
    Table::new("jobs", "Jobs", &header, rows).tidy()
}

pub fn job_in_words(status: &v1::JobStatus) -> String {
    let (consumer, site) = (status.job.as_ref().map_or("", |job| &job.consumer), &status.site);
    let rest = match &*status.state {
        "waiting" => "is waiting".into(),
        "expired" => "has left the queue, since its wait ran out".into(),
        "refused" => format!("was given up by {site}, which could not borrow its nodes"),
        "moved" => format!("has moved to {site}; ask there, or use --registry"),
        "timed-out" => format!("has reached its time limit at {site}"),
        "cancelled" => "is cancelled".into(),
        state => format!("is {state} at {site}"),
    };
    printable(&format!("{} of {consumer} {rest}.", status.id))
}

pub fn job(status: &v1::JobStatus) -> Report {
    Report {
        title: job_in_words(status),
        tables: vec![job_table(std::slice::from_ref(status))],
        ..Report::default()
    }
}

fn missing(unreachable: &BTreeMap<String, String>) -> Table {
    Table::new(
        "unreachable",
        "Missing from this",
        &["site", "cause"],
        unreachable.iter().map(|(site, cause)| row![site, cause]),
    )
}

pub fn page(page: &v1::ListJobsResponse) -> Report {
    let next = Some(&page.next_page_token).filter(|token| !token.is_empty());
    Report {
        title: format!("{}{}.", counted(page.jobs.len(), "job"), next.map_or("", |_| ", and more")),
        tables: vec![job_table(&page.jobs), missing(&page.unreachable)],
        notes: Vec::from_iter(next.map(|token| format!("For the next page, add --after={token}"))),
        ..Report::default()
    }
}

pub fn statements(reply: &v1::ListStatementsResponse) -> Report {
    let sum = |part: &[v1::Statement]| {
        part.iter().fold((0, 0.0), |(jobs, hours), it| (jobs + it.jobs, hours + it.cpu_hours))
    };
    let rows = reply.statements.chunk_by(|a, b| a.organisation == b.organisation).flat_map(|own| {
        let total = (own.len() > 1).then(|| {
            row![&own[0].organisation, "all sites", sum(own).0, Cell::Rounded(sum(own).1, 2)]
        });
        own.iter()
            .map(|it| row![&it.organisation, &it.site, it.jobs, Cell::Rounded(it.cpu_hours, 2)])
            .chain(total)
    });
    let (jobs, hours) = sum(&reply.statements);
    let table =
        Table::new("statements", "CPU-hours", &["organisation", "site", "jobs", "CPU-hours"], rows);
    Report {
        title: format!("{} so far, with {hours:.2} CPU-hours.", counted(jobs as usize, "job")),
        tables: vec![table, missing(&reply.unreachable)],
        ..Report::default()
    }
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
