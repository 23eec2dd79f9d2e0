//! The borrower's side: whether to ask, and whom.

use sublet_scenario::{Facts, LenderChoice, Policy};

use crate::rules::{keep_best_lenders, rules_let_borrow};
use crate::{PoolView, Refusal};

/// A workload that would borrow.
#[derive(Debug, Clone, Copy, Default)]
pub struct Borrower {
    pub priority: u32,
    /// Its own limit.
    pub max_borrow: Option<u32>,
    pub borrowed: u32,
    pub site_borrowed: u32,
    /// The cycles for which its site's threshold has decayed.
    pub decayed: u32,
    /// It is a queue of jobs, which says itself what it would borrow.
    pub runs_jobs: bool,
}

/// How many more nodes a workload may borrow.
#[inline]
pub fn borrowing_room(policy: &Policy, borrower: Borrower) -> Result<u32, Refusal> {
    let Borrower { priority, borrowed, site_borrowed, .. } = borrower;
    let threshold = crate::threshold(policy, borrower.decayed);
    match (policy.max_borrow.unwrap_or(u32::MAX), borrower.max_borrow.unwrap_or(u32::MAX)) {
        _ if priority < threshold => Err(Refusal::BorrowThreshold { priority, threshold }),
        (_, most) if borrowed >= most => Err(Refusal::OwnMaxBorrow { borrowed, most }),
        (most, _) if site_borrowed >= most => {
            Err(Refusal::MaxBorrow { borrowed: site_borrowed, most })
        }
        (site, own) => Ok((site - site_borrowed).min(own - borrowed)),
    }
}

/// Whether there is room at any load, once the threshold has decayed.
pub fn may_ever_borrow(policy: &Policy, borrower: Borrower) -> bool {
    let decayed = sublet_scenario::limits::DECAY_STEPS;
    policy
        .variants()
        .any(|variant| borrowing_room(variant, Borrower { decayed, ..borrower }).is_ok())
}

/// Whether `borrow_from` allows this lender.
pub fn may_ask(policy: &Policy, lender: &str) -> Result<(), Refusal> {
    match &policy.borrow_from {
        Some(sites) if !sites.iter().any(|site| site == lender) => Err(Refusal::BorrowFrom),
        _ => Ok(()),
    }
}

/// Those of the other sites that may be asked, in the order that [`choose_lender`] expects.
pub fn lenders_in_order<'a>(
    policy: &Policy,
    others: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    let place = |site: &str| policy.borrow_from.iter().flatten().position(|name| name == site);
    let mut lenders: Vec<&str> =
        others.into_iter().filter(|site| may_ask(policy, site).is_ok()).collect();
    lenders.sort_unstable();
    if policy.lender == LenderChoice::InOrder {
        lenders.sort_by_cached_key(|site| place(site));
    }
    lenders
}

/// The outcome of choosing among willing lenders.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// The one at this index.
    Lender(usize),
    /// Any of them, with odds in proportion to its idle nodes: see [`draw_weighted`].
    ByLot,
}

/// The lenders among which a [`Choice`] is made, and the idle nodes of each. A caller may keep one,
/// to save allocating.
#[derive(Debug, Clone)]
pub struct Willing<Lender> {
    pub lenders: Vec<Lender>,
    pub idle: Vec<u32>,
}

impl<Lender> Default for Willing<Lender> {
    fn default() -> Self {
        Self { lenders: Vec::new(), idle: Vec::new() }
    }
}

/// The sites that would lend the workload one more node now, and that its home lets it take.
#[inline]
pub(crate) fn willing_lenders<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
) -> Option<impl Iterator<Item = V::Lender>> {
    borrowing_room(view.policy(), view.borrower(workload)).ok()?;
    Some(view.lenders_with_idle(workload).filter(move |lender| is_willing(view, workload, *lender)))
}

#[inline]
fn is_willing<'a, V: PoolView<'a>>(view: &V, workload: V::Workload, lender: V::Lender) -> bool {
    view.would_lend(lender, workload)
        && rules_let_borrow(view.policy(), || view.facts_toward(workload, lender)).is_ok()
}

/// Whom a workload asks for its next node. The choice is among `willing`, which this fills with
/// those that may be chosen.
#[inline]
pub fn choose_lender<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
    willing: &mut Willing<V::Lender>,
) -> Option<Choice> {
    choose_lender_of(view, workload, 1, willing)
}

