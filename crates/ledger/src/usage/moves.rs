//! Hand-overs that have not been charged yet. Each is charged the time that it took.

use std::collections::BTreeMap;

use sublet_scenario::Costs;

use super::Usage;
use crate::context::{Context, Timer};
use crate::stored::Account;
use crate::{Micros, Name, Token, micros, seconds};

/// Emulated moves run to their end even if the node changes hands again, up to this many.
const MOST_MOVES: usize = 8;

#[derive(Debug, Clone)]
struct Move {
    account: Account,
    token: Token,
    decided: Micros,
    /// The node was taken from another workload.
    preempts: bool,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    /// If the settling undoes it now, it never happened.
    JustDecided,
    Waiting,
    EmulatedUntil(Micros),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Moves {
    /// By node, oldest first.
    pending: BTreeMap<Name, Vec<Move>>,
    /// By node, the queue of jobs that it is still set up for. An emulated move back to that takes no time.
    last_users: BTreeMap<Name, (Name, Name)>,
}

impl Moves {
    pub fn begin(
        &mut self,
        context: &mut Context,
        usage: &mut Usage,
        node: &Name,
        account: Account,
        token: Token,
        preempts: bool,
    ) {
        usage.tally(context, account.clone()).moves += 1;
        let moves = self.pending.entry(node.clone()).or_default();
        moves.push(Move {
            account,
            token,
            decided: context.now,
            preempts,
            stage: Stage::JustDecided,
        });
        if moves.len() > MOST_MOVES {
            let oldest = moves[0].token;
            self.end(context, usage, node, oldest);
        }
    }

    /// Takes up a move that was counted before a restart.
    pub fn resume(&mut self, node: &Name, account: Account, token: Token, now: Micros) {
        let resumed = Move { account, token, decided: now, preempts: false, stage: Stage::Waiting };
        self.pending.insert(node.clone(), vec![resumed]);
    }

    fn latest(&mut self, node: &Name) -> Option<&mut Move> {
        self.pending.get_mut(node)?.last_mut()
    }

    /// The settling is over, and the node's latest move stands.
    pub fn confirm(&mut self, node: &Name) {
        if let Some(latest) = self.latest(node).filter(|latest| latest.stage == Stage::JustDecided)
        {
            latest.stage = Stage::Waiting;
        }
    }

    /// Lets a move with no hooks take the scenario's time. Says whether it is still under way.
    pub fn emulate(
        &mut self,
        context: &mut Context,
        node: &Name,
        token: Token,
        costs: &Costs,
    ) -> bool {
        let last_user = self.last_users.remove(node);
        let Some(latest) = self.latest(node).filter(|latest| latest.token == token) else {
            return false;
        };
        let time = costs.move_time(latest.account.site != context.site.name, latest.preempts);
        let due = context.now + micros(time / context.site.speedup);
        let is_set_up = last_user.is_some_and(|(site, name)| {
            (site, name) == (latest.account.site.clone(), latest.account.workload.clone())
        });
        if latest.stage == Stage::Waiting && due > context.now && !is_set_up {
            latest.stage = Stage::EmulatedUntil(due);
            context.timers.insert((due, Timer::Moved(node.clone(), token)));
        }
        latest.stage != Stage::Waiting
    }

    pub fn remember_user(&mut self, node: &Name, site_and_workload: (Name, Name)) {
        self.last_users.insert(node.clone(), site_and_workload);
    }

    pub fn forget_users(&mut self, of_node: impl Fn(&Name) -> bool) {
        self.last_users.retain(|node, _| !of_node(node));
    }

    /// The holder loses the node before it was usable.
    pub fn abandon(&mut self, context: &mut Context, usage: &mut Usage, node: &Name) {
        let Some(Move { account, token, stage, .. }) = self.latest(node).cloned() else { return };
        if !matches!(stage, Stage::EmulatedUntil(_)) {
            self.end(context, usage, node, token);
        }
        if stage == Stage::JustDecided {
            let tally = usage.tally(context, account);
            (tally.moves, tally.moves_ended) = (tally.moves - 1, tally.moves_ended - 1);
        }
    }

    pub fn end(&mut self, context: &mut Context, usage: &mut Usage, node: &Name, token: Token) {
        let Some(moves) = self.pending.get_mut(node) else { return };
        for ended in moves.extract_if(.., |pending| pending.token == token) {
            let took = seconds(context.now - ended.decided) * context.site.speedup;
            let tally = usage.tally(context, ended.account);
            (tally.moves_ended, tally.move_seconds) =
                (tally.moves_ended + 1, tally.move_seconds + took);
        }
        if moves.is_empty() {
            self.pending.remove(node);
        }
    }
}
