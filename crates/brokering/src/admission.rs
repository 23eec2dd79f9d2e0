//! Whether a site's agreements admit a job.
//!
//! A job is charged along one route of agreements: from the site, through any middlemen, to its
//! organisation and then its group. Each share is of the one before it, and each must allow it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sublet_scenario::{Agreement, Budget, Limit, is_name};

use crate::Name;

const MOST_MIDDLEMEN: usize = 3;
const MOST_ROUTES: usize = 16;

/// An organisation, and perhaps one of its groups.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer(Name);

impl Consumer {
    pub fn parse(text: &str) -> Option<Self> {
        text.splitn(2, '/').all(is_name).then(|| Self(text.into()))
    }

    /// Whether it is the other, or one of the other's groups.
    pub fn is_part_of(&self, other: &Self) -> bool {
        self == other || *self.organisation() == *other.0
    }

    pub fn organisation(&self) -> &str {
        self.0.split('/').next().unwrap_or("")
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A consumer's use under one agreement, by one route.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    /// The organisations before it, as `a>b`. Empty for the site's own agreement.
    pub via: Name,
    pub to: Name,
}

impl Account {
    fn provider(&self) -> &str {
        self.via.rsplit('>').next().unwrap_or("")
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Use {
    pub cpus: u32,
    /// CPU-seconds in the present epoch and the present burst.
    pub spent: [f64; 2],
}

pub type Usage = BTreeMap<Account, Use>;

/// By provider, then consumer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Agreements {
    by_provider: BTreeMap<String, BTreeMap<String, Agreement>>,
    /// For each organisation, the middlemen that pass a share to it.
    middlemen: BTreeMap<String, Vec<String>>,
}

impl FromIterator<Agreement> for Agreements {
    fn from_iter<I: IntoIterator<Item = Agreement>>(agreements: I) -> Self {
        let mut all = Self::default();
        for agreement in agreements {
            if let Some(from) = &agreement.from {
                all.middlemen.entry(agreement.to.clone()).or_default().push(from.clone());
            }
            let provided = all.by_provider.entry(agreement.provider().to_owned()).or_default();
            provided.insert(agreement.to.clone(), agreement);
        }
        all
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it has no agreement with {0}")]
    NoAgreement(Name),
    #[error("{}", fullness(*free, *capacity, *borrowable))]
    Full { free: u32, capacity: u32, borrowable: u32 },
    #[error("it would have to borrow {0} CPUs")]
    Borrow(u32),
    #[error("it can never have more than {0} CPUs for one job")]
    Size(u32),
    #[error("it takes jobs in no pool{}{}", pool.as_ref().map_or(String::new(), |pool| format!(" named {pool}")), if *gpus { " with GPUs" } else { "" })]
    Machine { pool: Option<Name>, gpus: bool },
    #[error("{to} uses {used} CPUs of a fixed share of {limit}")]
    Fixed { to: Name, used: u32, limit: u32 },
    #[error(
        "{to} uses {used} CPUs of a share of {limit}, and only {idle} more are not owed to others"
    )]
    Extensible { to: Name, used: u32, limit: u32, idle: u32 },
    #[error("{to} has spent {spent:.0} of the {budget:.0} CPU-seconds of this epoch")]
    Epoch { to: Name, spent: f64, budget: f64 },
    #[error("{to} uses {used} CPUs, and its burst allows {limit}")]
    Burst { to: Name, used: u32, limit: u32 },
    #[error("it has a job of this id with other terms")]
    IdTaken,
    #[error("the job of this id has run here, and ended")]
    Ended,
    #[error("it keeps {0} {1}, which is the limit")]
    TooMany(usize, &'static str),
    #[error("{0} has a job of this id")]
    Elsewhere(Name),
    #[error("it cannot tell whether another site has this id: {0}")]
    Unconfirmed(String),
    #[error("the job of this id is waiting in the queue")]
    Waiting,
}

fn fullness(free: u32, capacity: u32, borrowable: u32) -> String {
    match (capacity, borrowable) {
        (0, 0) => "it offers no CPUs now, or cannot be reached".into(),
        (_, 0) => format!("it has {free} of {capacity} CPUs free"),
        _ => format!("it has {free} of {capacity} CPUs free, and could borrow {borrowable}"),
    }
}

impl Refusal {
    pub fn rule(&self) -> &'static str {
        match self {
            Self::NoAgreement(_) => "agreement",
            Self::Full { .. } => "full",
            Self::Fixed { .. } => "fixed",
            Self::Extensible { .. } => "extensible",
            Self::Epoch { .. } => "epoch",
            Self::Burst { .. } => "burst",
            Self::IdTaken => "id",
            Self::Ended => "ended",
            Self::TooMany(..) => "limit",
            Self::Borrow(_) => "borrow",
            Self::Size(_) => "size",
            Self::Machine { .. } => "machine",
            Self::Elsewhere(_) => "elsewhere",
            Self::Unconfirmed(_) => "unconfirmed",
            Self::Waiting => "waiting",
        }
    }
}

/// One step of a route, with what it comes to in CPUs.
#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    pub account: Account,
    pub limit: Limit,
    /// What the provider has.
    pub base: f64,
    pub used: Use,
}

