//! Hooks, which take time, hold their node's lock, and may fail.

use rand::RngExt;
use sublet_ledger::{Event, Hook, HookOutcome, HookRun};

use super::{Item, World};
use crate::Bug;

impl World {
    /// A hook goes on if its daemon dies, and keeps the node's lock until it ends.
    pub(super) fn start_hook(&mut self, site: usize, life: u64, run: Box<HookRun>) {
        if !self.is_alive(site, life) {
            return;
        }
        let lock = (site, run.subject.clone());
        if let Some(&end) = self.locks.get(&lock).filter(|_| self.bug != Some(Bug::HooksUnlocked)) {
            return self.after(end - self.now, Item::HookStarts { site, life, run });
        }
        let (time, outcome) = match &mut self.hook_script {
            Some(script) => script(&run),
            None => (self.up_to(self.weather.hook), self.draw_outcome(&run)),
        };
        self.inspector.hook_started(&run);
        self.hook_runs.push((self.now, (*run).clone()));
        self.locks.insert(lock, self.now + time);
        self.after(time, Item::HookEnds { site, life, run, outcome });
    }

    pub(super) fn end_hook(&mut self, site: usize, life: u64, run: HookRun, outcome: HookOutcome) {
        self.locks.remove(&(site, run.subject.clone()));
        let is_skipped = self.bug == Some(Bug::DestroySkipped) && run.hook == Hook::Destroy;
        self.inspector.hook_ended(&run, matches!(outcome, HookOutcome::Done(_)) && !is_skipped);
        if self.is_alive(site, life) {
            self.tell(site, 0, Event::HookEnded { subject: run.subject, outcome });
        }
    }

    fn draw_outcome(&mut self, run: &HookRun) -> HookOutcome {
        let may_drain = matches!(run.hook, Hook::Release | Hook::Detach) && run.notice > 0;
        match self.dice.random_bool(self.weather.hook_fault) {
            false if may_drain && self.dice.random_bool(self.weather.draining) => {
                HookOutcome::Draining
            }
            false => HookOutcome::Done(String::new()),
            true if run.hook == Hook::Check && self.dice.random() => HookOutcome::Drifted,
            true => HookOutcome::Failed("failed".into()),
        }
    }
}
