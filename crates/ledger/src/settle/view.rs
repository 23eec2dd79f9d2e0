//! One pool as the policy's decisions see it, with what the site's state adds to them.

use sublet_policy::{self as policy, Borrower, Claim, Home, LenderFacts, PoolView, Source, Supply};
use sublet_scenario::{Facts, PeerFacts, Policy, SiteFacts, WorkloadFacts};

use crate::demand::Standing;
use crate::inventory::{Reluctance, Stock};
use crate::owner::Guests;
use crate::pools::Pool;
use crate::stored::Account;
use crate::{Borrow, Ledger, Name, Offer, Rank, Refusal, Serial, Workload};

#[derive(Clone, Copy)]
pub(crate) struct PoolState<'a> {
    pub ledger: &'a Ledger,
    pub pool: &'a Pool,
    pub stock: &'a Stock,
    pub standing: &'a Standing,
    pub guests: &'a Guests,
    /// Whether the nodes that have been asked for count as borrowed.
    pub counts_requests: bool,
    pub only_lender: Option<&'a Name>,
}

#[derive(Clone, Copy)]
pub(crate) struct Lender<'a> {
    pub name: &'a Name,
    offer: &'a Offer,
    /// The latest request that the offer allows for.
    seen: Serial,
}

impl Lender<'_> {
    pub fn most_lendable(self) -> u32 {
        self.offer.most_lendable
    }
}

/// The first whose loss is none or unknown, or else the one that costs least.
fn cheapest<'a>(
    nodes: impl Iterator<Item = (&'a Name, Option<f64>)>,
) -> Option<(&'a Name, Option<f64>)> {
    let mut best: Option<(&Name, Option<f64>)> = None;
    for (node, loss) in nodes {
        if loss <= Some(0.0) {
            return Some((node, loss));
        }
        best = best.filter(|(_, least)| *least <= loss).or(Some((node, loss)));
    }
    best
}

impl Ledger {
    pub(crate) fn view(&self, pool: &Name) -> PoolState<'_> {
        let (stock, standing) = (self.inventory.stock(pool), self.demand.standing(pool));
        let (guests, pool) = (self.owner.guests(pool), &self.pools[pool]);
        PoolState {
            ledger: self,
            pool,
            stock,
            standing,
            guests,
            counts_requests: true,
            only_lender: None,
        }
    }
}

impl<'a> PoolState<'a> {
    pub fn without_requests(self) -> Self {
        Self { counts_requests: false, ..self }
    }