fn whole(cpus: f64) -> u32 {
    (cpus + 1e-9) as u32
}

impl Standing {
    pub fn share_cpus(&self) -> u32 {
        whole(self.base * self.limit.share().unwrap_or(1.0))
    }

    /// In CPU-seconds.
    pub fn budget(&self, budget: Budget) -> f64 {
        self.base * budget.fraction * budget.period
    }
}

impl Agreements {
    pub fn iter(&self) -> impl Iterator<Item = &Agreement> {
        self.by_provider.values().flat_map(BTreeMap::values)
    }

    /// What holds between these two: their own agreement, or else one with `*`.
    fn between(&self, provider: &str, to: &str) -> Option<&Agreement> {
        self.own(provider, to).or_else(|| self.with_all(provider, to.contains('/')))
    }

    fn own(&self, provider: &str, to: &str) -> Option<&Agreement> {
        self.by_provider.get(provider)?.get(to)
    }

    fn with_all(&self, provider: &str, groups: bool) -> Option<&Agreement> {
        match (provider, groups) {
            ("", _) => self.own("", "*"),
            (_, true) => self
                .by_provider
                .get(provider)
                .and_then(|own| own.get(&format!("{provider}/*")))
                .or_else(|| self.own("*", "*/*")),
            _ => None,
        }
    }

    /// The agreement that an account is kept under.
    pub fn governing(&self, account: &Account) -> Option<&Agreement> {
        self.between(account.provider(), &account.to)
    }

    /// Whether any agreement leads to a consumer.
    pub(crate) fn reach(&self, consumer: &Consumer) -> bool {
        self.between("", consumer.organisation()).is_some()
            || !self.routes(consumer.organisation()).is_empty()
    }

    /// Each way from the site to an organisation, the shortest first, listed from the far end.
    fn routes<'a>(&'a self, organisation: &'a str) -> Vec<Vec<&'a str>> {
        let (mut ways, mut next) = (vec![vec![organisation]], 0);
        while let Some(way) = ways.get(next).filter(|way| way.len() <= MOST_MIDDLEMEN).cloned() {
            let middlemen = self.middlemen.get(way[way.len() - 1]).into_iter().flatten();
            let room = (4 * MOST_ROUTES).saturating_sub(ways.len());
            ways.extend(middlemen.take(room).map(|from| [&way[..], &[from.as_str()]].concat()));
            next += 1;
        }
        ways.retain(|way| self.between("", way[way.len() - 1]).is_some());
        ways.truncate(MOST_ROUTES);
        ways
    }
}

/// A site at one instant.
#[derive(Debug, Clone, Copy)]
pub struct State<'a> {
    pub agreements: &'a Agreements,
    pub usage: &'a Usage,
    pub capacity: u32,
    pub free: u32,
}

