//! The roll call, by which an owner learns of leases that its records do not show.
//!
//! A new data folder looks just like a lost one, so a site with either asks its peers what they hold
//! before it hands anything over. Once it is sure that records were lost, it also raises its tokens,
//! and releases its nodes before their next use.

use sublet_policy::rank;

use crate::context::Timer;
use crate::machine::Progress;
use crate::owner::DRIFT;
use crate::pools::Pool;
use crate::stored::RollCall;
use crate::{
    Answer, BATCH, Claim, Claims, Decision, Key, Ledger, Lent, LentLease, Micros, Name, Token,
    micros,
};

/// A peer that has lost sight of a site dials it again within this time.
const LISTENING: Micros = 3_000_000;
/// A node's record holds its leases, and must stay small.
const MOST_CLAIMS_ON_A_NODE: u32 = 4;
const LOST: &str = "its owner has lost its records";

impl Ledger {
    pub(crate) fn begin_roll_call(&mut self, listens: bool, is_lost: bool) {
        let (now, grace) = (self.now(), micros(self.config.site.daemon.grace));
        let lasts = |pool: &Pool| {
            pool.longest_promise(self.site().speedup, grace) + micros(pool.spec.hooks.notice)
        };
        let longest = self.pools.values().map(lasts).max().unwrap_or(0);
        let ends = now + longest + longest / DRIFT + grace;
        self.context.site.roll_call = Some(RollCall { listens_until: now, ends });
        self.context.store(Key::Site);
        self.peers.doubt_all(&mut self.context);
        self.listen_for_peers(listens);
        if !is_lost {
            return;
        }
        self.context.log(Decision::new(
            "recover",
            "records were lost, so it asks its peers what they hold",
        ));
        // No site has issued a token in every microsecond, and an incarnation counts those.
        self.context.site.token = self.site().token.max(self.site().incarnation);
        self.context.site.first_token = Some(self.site().token + 1);
        for peer in &self.config.named_peers {
            _ = self.peers.add(&mut self.context, peer);
        }
        self.node_names()
            .iter()
            .for_each(|name| self.edit_node(name, |node| node.is_fenced = false));
        for node in self.nodes().filter(|node| !node.is_usable()).cloned().collect::<Vec<_>>() {
            self.vacate(&node.name, LOST);
            self.edit_node(&node.name, |after| match node.busy {
                Some(workload) => after.busy = Some(workload),
                None => after.advance(Progress::Distrusted),
            });
        }
    }

    /// An open roll call listens afresh after any time in which peers could not find the site.
    pub(crate) fn listen_for_peers(&mut self, listens: bool) {
        if let Some(roll) = &mut self.context.site.roll_call {
            roll.listens_until = self.context.now + if listens { LISTENING } else { 0 };
            self.context
                .timers
                .extend([roll.listens_until, roll.ends].map(|time| (time, Timer::Roll)));
        }
    }

    /// A deadline of the roll call has come, which may let hand-overs go on.
    pub(crate) fn review_roll_call(&mut self) {
        for peer in self.awaited_peers().cloned().collect::<Vec<_>>() {
            let reason =
                "it has yet to say which of this site's nodes it holds; see `sublet status`";
            self.context.log(Decision::new("await", reason).peer(&peer));
        }
        self.touch_every_node();
    }

    /// The peers that a roll call waits for.
    pub fn awaited_peers(&self) -> impl Iterator<Item = &Name> {
        let (is_open, is_lost) =
            (self.site().roll_call.is_some(), self.site().first_token.is_some());
        let owing =
            self.peers().iter().filter(move |(_, peer)| is_open && peer.contact.owes_claims);
        owing
            .filter(move |(_, peer)| is_lost || peer.contact.address.is_some())
            .map(|(name, _)| name)
    }

    /// Whether a pool's hand-overs must wait. One whose hooks shut silent guests out waits only briefly.
    pub(super) fn awaits_roll_call(&self, pool: &Pool) -> bool {
        let is_fenced = self.site().first_token.is_some() && pool.can_fence();
        self.site().roll_call.is_some_and(|roll| !is_fenced || self.now() < roll.listens_until)
    }

