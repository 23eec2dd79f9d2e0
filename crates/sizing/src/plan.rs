//! The plan of greatest utility for known arrivals, by dynamic programming over capacity and queue.
//!
//! It minimises a loss: every cost, plus the revenue of each job that is never run. A node that is ordered
//! early enough is just dearer to add, so the states need not hold the nodes that are starting.

use sublet_scenario::Queue;

/// States in one period, and in all of them together.
const MOST_STATES: usize = 4_000_000;
const MOST_WORK: usize = 20_000_000_000;
/// Those that are kept at once, to trace the plan back.
const MOST_KEPT: usize = 200_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the exact plan needs more than the limit of {MOST_STATES} states in a period or {MOST_WORK} in all; count jobs and nodes in larger units, plan fewer periods, or raise the penalty"
)]
pub struct TooLarge;

/// The least loss with which a period can end, by capacity and then by queue.
#[derive(Clone)]
struct Layer {
    shortest: u64,
    width: usize,
    loss: Vec<f64>,
}

struct Planner<'a> {
    terms: &'a Queue,
    /// Of the periods before each.
    arrived: Vec<u64>,
    /// From each period on: those in which one node would be idle, had nothing waited.
    idle: Vec<u64>,
    rows: usize,
    adding: f64,
}

/// `f64::min` minds NaN, and so is not vectorised.
#[inline]
fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

impl Planner<'_> {
    fn newest(&self, period: usize, periods: u32) -> u64 {
        self.arrived[period + 1] - self.arrived[(period + 1).saturating_sub(periods as usize)]
    }

    /// The most jobs that may stay after a period.
    fn room(&self, period: usize) -> u64 {
        self.terms.time_limit.map_or(u64::MAX, |limit| self.newest(period, limit - 1))
    }

    /// The queue after a period, and what the period loses apart from starts.
    #[inline]
    fn serve(&self, period: usize, queue: u64, row: usize) -> (u64, f64) {
        let (terms, waiting) =
            (self.terms, (queue + self.newest(period, 1)).saturating_sub(row as u64 + 1));
        let (late, kept) = (
            waiting.saturating_sub(self.newest(period, terms.wait)),
            waiting.min(self.room(period)),
        );
        (
            kept,
            terms.cost * (row + 1) as f64
                + terms.penalty * late as f64
                + terms.revenue * (waiting - kept) as f64,
        )
    }

    fn next(&self, period: usize, before: &Layer) -> Result<Layer, TooLarge> {
        let (terms, rows, width) = (self.terms, self.rows, before.width);
        let mut entering = before.loss.clone();
        for row in (1..rows).rev() {
            let (lower, upper) = entering[(row - 1) * width..].split_at_mut(width);
            lower.iter_mut().zip(&*upper).for_each(|(loss, above)| *loss = least(*loss, *above));
        }
        for row in 1..rows {
            let (lower, upper) = entering[(row - 1) * width..].split_at_mut(width);
            upper
                .iter_mut()
                .zip(&*lower)
                .for_each(|(loss, below)| *loss = least(*loss, below + self.adding));
        }
        let open = if period < terms.start_delay as usize { 1 } else { rows };
        let shortest = self.serve(period, before.shortest, open - 1).0;
        let wide =
            (self.serve(period, before.shortest + width as u64 - 1, 0).0 - shortest) as usize + 1;
        if wide * rows > MOST_STATES {
            return Err(TooLarge);
        }
        let (mut loss, agreed) =
            (vec![f64::INFINITY; wide * rows], self.newest(period, terms.wait));
        let penalties: Vec<f64> = (0..wide as u64)
            .map(|extra| terms.penalty * (shortest + extra).saturating_sub(agreed) as f64)
            .collect();
        for (row, (from, to)) in
            entering.chunks(width).zip(loss.chunks_mut(wide)).enumerate().take(open)
        {
            // Between emptying and overflowing, every queue moves by the same number of jobs.
            let first = i128::from(before.shortest + self.newest(period, 1)) - (row as i128 + 1);
            let [start, end] = [1, i128::from(self.room(period))]
                .map(|queue| (queue - first).clamp(0, width as i128) as usize);
            let (end, running) = (end.max(start), terms.cost * (row + 1) as f64);
            if start < end {
                let offset = (first + start as i128 - i128::from(shortest)) as usize;
                to[offset..]
                    .iter_mut()
                    .zip(&from[start..end])
                    .zip(&penalties[offset..])
                    .for_each(|((to, from), penalty)| *to = from + running + penalty);
            }
            for column in (0..start).chain(end..width) {
                let (queue, lost) = self.serve(period, before.shortest + column as u64, row);
                let loss = &mut to[(queue - shortest) as usize];
                *loss = least(*loss, from[column] + lost);
            }
        }
        Ok(self.prune(period + 1, Layer { shortest, width: wide, loss }))
    }

    /// Drops the longest and the shortest queues, as far as another state is sure to do as well.
    ///
    /// From a shorter queue, one node can serve until the other plan has caught up. That saves a node's
    /// cost, or a job's revenue, for each job of the gap but those that the one node would serve while idle.
    /// From a longer queue, the same plan loses at most each further job, and its penalties.
    fn prune(&self, period: usize, layer: Layer) -> Layer {
        let (terms, width, idle) = (self.terms, layer.width, self.idle[period] as usize);
        let (mut best, mut best_unstarted) =
            (vec![f64::INFINITY; width], vec![f64::INFINITY; width]);
        for (row, losses) in layer.loss.chunks(width).enumerate() {
            let started = self.adding * row as f64;
            for ((best, unstarted), loss) in best.iter_mut().zip(&mut best_unstarted).zip(losses) {
                (*best, *unstarted) = (least(*best, *loss), least(*unstarted, loss - started));
            }
        }
        let (saving, mut near, mut far, mut end) =
            (terms.cost.min(terms.revenue), f64::INFINITY, f64::INFINITY, 1);
        for column in 0..width {
            if column > idle {
                far = least(far, best[column - idle - 1] + saving * (column - idle - 1) as f64);
            }
            if best_unstarted[column] < least(near, far - saving * (column as f64 - idle as f64)) {
                end = column + 1;
            }
            near = least(near, best[column]);
        }
        let (dearest, mut rival, mut start) = (
            terms.revenue + terms.penalty * (self.idle.len() - 1 - period) as f64,
            f64::INFINITY,
            end - 1,
        );
        for column in (0..end).rev() {
            if best_unstarted[column] < rival {
                start = column;
            }
            rival = least(rival, best[column]) + dearest;
        }
        let loss =
            layer.loss.chunks(width).map(|row| &row[start..end]).collect::<Vec<_>>().concat();
        Layer { shortest: layer.shortest + start as u64, width: end - start, loss }
    }

    /// The state before a period from which this one after it is best reached.
    fn step_back(&self, period: usize, before: &Layer, (row, queue): (usize, u64)) -> (usize, u64) {
        let mut best = (f64::INFINITY, (0, 0));
        for column in 0..before.width {
            let (after, lost) = self.serve(period, before.shortest + column as u64, row);
            for from in (0..self.rows).take_while(|_| after == queue) {
                let loss = before.loss[from * before.width + column]
                    + self.adding * row.saturating_sub(from) as f64
                    + lost;
                if loss < best.0 {
                    best = (loss, (from, before.shortest + column as u64));
                }
            }
        }
        best.1
    }
}

