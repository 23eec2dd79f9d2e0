//! Making each of the site's machines follow its record, by hooks or by emulating them.

use sublet_scenario::quote;

use crate::machine::{Fault, Health, Progress};
use crate::owner::LentEvent;
use crate::{
    Decision, HandOver, Hook, HookOutcome, HookRun, Key, Ledger, Name, Node, Subject, Token, User,
    micros,
};

/// How often in a row a node may drift before that counts as a failure.
const MOST_DRIFTS: u32 = 2;
/// A node on which a hook has failed this often, and each time worked elsewhere between, is to blame.
const MOST_STRIKES: u32 = 3;

impl Ledger {
    /// Takes every step that needs no hook, and starts as many hooks as may run.
    pub(super) fn follow_record(&mut self) {
        loop {
            while let Some(subject) = self.context.touched.pop_first() {
                match subject {
                    _ if self.hooks.running().contains_key(&subject) => {}
                    Subject::Node(name) => self.follow_node(&name),
                    Subject::Borrowed(lender, token) => self.follow_borrowed(&(lender, token)),
                }
            }
            let run = match self.hooks.next(self.config.site.daemon.parallel_hooks as usize) {
                None => return,
                Some(subject) if self.hooks.running().contains_key(&subject) => None,
                Some(Subject::Node(name)) => self.begin_node_hook(&name),
                Some(Subject::Borrowed(lender, token)) => {
                    self.begin_borrowed_hook(&(lender, token))
                }
            };
            run.into_iter().for_each(|run| self.hooks.start(&mut self.context, run));
        }
    }

    fn next_hook(&self, node: &Node) -> Option<Hook> {
        let pool = &self.pools[&node.pool];
        let hook = match node.health.is_quarantined() {
            _ if node.down || node.leaving_guests > 0 => return None,
            true => Hook::Check,
            false => {
                node.hand_over.next_hook(node.holder.as_ref(), self.name(), pool.spec.elastic)?
            }
        };
        let is_due = match hook {
            Hook::Check => node.is_check_due,
            Hook::Adopt if self.site().first_token.is_none() => true,
            Hook::Release | Hook::Destroy if !pool.has_hook(hook) => true,
            _ => !self.awaits_roll_call(pool),
        };
        is_due.then_some(hook)
    }

    fn follow_node(&mut self, name: &Name) {
        self.moves.confirm(name);
        let Some(node) = self.node(name) else { return };
        let (pool, hook, holder) =
            (&self.pools[&node.pool], self.next_hook(node), node.holder.clone());
        let costs_money =
            node.hand_over != HandOver::Absent && pool.spec.elastic && pool.has_hook(Hook::Destroy);
        let is_empty = node.is_released() || node.is_unadopted() || !pool.has_hook(Hook::Release);
        if node.retired && is_empty && node.leaving_guests == 0 && !costs_money {
            self.inventory.remove(&self.pools, name);
            return self.context.store(Key::Node(name.clone()));
        }
        let Some(hook) = hook else { return };
        if pool.has_hook(hook) {
            return self.hooks.enqueue(hook, Subject::Node(name.clone()));
        }
        let is_emulated =
            hook == Hook::Assign && !pool.has_hook(Hook::Release) && !pool.has_hook(Hook::Create);
        self.begin_step(name, hook);
        if let Some(User { site, workload, token }) = holder.filter(|_| is_emulated) {
            let costs = self.config.own_costs.get(&(site, workload)).unwrap_or(&self.config.costs);
            if self.moves.emulate(&mut self.context, name, token, costs) {
                return;
            }
        }
        self.finish_step(name, hook, "");
    }

    pub(crate) fn finish_emulated_move(&mut self, name: &Name, token: Token) {
        // With its move gone, the node's next step completes at once.
        self.moves.end(&mut self.context, &mut self.usage, name, token);
        self.context.touched.insert(Subject::Node(name.clone()));
    }

    fn begin_step(&mut self, name: &Name, hook: Hook) {
        let now = self.now();
        self.edit_node(name, |node| {
            node.is_check_due &= hook != Hook::Check;
            node.advance(Progress::Began(hook, node.holder.clone(), now));
        });
    }

