//! Usage agreements: how much of a site each organisation and group may use.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{is_name, limits, quote};

/// One party's leave for another to use its capacity.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agreement {
    /// The organisation that passes on part of its own share. `None` for a site's or a group's.
    pub from: Option<String>,
    /// An organisation, or `organisation/group`. `*` stands for each that has no agreement of its own.
    pub to: String,
    /// How much, as a share of what the provider has.
    pub limit: Limit,
    /// Seconds until it ends by itself.
    pub lifetime: Option<f64>,
}

/// The kinds of agreement.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Limit {
    /// Whatever is free.
    Unlimited,
    /// Never above this share.
    Fixed(f64),
    /// Above this share only onto idle capacity.
    Extensible(f64),
    /// Up to the burst's fraction, until a budget is spent.
    Commitment {
        /// The long budget.
        epoch: Budget,
        /// The short one.
        burst: Budget,
    },
}

/// A fraction of the capacity over each period.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    /// In seconds.
    pub period: f64,
    /// From 0 to 1.
    pub fraction: f64,
}

impl Budget {
    /// A budget of this fraction over this many seconds.
    pub fn new(period: f64, fraction: f64) -> Self {
        Self { period, fraction }
    }
}

impl Limit {
    /// The share that it promises, which counts towards the provider's 100%.
    pub fn share(&self) -> Option<f64> {
        match self {
            Self::Unlimited => None,
            Self::Fixed(share) | Self::Extensible(share) => Some(*share),
            Self::Commitment { epoch, .. } => Some(epoch.fraction),
        }
    }

    /// Its name in a scenario file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Unlimited => "unlimited",
            Self::Fixed(_) => "fixed",
            Self::Extensible(_) => "extensible",
            Self::Commitment { .. } => "commitment",
        }
    }
}

/// Reads `0.3` or `30%`.
///
/// # Errors
/// A message with the remedy, if it is not a share from 0 to 100%.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let (digits, scale) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let share = digits.trim().parse::<f64>().map(|number| number / scale).ok();
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| {
        format!("{} is not a share from 0 to 100%; write, say, 0.3 or \"30%\"", quote(text))
    })
}

impl Agreement {
    /// Checks each part.
    ///
    /// # Errors
    /// A message with the remedy.
    pub fn new(
        from: Option<String>,
        to: String,
        limit: Limit,
        lifetime: Option<f64>,
    ) -> Result<Self, String> {
        let is_party = |name: &str| name == "*" || is_name(name);
        let (organisation, group) = to.split_once('/').map_or((&*to, None), |(a, b)| (a, Some(b)));
        // A group's provider goes without saying.
        let from = from.filter(|from| group.is_none() || from != organisation);
        let budgets = match limit {
            Limit::Commitment { epoch, burst } => vec![epoch, burst],
            _ => Vec::new(),
        };
        let mut shares = budgets.iter().map(|budget| budget.fraction).chain(limit.share());
        let mut times = budgets.iter().map(|budget| budget.period).chain(lifetime);
        if !is_party(organisation)
            || !group.is_none_or(|group| group == "*" || (is_name(group) && organisation != "*"))
        {
            Err(format!("{} is not a consumer; write ORG, ORG/GROUP, *, ORG/* or */*", quote(&to)))
        } else if from.is_some() && (group.is_some() || to == "*") {
            Err("a middleman passes its share to one organisation; name that, or leave `from` out"
                .into())
        } else if let Some(from) = from.as_ref().filter(|from| !is_name(from)) {
            Err(format!("{} is not an organisation's name", quote(from)))
        } else if let Some(share) = shares.find(|share| !(0.0..=1.0).contains(share)) {
            Err(format!("a share of {}% is not from 0 to 100%", share * 100.0))
        } else if times.any(|time| !(limits::SHORTEST_TIME..=limits::LONGEST_TIME).contains(&time))
        {
            Err("periods and lifetimes must be from 1 ms to 100 years".into())
        } else if matches!(budgets[..], [epoch, burst] if burst.fraction < epoch.fraction || burst.period > epoch.period)
        {
            Err("a burst must be no longer than its epoch, and have no smaller a fraction".into())
        } else {
            Ok(Self { from, to, limit, lifetime })
        }
    }

    /// The one organisation that may change it. `None` if that is for the site alone.
    pub fn divider(&self) -> Option<&str> {
        Some(self.provider()).filter(|provider| is_name(provider))
    }

    /// The organisation whose share it divides. Empty for the site's own.
    pub fn provider(&self) -> &str {
        self.from
            .as_deref()
            .or(self.to.split_once('/').map(|(organisation, _)| organisation))
            .unwrap_or("")
    }
}

/// Checks that these can hold at one site together. Gives the index of the first that cannot.
pub fn check_agreements<'a>(
    all: impl IntoIterator<Item = &'a Agreement>,
) -> Result<(), (usize, String)> {
    let (mut promised, mut seen) = (BTreeMap::<&str, f64>::new(), BTreeSet::new());
    let mut passes = BTreeMap::<&str, Vec<&str>>::new();
    let mut middlemen = 0;
    for (index, agreement) in all.into_iter().enumerate() {
        let (provider, to) = (agreement.provider(), agreement.to.as_str());
        let who = if provider.is_empty() { "the site" } else { provider };
        middlemen += usize::from(agreement.from.is_some());
        if index >= limits::AGREEMENTS || middlemen > limits::DELEGATIONS {
            let (most, passed) = (limits::AGREEMENTS, limits::DELEGATIONS);
            return Err((
                index,
                format!("a site may have {most} agreements, {passed} of them with `from`; use `*`"),
            ));
        }
        if !seen.insert((provider, to)) {
            return Err((index, format!("{who} has two agreements with {to}; keep one")));
        }
        let total = promised.entry(provider).or_default();
        *total += agreement.limit.share().filter(|_| !to.ends_with('*')).unwrap_or(0.0);
        if *total > 1.0 + 1e-9 {
            let total = (*total * 1e4).round() / 100.0;
            return Err((index, format!("with {to}, {who} has promised {total}%; lower a share")));
        }
        if agreement.from.is_some() {
            if let Some(way) = way_between(&passes, to, provider, &mut BTreeSet::new()) {
                return Err((
                    index,
                    format!("{provider} -> {way} is a cycle; remove one of its agreements"),
                ));
            }
            passes.entry(provider).or_default().push(to);
        }
    }
    Ok(())
}

fn way_between<'a>(
    passes: &BTreeMap<&str, Vec<&'a str>>,
    from: &'a str,
    to: &str,
    tried: &mut BTreeSet<&'a str>,
) -> Option<String> {
    if from == to {
        return Some(to.to_owned());
    }
    let next = passes.get(from).filter(|_| tried.insert(from))?;
    next.iter()
        .find_map(|next| way_between(passes, next, to, tried))
        .map(|way| format!("{from} -> {way}"))
}
