//! The borrower's side: whether to ask, and whom.

use sublet_scenario::{LenderChoice, Policy};

use crate::Refusal;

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
    policy.variants().any(|it| borrowing_room(it, Borrower { decayed, ..borrower }).is_ok())
}

/// Those of the other sites that may be asked, in the order that [`choose_lender`] expects.
pub fn lenders_in_order<'a>(
    policy: &Policy,
    others: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    let place = |site: &str| match &policy.borrow_from {
        Some(listed) => listed.iter().position(|name| name == site),
        None => Some(0),
    };
    let mut lenders: Vec<&str> = others.into_iter().filter(|site| place(site).is_some()).collect();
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
    /// Any of them, with odds in proportion to its idle nodes: see [`draw_lot`].
    ByLot,
}

/// Chooses among the willing lenders, given the idle nodes of each.
#[inline]
pub fn choose_lender(policy: &Policy, idle: &[u32]) -> Option<Choice> {
    let most = idle.iter().max()?;
    Some(match policy.lender {
        LenderChoice::MostIdle => Choice::Lender(idle.iter().position(|count| count == most)?),
        LenderChoice::Proportional if idle.len() > 1 => Choice::ByLot,
        _ => Choice::Lender(0),
    })
}

/// Settles [`Choice::ByLot`] with a number drawn evenly from 0 up to 1.
pub fn draw_lot(idle: &[u32], chance: f64) -> usize {
    draw_weighted(idle, chance)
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
