//! The owner's side of a lease: granting, renewing and ending it.
//!
//! Invariant: a lease blocks its node until its borrower says that it has stopped, or until
//! `expires`, which only ever moves later. Only `close_lease` lifts that block.

use sublet_policy::{Refusal, Seed, may_renew, rank, rules_let_renew};

use crate::accounts::Account;
use crate::obstacle::Obstacle;
use crate::pool::Pool;
use crate::record::Contact;
use crate::{
    Answer, BATCH, Borrow, Decision, Grant, Holder, Key, Lease, Ledger, Micros, Name, Node,
    Renewal, Serial, Term, Token, micros,
};

/// Clocks may drift apart by one part in this many.
const DRIFT: Micros = 500;
const REMEMBERED_REQUESTS: usize = 128;
const MOST_ACCOUNTS: usize = 50_000;

impl Contact {
    /// Says whether the request is new, and remembers it.
    fn is_first(&mut self, id: Serial, floor: Serial) -> bool {
        let floor = floor.min(id).max(Serial { sequence: 0, ..id });
        if floor.incarnation > self.floor.incarnation {
            self.answered.clear();
        }
        self.floor = self.floor.max(floor);
        self.answered.drain(..self.answered.partition_point(|it| *it < self.floor.sequence));
        let place = self.answered.binary_search(&id.sequence).err().filter(|_| id >= self.floor);
        place.inspect(|at| self.answered.insert(*at, id.sequence));
        if self.answered.len() > REMEMBERED_REQUESTS {
            self.floor.sequence = self.answered.remove(0).saturating_add(1);
        }
        place.is_some()
    }
}

impl Ledger {
    pub(crate) fn answer_borrow(&mut self, site: &Name, borrow: Borrow) -> Answer {
        let first = self.peers.get_mut(site).is_some_and(|peer| {
            (peer.seen, peer.hold_ends) = (peer.seen.max(borrow.id), None);
            peer.contact.is_first(borrow.id, borrow.floor)
        });
        self.store_later(Key::Peer(site.clone()));
        self.note_wants(site, borrow.wants.clone());
        let (nodes, refusal) = match first {
            true => self.grant(site, &borrow),
            false => (self.granted_before(site, borrow.id), Some(Obstacle::Repeated)),
        };
        let grants: Vec<Grant> = nodes.iter().filter_map(|name| self.as_grant(name)).collect();
        let pool = self.pools.get(&borrow.pool);
        Answer::Granted {
            request: borrow.id,
            refusal: refusal.filter(|_| grants.len() < borrow.draws.len()).map(Into::into),
            grants,
            attributes: pool.map(|pool| pool.attributes.clone()).unwrap_or_default(),
            availability: Default::default(),
        }
    }

    /// Lends as many of the nodes as the policy allows, and says why not more.
    fn grant(&mut self, site: &Name, borrow: &Borrow) -> (Vec<Name>, Option<Obstacle>) {
        let mut nodes = Vec::new();
        let mut allowed = Ok((0, 0));
        for &draw in &borrow.draws {
            if matches!(allowed, Ok((_, 0))) {
                allowed = self.allowance(site, borrow);
            }
            let Ok((priority, left)) = allowed else { break };
            allowed = Ok((priority, left - 1));
            let pool = &self.pools[&borrow.pool];
            let Some(node) = pool.spare.iter().find(|it| !borrow.avoided.contains(it)).cloned()
            else {
                break;
            };
            let reason = format!("it asked at priority {priority}, with {} idle", pool.idle.len());
            let mut lease = Lease {
                token: 0,
                site: site.clone(),
                workload: borrow.workload.clone(),
                priority,
                request: borrow.id,
                draw,
                term: 0,
                term_end: self.now,
                grace: micros(self.config.site.daemon.grace),
                expires: 0,
            };
            self.start_term(pool, &mut lease);
            self.hand_over(&node, reason, |token| Holder::Guest(Lease { token, ..lease }));
            nodes.push(node);
        }
        if let (
            Err(
                Obstacle::Policy(Refusal::LendIf | Refusal::Keep | Refusal::MaxImbalance { .. })
                | Obstacle::Avoided
                | Obstacle::Unsold,
            ),
            Some(peer),
        ) = (&allowed, self.peers.get_mut(site))
        {
            // Offers then say when the rule lets it in, so that it need not keep asking.
            if peer.ruled_out.len() >= BATCH {
                peer.ruled_out.pop_first();
            }
            peer.ruled_out.insert(
                (borrow.pool.clone(), borrow.workload.clone()),
                (borrow.priority, borrow.avoided.clone()),
            );
        }
        if let Err(obstacle) = &allowed {
            let (granted, asked) = (nodes.len(), borrow.draws.len());
            let reason = format!("it gets {granted} of {asked} nodes: {obstacle}");
            self.log(Decision::new("refuse", reason).peer(site).workload(site, &borrow.workload));
        }
        (nodes, allowed.err())
    }

