//! Agreements and news, to and from their messages. Whatever is read is checked.

use std::sync::Arc;

use sublet_brokering::{
    Account, Backlog, Consumer, DEFAULT_POOL, Fact, Load, Machine, News, Room, State, Use,
};
use sublet_proto::{message, v1};
use sublet_scenario::{Agreement, Budget, Limit, check_agreements, is_name, limits, quote};

use crate::job_wire::{read_job, write_job};

/// A field, and what is wrong with it.
pub type FieldError = (&'static str, String);

/// An organisation, or one of its groups.
pub fn read_consumer(text: &str) -> Result<Consumer, FieldError> {
    Consumer::parse(text).ok_or_else(|| {
        (
            "consumer",
            format!("{} is not ORG or ORG/GROUP, in letters, digits, - and _", quote(text)),
        )
    })
}

/// To withdraw one, only its parties are read.
pub fn read_agreement(
    agreement: Option<v1::Agreement>,
    withdraw: bool,
) -> Result<Agreement, FieldError> {
    let form = agreement.unwrap_or_default();
    let budget = |budget: v1::Budget| Budget::new(budget.period_seconds, budget.fraction);
    let limit =
        match (form.kind.as_str(), form.share, form.epoch.map(budget), form.burst.map(budget)) {
            _ if withdraw => Limit::Unlimited,
            ("unlimited", 0.0, None, None) => Limit::Unlimited,
            ("fixed", share, None, None) => Limit::Fixed(share),
            ("extensible", share, None, None) => Limit::Extensible(share),
            ("commitment", 0.0, Some(epoch), Some(burst)) => Limit::Commitment { epoch, burst },
            _ => {
                let kinds = "write unlimited alone, fixed or extensible with a share, \
                         or commitment with an epoch and a burst";
                return Err(("kind", kinds.into()));
            }
        };
    let from = (!form.from.is_empty()).then_some(form.from);
    Agreement::new(from, form.to, limit, form.lifetime_seconds)
        .map_err(|fault| ("agreement", fault))
}

fn write_agreement(agreement: &Agreement) -> v1::Agreement {
    let budget = |budget: Budget| {
        Some(message!(v1::Budget { period_seconds: budget.period, fraction: budget.fraction }))
    };
    let (share, epoch, burst) = match agreement.limit {
        Limit::Commitment { epoch, burst } => (0.0, budget(epoch), budget(burst)),
        limit => (limit.share().unwrap_or(0.0), None, None),
    };
    let (from, to) = (agreement.from.clone().unwrap_or_default(), agreement.to.clone());
    message!(v1::Agreement {
        from,
        to,
        kind: agreement.limit.kind().into(),
        share,
        epoch,
        burst,
        lifetime_seconds: agreement.lifetime
    })
}

/// All of a site's agreements or, for a consumer, those that lead to it, with its use.
pub fn write_agreements(
    site: &str,
    state: State<'_>,
    consumer: Option<&Consumer>,
) -> v1::SiteAgreements {
    let mut steps: Vec<_> =
        consumer.into_iter().flat_map(|consumer| state.routes(consumer)).flatten().collect();
    steps.sort_by(|a, b| a.account.cmp(&b.account));
    steps.dedup();
    let bears = |agreement: &&Agreement| {
        let holds = |step: &sublet_brokering::Standing| {
            state.agreements.governing(&step.account) == Some(*agreement)
        };
        consumer.is_none() || steps.iter().any(holds)
    };
    let standings = steps.iter().map(|step| {
        let epoch =
            if let Limit::Commitment { epoch, .. } = step.limit { Some(epoch) } else { None };
        message!(v1::Standing {
            via: step.account.via.to_string(),
            to: step.account.to.to_string(),
            kind: step.limit.kind().into(),
            share_cpus: step.share_cpus(),
            used_cpus: step.used.cpus,
            budget_cpu_seconds: epoch.map(|epoch| step.budget(epoch)),
            spent_cpu_seconds: epoch.map(|_| step.used.spent[0]),
        })
    });
    message!(v1::SiteAgreements {
        site: site.into(),
        capacity_cpus: state.capacity,
        free_cpus: state.free,
        agreements: state.agreements.iter().filter(bears).map(write_agreement).collect(),
        standings: standings.collect(),
    })
}

fn write_load(load: &Load) -> v1::Load {
    let is_plain = |room: &Room| Room { used: 0, ..room.clone() } == Room::plain(room.capacity);
    let told = if matches!(&load.rooms[..], [room] if is_plain(room) && room.capacity > 0) {
        &[]
    } else {
        &load.rooms[..]
    };
    let pools = told.iter().map(|room| {
        message!(v1::PoolLoad {
            pool: room.pool.to_string(),
            capacity_cpus: room.capacity,
            used_cpus: room.used,
            borrowable_cpus: room.borrowable,
            most_cpus: room.most,
            own_cpus: room.own,
            node_cpus: room.machine.cpus,
            node_memory_bytes: room.machine.memory,
            node_gpus: room.machine.gpus,
        })
    });
    message!(v1::Load {
        capacity_cpus: load.capacity(),
        used_cpus: load.used(),
        ending: load.ending as f32,
        pools: pools.collect(),
        jobs: load.jobs,
        stay_seconds: load.stay as f32,
        waiting_jobs: load.backlog.map(|backlog| backlog.jobs),
        waiting_cpus: load.backlog.map_or(0, |backlog| backlog.cpus),
    })
}

fn read_load(load: v1::Load) -> Load {
    let pools = load.pools.into_iter().take(limits::POOLS).map(|pool| Room {
        pool: if is_name(&pool.pool) { pool.pool.into() } else { DEFAULT_POOL.into() },
        machine: Machine {
            cpus: pool.node_cpus.max(1),
            memory: pool.node_memory_bytes,
            gpus: pool.node_gpus,
        },
        capacity: pool.capacity_cpus,
        borrowed: 0,
        used: pool.used_cpus,
        borrowable: pool.borrowable_cpus,
        own: pool.own_cpus,
        most: pool.most_cpus,
    });
    let mut rooms: Vec<Room> = pools.collect();
    if rooms.is_empty() && load.capacity_cpus > 0 {
        rooms.push(Room { used: load.used_cpus, ..Room::plain(load.capacity_cpus) });
    }
    // NaN comes out as 0.
    let [ending, stay] =
        [load.ending, load.stay_seconds].map(|it| f64::from(it).max(0.0).min(f64::from(u32::MAX)));
    let backlog =
        load.waiting_jobs.map(|jobs| Backlog { jobs, cpus: load.waiting_cpus.min(1 << 48) });
    Load { rooms, ending, jobs: load.jobs, stay, backlog }
}

/// One fact about a site.
pub fn write_news(news: &News) -> v1::News {
    let (incarnation, sequence) = news.version;
    let mut form = message!(v1::News {
        site: news.site.to_string(),
        incarnation,
        sequence,
        age_micros: news.age
    });
    match &news.fact {
        Fact::Load(load) => form.load = Some(write_load(load)),
        Fact::Usage(usage) => {
            let accounts = usage.iter().map(|(account, used)| {
                let (via, to) = (account.via.to_string(), account.to.to_string());
                let [epoch_cpu_seconds, burst_cpu_seconds] = used.spent;
                message!(v1::AccountUse {
                    via,
                    to,
                    cpus: used.cpus,
                    epoch_cpu_seconds,
                    burst_cpu_seconds
                })
            });
            form.usage = Some(message!(v1::Usage { accounts: accounts.collect() }));
        }
        Fact::Agreements(all) => {
            form.terms =
                Some(message!(v1::Terms { agreements: all.iter().map(write_agreement).collect() }));
        }
        Fact::Dispatch(job) => form.dispatch = Some(write_job(job)),
    }
    form
}

/// `None` if it makes no sense, or is of a kind that this version does not know.
pub fn read_news(news: v1::News) -> Option<News> {
    let fact = if let Some(load) = news.load {
        Fact::Load(read_load(load))
    } else if let Some(usage) = news.usage {
        let accounts = usage.accounts.into_iter().map(|account| {
            let used = Use {
                cpus: account.cpus,
                spent: [account.epoch_cpu_seconds, account.burst_cpu_seconds],
            };
            (Account { via: account.via.into(), to: account.to.into() }, used)
        });
        Fact::Usage(Arc::new(accounts.collect()))
    } else if let Some(terms) = news.terms {
        // One of a later kind is left out, so that its site is not offered under it.
        let known = terms.agreements.into_iter().flat_map(|form| read_agreement(Some(form), false));
        let all: Vec<Agreement> = known.collect();
        check_agreements(&all).ok()?;
        Fact::Agreements(Arc::new(all.into_iter().collect()))
    } else {
        Fact::Dispatch(read_job(news.dispatch).ok()?)
    };
    let (version, age) = ((news.incarnation, news.sequence), news.age_micros.min(1 << 58));
    is_name(&news.site).then(|| News { site: news.site.into(), version, age, fact })
}