    pub fn own(&self, workload: &Rank) -> &'a Workload {
        &self.ledger.demand.workloads()[&workload.workload]
    }

    pub fn may_trade(&self) -> Result<(), Refusal> {
        match self.stock.adopting {
            _ if self.ledger.site().drained => Err(Refusal::Drained),
            0 => Ok(()),
            nodes => Err(Refusal::Adopting(nodes)),
        }
    }

    /// How many nodes the pool would lend to somebody. Never zero.
    pub fn spare(&self) -> Result<u32, Refusal> {
        let (ledger, name) = (self.ledger, &self.pool.name);
        self.may_trade()?;
        ledger.demand.is_known(&ledger.context, name)?;
        ledger.blame.may_lend(name, None, ledger.now())?;
        policy::may_lend(self.policy(), self.supply())?;
        match policy::lendable(self.policy(), self.supply()).min(self.stock.spare.len() as u32) {
            _ if ledger.awaits_roll_call(self.pool) => Err(Refusal::Recovering),
            0 => Err(Refusal::NoneSpare(self.supply().idle)),
            spare => Ok(spare),
        }
    }

    /// The idle node that a home workload would take.
    pub fn idle_node(&self, taker: &Rank) -> Option<(Reluctance, &'a Name)> {
        let avoided = self.own(taker).avoided(&taker.site);
        let claimed = self.ledger.inventory.of(&taker.workload).unclaimed.iter();
        let idle = self.stock.idle.iter().map(|(reluctance, node)| (*reluctance, node));
        claimed
            .map(|node| (Reluctance::None, node))
            .chain(idle)
            .find(|(_, node)| !avoided.contains(node))
    }

    /// The node that `victim` would lose to `taker`: its newest lease, or the last of its home nodes.
    /// Where they have jobs it is the cheapest, with the CPU-seconds that would be lost.
    pub fn node_to_take(&self, victim: &Rank, taker: &Rank) -> Option<(&'a Name, Option<f64>)> {
        let (ledger, avoided) = (self.ledger, self.own(taker).avoided(&taker.site));
        let can_take = |node: &Name| ledger.is_movable(node) && !avoided.contains(node);
        match self.guests.held.get(victim) {
            Some(leases) => {
                let open = leases.iter().rev().filter(|(token, node)| {
                    can_take(node) && ledger.owner.may_reclaim(**token, ledger.now())
                });
                cheapest(open.map(|(token, node)| (node, ledger.guest_loss(&victim.site, *token))))
            }
            None => {
                let nodes =
                    ledger.inventory.of(&victim.workload).held.iter().rev().map(|(_, node)| node);
                cheapest(
                    nodes
                        .filter(|node| can_take(node))
                        .map(|node| (node, ledger.home_loss(self.own(victim), node))),
                )
            }
        }
    }

    pub fn claim_of(&self, rank: &Rank) -> Claim {
        let (held, last_turn) = match rank.site == *self.ledger.name() {
            true => (self.own(rank).local, 0),
            false => (
                self.guests.held.get(rank).map_or(0, |leases| leases.len() as u32),
                self.ledger.owner.last_turn(rank),
            ),
        };
        Claim { priority: rank.priority, held, last_turn }
    }

    /// The nodes of this pool that are on their way.
    pub fn coming(&self, chosen: impl Fn(&Name, &Borrow) -> bool) -> u32 {
        let is_chosen = |lender: &Name, borrow: &Borrow| {
            borrow.pool == self.pool.name && chosen(lender, borrow)
        };
        if self.counts_requests {
            self.ledger.requests.expected(self.ledger.now(), is_chosen)
        } else {
            0
        }
    }

    pub fn coming_to(&self, workload: &Rank) -> u32 {
        self.coming(|_, borrow| borrow.workload == workload.workload)
    }

    /// A peer that can be asked now, and whose machines the workload can use.
    fn reach(&self, workload: &Workload, name: &Name) -> Result<Lender<'a>, Refusal> {
        let (ledger, pool) = (self.ledger, &self.pool.name);
        policy::may_ask(self.policy(), name)?;
        let (name, peer) = ledger.peers().get_key_value(name).ok_or(Refusal::Unreachable)?;
        let heard = peer.heard.as_ref().ok_or(Refusal::Unreachable)?;
        if heard.observing != ledger.site().observing {
            return Err(Refusal::Observing);
        } else if peer.shunned_until > ledger.now() {
            return Err(Refusal::Shunned);
        } else if ledger.requests.is_overdue(name, ledger.now()) {
            return Err(Refusal::Unresponsive);
        }
        let offer = heard.offers.iter().find(|offer| offer.pool == *pool);
        let offer = offer.ok_or_else(|| Refusal::NoPool(pool.clone()))?;
        workload.fits(name, &offer.machine)?;
        Ok(Lender { name, offer, seen: heard.seen })
    }

    /// The lender's offer, if the workload would wait in line for it.
    pub fn would_take(&self, workload: &'a Workload, lender: &Name) -> Result<&'a Offer, Refusal> {
        let lender = self.reach(workload, lender)?;
        policy::would_ask(&self.without_requests(), &workload.rank, lender)?;
        Ok(lender.offer)
    }

    /// What is about to be taken from a lender's offer.
    fn taken_from(&self, lender: Lender<'a>) -> u32 {
        let (ledger, pool) = (self.ledger, &self.pool.name);
        let requests = ledger.requests.to(lender.name).map(|request| &request.borrow);
        let unseen = requests.filter(|borrow| borrow.pool == *pool && borrow.id > lender.seen);
        // A guest that is sent home has first claim on the idle nodes there.
        let recalled = ledger.owner.recalls().under_way(lender.name, ledger.now());
        let recalled = recalled.filter(|token| ledger.owner.leases()[token].pool == *pool);
        let taken = || {
            unseen.map(|borrow| borrow.draws.len()).sum::<usize>()
                + recalled.take(lender.offer.idle as usize).count()
        };
        if self.counts_requests { taken() as u32 } else { 0 }
    }
}