impl<'a> State<'a> {
    /// For each route to a consumer, its steps from the site on.
    pub fn routes(self, consumer: &'a Consumer) -> impl Iterator<Item = Vec<Standing>> {
        self.agreements.routes(consumer.organisation()).into_iter().map(move |way| {
            let group = consumer.0.contains('/').then_some(&*consumer.0);
            let (mut via, mut provider, mut base) = (String::new(), "", f64::from(self.capacity));
            let step = |to| {
                // A group with no agreement has an account too, in case it gets one while its jobs run.
                let limit = self
                    .agreements
                    .between(provider, to)
                    .map_or(Limit::Unlimited, |agreement| agreement.limit);
                let account = Account { via: via.as_str().into(), to: Name::from(to) };
                let used = self.usage.get(&account).copied().unwrap_or_default();
                let standing = Standing { account, limit, base, used };
                via = if via.is_empty() { to.to_owned() } else { format!("{via}>{to}") };
                (provider, base) = (to, base * limit.share().unwrap_or(1.0));
                standing
            };
            way.into_iter().rev().chain(group).map(step).collect()
        })
    }

    /// The route to charge, or why the first route refuses.
    pub fn admit(&self, consumer: &Consumer, cpus: u32) -> Result<Vec<Standing>, Refusal> {
        let mut refusal = None;
        for route in self.routes(consumer) {
            if cpus > self.free {
                return Err(Refusal::Full {
                    free: self.free,
                    capacity: self.capacity,
                    borrowable: 0,
                });
            }
            match route.iter().try_for_each(|step| self.allows(step, cpus)) {
                Ok(()) => return Ok(route),
                Err(why) => _ = refusal.get_or_insert(why),
            }
        }
        Err(refusal.unwrap_or_else(|| Refusal::NoAgreement(consumer.organisation().into())))
    }

    fn allows(&self, step: &Standing, cpus: u32) -> Result<(), Refusal> {
        let (to, used, limit) = (step.account.to.clone(), step.used.cpus, step.share_cpus());
        let wanted = used.saturating_add(cpus);
        match step.limit {
            Limit::Fixed(_) if wanted > limit => Err(Refusal::Fixed { to, used, limit }),
            Limit::Extensible(_) if wanted > limit => {
                match self.free.saturating_sub(self.owed(step)) {
                    idle if idle < cpus => Err(Refusal::Extensible { to, used, limit, idle }),
                    _ => Ok(()),
                }
            }
            Limit::Commitment { epoch, burst } => {
                let ([spent, lately], budget) = (step.used.spent, step.budget(epoch));
                let limit = whole(step.base * burst.fraction);
                if spent >= budget {
                    Err(Refusal::Epoch { to, spent, budget })
                } else if wanted > limit || lately >= step.budget(burst) {
                    Err(Refusal::Burst { to, used, limit })
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    /// The unused shares of the provider's other consumers that have jobs here. Jobs are never
    /// taken back, so this is all that keeps one consumer's overflow out of another's share.
    fn owed(&self, step: &Standing) -> u32 {
        let Account { via, to } = &step.account;
        let provider = step.account.provider();
        // Looked up once, since a site may have hundreds of consumers.
        let own = self.agreements.by_provider.get(provider);
        let with_all = [false, true].map(|groups| self.agreements.with_all(provider, groups));
        (self.usage.range(Account { via: via.clone(), to: Name::default() }..))
            .take_while(|(other, _)| other.via == *via)
            .filter(|(other, used)| other.to != *to && used.cpus > 0)
            .filter_map(|(other, used)| {
                let share = own
                    .and_then(|own| own.get(&*other.to))
                    .or_else(|| with_all[usize::from(other.to.contains('/'))])?
                    .limit
                    .share()?;
                Some(whole(step.base * share).saturating_sub(used.cpus))
            })
            .fold(0, u32::saturating_add)
    }
}
