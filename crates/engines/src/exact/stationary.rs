//! The stationary distribution of an irreducible chain, with its residual checked.
//!
//! The unknowns are flows (share of time, times rate of leaving), which keeps the equations well
//! scaled when some events are far rarer than others.

use super::chain::Chain;
use super::groups::Groups;
use super::krylov::{self, add_scaled};
use super::sweep::Sweeper;

/// Up to this many states, elimination is quick, and accurate even for the rarest state.
const DIRECT_STATES: usize = 500;
const ACCEPTED_RESIDUAL: f64 = 1e-11;
/// About what rounding allows.
const LEAST_RESIDUAL: f64 = 2e-14;
const MOST_RESTARTS: usize = 500;
/// Restarts in a row that may fail to halve the residual.
const PATIENCE: usize = 30;

struct Effort {
    /// In one step of GMRES.
    sweeps: usize,
    /// How far a sweep goes past each state's balance.
    overshoot: f64,
    /// In one cycle. Each takes a vector of memory.
    steps: usize,
}

/// From the quickest to the surest. Each is kept for as long as a cycle gains a digit.
const EFFORTS: [Effort; 3] = [
    Effort { sweeps: 4, overshoot: 0.42, steps: 6 },
    Effort { sweeps: 3, overshoot: 0.0, steps: 8 },
    Effort { sweeps: 1, overshoot: 0.0, steps: 30 },
];

pub(super) struct Stationary {
    pub shares: Vec<f64>,
    pub residual: f64,
}

pub(super) fn solve(chain: Chain, groups: Groups, accuracy: f64) -> Result<Stationary, String> {
    let states = chain.states();
    if states == 1 {
        return Ok(Stationary { shares: vec![1.0], residual: 0.0 });
    }
    let sweeper = Sweeper::new(chain, groups);
    let accepted = ACCEPTED_RESIDUAL * (accuracy / super::ACCURACY).max(1.0);
    // An error that only rare events mend hardly shows, so the residual must be that much rarer still.
    let wanted = (sweeper.rarest() * accuracy).clamp(LEAST_RESIDUAL, accepted);
    let eliminated = (states <= DIRECT_STATES).then(|| eliminate(&sweeper));
    let (flows, residual) = eliminated
        .map(|flows| (sweeper.residual(&flows), flows))
        .filter(|(residual, _)| *residual <= ACCEPTED_RESIDUAL)
        .map_or_else(|| iterate(&sweeper, wanted), |(residual, flows)| (flows, residual));
    if residual.is_nan() || residual > accepted {
        return Err(format!("the solver left a residual of {residual:.0e}, above {accepted:.0e}"));
    }
    let times = || flows.iter().zip(&sweeper.leaving).map(|(flow, rate)| flow / rate);
    let (all, mut shares) = (times().sum::<f64>(), vec![0.0; states]);
    sweeper
        .order
        .iter()
        .zip(times())
        .for_each(|(state, time)| shares[*state as usize] = time / all);
    Ok(Stationary { shares, residual })
}

/// Grassmann, Taksar and Heyman's elimination, which never subtracts.
fn eliminate(Sweeper { inflows, leaving, .. }: &Sweeper) -> Vec<f64> {
    let states = leaving.len();
    let mut odds = vec![vec![0.0; states]; states];
    (0..states).for_each(|to| {
        let note = |from: usize, rate: f64| {
            odds[from][to] += rate / leaving[from];
            0.0
        };
        inflows.summing(note)(to);
    });
    for last in (1..states).rev() {
        let (kept, removed) = odds.split_at_mut(last);
        let onward = &removed[0][..last];
        let leaving: f64 = onward.iter().sum();
        for row in kept.iter_mut().filter(|row| row[last] > 0.0) {
            row[last] /= leaving;
            add_scaled(row[last], onward, row);
        }
    }
    let mut flows = vec![1.0];
    for to in 1..states {
        flows.push(flows.iter().zip(&odds).map(|(flow, row)| flow * row[to]).sum());
    }
    flows
}

/// Gives the flows, and their residual.
fn iterate(sweeper: &Sweeper, wanted: f64) -> (Vec<f64>, f64) {
    let (mut flows, mut room) = (sweeper.leaving.clone(), Vec::new());
    let mut level = usize::from(!sweeper.alternates());
    let (mut residual, mut best, mut stalled) = (f64::INFINITY, 1.0, 0);
    for _ in 0..MOST_RESTARTS {
        let effort = &EFFORTS[level];
        room.resize_with(effort.steps + 1, || vec![0.0; flows.len()]);
        let change = |flows: &[f64], change: &mut [f64]| {
            sweeper.change(effort.sweeps, effort.overshoot, flows, change)
        };
        sweeper.correct(&mut flows);
        krylov::improve(change, &mut flows, &mut room, wanted / 10.0);
        flows.iter_mut().for_each(|flow| *flow = flow.abs());
        sweeper.change(1, 0.0, &flows, &mut room[0]);
        add_scaled(1.0, &room[0], &mut flows);
        residual = sweeper.residual(&flows);
        if residual > best / 10.0 {
            level = (level + 1).min(EFFORTS.len() - 1);
        }
        (best, stalled) = if residual < best / 2.0 { (residual, 0) } else { (best, stalled + 1) };
        let at_rounding_level = stalled > 1 && residual < ACCEPTED_RESIDUAL / 10.0;
        if residual <= wanted || at_rounding_level || stalled > PATIENCE {
            break;
        }
    }
    (flows, residual)
}