/// Likewise, for this many nodes that must all come from one lender.
#[inline]
pub fn choose_lender_of<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
    nodes: u32,
    willing: &mut Willing<V::Lender>,
) -> Option<Choice> {
    let (policy, Willing { lenders, idle }) = (view.policy(), willing);
    borrowing_room(policy, view.borrower(workload)).ok().filter(|room| *room >= nodes)?;
    let would_do = |lender: &V::Lender| {
        is_willing(view, workload, *lender)
            && (nodes <= 1
                || view.would_lend_all(*lender, workload, nodes)
                    && rules_let_take(view, workload, *lender, nodes))
    };
    lenders.clear();
    if policy.lender == LenderChoice::MostIdle && policy.rules.lender_score.is_none() {
        // Of many lenders, only the few that would beat the best so far need to be asked.
        let (mut best, mut least_idle) = (None, 0);
        for lender in view.lenders_with_idle(workload) {
            let idle = view.lender(lender).idle;
            if idle >= least_idle && would_do(&lender) {
                (best, least_idle) = (Some(lender), idle.saturating_add(1));
            }
        }
        lenders.push(best?);
    } else {
        lenders.extend(view.lenders_with_idle(workload).filter(would_do));
        keep_best_lenders(policy, lenders, |lender| view.facts_toward(workload, lender));
    }
    idle.clear();
    idle.extend(lenders.iter().map(|lender| view.lender(*lender).idle));
    choose_by_idle(policy, idle)
}

/// How many more nodes a workload could borrow now, from all its lenders together.
pub fn borrowable<'a, V: PoolView<'a>>(view: &V, workload: V::Workload) -> u32 {
    let Some(lenders) = willing_lenders(view, workload) else { return 0 };
    let room = borrowing_room(view.policy(), view.borrower(workload)).unwrap_or(0);
    let mut found = 0;
    for lender in lenders {
        let (mut allowed, mut most) = (0, view.lender(lender).idle.min(room - found));
        while allowed < most {
            let nodes = most - (most - allowed) / 2;
            match view.would_lend_all(lender, workload, nodes)
                && rules_let_take(view, workload, lender, nodes)
            {
                true => allowed = nodes,
                false => most = nodes - 1,
            }
        }
        found += allowed;
    }
    found
}

/// The most nodes that a workload could ever borrow, of lenders that would lend these with all idle.
pub fn most_borrowable(policy: &Policy, borrower: Borrower, lendable: u32) -> u32 {
    let decayed = sublet_scenario::limits::DECAY_STEPS;
    let borrower = Borrower { decayed, borrowed: 0, site_borrowed: 0, ..borrower };
    let room = policy.variants().filter_map(|variant| borrowing_room(variant, borrower).ok()).max();
    room.unwrap_or(0).min(lendable)
}

fn rules_let_take<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
    lender: V::Lender,
    nodes: u32,
) -> bool {
    let after = |taken: u32| {
        let Facts { mut site, workload: mut own, mut peer } = view.facts_toward(workload, lender);
        for count in [&mut site.borrowed, &mut own.held, &mut own.borrowed, &mut peer.borrowed] {
            *count += taken;
        }
        peer.idle = peer.idle.saturating_sub(taken);
        Facts { site, workload: own, peer }
    };
    let policy = view.policy();
    !policy.has_rules() || (1..nodes).all(|taken| rules_let_borrow(policy, || after(taken)).is_ok())
}

/// Whether a workload would take a node of this lender, once it has one to spare.
pub fn would_ask<'a, V: PoolView<'a>>(
    view: &V,
    workload: V::Workload,
    lender: V::Lender,
) -> Result<(), Refusal> {
    rules_let_borrow(view.policy(), || {
        let mut facts = view.facts_toward(workload, lender);
        facts.peer.idle = facts.peer.idle.max(1);
        facts
    })
}

#[inline]
pub(crate) fn choose_by_idle(policy: &Policy, idle: &[u32]) -> Option<Choice> {
    let most = idle.iter().max()?;
    Some(match policy.lender {
        LenderChoice::MostIdle => Choice::Lender(idle.iter().position(|count| count == most)?),
        LenderChoice::Proportional if idle.len() > 1 => Choice::ByLot,
        _ => Choice::Lender(0),
    })
}

/// The index that a number from 0 up to 1 falls on, when each has room in proportion to its weight.
pub fn draw_weighted<W: Copy + Into<f64>>(weights: &[W], chance: f64) -> usize {
    let mut rest = chance * weights.iter().map(|weight| (*weight).into()).sum::<f64>();
    let drawn = weights.iter().position(|weight| {
        rest -= (*weight).into();
        rest < 0.0
    });
    drawn.unwrap_or(0)
}