    pub(super) fn follow_roll_call(&mut self) {
        let Some(roll) = self.site().roll_call else { return };
        let named = &self.config.named_peers;
        let has_answered =
            |peer| self.peers().get(peer).is_some_and(|peer| !peer.contact.owes_claims);
        // A site with no sign of a loss need not wait for strangers if its file describes the federation.
        let knows_all = self.site().first_token.is_none()
            && !named.is_empty()
            && named.iter().all(has_answered);
        let is_complete = (knows_all || roll.listens_until <= self.now())
            && self.awaited_peers().next().is_none();
        if is_complete || roll.ends <= self.now() {
            if self.site().first_token.is_some() {
                let reason = if is_complete {
                    "every peer has answered"
                } else {
                    "every earlier lease has run out"
                };
                self.context.log(Decision::new("recovered", reason));
            }
            self.context.site.roll_call = None;
            self.context.store(Key::Site);
            self.context.timers.retain(|(_, timer)| *timer != Timer::Roll);
            self.touch_every_node();
        }
    }

    pub(crate) fn answer_roll_call(
        &mut self,
        owner: &Name,
        after: Token,
        is_recovering: bool,
    ) -> Answer {
        if is_recovering {
            self.requests.close_all(owner);
        }
        let leases = self.borrower.leases_from(owner, after.saturating_add(1));
        let leases = leases.filter(|lease| !lease.has_stopped()).take(BATCH).map(|lease| Claim {
            token: lease.token,
            node: lease.node.clone(),
            workload: lease.workload.clone(),
            remaining: lease.last_moment().saturating_sub(self.now()),
        });
        let mut statements =
            self.usage.statements().iter().filter(|((lender, _), _)| lender == owner);
        let has_ever_borrowed = statements
            .any(|(_, statement)| statement.counted.level > 0 || statement.counted.total > 0.0);
        Answer::Rolled(Some(Claims { leases: leases.collect(), has_ever_borrowed }))
    }

    pub(crate) fn take_claims(&mut self, peer: &Name, claims: Option<Claims>) {
        let is_lost = self.site().first_token.is_some();
        // A peer that cannot say is waited out, but only where it matters for certain.
        let is_waited_out = claims.is_none() && is_lost && self.site().roll_call.is_some();
        if is_waited_out || !self.peers()[peer].contact.owes_claims {
            return;
        }
        let Claims { leases, has_ever_borrowed } = claims.unwrap_or_default();
        if has_ever_borrowed
            && !is_lost
            && !self.usage.tallies().keys().any(|account| account.site == *peer)
        {
            self.begin_roll_call(true, true);
        }
        let more_after = leases.get(BATCH - 1).map(|claim| claim.token);
        self.peers.note_claims(&mut self.context, peer, more_after);
        leases.into_iter().for_each(|claim| self.recall_claimed(peer, claim));
    }

    /// Enters a lease of an earlier life as one that has ended, so that it blocks its node.
    fn recall_claimed(&mut self, peer: &Name, Claim { token, node, workload, remaining }: Claim) {
        let first_token = self.site().first_token.unwrap_or(0);
        let Some(found) = self.node(&node).filter(|_| token < first_token) else { return };
        let is_fenced = found.is_fenced && found.holder.is_some();
        let (pool, grace) = (found.pool.clone(), micros(self.config.site.daemon.grace));
        // A renewal may still be on its way to the guest.
        let ends = self.site().roll_call.map_or(0, |roll| roll.ends);
        let expires = ends.max(self.now() + remaining + remaining / DRIFT + grace);
        if is_fenced || found.leaving_guests >= MOST_CLAIMS_ON_A_NODE {
            return;
        }
        self.vacate(&node, "a guest of an earlier life is on it");
        let lease = match self.owner.leases().get(&token) {
            Some(known) if !known.is_held() => {
                LentLease { expires: expires.max(known.expires), ..known.clone() }
            }
            Some(_) => return,
            None => {
                let (guest, state) =
                    (rank(0, peer.clone(), workload), Lent::Recalling(LOST.into()));
                let (request, draw, term, term_end, notice) = Default::default();
                LentLease {
                    token,
                    node: node.clone(),
                    pool,
                    guest,
                    state,
                    request,
                    draw,
                    term,
                    term_end,
                    grace,
                    notice,
                    expires,
                }
            }
        };
        self.context.log(lease.decision("recall", LOST));
        self.context.store(Key::Node(lease.node.clone()));
        let guest = lease.user();
        let is_new = self.owner.put(&mut self.context, token, Some(lease)).is_none();
        self.edit_node(&node, |node| {
            node.leaving_guests += u32::from(is_new);
            node.advance(Progress::Claimed(guest));
        });
    }
}
