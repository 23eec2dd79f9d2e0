use sublet_scenario::{LenderChoice, Policy, Reclaim, Renew, Time};

use crate::borrow::choose_by_idle;
use crate::home::{source_when_away, source_when_short};
use crate::lend::may_renew;
use crate::*;

fn policy(change: impl FnOnce(&mut Policy)) -> Policy {
    let mut policy = Policy::default();
    change(&mut policy);
    policy
}

#[test]
fn each_lending_limit_refuses_with_its_numbers_and_not_before() {
    let supply = Supply { up: 10, idle: 5, lent: 1 };
    let cases = [
        (policy(|_| ()), 5, Refusal::NoneIdle { up: 10 }),
        (policy(|p| p.reserve = 2), 3, Refusal::Reserve { idle: 2, reserve: 2 }),
        (policy(|p| p.donate_below = 0.7), 2, Refusal::DonateBelow { busy: 7, up: 10, share: 0.7 }),
        (policy(|p| p.max_lend = Some(2)), 1, Refusal::MaxLend { lent: 2, most: 2 }),
    ];
    for (policy, loans, refusal) in cases {
        let after = |loans| Supply { up: 10, idle: 5 - loans, lent: 1 + loans };
        assert_eq!(lendable(&policy, supply), loans, "{refusal}");
        assert_eq!(may_lend(&policy, after(loans - 1)), Ok(()), "{refusal}");
        assert_eq!(may_lend(&policy, after(loans)), Err(refusal));
    }
}

#[test]
fn only_a_strictly_lower_priority_loses_its_node() {
    let eager = policy(|p| (p.reclaim, p.break_cycles) = (Reclaim::Outranked, true));
    let full =
        |guest, local| Home { idle: 0, weakest_guest: Some(guest), weakest_local: Some(local) };
    assert_eq!(source_when_short(&eager, 2, full(1, 1)), Some(Source::WeakestGuest));
    assert_eq!(source_when_short(&eager, 2, full(2, 1)), Some(Source::WeakestLocal));
    assert_eq!(source_when_short(&eager, 2, full(2, 2)), None);
    assert_eq!(source_when_away(&eager, 2, full(1, 1)), Some(Source::WeakestGuest));
    assert_eq!(source_when_away(&eager, 2, Home { idle: 1, ..full(1, 1) }), Some(Source::Idle));
    assert_eq!(source_when_away(&eager, 2, Home { idle: 1, ..full(2, 1) }), None);
    let reasons = why_not_at_home(&Policy::default(), 2, full(1, 2), 3);
    assert_eq!(
        reasons.iter().map(Refusal::rule).collect::<Vec<_>>(),
        ["idle", "reclaim", "preempt_local"]
    );
}

#[test]
fn renewal_depends_on_who_is_short() {
    for (renew, short, renewed) in [
        (Renew::Always, Some(9), true),
        (Renew::UnlessNeeded, None, true),
        (Renew::UnlessNeeded, Some(0), false),
        (Renew::UnlessOutranked, Some(2), true),
        (Renew::UnlessOutranked, Some(3), false),
    ] {
        assert_eq!(
            may_renew(&policy(|p| p.renew = renew), 2, short, 1).is_ok(),
            renewed,
            "{renew:?}"
        );
    }
}

#[test]
fn preference_counts_only_for_in_order() {
    let mut listed = policy(|p| p.borrow_from = Some(vec!["west".into(), "east".into()]));
    assert_eq!(lenders_in_order(&listed, ["north", "west", "east"]), ["east", "west"]);
    assert_eq!(choose_by_idle(&listed, &[1, 3, 3]), Some(Choice::Lender(1)));
    listed.lender = LenderChoice::InOrder;
    assert_eq!(lenders_in_order(&listed, ["north", "east", "west"]), ["west", "east"]);
    assert_eq!([0.0, 0.24, 0.25, 0.99].map(|chance| draw_weighted(&[1, 3], chance)), [0, 0, 1, 1]);
}

#[test]
fn every_distribution_has_its_stated_mean() {
    for time in [
        Time::Fixed(100.0),
        Time::Exponential(100.0),
        Time::Pareto { mean: 100.0, shape: 3.0 },
        Time::Weibull { mean: 100.0, shape: 0.7 },
    ] {
        let (seed, sampler) = (Seed(1).borrowing("east", "shop"), time.into());
        let mean = (0..100_000).map(|draw| seed.term(&sampler, draw, 0)).sum::<f64>() / 100_000.0;
        assert!((mean - 100.0).abs() < 1.5, "{time:?}: {mean}");
    }
}
