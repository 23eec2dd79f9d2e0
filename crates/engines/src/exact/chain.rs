//! A sparse matrix of rates between states, row by row. Few rates differ, so each is kept once.

use fixedbitset::FixedBitSet;

use super::numbering::Numbering;

#[derive(Debug, Clone)]
pub(super) struct Chain {
    starts: Vec<usize>,
    /// A state, and the number of a rate.
    entries: Vec<[u32; 2]>,
    rates: Numbering,
}

impl Default for Chain {
    fn default() -> Self {
        Self { starts: vec![0], entries: Vec::new(), rates: Numbering::new(1) }
    }
}

impl Chain {
    pub fn states(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.entries[..]) + self.rates.rows.bytes()
    }

    /// Adds a transition out of the state that is being built.
    #[inline]
    pub fn push(&mut self, target: u32, rate: f64) {
        self.entries.push([target, self.rates.number(&[rate.to_bits()])]);
    }

    pub fn end_state(&mut self) {
        self.starts.push(self.entries.len());
    }

    /// Room that is never touched costs nothing, and each move of a large chain does.
    pub fn expect_at_most(&mut self, bytes: usize) {
        if self.entries.len() > 1 << 16 {
            let entries = bytes / size_of::<[u32; 2]>();
            _ = self.entries.try_reserve_exact(entries.saturating_sub(self.entries.len()));
        }
    }

    /// Adds states with these numbers of transitions.
    pub fn extend(&mut self, per_state: &[usize], targets: &[u32], rates: &[f64]) {
        let mut end = self.entries.len();
        self.starts.extend(per_state.iter().map(|count| {
            end += count;
            end
        }));
        let entry = |(to, rate): (&u32, &f64)| [*to, self.rates.number(&[rate.to_bits()])];
        self.entries.extend(targets.iter().zip(rates).map(entry));
    }

    #[inline]
    pub fn targets(&self, state: usize) -> impl Iterator<Item = u32> + use<'_> {
        self.entries[self.starts[state]..self.starts[state + 1]].iter().map(|[to, _]| *to)
    }

    #[inline]
    pub fn row(&self, state: usize) -> impl Iterator<Item = (usize, f64)> {
        let rate = |number: u32| f64::from_bits(self.rates.rows.words()[number as usize]);
        self.entries(state..state + 1).iter().map(move |[to, number]| (*to as usize, rate(*number)))
    }

    /// The transitions out of these states, each as its target and the number of its rate.
    #[inline]
    pub fn entries(&self, states: std::ops::Range<usize>) -> &[[u32; 2]] {
        &self.entries[self.starts[states.start]..self.starts[states.end]]
    }

    /// By their numbers.
    pub fn rates(&self) -> impl Iterator<Item = f64> {
        self.rates.rows.words().iter().map(|bits| f64::from_bits(*bits))
    }

    /// Whether it is quick to show that every state leads to the first. In breadth-first order it
    /// mostly is, since most states lead to an earlier one.
    pub fn plainly_returns_to_first(&self) -> bool {
        const PASSES: usize = 16;
        let mut returns = FixedBitSet::with_capacity(self.states());
        returns.insert(0);
        let mut open: Vec<u32> = (1..self.states() as u32).collect();
        for _ in 0..PASSES {
            open.retain(|state| {
                let leads = self.targets(*state as usize).any(|to| returns[to as usize]);
                returns.set(*state as usize, leads);
                !leads
            });
            open.reverse();
        }
        open.is_empty()
    }

    pub fn reachable_from_first(&self) -> usize {
        let mut seen = FixedBitSet::with_capacity(self.states());
        let mut found = vec![0];
        seen.insert(0);
        let mut done = 0;
        while let Some(state) = found.get(done) {
            found.extend(self.targets(*state as usize).filter(|to| !seen.put(*to as usize)));
            done += 1;
        }
        done
    }
}