impl<'a> PoolView<'a> for PoolState<'a> {
    type Workload = &'a Rank;
    type Lender = Lender<'a>;

    fn policy(&self) -> &'a Policy {
        policy::in_force(&self.pool.spec.policy, self.standing.demand, self.stock.up)
    }

    fn supply(&self) -> Supply {
        Supply { up: self.stock.up, idle: self.stock.idle.len() as u32, lent: self.guests.lent }
    }

    fn priority(&self, workload: &Rank) -> u32 {
        workload.priority
    }

    fn workload(&self, rank: &'a Rank) -> WorkloadFacts<'a> {
        if rank.site == *self.ledger.name() {
            return self.own(rank).facts();
        }
        let Rank { site, workload: name, priority } = rank;
        // Its account counts its nodes whatever priority it had when it got each.
        let account =
            Account { site: site.clone(), pool: self.pool.name.clone(), workload: name.clone() };
        let held = self.ledger.usage.tallies().get(&account).map_or(0, |tally| tally.held.level);
        WorkloadFacts { site, name, priority: *priority, held, demand: 0, borrowed: 0 }
    }

    fn facts(&self, rank: &'a Rank) -> Facts<'a> {
        let (ledger, Supply { up, idle, lent }) = (self.ledger, self.supply());
        let demand = self.standing.demand.try_into().unwrap_or(u32::MAX);
        let borrowed = ledger.borrower.borrowed(&self.pool.name);
        let peer = match rank.site == *ledger.name() {
            true => PeerFacts { name: ledger.name(), ..PeerFacts::default() },
            false => ledger.usage.trade(&ledger.context, &rank.site, &self.pool.name),
        };
        let utilisation = self.pool.utilisation(&ledger.context);
        let site = SiteFacts { name: ledger.name(), up, idle, lent, borrowed, demand, utilisation };
        Facts { site, workload: self.workload(rank), peer }
    }

    fn home(&self, workload: &Rank) -> Option<Home> {
        self.own(workload).fits_home.then(|| Home {
            idle: self.idle_node(workload).map_or(0, |_| self.supply().idle),
            weakest_guest: self.guests.held.keys().next_back().map(|guest| guest.priority),
            weakest_local: self.standing.locals.last().map(|local| local.priority),
        })
    }

    fn victims(&self, taker: &'a Rank, among: Source) -> impl Iterator<Item = &'a Rank> {
        let guests =
            self.guests.held.keys().rev().take_while(move |_| among == Source::WeakestGuest);
        let locals =
            self.standing.locals.iter().rev().take_while(move |_| among == Source::WeakestLocal);
        guests.chain(locals).filter(move |victim| self.node_to_take(victim, taker).is_some())
    }

    fn loss(&self, victim: &Rank, taker: &Rank) -> Option<f64> {
        self.node_to_take(victim, taker)?.1
    }

    fn claim(&self, workload: &Rank) -> Claim {
        self.claim_of(workload)
    }

    fn rivals(&self, workload: &'a Rank) -> impl Iterator<Item = Claim> {
        let others: Vec<Rank> = match workload.site == *self.ledger.name() {
            true => self
                .standing
                .short
                .iter()
                .filter(|own| self.own(own).fits_home && self.idle_node(own).is_some())
                .cloned()
                .collect(),
            false => self.waiting().into_keys().collect(),
        };
        others.into_iter().filter(move |other| other != workload).map(|other| self.claim_of(&other))
    }

    fn strongest_short(&self) -> Option<u32> {
        self.standing.short.iter().find(|rank| self.own(rank).fits_home).map(|rank| rank.priority)
    }

    fn sold(&self, guest: &Rank) -> u32 {
        self.ledger.entitlement.sold(guest, self.ledger.name(), &self.pool.name)
    }

    fn borrower(&self, workload: &Rank) -> Borrower {
        Borrower {
            priority: workload.priority,
            max_borrow: self.own(workload).spec.max_borrow,
            borrowed: self.own(workload).borrowed + self.coming_to(workload),
            site_borrowed: self.ledger.borrower.borrowed(&self.pool.name)
                + self.coming(|_, _| true),
            decayed: self.pool.decayed,
            runs_jobs: self.own(workload).need.is_some(),
        }
    }

    fn lenders(&self, workload: &'a Rank) -> impl Iterator<Item = Lender<'a>> {
        let (peers, workload) = (self.ledger.peers(), self.own(workload));
        let is_open = |name: &&Name| {
            self.may_trade().is_ok() && self.only_lender.is_none_or(|only| only == *name)
        };
        let in_order = policy::lenders_in_order(
            self.policy(),
            peers.keys().filter(is_open).map(|name| &**name),
        );
        in_order
            .into_iter()
            .filter_map(move |name| self.reach(workload, peers.get_key_value(name)?.0).ok())
    }

    fn lender(&self, lender: Lender<'a>) -> LenderFacts<'a> {
        let idle = lender.offer.idle.saturating_sub(self.taken_from(lender));
        LenderFacts { name: lender.name, idle, donate_threshold: lender.offer.donate_threshold }
    }

    fn facts_toward(&self, workload: &'a Rank, lender: Lender<'a>) -> Facts<'a> {
        let (ledger, mut facts) = (self.ledger, self.facts(workload));
        facts.peer = ledger.usage.trade(&ledger.context, lender.name, &self.pool.name);
        facts.peer.idle = self.lender(lender).idle;
        facts.peer.borrowed += self.coming(|name, _| name == lender.name);
        facts.site.borrowed += self.coming(|_, _| true);
        facts.workload.held += self.coming_to(workload);
        facts.workload.borrowed += self.coming_to(workload);
        facts
    }

    fn would_lend(&self, lender: Lender<'a>, workload: &Rank) -> bool {
        self.would_lend_all(lender, workload, 1)
            && self.ledger.requests.has_room(lender.name)
            && policy::lends_to_priority(lender.offer.donate_threshold, workload.priority).is_ok()
            && !lender.offer.barred.contains_key(&workload.workload)
    }

    fn would_lend_all(&self, lender: Lender<'a>, workload: &Rank, nodes: u32) -> bool {
        let asked = || {
            self.coming(|name, borrow| name == lender.name && borrow.workload == workload.workload)
        };
        lender.offer.lendable.saturating_sub(self.taken_from(lender)) >= nodes
            && lender
                .offer
                .most_for
                .get(&workload.workload)
                .is_none_or(|most| most.saturating_sub(asked()) >= nodes)
    }
}
