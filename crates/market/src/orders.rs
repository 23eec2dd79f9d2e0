//! Placing and cancelling bids, and the checks that an order must pass.

use sublet_scenario::{is_name, limits, quote, suggest};

use crate::{Bid, BidError, Exchange, Order, State};

const MOST_BUNDLES: usize = 64;
const MOST_OPEN_BIDS: usize = 100;
/// Each bid is one stored record.
pub(crate) const BID_BYTES: usize = 3000;

fn invalid<T>(field: &'static str, fault: String) -> Result<T, BidError> {
    Err(BidError::Invalid { field, fault })
}

impl Exchange {
    pub fn find(&self, account: &str, id: &str) -> Option<&Bid> {
        self.bids.values().rfind(|bid| bid.order.account == account && bid.order.id == id)
    }

    fn check(&self, order: &Order) -> Result<(), BidError> {
        let unknown = |kind: &str, name: &str, known: Vec<&str>| {
            BidError::Unknown(format!(
                "unknown {kind} {}; {}",
                quote(name),
                suggest(name, known.into_iter())
            ))
        };
        let position = self.positions.get(&order.account).map(|(_, position)| position);
        let position = position.ok_or_else(|| {
            unknown(
                "account, or one whose site has yet to call:",
                &order.account,
                self.positions.keys().map(String::as_str).collect(),
            )
        })?;
        let pool = position.workloads.get(&order.workload).ok_or_else(|| {
            unknown(
                "workload",
                &order.workload,
                position.workloads.keys().map(String::as_str).collect(),
            )
        })?;
        let sellers = self.positions.iter().filter(|(site, (_, position))| {
            **site != order.account && position.offers.iter().any(|offer| offer.pool == *pool)
        });
        let resources: Vec<String> = sellers.map(|(site, _)| format!("{site}/{pool}")).collect();
        if !is_name(&order.id) {
            return invalid(
                "id",
                format!("{} is not a name of letters, digits, - and _", quote(&order.id)),
            );
        } else if !(limits::SHORTEST_TIME..=limits::LONGEST_TIME).contains(&order.seconds) {
            return invalid("seconds", format!("{} is not a time above zero", order.seconds));
        } else if !(1..=MOST_BUNDLES).contains(&order.bundles.len())
            || serde_json::to_string(order).map_or(0, |text| text.len()) > BID_BYTES
        {
            return invalid(
                "bundles",
                format!("give from 1 to {MOST_BUNDLES}, in at most {BID_BYTES} bytes"),
            );
        }
        for bundle in &order.bundles {
            if bundle.value.fract() != 0.0 || !(0.0..=limits::NUMBER).contains(&bundle.value) {
                return invalid(
                    "value",
                    format!("{} is not a whole number of credits from 0 up", bundle.value),
                );
            } else if bundle.nodes.is_empty()
                || !bundle.nodes.values().all(|nodes| (1..=limits::DEMAND).contains(nodes))
            {
                return invalid(
                    "nodes",
                    format!(
                        "a bundle names at least one resource, each with 1 to {} nodes",
                        limits::DEMAND
                    ),
                );
            } else if let Some(own) =
                bundle.nodes.keys().find(|name| name.split('/').next() == Some(&order.account))
            {
                return invalid(
                    "nodes",
                    format!("{} is the bidder's own pool; name another site's", quote(own)),
                );
            } else if let Some(name) = bundle.nodes.keys().find(|name| !resources.contains(name)) {
                return Err(unknown(
                    "resource for this workload:",
                    name,
                    resources.iter().map(String::as_str).collect(),
                ));
            }
        }
        Ok(())
    }

    /// A repeat of a bid gives that bid, and changes nothing.
    pub fn place(&mut self, order: Order) -> Result<Bid, BidError> {
        if let Some(bid) = self.find(&order.account, &order.id) {
            return if bid.order == order {
                Ok(bid.clone())
            } else {
                Err(BidError::Conflict(format!("another bid has the id {}", order.id)))
            };
        }
        self.check(&order)?;
        let (needed, available) = (
            order.bundles.iter().map(|bundle| bundle.value as i64).max().unwrap_or(0),
            self.available(&order.account),
        );
        if needed > available {
            return Err(BidError::BeyondBalance { needed, available });
        } else if self
            .live
            .iter()
            .filter(|number| {
                self.bids[number].state == State::Open
                    && self.bids[number].order.account == order.account
            })
            .count()
            >= MOST_OPEN_BIDS
        {
            return Err(BidError::Conflict(format!(
                "an account may have {MOST_OPEN_BIDS} open bids; wait for the clearing"
            )));
        }
        let bid = Bid::open(self.number(), order, needed, self.head.next_clearing);
        self.enter(bid.clone());
        Ok(bid)
    }

    pub fn check_account(&self, name: &str) -> Result<(), BidError> {
        if self.accounts.contains_key(name) {
            return Ok(());
        }
        let remedy = suggest(name, self.accounts.keys().map(String::as_str));
        Err(BidError::Unknown(format!(
            "no site {} has an account in the market's scenario; {remedy}",
            quote(name)
        )))
    }

    pub fn cancel(&mut self, account: &str, id: &str) -> Result<Bid, BidError> {
        self.check_account(account)?;
        let bid = self.find(account, id).ok_or_else(|| {
            BidError::Unknown(format!("{} has no bid {}", quote(account), quote(id)))
        })?;
        let number = match bid.state {
            State::Open | State::Cancelled => bid.number,
            state => {
                return Err(BidError::Conflict(format!(
                    "the bid {} has been cleared, and is {}",
                    quote(id),
                    state.name()
                )));
            }
        };
        self.change(number, |bid| (bid.state, bid.credits) = (State::Cancelled, 0));
        Ok(self.bids[&number].clone())
    }
}
