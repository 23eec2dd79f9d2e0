//! A sparse matrix of rates between states, row by row.

#[derive(Debug, Clone)]
pub(super) struct Chain {
    starts: Vec<usize>,
    targets: Vec<u32>,
    rates: Vec<f64>,
}

impl Default for Chain {
    fn default() -> Self {
        Self { starts: vec![0], targets: Vec::new(), rates: Vec::new() }
    }
}

impl Chain {
    pub fn states(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.starts[..])
            + size_of_val(&self.targets[..])
            + size_of_val(&self.rates[..])
    }

    /// Adds a transition out of the state that is being built.
    pub fn push(&mut self, target: u32, rate: f64) {
        self.targets.push(target);
        self.rates.push(rate);
    }

    pub fn end_state(&mut self) {
        self.starts.push(self.targets.len());
    }

    pub fn targets(&self, state: usize) -> &[u32] {
        &self.targets[self.starts[state]..self.starts[state + 1]]
    }

    #[inline]
    pub fn row(&self, state: usize) -> impl Iterator<Item = (usize, f64)> {
        let span = self.starts[state]..self.starts[state + 1];
        self.targets[span.clone()]
            .iter()
            .zip(&self.rates[span])
            .map(|(to, rate)| (*to as usize, *rate))
    }

    /// Each row divided by its entry in `divisors`, then turned into a column.
    pub fn scaled_transpose(&self, divisors: &[f64]) -> Self {
        let mut starts = vec![0; self.states() + 1];
        self.targets.iter().for_each(|to| starts[*to as usize + 1] += 1);
        (0..self.states()).for_each(|state| starts[state + 1] += starts[state]);
        let (mut targets, mut rates) = (vec![0; self.targets.len()], vec![0.0; self.rates.len()]);
        let mut free = starts.clone();
        for (from, divisor) in divisors.iter().enumerate() {
            for (to, rate) in self.row(from) {
                (targets[free[to]], rates[free[to]]) = (from as u32, rate / divisor);
                free[to] += 1;
            }
        }
        Self { starts, targets, rates }
    }

    pub fn reachable_from_first(&self) -> usize {
        let mut seen = fixedbitset::FixedBitSet::with_capacity(self.states());
        let mut open = vec![0];
        seen.insert(0);
        while let Some(state) = open.pop() {
            open.extend(self.row(state).map(|(to, _)| to).filter(|to| !seen.put(*to)));
        }
        seen.count_ones(..)
    }
}
