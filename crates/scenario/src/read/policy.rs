//! Policy tables, each of which overrides the one above it key by key.

use super::Field;
use crate::rule::{Gives, Scope};
use crate::{Error, LenderChoice, Policy, Reclaim, Renew, UnderLoad};

pub(super) const KEYS: &[&str] = &[
    "preempt_local",
    "reclaim",
    "repatriate",
    "break_cycles",
    "borrow_threshold",
    "max_borrow",
    "borrow_from",
    "lender",
    "donate_threshold",
    "reserve",
    "donate_below",
    "max_lend",
    "lend_to",
    "lease",
    "renew",
    "reserve_price",
    "max_imbalance",
    "borrow_first",
    "threshold_decay",
    "cycle",
    "borrow_if",
    "lend_if",
    "renew_if",
    "keep",
    "lender_score",
    "victim_score",
    "under_load",
    "linger",
    "reclaim_after",
    "fair_share",
    "average_over",
];

/// What leases and links are built on, and so cannot change from one event to the next.
const STEADY_KEYS: &[&str] = &[
    "borrow_from",
    "lend_to",
    "lender",
    "lease",
    "reserve_price",
    "max_imbalance",
    "threshold_decay",
    "cycle",
    "under_load",
    "linger",
    "reclaim_after",
    "fair_share",
    "average_over",
];

/// `base` under the `policy` table of `owner`. Each peer that it names is added to `peers`.
pub(super) fn overlay<'a>(
    base: &Policy,
    owner: &Field<'a>,
    peers: &mut Vec<Field<'a>>,
) -> Result<Policy, Error> {
    let mut policy = base.clone();
    let Some(table) = owner.get("policy") else { return Ok(policy) };
    table.allow_keys(KEYS)?;
    apply(&mut policy, &table, peers)?;
    match (table.get("under_load"), policy.under_load.take()) {
        (Some(field), _) if field.is_word("none") => {}
        (Some(field), inherited) => {
            policy.under_load = Some(under_load(&policy, &field, inherited.as_deref())?.into())
        }
        (None, inherited) => {
            policy.under_load = inherited.map(|loaded| rebased(&loaded, &policy).into())
        }
    }
    Ok(policy)
}

fn under_load(
    base: &Policy,
    table: &Field<'_>,
    inherited: Option<&UnderLoad>,
) -> Result<UnderLoad, Error> {
    table.allow_keys(&[KEYS, &["above"]].concat())?;
    if let Some(field) = STEADY_KEYS.iter().find_map(|key| table.get(key)) {
        return Err(field.error("this key cannot change with load; move it out of `under_load`"));
    }
    let mut loaded = match inherited {
        Some(inherited) => rebased(inherited, base),
        None => UnderLoad {
            above: table.require("above", "0.8")?.number()?,
            keys: Vec::new(),
            policy: base.clone(),
        },
    };
    table.update("above", &mut loaded.above, Field::number)?;
    apply(&mut loaded.policy, table, &mut Vec::new())?;
    loaded.keys.extend(table.entries()?.iter().map(|(key, _)| (*key).to_owned()));
    Ok(loaded)
}

/// The keys that `loaded` sets, over another policy.
fn rebased(loaded: &UnderLoad, base: &Policy) -> UnderLoad {
    let (mut policy, own) = (base.clone(), &loaded.policy);
    // Each list is also a pattern, so a new key does not compile until it is in one, or said to be steady.
    macro_rules! keep {
        ($to:expr, $from:expr, $kind:ident; $($key:ident),*; $($steady:ident),*) => {
            let crate::$kind { $($key: _,)* $($steady: _,)* } = $from;
            $(if loaded.keys.iter().any(|key| key == stringify!($key)) {
                $to.$key.clone_from(&$from.$key);
            })*
        };
    }
    keep!(policy, own, Policy;
        preempt_local, reclaim, borrow_first, repatriate, break_cycles, renew, borrow_threshold,
        max_borrow, donate_threshold, reserve, donate_below, max_lend;
        borrow_from, lend_to, lender, lease, reserve_price, max_imbalance, threshold_decay, cycle,
        linger, reclaim_after, fair_share, average_over, under_load, rules);
    keep!(policy.rules, own.rules, Rules;
        borrow_if, lend_if, renew_if, keep, lender_score, victim_score;);
    UnderLoad { policy, ..loaded.clone() }
}

