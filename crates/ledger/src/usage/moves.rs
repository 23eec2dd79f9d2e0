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

/// By node, oldest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Moves(BTreeMap<Name, Vec<Move>>);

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
        let moves = self.0.entry(node.clone()).or_default();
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
        self.0.insert(node.clone(), vec![resumed]);
    }

    fn latest(&mut self, node: &Name) -> Option<&mut Move> {
        self.0.get_mut(node)?.last_mut()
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
        let Some(latest) = self.latest(node).filter(|latest| latest.token == token) else {
            return false;
        };
        let time = costs.move_time(latest.account.site != context.site.name, latest.preempts);
        let due = context.now + micros(time / context.site.speedup);
        if latest.stage == Stage::Waiting && due > context.now {
            latest.stage = Stage::EmulatedUntil(due);
            context.timers.insert((due, Timer::Moved(node.clone(), token)));
        }
        latest.stage != Stage::Waiting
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
        let Some(moves) = self.0.get_mut(node) else { return };
        for ended in moves.extract_if(.., |pending| pending.token == token) {
            let took = seconds(context.now - ended.decided) * context.site.speedup;
            let tally = usage.tally(context, ended.account);
            (tally.moves_ended, tally.move_seconds) =
                (tally.moves_ended + 1, tally.move_seconds + took);
        }
        if moves.is_empty() {
            self.0.remove(node);
        }
    }
}