    /// The priority that the guest gets, and how many nodes it may have.
    fn allowance(&self, site: &Name, borrow: &Borrow) -> Result<(u32, u32), Obstacle> {
        let (pool, workload) = (borrow.pool.clone(), borrow.workload.clone());
        if borrow.observing != self.site.observing {
            return Err(Obstacle::Observing);
        }
        let account =
            Account { site: site.clone(), pool: pool.clone(), workload: workload.clone() };
        if self.tallies.len() >= MOST_ACCOUNTS && !self.tallies.contains_key(&account) {
            return Err(Obstacle::TooManyGuests(MOST_ACCOUNTS));
        }
        let pool = self.pools.get(&pool).ok_or(Obstacle::NoPool(pool))?;
        let spare = self.admit(pool, site, borrow.priority).and_then(|_| self.spare(pool))?;
        let priority = self.admit_guest(pool, site, &workload, borrow.priority, &borrow.avoided)?;
        let waiting = self.waiting(pool);
        let ahead = waiting.range(..rank(priority, site.clone(), workload));
        let ahead = ahead.filter(|(rank, _)| rank.1 != *site);
        match ahead.fold(spare, |left, (_, nodes)| left.saturating_sub(*nodes)) {
            0 => Err(Obstacle::Offered(spare)),
            // A rule is asked again after each node.
            _ if pool.policy().has_rules()
                || pool.policy().reserve_price.is_some()
                || !borrow.avoided.is_empty() =>
            {
                Ok((priority, 1))
            }
            left => Ok((priority, left)),
        }
    }

    fn granted_before(&self, site: &Name, request: Serial) -> Vec<Name> {
        let asked = |lease: &Lease| lease.site == *site && lease.request == request;
        let nodes = self.lent.values().filter(|name| self.nodes[*name].guest().is_some_and(asked));
        nodes.cloned().collect()
    }

    fn as_grant(&self, name: &Name) -> Option<Grant> {
        let node = self.nodes.get(name)?;
        let lease = node.guest()?;
        let address = self.address(node);
        Some(Grant { token: lease.token, node: name.clone(), address, term: self.term(lease) })
    }

    fn term(&self, lease: &Lease) -> Term {
        let remaining = lease.term_end.saturating_sub(self.now);
        Term { remaining, grace: lease.grace }
    }

    /// The term starts where the last one ended.
    fn start_term(&self, pool: &Pool, lease: &mut Lease) {
        let luck = Seed(self.site.seed).borrowing(&lease.site, &lease.workload);
        let length = luck.term(&pool.policy().lease.into(), lease.draw, lease.term);
        lease.term_end = (lease.term_end + micros(length / self.site.speedup)).max(self.now);
        let expires = lease.term_end + lease.grace + (lease.term_end - self.now) / DRIFT;
        lease.expires = lease.expires.max(expires);
    }

    /// A site's own lease, and no other's.
    fn leased(&self, site: &Name, token: Token) -> Option<&Node> {
        let node = self.nodes.get(self.lent.get(&token)?)?;
        node.lease().is_some_and(|lease| lease.site == *site).then_some(node)
    }

    /// Decides at the end of a term. An earlier or repeated request only learns the present term.
    pub(crate) fn answer_renew(&mut self, site: &Name, tokens: &[Token]) -> Answer {
        // Of the terms that have ended, the oldest lease goes first, whoever asks first. Ending one
        // gives no new reason to end an older one, so the search never has to go back.
        let mut searched = 0;
        let renew = |&token| {
            while self.leased(site, token).and_then(|node| self.why_decline(node)).is_some() {
                let declined = |(token, name): (&Token, &Name)| {
                    Some((*token, name.clone(), self.why_decline(&self.nodes[name])?))
                };
                let oldest = self.lent.range(searched.min(token)..).find_map(declined);
                let Some((oldest, name, obstacle)) = oldest else { break };
                searched = oldest;
                self.vacate(&name, &format!("its term ended, and {obstacle}"));
                self.settle();
            }
            self.renew(site, token)
        };
        Answer::Renewed(tokens.iter().map(renew).collect())
    }

