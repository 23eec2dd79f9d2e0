//! No money is made or lost.

use std::collections::BTreeMap;

use sublet_ledger::micros;
use sublet_market::{Account, Exchange, State};
use sublet_scenario::Mechanism;

use super::Inspector;

impl Inspector {
    /// Until allowances are first renewed, every account must also follow from the bids alone.
    pub(crate) fn audit(&mut self, exchange: &Exchange) {
        let total: i64 = exchange.accounts.values().map(|account| account.balance).sum();
        self.require(total + exchange.head.treasury == 0, || {
            format!("money: the accounts hold {total}, and the treasury {}", exchange.head.treasury)
        });
        let is_covered =
            exchange.accounts.values().all(|account| (0..=account.balance).contains(&account.held));
        self.require(is_covered, || {
            format!("money: an account is overdrawn in {:?}", exchange.accounts)
        });
        let terms = &exchange.terms;
        if exchange.head.now >= micros(terms.allowance_every) {
            return;
        }
        let opening = |name: &String| Account {
            balance: *terms.allowances.get(name).unwrap_or(&terms.allowance),
            held: 0,
        };
        let mut expected: BTreeMap<_, _> =
            exchange.accounts.keys().map(|name| (name.clone(), opening(name))).collect();
        let mut enter = |name: &String, balance: i64, held: i64| {
            expected.get_mut(name).into_iter().for_each(|account| {
                *account = Account { balance: account.balance + balance, held: account.held + held }
            });
        };
        for bid in exchange.bids.values() {
            match bid.state {
                State::Open | State::Won => enter(&bid.order.account, 0, bid.credits),
                State::Delivered | State::Finished | State::CutShort | State::Refunded => {
                    // A committee's price goes to the treasury.
                    let earned: i64 = bid.shares.values().sum();
                    let due = if terms.mechanism == Mechanism::Committee { 0 } else { bid.credits };
                    self.require(earned == due, || {
                        format!("money: sellers got {earned} of {bid:?}")
                    });
                    enter(&bid.order.account, -bid.credits, 0);
                    for (seller, share) in &bid.shares {
                        enter(
                            seller,
                            *share,
                            if bid.state == State::Delivered { *share } else { 0 },
                        );
                    }
                }
                State::Lost | State::Cancelled => {}
            }
        }
        self.require(expected == exchange.accounts, || {
            format!("money: the bids come to {expected:?}, not {:?}", exchange.accounts)
        });
    }
}