/// The nodes to hold in each period.
pub fn best_plan(terms: &Queue, arrivals: &[u64]) -> Result<Vec<u32>, TooLarge> {
    let (periods, delay) = (arrivals.len(), terms.start_delay as usize);
    let (mut arrived, mut idle) = (vec![0; periods + 1], vec![0_u64; periods + 1]);
    for period in 0..periods {
        arrived[period + 1] = arrived[period] + arrivals[period];
        idle[periods - 1 - period] =
            (idle[periods - period] + 1).saturating_sub(arrivals[periods - 1 - period]);
    }
    let rows = arrived[periods].clamp(1, terms.max.into()) as usize;
    let planner = Planner {
        terms,
        arrived,
        idle,
        rows,
        adding: terms.start_cost + terms.cost * delay as f64,
    };
    let mut layer = Layer { shortest: 0, width: 1, loss: vec![f64::INFINITY; rows] };
    layer.loss[0] = 0.0;
    // Only some layers are kept, and those between are worked out again on the way back.
    let (stride, mut kept, mut work) = (periods.isqrt().max(1), Vec::new(), 0);
    for period in 0..periods {
        kept.extend((period % stride == 0).then(|| layer.clone()));
        layer = planner.next(period, &layer)?;
        work += layer.loss.len();
        if work > MOST_WORK || layer.loss.len() * 2 * stride > MOST_KEPT {
            return Err(TooLarge);
        }
    }
    let total = |cell: &usize| layer.loss[*cell] + terms.revenue * (cell % layer.width) as f64;
    let last = (0..layer.loss.len()).min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or(0);
    let (mut state, mut serving) =
        ((last / layer.width, layer.shortest + (last % layer.width) as u64), vec![1; periods]);
    while let Some(first) = kept.pop() {
        let (start, mut layers) = (kept.len() * stride, vec![first]);
        for period in start..(start + stride).min(periods) - 1 {
            layers.push(planner.next(period, &layers[period - start])?);
        }
        for (index, before) in layers.iter().enumerate().rev() {
            serving[start + index] = state.0 as u32 + 1;
            state = planner.step_back(start + index, before, state);
        }
    }
    Ok((0..periods)
        .map(|period| serving[period..].iter().take(delay + 1).copied().max().unwrap_or(1))
        .collect())
}