    fn renew(&mut self, site: &Name, token: Token) -> Renewal {
        let ended = |reason: Name| Renewal { token, outcome: Err(reason) };
        let Some(node) = self.leased(site, token) else {
            return ended("its owner has no such lease any more".into());
        };
        let Some(mut lease) = node.guest().cloned() else {
            return ended(node.outgoing.as_ref().map(|out| out.reason.clone()).unwrap_or_default());
        };
        // A term that is over is never just confirmed: that would stretch the borrower's grace.
        if lease.term_end <= self.now {
            let name = node.name.clone();
            lease.term += 1;
            self.start_term(&self.pools[&node.pool], &mut lease);
            let decision = Decision::new("renew", format!("term {} starts", lease.term + 1));
            self.log(decision.node(&name).workload(site, &lease.workload).peer(site).token(token));
            self.edit_node(&name, |node| node.holder = Some(Holder::Guest(lease.clone())));
        }
        Renewal { token, outcome: Ok(self.term(&lease)) }
    }

    fn why_decline(&self, node: &Node) -> Option<Obstacle> {
        let lease = node.guest().filter(|lease| lease.term_end <= self.now)?;
        self.may_stay(&self.pools[&node.pool], node, lease).err()
    }

    fn may_stay(&self, pool: &Pool, node: &Node, lease: &Lease) -> Result<(), Obstacle> {
        sublet_policy::lends_to(pool.policy(), &lease.site)?;
        let listed = |names: &Vec<String>| names.binary_search(&node.name.to_string()).is_ok();
        if !pool.spec.lendable.as_ref().is_none_or(listed) {
            return Err(Obstacle::Unlisted);
        }
        if self.config.finish_moves && !node.ready {
            return Ok(());
        }
        let is_sold = self.ticketed(&lease.site, &lease.workload, &self.site.name, &node.pool) > 0;
        let strongest_short =
            pool.short.iter().find(|rank| self.workloads[&rank.2].fits_home).map(|rank| rank.0.0);
        may_renew(pool.policy(), lease.priority, strongest_short.filter(|_| !is_sold), pool.lent)?;
        let guest = rank(lease.priority, lease.site.clone(), lease.workload.clone());
        Ok(rules_let_renew(pool.policy(), || self.facts(pool, &guest, &lease.site))?)
    }

    /// The borrower has stopped using these.
    pub(crate) fn take_back(&mut self, site: &Name, tokens: &[Token], reason: &str) {
        for token in tokens {
            if let Some(name) = self.leased(site, *token).map(|node| node.name.clone()) {
                self.close_lease(&name, reason);
            }
        }
    }

    pub(crate) fn expire(&mut self, name: &Name) {
        self.close_lease(name, "its term and the whole grace passed without a word");
    }

    fn close_lease(&mut self, name: &Name, reason: &str) {
        let Some(node) = self.nodes.get(name) else { return };
        let (Some(lease), held) = (node.lease().cloned(), node.guest().is_some()) else { return };
        if let Some(peer) = self.peers.get_mut(&lease.site) {
            peer.recalls.tokens.remove(&lease.token);
            peer.readies.tokens.remove(&lease.token);
        }
        let decision = Decision::new("close", reason).node(name).peer(&lease.site);
        self.log(decision.workload(&lease.site, &lease.workload).token(lease.token));
        if held {
            self.abandon_move(name);
            self.edit_node(name, |node| (node.holder, node.ready) = (None, false));
        } else {
            self.edit_node(name, |node| node.outgoing = None);
        }
    }

    /// Recalls every lease, or every lease of one site.
    pub(crate) fn recall_all(&mut self, site: Option<&Name>, reason: &str) {
        let chosen = |lease: &Lease| site.is_none_or(|site| lease.site == *site);
        let nodes = self.lent.values().filter(|name| self.nodes[*name].guest().is_some_and(chosen));
        for name in nodes.cloned().collect::<Vec<_>>() {
            self.vacate(&name, reason);
        }
    }
}
