//! The long run of any chain: its closed classes, each weighted by the odds of ending up in it.

use super::chain::Chain;
use super::groups::Groups;
use super::stationary;

pub(super) struct LongRun {
    /// Each state's share of time. `None` for a state that is eventually left for good.
    pub shares: Vec<Option<f64>>,
    pub closed_classes: usize,
    pub residual: f64,
}

/// `groups` come with a chain that was found by a search from `start`.
pub(super) fn long_run(
    chain: Chain,
    start: &[(usize, f64)],
    groups: Option<Groups>,
    accuracy: f64,
) -> Result<LongRun, String> {
    // A search from one start has found only states that it reaches.
    let is_searched = groups.is_some() && start.iter().all(|(state, _)| *state == 0);
    let groups = groups.unwrap_or_else(|| Groups::single(chain.states()));
    if chain.plainly_returns_to_first()
        && (is_searched || chain.reachable_from_first() == chain.states())
    {
        let stationary::Stationary { shares, residual } =
            stationary::solve(chain, groups, accuracy)?;
        let shares = shares.into_iter().map(Some).collect();
        return Ok(LongRun { shares, closed_classes: 1, residual });
    }
    let classes = closed_classes(&chain, start);
    let (odds, mut residual) = match classes.len() {
        1 => (vec![1.0], 0.0),
        _ => absorption(&chain, start, &classes)?,
    };
    let mut shares = vec![None; chain.states()];
    let mut place = vec![0; chain.states()];
    let mut parts = Vec::new();
    for class in &classes {
        class
            .iter()
            .enumerate()
            .for_each(|(position, state)| place[*state as usize] = position as u32);
    }
    if classes[0].len() == chain.states() {
        parts.push(chain);
    } else {
        for class in &classes {
            let mut part = Chain::default();
            for state in class {
                chain.row(*state as usize).for_each(|(to, rate)| part.push(place[to], rate));
                part.end_state();
            }
            parts.push(part);
        }
        drop(chain);
    }
    for ((class, part), odds) in classes.iter().zip(parts).zip(odds) {
        let solved = stationary::solve(part, groups.restricted_to(class), accuracy)?;
        residual = residual.max(solved.residual);
        for (state, share) in class.iter().zip(solved.shares) {
            shares[*state as usize] = Some(odds * share);
        }
    }
    Ok(LongRun { shares, closed_classes: classes.len(), residual })
}

/// The reachable strongly connected components that nothing leaves, by Tarjan's method with an
/// explicit stack, since a path can be millions of states long.
fn closed_classes(chain: &Chain, start: &[(usize, f64)]) -> Vec<Vec<u32>> {
    const UNSEEN: u32 = 0;
    const FINISHED: u32 = u32::MAX;
    struct Visit {
        state: u32,
        next_edge: u32,
        lowest: u32,
    }
    // A state's place on `open`, from 1, while its component is unfinished.
    let mut marks = vec![UNSEEN; chain.states()];
    let (mut open, mut path, mut classes) = (Vec::new(), Vec::<Visit>::new(), Vec::new());
    for (root, _) in start {
        let mut entering = Some(*root as u32).filter(|root| marks[*root as usize] == UNSEEN);
        loop {
            if let Some(state) = entering.take() {
                open.push(state);
                marks[state as usize] = open.len() as u32;
                path.push(Visit { state, next_edge: 0, lowest: open.len() as u32 });
            }
            let Some(visit) = path.last_mut() else { break };
            if let Some(target) = chain.targets(visit.state as usize).nth(visit.next_edge as usize)
            {
                visit.next_edge += 1;
                match marks[target as usize] {
                    UNSEEN => entering = Some(target),
                    mark => visit.lowest = visit.lowest.min(mark),
                }
                continue;
            }
            let (lowest, mark) = (visit.lowest, marks[visit.state as usize]);
            path.pop();
            if lowest == mark {
                let mut component = open.split_off(mark as usize - 1);
                let stays = |state: &u32| {
                    chain.targets(*state as usize).all(|to| marks[to as usize] != FINISHED)
                };
                let closed = component.iter().all(stays);
                component.iter().for_each(|state| marks[*state as usize] = FINISHED);
                if closed {
                    component.sort_unstable();
                    classes.push(component);
                }
            } else if let Some(parent) = path.last_mut() {
                parent.lowest = parent.lowest.min(lowest);
            }
        }
    }
    classes
}

/// The odds of ending in each class. Let each class be one state that leads back to the start:
/// that chain is irreducible, and visits each class in proportion to those odds.
fn absorption(
    chain: &Chain,
    start: &[(usize, f64)],
    classes: &[Vec<u32>],
) -> Result<(Vec<f64>, f64), String> {
    let restart = classes.len();
    let mut place = vec![None; chain.states()];
    for (index, class) in classes.iter().enumerate() {
        class.iter().for_each(|state| place[*state as usize] = Some(index as u32));
    }
    let mut passing = Vec::new();
    let mut number = |state: usize, passing: &mut Vec<usize>| {
        *place[state].get_or_insert_with(|| {
            passing.push(state);
            (restart + passing.len()) as u32
        })
    };
    let mut looped = Chain::default();
    for _ in classes {
        looped.push(restart as u32, 1.0);
        looped.end_state();
    }
    start.iter().for_each(|(state, odds)| looped.push(number(*state, &mut passing), *odds));
    looped.end_state();
    while let Some(&state) = passing.get(looped.states() - restart - 1) {
        chain.row(state).for_each(|(to, rate)| looped.push(number(to, &mut passing), rate));
        looped.end_state();
    }
    let groups = Groups::single(looped.states());
    let solved = stationary::solve(looped, groups, super::ACCURACY)?;
    let visits = &solved.shares[..restart];
    let all: f64 = visits.iter().sum();
    Ok((visits.iter().map(|share| share / all).collect(), solved.residual))
}
