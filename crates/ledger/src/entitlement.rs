//! What a market has sold to or for this site.
//!
//! A pool with a reserve price lends only against a ticket, and recalls what a ticket no longer
//! covers. A buyer asks for what it has bought, needed or not, and keeps it. In all else these are
//! ordinary leases.

use sublet_market::Ticket;

use crate::context::{Context, Timer};
use crate::{Key, Rank};

#[derive(Debug, Clone, Default)]
pub(crate) struct Entitlement(Vec<Ticket>);

impl Entitlement {
    pub fn tickets(&self) -> &[Ticket] {
        &self.0
    }

    pub fn load(&mut self, ticket: Ticket) {
        self.0.push(ticket);
    }

    /// Takes all the market's tickets. Each one's `until` is a span from now. Says whether they are news.
    pub fn replace(&mut self, context: &mut Context, mut tickets: Vec<Ticket>) -> bool {
        let site = &*context.site.name;
        tickets.retain(|Ticket { holding, .. }| holding.buyer == site || holding.seller == site);
        tickets
            .iter_mut()
            .for_each(|ticket| ticket.until = ticket.until.saturating_add(context.now));
        // The time that a reply takes shifts each end a little, which is not worth a write.
        let is_same = |(old, new): (&Ticket, &Ticket)| {
            (&old.holding, old.nodes) == (&new.holding, new.nodes)
                && old.until.abs_diff(new.until)
                    < context.patience.min((new.until - context.now) / 10)
        };
        let is_news = tickets.len() != self.0.len() || !self.0.iter().zip(&tickets).all(is_same);
        if is_news {
            (0..self.0.len()).for_each(|index| context.store(Key::Ticket(index)));
            self.0 = tickets;
        }
        is_news
    }

    pub fn drop_ended(&mut self, context: &mut Context) {
        (0..self.0.len()).for_each(|index| context.store(Key::Ticket(index)));
        self.0.retain(|ticket| ticket.until > context.now);
        context.timers.retain(|(_, timer)| *timer != Timer::Tickets);
        context.timers.extend(self.0.iter().map(|ticket| (ticket.until, Timer::Tickets)).min());
    }

    /// The nodes of one seller's pool that a workload has bought.
    pub fn sold(&self, buyer: &Rank, seller: &str, pool: &str) -> u32 {
        let wanted = (&*buyer.site, &*buyer.workload, seller, pool);
        let is_wanted = |Ticket { holding, .. }: &&Ticket| {
            (&*holding.buyer, &*holding.workload, &*holding.seller, &*holding.pool) == wanted
        };
        self.0.iter().filter(is_wanted).fold(0, |sum, ticket| ticket.nodes.saturating_add(sum))
    }
}