    fn finish_step(&mut self, name: &Name, hook: Hook, printed: &str) {
        if hook == Hook::Adopt {
            return self.adopt(name, printed.trim());
        }
        let pool = &self.pools[&self.inventory.nodes()[name].pool];
        let (elastic, can_fence) = (pool.spec.elastic, pool.can_fence());
        self.edit_node(name, |node| {
            let was_wiping =
                matches!(node.hand_over, HandOver::Wiping { .. } | HandOver::Destroying);
            node.advance(Progress::Succeeded { hook, elastic });
            node.is_fenced |= can_fence && was_wiping && node.is_released();
        });
        let node = &self.inventory.nodes()[name];
        if let (Hook::Assign, HandOver::Assigned(user)) = (hook, &node.hand_over) {
            self.moves.end(&mut self.context, &mut self.usage, name, user.token);
            let who = (user.site.clone(), user.workload.clone());
            if self.config.queues.contains(&who) {
                self.moves.remember_user(name, who);
            }
            if node.is_usable() && user.site != self.context.site.name {
                self.owner.advance(&mut self.context, user.token, LentEvent::HandedOver);
            }
        }
    }

    fn begin_node_hook(&mut self, name: &Name) -> Option<HookRun> {
        let node = self.node(name)?;
        let (hook, pool) = (self.next_hook(node)?, &self.pools[&node.pool]);
        let (run, notice) = (
            HookRun::new(hook, pool, self.name(), name, node.token)?,
            micros(pool.spec.hooks.notice),
        );
        self.begin_step(name, hook);
        let Node { hand_over, holder, .. } = self.node(name)?;
        // A quarantined node has lost its holder, but is still set up as it was.
        let user = if hook == Hook::Create { holder.as_ref() } else { hand_over.user() };
        let began = hand_over.notice_began().filter(|_| hook == Hook::Release);
        let notice = began.map_or(0, |began| (began + notice).saturating_sub(self.now()));
        let mut run = HookRun { user: user.cloned(), notice, ..run };
        if hook == Hook::Release {
            self.context.expect_to_leave(name, run.user.as_ref().map(|user| user.token));
            // After a loss of records, the node may have seen higher tokens than its own record has.
            let least = self.site().first_token.unwrap_or(0);
            run.token = run.token.max(least);
            run.user.iter_mut().for_each(|user| user.token = user.token.max(least));
        }
        Some(run)
    }

    pub(crate) fn end_hook(&mut self, subject: Subject, outcome: HookOutcome) {
        let Some(run) = self.hooks.finish(&mut self.context, subject) else { return };
        match &run.subject {
            _ if outcome == HookOutcome::Draining && run.notice > 0 => {
                // Ask often at first, since most drains are short.
                let whole =
                    self.pools.get(&run.pool).map_or(0, |pool| micros(pool.spec.hooks.notice));
                let pause = (whole.saturating_sub(run.notice) / 4).clamp(200_000, 30_000_000);
                let again = self.now() + pause.min(run.notice);
                self.hooks.rest(&mut self.context, &run, again);
            }
            Subject::Borrowed(lender, token) => {
                self.end_borrowed_hook(&(lender.clone(), *token), run.hook, &outcome)
            }
            Subject::Node(name) => self.end_node_hook(name, &run, &outcome),
        }
    }

    fn end_node_hook(&mut self, name: &Name, run: &HookRun, outcome: &HookOutcome) {
        // Whatever a hook made of a node that failed under it, the node is released first.
        let Some(node) = self.node(name).filter(|node| !node.down) else { return };
        if (outcome, run.hook) == (&HookOutcome::InUse, Hook::Assign) {
            if node.holder == run.user {
                self.vacate(name, "its own cluster cannot spare it");
            }
            return;
        }
        let (is_quarantined, drifts) = (node.health.is_quarantined(), node.health.drifts);
        let is_others_work = run.user.is_none() && node.busy.is_some();
        let mut log = |action: &str, reason: &str| {
            let decision = Decision::new(action, reason).node(name);
            self.context.log(run.user.iter().fold(decision, Decision::user));
        };
        match (outcome, run.hook) {
            (HookOutcome::Done(printed), hook) => {
                match hook {
                    Hook::Check if is_quarantined => log("resume", "the check hook passed"),
                    Hook::Check | Hook::Adopt => {}
                    Hook::Assign => log("ready", "the assign hook succeeded"),
                    _ => log(hook.name(), "the hook succeeded"),
                }
                self.blame.succeeded(&mut self.context, run);
                self.edit_node(name, |node| node.health.note_success(hook));
                self.finish_step(name, hook, printed);
            }
            _ if is_quarantined => {}
            // Work that was reported on an idle node is no drift to be cleared away.
            (HookOutcome::Drifted, Hook::Check) if is_others_work => {}
            (HookOutcome::Drifted, Hook::Check) => {
                log("repair", "the check hook found it drifted");
                self.edit_node(name, |node| {
                    node.health.drifts = drifts.saturating_add(1);
                    node.advance(Progress::Drifted);
                });
                if drifts >= MOST_DRIFTS {
                    self.hook_failed(name, run, outcome.fault(run.hook));
                }
            }
            _ => self.hook_failed(name, run, outcome.fault(run.hook)),
        }
    }

