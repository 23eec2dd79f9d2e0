//! What a site tells a market: what its policy would let it sell, and buy.
//!
//! A rule on the owner's totals limits the offer, so that buyers compete for what it allows. A rule
//! on a buyer limits that buyer. Each `Facts` is of one possible buyer at the owner, as things stand.

use sublet_scenario::{Facts, Policy};

use crate::lend::deals_with;
use crate::rules::rules_let_lend;
use crate::{PoolView, borrowing_room, lends_to_priority, would_ask};

/// A rule is asked once for each loan, so a look ahead stops here.
const MOST_LOANS_ASKED: u32 = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub pool: String,
    /// Those that it would lend now, and the sold ones that it is still setting up.
    pub nodes: u32,
    /// Credits for a node-hour.
    pub reserve_price: f64,
    /// It would sell again the nodes that it has sold.
    pub resells: bool,
    /// The buyers that its policy would give fewer.
    pub limits: Vec<Limit>,
}

/// The most nodes that an owner would add to what a buyer holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Limit {
    pub buyer: String,
    /// `None` is each of the buyer's.
    pub workload: Option<String>,
    pub nodes: u32,
}

/// What a site bids for by itself: a workload that is short, or holds nodes that it has bought.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortage {
    pub workload: String,
    pub pool: String,
    pub nodes: u32,
    /// The nodes that it could do without.
    pub surplus: u32,
    /// Its own site's idle nodes, if it can use them.
    pub idle_at_home: u32,
    pub penalty: f64,
    /// The owners that it would take them from.
    pub sellers: Vec<String>,
}

/// What a pool with a reserve price puts on sale, of its `spare` nodes.
///
/// A buyer with an empty name stands for all of its site's workloads that are not known by name.
pub fn offer<'a, V: PoolView<'a>>(
    view: &V,
    pool: &str,
    spare: u32,
    buyers: impl Iterator<Item = V::Workload>,
) -> Option<Offer> {
    let (policy, mut limits, mut welcome) = (view.policy(), Vec::new(), Vec::new());
    let reserve_price = policy.reserve_price?;
    for buyer in buyers {
        let named = view.workload(buyer);
        let workload = Some(named.name).filter(|name| !name.is_empty());
        let most = deals_with(view, buyer).map_or(Some(0), |()| {
            welcome.push(buyer);
            workload.and_then(|_| rules_limit_buyer(policy, spare, || view.facts(buyer)))
        });
        limits.extend(most.map(|nodes| Limit {
            buyer: named.site.into(),
            workload: workload.map(Into::into),
            nodes,
        }));
    }
    Some(Offer {
        pool: pool.into(),
        nodes: rules_limit_offer(policy, spare, welcome.into_iter().map(|buyer| view.facts(buyer))),
        reserve_price,
        resells: view.strongest_short().is_none(),
        limits,
    })
}

/// What a workload would buy, and from whom, within the limits on all its borrowing.
pub fn shortage<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
    pool: &str,
    penalty: f64,
) -> Option<Shortage> {
    let buyer = view.workload(workload);
    let room = borrowing_room(view.policy(), view.borrower(workload)).unwrap_or(0);
    let nodes = buyer.demand.saturating_sub(buyer.held).min(room);
    let would_sell = |lender: &V::Lender| {
        lends_to_priority(view.lender(*lender).donate_threshold, buyer.priority).is_ok()
            && would_ask(view, workload, *lender).is_ok()
    };
    let sellers = || view.lenders(workload).filter(would_sell);
    (nodes > 0 || buyer.borrowed > 0).then(|| Shortage {
        workload: buyer.name.into(),
        pool: pool.into(),
        nodes,
        surplus: buyer.held.saturating_sub(buyer.demand),
        idle_at_home: view.home(workload).map_or(0, |home| home.idle),
        penalty,
        sellers: sellers().map(|seller| view.lender(seller).name.into()).collect(),
    })
}

/// With this many of the owner's lent nodes idle again.
fn returned(mut facts: Facts<'_>, nodes: u32) -> Facts<'_> {
    (facts.site.idle, facts.site.lent) = (facts.site.idle + nodes, facts.site.lent - nodes);
    facts
}

fn lent(mut facts: Facts<'_>, nodes: u32) -> Facts<'_> {
    (facts.site.idle, facts.site.lent) =
        (facts.site.idle.saturating_sub(nodes), facts.site.lent + nodes);
    facts
}

/// The first of `most` loans that the rules refuse, counted from 0.
fn first_refused<'a>(policy: &Policy, most: u32, after: impl Fn(u32) -> Facts<'a>) -> Option<u32> {
    (0..most.min(MOST_LOANS_ASKED)).find(|loans| rules_let_lend(policy, || after(*loans)).is_err())
}

/// How many of its `spare` nodes the rules let it lend to all buyers together.
fn rules_limit_offer<'a>(
    policy: &Policy,
    spare: u32,
    buyers: impl Iterator<Item = Facts<'a>>,
) -> u32 {
    if !policy.has_rules() {
        return spare;
    }
    let mut most = None;
    for mut buyer in buyers {
        (buyer.workload.held, buyer.peer.lent) = (0, 0);
        // One that is refused at the best of times says nothing of the totals.
        if rules_let_lend(policy, || returned(buyer, buyer.site.lent)).is_ok() {
            let Some(allowed) = first_refused(policy, spare, |loans| lent(buyer, loans)) else {
                return spare;
            };
            most = most.max(Some(allowed));
        }
    }
    most.unwrap_or(spare)
}

/// How many more nodes the rules let one buyer have if it outbids all others, where that is a limit.
fn rules_limit_buyer<'a>(
    policy: &Policy,
    spare: u32,
    facts: impl FnOnce() -> Facts<'a>,
) -> Option<u32> {
    let buyer = policy.has_rules().then(facts)?;
    let of_others = buyer.site.lent.saturating_sub(buyer.workload.held);
    first_refused(policy, spare + of_others, |loans| {
        let mut facts = lent(returned(buyer, of_others), loans);
        (facts.workload.held, facts.peer.lent) =
            (facts.workload.held + loans, facts.peer.lent + loans);
        facts
    })
}