fn apply<'a>(
    policy: &mut Policy,
    table: &Field<'a>,
    peers: &mut Vec<Field<'a>>,
) -> Result<(), Error> {
    use Scope::{Need, Offer, Peer, Site, Workload};
    let (asking, owning) = (&[Site, Workload, Need, Peer, Offer][..], &[Site, Workload, Peer][..]);
    let rules = &mut policy.rules;
    for (key, rule, scopes, gives) in [
        ("borrow_if", &mut rules.borrow_if, asking, Gives::Truth),
        ("lender_score", &mut rules.lender_score, asking, Gives::Number),
        ("lend_if", &mut rules.lend_if, owning, Gives::Truth),
        ("renew_if", &mut rules.renew_if, owning, Gives::Truth),
        ("victim_score", &mut rules.victim_score, owning, Gives::Number),
        ("keep", &mut rules.keep, &[Site, Workload][..], Gives::Truth),
    ] {
        table.update(key, rule, |field| field.rule(scopes, gives))?;
    }
    table.update("borrow_first", &mut policy.borrow_first, Field::flag)?;
    table.update("threshold_decay", &mut policy.threshold_decay, |field| {
        let factor = field.number().ok().filter(|factor| *factor <= 1.0);
        factor.ok_or_else(|| field.expected("a factor from 0 to 1, where 1 is no decay"))
    })?;
    let unless_none =
        |field: &Field<'_>| (!field.is_word("none")).then(|| field.number()).transpose();
    table.update("reserve_price", &mut policy.reserve_price, unless_none)?;
    table.update("max_imbalance", &mut policy.max_imbalance, unless_none)?;
    table.update("linger", &mut policy.linger, Field::seconds_or_zero)?;
    table.update("reclaim_after", &mut policy.reclaim_after, Field::seconds_or_zero)?;
    table.update("fair_share", &mut policy.fair_share, Field::flag)?;
    table.update("average_over", &mut policy.average_over, Field::seconds)?;
    table.update("cycle", &mut policy.cycle, Field::time)?;
    table.update("preempt_local", &mut policy.preempt_local, Field::flag)?;
    table.update("reclaim", &mut policy.reclaim, |field| match field.flag() {
        Ok(flag) => Ok(if flag { Reclaim::Outranked } else { Reclaim::Never }),
        _ if field.is_word("always") => Ok(Reclaim::Always),
        _ => Err(field.expected("true or false, without quotes, or \"always\"")),
    })?;
    table.update("repatriate", &mut policy.repatriate, Field::flag)?;
    table.update("break_cycles", &mut policy.break_cycles, Field::flag)?;
    table.update("borrow_threshold", &mut policy.borrow_threshold, Field::count)?;
    table.update("max_borrow", &mut policy.max_borrow, Field::limit)?;
    table.update("borrow_from", &mut policy.borrow_from, |field| sites(field, peers))?;
    table.update("lender", &mut policy.lender, |field| {
        field.choice(&[
            ("most-idle", LenderChoice::MostIdle),
            ("proportional", LenderChoice::Proportional),
            ("in-order", LenderChoice::InOrder),
        ])
    })?;
    table.update("donate_threshold", &mut policy.donate_threshold, Field::count)?;
    table.update("reserve", &mut policy.reserve, Field::count)?;
    table.update("donate_below", &mut policy.donate_below, |field| {
        let share = field.number().ok().filter(|share| *share <= 1.0);
        share.ok_or_else(|| field.expected("a share from 0 to 1, such as 0.8 for 80%"))
    })?;
    table.update("max_lend", &mut policy.max_lend, Field::limit)?;
    table.update("lend_to", &mut policy.lend_to, |field| sites(field, peers))?;
    table.update("lease", &mut policy.lease, Field::time)?;
    table.update("renew", &mut policy.renew, |field| {
        field.choice(&[
            ("always", Renew::Always),
            ("unless-needed", Renew::UnlessNeeded),
            ("unless-outranked", Renew::UnlessOutranked),
        ])
    })?;
    Ok(())
}

/// Site names, or `"all"`.
fn sites<'a>(field: &Field<'a>, peers: &mut Vec<Field<'a>>) -> Result<Option<Vec<String>>, Error> {
    if field.is_word("all") {
        return Ok(None);
    }
    let entries = field.one_or_many();
    if entries.len() > crate::limits::SITES {
        return Err(field.error(format!("name at most {} sites", crate::limits::SITES)));
    }
    let names = entries.iter().map(Field::name).collect::<Result<_, _>>()?;
    peers.extend(entries);
    Ok(Some(names))
}
