//! The stationary distribution of an irreducible chain, with its residual checked.
//!
//! The unknowns are flows (share of time, times rate of leaving), which keeps the equations well
//! scaled when some events are far rarer than others.

use super::chain::Chain;

/// Up to this many states, elimination is quick, and accurate even for the rarest state.
const DIRECT_STATES: usize = 500;
const WANTED_RESIDUAL: f64 = 2e-14;
const ACCEPTED_RESIDUAL: f64 = 1e-11;
const KRYLOV_VECTORS: usize = 20;
const MOST_RESTARTS: usize = 500;
/// Restarts in a row that may fail to halve the residual.
const PATIENCE: usize = 30;

/// Sets of states whose shares of time are known, up to a common factor.
pub(super) struct Groups {
    pub of_state: Vec<u32>,
    pub shares: Vec<f64>,
}

impl Groups {
    pub fn restricted_to(&self, states: &[u32]) -> Self {
        let of_state = states.iter().map(|state| self.of_state[*state as usize]).collect();
        Self { of_state, shares: self.shares.clone() }
    }

    /// Scales each group to its known share, which removes the slowest errors in one step.
    fn correct(&self, flows: &mut [f64], leaving: &[f64]) {
        let mut shares = vec![0.0; self.shares.len()];
        for ((group, flow), leaving) in self.of_state.iter().zip(&*flows).zip(leaving) {
            shares[*group as usize] += flow / leaving;
        }
        for (group, flow) in self.of_state.iter().zip(flows) {
            if shares[*group as usize].is_normal() {
                *flow = *flow / shares[*group as usize] * self.shares[*group as usize];
            }
        }
    }
}

pub(super) struct Stationary {
    pub shares: Vec<f64>,
    pub residual: f64,
}

pub(super) fn solve(
    chain: Chain,
    groups: impl FnOnce() -> Option<Groups>,
) -> Result<Stationary, String> {
    let states = chain.states();
    if states == 1 {
        return Ok(Stationary { shares: vec![1.0], residual: 0.0 });
    }
    let leaving: Vec<f64> =
        (0..states).map(|state| chain.row(state).map(|(_, rate)| rate).sum()).collect();
    let inflows = chain.scaled_transpose(&leaving);
    drop(chain);
    let eliminated = (states <= DIRECT_STATES).then(|| eliminate(&inflows));
    let flows = eliminated
        .filter(|flows| residual(&inflows, flows) <= ACCEPTED_RESIDUAL)
        .unwrap_or_else(|| iterate(&inflows, &leaving, groups()));
    let residual = residual(&inflows, &flows);
    if residual.is_nan() || residual > ACCEPTED_RESIDUAL {
        return Err(format!(
            "the solver left a residual of {residual:.0e}, above {ACCEPTED_RESIDUAL:.0e}"
        ));
    }
    let mut shares: Vec<f64> = flows.iter().zip(&leaving).map(|(flow, rate)| flow / rate).collect();
    normalise(&mut shares);
    Ok(Stationary { shares, residual })
}

#[inline]
fn inflow(inflows: &Chain, flows: &[f64], state: usize) -> f64 {
    inflows.row(state).map(|(from, odds)| odds * flows[from]).sum()
}

fn residual(inflows: &Chain, flows: &[f64]) -> f64 {
    let unbalanced =
        flows.iter().enumerate().map(|(state, flow)| (inflow(inflows, flows, state) - flow).abs());
    unbalanced.sum::<f64>() / flows.iter().sum::<f64>()
}

fn normalise(values: &mut [f64]) {
    let sum: f64 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= sum);
}

/// Grassmann, Taksar and Heyman's elimination, which never subtracts.
fn eliminate(inflows: &Chain) -> Vec<f64> {
    let states = inflows.states();
    let mut odds = vec![vec![0.0; states]; states];
    (0..states).for_each(|to| inflows.row(to).for_each(|(from, share)| odds[from][to] += share));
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

/// One symmetric Gauss-Seidel sweep.
fn sweep(inflows: &Chain, flows: &mut [f64]) {
    for state in (0..flows.len()).chain((0..flows.len()).rev()) {
        flows[state] = inflow(inflows, flows, state);
    }
}

fn iterate(inflows: &Chain, leaving: &[f64], groups: Option<Groups>) -> Vec<f64> {
    let mut flows = leaving.to_vec();
    let (mut best, mut stalled) = (f64::INFINITY, 0);
    for _ in 0..MOST_RESTARTS {
        for _ in 0..2 {
            groups.iter().for_each(|groups| groups.correct(&mut flows, leaving));
            sweep(inflows, &mut flows);
        }
        normalise(&mut flows);
        accelerate(inflows, &mut flows);
        flows.iter_mut().for_each(|flow| *flow = flow.abs());
        sweep(inflows, &mut flows);
        let residual = residual(inflows, &flows);
        (best, stalled) = if residual < best / 2.0 { (residual, 0) } else { (best, stalled + 1) };
        let at_rounding_level = stalled > 1 && residual < ACCEPTED_RESIDUAL / 10.0;
        if residual <= WANTED_RESIDUAL || at_rounding_level || stalled > PATIENCE {
            break;
        }
    }
    flows
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Several partial sums, so that the additions need not wait for each other.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

fn add_scaled(factor: f64, addend: &[f64], sum: &mut [f64]) {
    sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += factor * addend);
}

/// One cycle of GMRES, towards flows that a sweep leaves unchanged.
fn accelerate(inflows: &Chain, flows: &mut [f64]) {
    let change = |vector: &[f64]| {
        let mut swept = vector.to_vec();
        sweep(inflows, &mut swept);
        add_scaled(-1.0, vector, &mut swept);
        swept
    };
    let enough = dot(flows, flows).sqrt() * WANTED_RESIDUAL / 10.0;
    let mut next = change(flows);
    let mut length = dot(&next, &next).sqrt();
    // The least-squares problem is kept triangular by Givens rotations.
    let (mut basis, mut columns) = (Vec::<Vec<f64>>::new(), Vec::<Vec<f64>>::new());
    let (mut rotations, mut target) = (Vec::<(f64, f64)>::new(), vec![-length]);
    while basis.len() < KRYLOV_VECTORS && target[basis.len()].abs() > enough {
        next.iter_mut().for_each(|value| *value /= length);
        let image = change(&next);
        basis.push(std::mem::replace(&mut next, image));
        let mut column = Vec::new();
        for vector in &basis {
            column.push(dot(vector, &next));
            add_scaled(-column[column.len() - 1], vector, &mut next);
        }
        length = dot(&next, &next).sqrt();
        for (at, (cos, sin)) in rotations.iter().enumerate() {
            let (upper, lower) = (column[at], column[at + 1]);
            (column[at], column[at + 1]) = (cos * upper + sin * lower, cos * lower - sin * upper);
        }
        let last = columns.len();
        let radius = column[last].hypot(length);
        if !radius.is_normal() {
            break;
        }
        let (cos, sin) = (column[last] / radius, length / radius);
        column[last] = radius;
        target.push(-sin * target[last]);
        target[last] *= cos;
        rotations.push((cos, sin));
        columns.push(column);
    }
    for (at, column) in columns.iter().enumerate().rev() {
        let weight = target[at] / column[at];
        add_scaled(-weight, &column[..at], &mut target);
        add_scaled(weight, &basis[at], flows);
    }
}
