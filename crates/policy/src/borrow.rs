//! The borrower's side: whether to ask, and whom.

use sublet_scenario::{LenderChoice, Policy};

use crate::Refusal;

/// How many more nodes a workload may borrow, when its site holds `borrowed` already.
#[inline]
pub fn borrowing_room(policy: &Policy, priority: u32, borrowed: u32) -> Result<u32, Refusal> {
    if priority < policy.borrow_threshold {
        return Err(Refusal::BorrowThreshold { priority, threshold: policy.borrow_threshold });
    }
    match policy.max_borrow {
        Some(most) if borrowed >= most => Err(Refusal::MaxBorrow { borrowed, most }),
        most => Ok(most.map_or(u32::MAX, |most| most - borrowed)),
    }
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
    let mut rest = chance * idle.iter().map(|count| f64::from(*count)).sum::<f64>();
    let drawn = idle.iter().position(|count| {
        rest -= f64::from(*count);
        rest < 0.0
    });
    drawn.unwrap_or(0)
}
