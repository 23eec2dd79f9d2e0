//! What each other site wants of this one, and what it was last offered.

use std::collections::BTreeMap;

use crate::context::Context;
use crate::{Availability, BATCH, Borrow, Call, Effect, Micros, Name, Offer, Serial, Want, Wants};

#[derive(Debug, Clone, Default)]
pub(crate) struct Customer {
    pub wants: Option<Wants>,
    /// When those came.
    pub declared_at: Micros,
    pub published: Availability,
    /// By pool and name: its workloads that were kept out, and what they last asked for. Offers say
    /// when each is let in, so that it need not keep asking.
    pub kept_out: BTreeMap<(Name, Name), Want>,
    /// Its latest request.
    seen: Serial,
    /// Nodes held for it, and until when.
    held: u32,
    hold_ends: Option<Micros>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Offers(BTreeMap<Name, Customer>);

impl Offers {
    pub fn customers(&self) -> &BTreeMap<Name, Customer> {
        &self.0
    }

    pub fn forget(&mut self, site: &Name) {
        self.0.remove(site);
    }

    pub fn next_wake(&self) -> Option<Micros> {
        self.0.values().filter_map(|customer| customer.hold_ends).min()
    }

    pub fn note_request(&mut self, site: &Name, borrow: &Borrow, now: Micros) {
        let customer = self.0.entry(site.clone()).or_default();
        (customer.seen, customer.hold_ends) = (customer.seen.max(borrow.id), None);
        self.note_wants(site, borrow.wants.clone(), now);
    }

    pub fn note_wants(&mut self, site: &Name, wants: Wants, now: Micros) {
        let customer = self.0.entry(site.clone()).or_default();
        if customer.wants.as_ref().is_none_or(|known| known.version < wants.version) {
            for want in &wants.list {
                let key = (want.pool.clone(), want.workload.clone());
                customer.kept_out.entry(key).and_modify(|known| *known = want.clone());
            }
            (customer.wants, customer.declared_at) = (Some(wants), now);
        }
    }

    pub fn drop_wants(&mut self, site: &Name) {
        self.0.entry(site.clone()).and_modify(|customer| customer.wants = None);
    }

    pub fn keep_out(&mut self, site: &Name, want: Want) {
        let kept_out = &mut self.0.entry(site.clone()).or_default().kept_out;
        if kept_out.len() >= BATCH {
            kept_out.pop_first();
        }
        kept_out.insert((want.pool.clone(), want.workload.clone()), want);
    }

    /// A site that is alive sees that its wants are gone, and declares them again.
    pub fn end_holds(&mut self, now: Micros) {
        for customer in self.0.values_mut() {
            if customer.hold_ends.take_if(|end| *end <= now).is_some() {
                (customer.wants, customer.held) = (None, 0);
            }
        }
    }

    /// Tells a site of its offers if they are news, and calls it if more nodes are `held` for it.
    pub fn publish(&mut self, context: &mut Context, site: &Name, offers: Vec<Offer>, held: u32) {
        let customer = self.0.entry(site.clone()).or_default();
        let (wants, seen) = (customer.wants.as_ref().map(|wants| wants.version), customer.seen);
        let before = &customer.published;
        // The seconds of open leases rise all the time, which is no news.
        let is_same = |(new, old): (&Offer, &Offer)| match new.lent {
            0 => new == old,
            _ => Offer { lent_seconds: old.lent_seconds, ..new.clone() } == *old,
        };
        if (wants, seen, offers.len()) != (before.wants, before.seen, before.offers.len())
            || before.version == Serial::default()
            || !offers.iter().zip(&before.offers).all(is_same)
        {
            let (version, observing) = (context.next_serial(), context.site.observing);
            customer.published = Availability { version, observing, wants, seen, offers };
            let availability = customer.published.clone();
            context.output.effects.push(Effect::Publish { peer: site.clone(), availability });
        }
        if held > std::mem::replace(&mut customer.held, held) {
            let call = Call::Donate(customer.published.clone());
            context.output.effects.push(Effect::Call { peer: site.clone(), call });
        }
        let hold_ends = customer.hold_ends.unwrap_or(context.now + context.patience);
        customer.hold_ends = (held > 0).then_some(hold_ends);
    }
}