    /// Quarantines the node if it is to blame. Work that the site runs on it is spared until that
    /// is beyond doubt, and always while it is reported busy.
    fn hook_failed(&mut self, name: &Name, run: &HookRun, words: Name) {
        let (node, hook) = (&self.inventory.nodes()[name], run.hook);
        let is_last = self.inventory.stock(&node.pool).up == 1 && node.in_service();
        let verdict = self.blame.failed(&mut self.context, run, &words, is_last);
        let strikes = node.health.strikes() + u32::from(verdict.is_strike);
        let is_home = node.home_workload(self.name()).is_some();
        let may_be_innocent = verdict.is_outage || (is_home && node.is_usable());
        if node.busy.is_none() && (strikes >= MOST_STRIKES || !may_be_innocent) {
            return self.quarantine(name, hook, words);
        }
        let fault = Some(Fault::Suspected { hook, words: words.clone(), strikes });
        if node.health.fault != fault {
            self.context.log(Decision::new("fault", &*words).node(name));
        }
        if hook.sets_up() && !is_home && run.user == node.holder {
            self.vacate(name, &words);
        } else if hook != Hook::Check {
            self.hooks.rest(&mut self.context, run, verdict.retry_at);
        }
        self.edit_node(name, |node| node.health.fault = fault.clone());
        // A check lifts its own quarantines once it passes.
        for cleared in verdict.cleared.iter().filter(|_| hook != Hook::Check) {
            self.edit_node(cleared, |node| node.health.fault = fault.clone());
        }
    }

    /// A workload whose node could not be set up tries another, if there is one.
    pub(crate) fn retry_hook(&mut self, subject: &Subject) {
        if self.hooks.wake(&mut self.context, subject).is_some_and(Hook::sets_up)
            && let Subject::Node(name) = subject
            && self.node(name).is_some_and(|node| !node.is_usable() && node.busy.is_none())
        {
            self.vacate(name, "a hook failed to set it up");
        }
    }

    fn quarantine(&mut self, name: &Name, hook: Hook, words: Name) {
        self.context.log(Decision::new("quarantine", &*words).node(name));
        self.vacate(name, "the node is quarantined");
        let site = self.name().clone();
        self.edit_node(name, |node| {
            // If the workload takes the node back, its work need not be drained off it.
            let is_intact =
                hook == Hook::Check && node.hand_over.user().is_some_and(|user| user.site == site);
            if !is_intact && !node.is_unadopted() {
                node.advance(Progress::Distrusted);
            }
            node.health = Health { fault: Some(Fault::Quarantined(words)), ..node.health };
        });
    }

    fn adopt(&mut self, name: &Name, printed: &str) {
        // A guest may have claimed it meanwhile.
        if !self.inventory.nodes()[name].is_unadopted() {
            return;
        }
        let (site, pool) = (self.name().clone(), &self.inventory.nodes()[name].pool);
        let user = match self.workload(printed).ok().filter(|workload| workload.pool == *pool) {
            Some(workload) => Some(User {
                site,
                workload: workload.rank.workload.clone(),
                token: self.context.issue_token(),
            }),
            None if printed.is_empty() => None,
            None => {
                let words = format!(
                    "the adopt hook printed {}, which is no workload of its pool",
                    quote(printed)
                );
                return self.quarantine(name, Hook::Adopt, words.into());
            }
        };
        let reason = if user.is_some() { "it holds the node already" } else { "nobody holds it" };
        self.context
            .log(user.iter().fold(Decision::new("adopt", reason).node(name), Decision::user));
        self.edit_node(name, |node| {
            node.advance(Progress::Adopted(user.clone()));
            node.token = user.as_ref().map_or(node.token, |user| user.token);
            node.holder = user.filter(|_| node.in_service());
        });
    }

    pub(crate) fn start_checks(&mut self, pool: &Name) {
        for name in self.node_names() {
            self.edit_node(&name, |node| {
                node.is_check_due |= node.pool == *pool && node.drained.is_none()
            });
        }
        self.pools[pool].schedule_checks(&mut self.context);
    }
}
