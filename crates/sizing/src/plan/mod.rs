//! The plan of greatest utility for known arrivals, by dynamic programming over capacity and queue.
//!
//! It minimises a loss: every cost, plus the revenue of each job that is never run. A node that is ordered
//! early enough is just dearer to add, so the states need not hold the nodes that are starting.
//!
//! A first pass keeps only promising states, and so finds a good plan. The second drops those that a
//! bound shows to be worse than that plan.

mod hinges;
mod outlook;

use std::ops::Range;

use sublet_scenario::Queue;

use self::outlook::Outlook;
use crate::least;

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

/// The least loss with which a period can end, by capacity and then by queue. A row is a capacity less one.
#[derive(Clone)]
struct Layer {
    rows: Range<usize>,
    shortest: u64,
    width: usize,
    loss: Vec<f64>,
    /// The columns that are still of use.
    kept: Range<usize>,
    /// By row: the least of a loss plus the bound on its queue's.
    promise: Vec<f64>,
}

impl Layer {
    fn queues(&self) -> Range<u64> {
        self.shortest + self.kept.start as u64..self.shortest + self.kept.end as u64
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.loss[(row - self.rows.start) * self.width..][self.kept.clone()]
    }

    fn get(&self, (row, queue): State) -> f64 {
        self.row(row)[(queue - self.queues().start) as usize]
    }
}

/// A row and a queue.
type State = (usize, u64);

/// The states that a pass keeps, by their loss plus the bound on the rest.
#[derive(Clone, Copy)]
struct Cut {
    most: f64,
    above_best: f64,
}

impl Cut {
    fn at(most: f64) -> Self {
        Self { most: most + 1e-6 + 1e-9 * most.abs(), above_best: f64::INFINITY }
    }

    /// From the first to the last that it keeps. That is never none.
    fn span(self, totals: &[f64]) -> Range<usize> {
        let best = totals.iter().copied().fold(f64::INFINITY, least);
        let is_kept = |total: &f64| *total <= self.most.min(best + self.above_best).max(best);
        let first = totals.iter().position(is_kept).unwrap_or(0);
        first..totals.iter().rposition(is_kept).unwrap_or(first) + 1
    }
}

/// What a pass leaves, to trace its best plan back.
struct Pass {
    /// Every so many layers. Those between are worked out again.
    layers: Vec<Layer>,
    /// Those that each period ends with.
    queues: Vec<Range<u64>>,
    last: State,
    loss: f64,
}

struct Planner<'a> {
    terms: &'a Queue,
    /// Of the periods before each.
    arrived: Vec<u64>,
    /// From each period on: those in which one node would be idle, had nothing waited.
    idle: Vec<u64>,
    rows: usize,
    adding: f64,
    outlooks: Option<Vec<Outlook>>,
}

fn least_sum(a: &[f64], b: &[f64]) -> f64 {
    // Several at once, so that the comparisons need not wait for each other.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [f64::INFINITY; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        (0..8).for_each(|lane| lanes[lane] = least(lanes[lane], a[lane] + b[lane]));
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a + b).chain(lanes).fold(f64::INFINITY, least)
}

impl Planner<'_> {
    fn periods(&self) -> usize {
        self.arrived.len() - 1
    }

    fn stride(&self) -> usize {
        self.periods().isqrt().max(1)
    }

    fn open_rows(&self, period: usize) -> usize {
        if period < self.terms.start_delay as usize { 1 } else { self.rows }
    }

    fn outlook(&self, period: usize) -> Outlook {
        self.outlooks.as_ref().map_or_else(Outlook::default, |all| all[period])
    }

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

    /// The capacities that are worth trying in a period.
    fn choices(&self, period: usize, before: &Layer, cut: Cut) -> Range<usize> {
        let (mut totals, bound) = (vec![f64::INFINITY; self.rows], self.outlook(period).chosen);
        totals[before.rows.clone()].copy_from_slice(&before.promise);
        (1..self.rows).rev().for_each(|row| totals[row - 1] = least(totals[row - 1], totals[row]));
        (1..self.rows)
            .for_each(|row| totals[row] = least(totals[row], totals[row - 1] + self.adding));
        totals.truncate(self.open_rows(period));
        totals.iter_mut().enumerate().for_each(|(row, total)| *total += bound.of(row, 0));
        cut.span(&totals)
    }

    /// With `queues` it keeps no others, and without it drops those that another state is sure to match.
    fn next(
        &self,
        period: usize,
        before: &Layer,
        cut: Cut,
        queues: Option<&Range<u64>>,
    ) -> Result<Layer, TooLarge> {
        let (terms, rows) = (self.terms, self.choices(period, before, cut));
        let (from, narrow) = (before.queues(), before.kept.len());
        let shortest = self.serve(period, from.start, rows.end - 1).0;
        let width = (self.serve(period, from.end - 1, rows.start).0 - shortest) as usize + 1;
        if width * rows.len() > MOST_STATES {
            return Err(TooLarge);
        }
        // From the top row down: the least loss of that row and of those above, since shrinking is free.
        let mut shrunk = Vec::with_capacity(narrow * before.rows.len());
        shrunk.extend_from_slice(before.row(before.rows.end - 1));
        let mut entering = shrunk.clone();
        for row in before.rows.clone().rev().skip(1) {
            entering
                .iter_mut()
                .zip(before.row(row))
                .for_each(|(best, loss)| *best = least(*best, *loss));
            shrunk.extend_from_slice(&entering);
        }
        let (agreed, bound) = (self.newest(period, terms.wait), self.outlook(period + 1).before);
        let by_queue =
            |of: &dyn Fn(u64) -> f64| Vec::from_iter((shortest..shortest + width as u64).map(of));
        let penalties = by_queue(&|queue| terms.penalty * queue.saturating_sub(agreed) as f64);
        let queue_bounds = by_queue(&|queue| bound.per_job * queue as f64);
        let (mut loss, mut promise) = (Vec::with_capacity(width * rows.len()), Vec::new());
        let [mut best, mut unstarted, mut totals] = [(); 3].map(|()| vec![f64::INFINITY; width]);
        for row in rows.start.min(before.rows.start)..rows.end {
            if row >= before.rows.end {
                entering.iter_mut().for_each(|loss| *loss += self.adding);
            } else if row > before.rows.start {
                let kept = &shrunk[(before.rows.end - 1 - row) * narrow..];
                entering
                    .iter_mut()
                    .zip(kept)
                    .for_each(|(loss, kept)| *loss = least(*loss + self.adding, *kept));
            }
            if row < rows.start {
                continue;
            }
            // Between emptying and overflowing, every queue moves by the same number of jobs.
            let first = i128::from(from.start + self.newest(period, 1)) - (row as i128 + 1);
            let [start, end] = [1, i128::from(self.room(period))]
                .map(|queue| (queue - first).clamp(0, narrow as i128) as usize);
            let (end, running, filled) =
                (end.max(start), terms.cost * (row + 1) as f64, loss.len());
            if start < end {
                let offset = (first + start as i128 - i128::from(shortest)) as usize;
                loss.resize(filled + offset, f64::INFINITY);
                let moved = entering[start..end].iter().zip(&penalties[offset..]);
                loss.extend(moved.map(|(from, penalty)| from + running + penalty));
            }
            loss.resize(filled + width, f64::INFINITY);
            let to = &mut loss[filled..];
            for column in [0..start, end..narrow].into_iter().filter(|all| !all.is_empty()) {
                let (queue, lost) = self.serve(period, from.start + column.start as u64, row);
                let each = column.map(|column| match column < start {
                    true => entering[column] + lost,
                    false => {
                        entering[column] + self.serve(period, from.start + column as u64, row).1
                    }
                });
                let loss = &mut to[(queue - shortest) as usize];
                *loss = each.fold(*loss, least);
            }
            promise.push(least_sum(to, &queue_bounds));
            let (started, ahead) = (self.adding * row as f64, bound.of(row, 0));
            for (((loss, best), unstarted), total) in
                to.iter().zip(&mut best).zip(&mut unstarted).zip(&mut totals)
            {
                (*best, *unstarted) = (least(*best, *loss), least(*unstarted, loss - started));
                *total = least(*total, loss + ahead);
            }
        }
        let column = |queue: u64| (queue.saturating_sub(shortest) as usize).min(width);
        let useful = queues.map_or_else(
            || self.unmatched(period + 1, &best, &unstarted),
            |it| column(it.start)..column(it.end),
        );
        let totals =
            Vec::from_iter(useful.clone().map(|column| totals[column] + queue_bounds[column]));
        let span = cut.span(&totals);
        let kept = (useful.start + span.start).min(width - 1)..(useful.start + span.end).min(width);
        Ok(Layer { rows, shortest, width, loss, kept, promise })
    }

    /// Leaves out the longest and the shortest queues, as far as another state is sure to do as well.
    ///
    /// From a shorter queue, one node can serve until the other plan has caught up. That saves a node's
    /// cost, or a job's revenue, for each job of the gap but those that the one node would serve while idle.
    /// From a longer queue, the same plan loses at most each further job, and its penalties.
    fn unmatched(&self, period: usize, best: &[f64], best_unstarted: &[f64]) -> Range<usize> {
        let (terms, width, idle) = (self.terms, best.len(), self.idle[period] as usize);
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
        start..end
    }

    fn pass(&self, cut: Cut) -> Result<Pass, TooLarge> {
        let (loss, promise) = (vec![0.0], vec![0.0]);
        let mut layer = Layer { rows: 0..1, shortest: 0, width: 1, loss, kept: 0..1, promise };
        let (mut layers, mut queues, mut work, mut kept) = (Vec::new(), Vec::new(), 0, 0);
        for period in 0..self.periods() {
            if period % self.stride() == 0 {
                kept += layers.push_mut(layer.clone()).loss.len();
            }
            layer = self.next(period, &layer, cut, None)?;
            queues.push(layer.queues());
            work += layer.loss.len();
            if work > MOST_WORK || kept + layer.loss.len() * self.stride() > MOST_KEPT {
                return Err(TooLarge);
            }
        }
        let states =
            layer.rows.clone().flat_map(|row| layer.queues().map(move |queue| (row, queue)));
        let total = |state: &State| layer.get(*state) + self.terms.revenue * state.1 as f64;
        let last = states.min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or_default();
        Ok(Pass { layers, queues, last, loss: layer.get(last) })
    }

    /// The state before a period from which this one after it is best reached.
    fn step_back(&self, period: usize, before: &Layer, (row, queue): State) -> State {
        let mut best = (f64::INFINITY, (before.rows.start, before.queues().start));
        for waiting in before.queues() {
            let (after, lost) = self.serve(period, waiting, row);
            for from in before.rows.clone().take_while(|_| after == queue) {
                let loss = before.get((from, waiting))
                    + self.adding * row.saturating_sub(from) as f64
                    + lost;
                if loss < best.0 {
                    best = (loss, (from, waiting));
                }
            }
        }
        best.1
    }

    /// The nodes that serve in each period.
    fn search(&self) -> Result<Vec<u32>, TooLarge> {
        let mut cut = Cut::at(f64::INFINITY);
        if self.outlooks.is_some() {
            let good = self.pass(Cut { above_best: self.adding + self.terms.cost, ..cut })?;
            cut = Cut::at(good.loss + self.terms.revenue * good.last.1 as f64);
        }
        let Pass { mut layers, queues, last: mut state, mut loss } = self.pass(cut)?;
        let (mut serving, mut end) = (vec![1; self.periods()], self.periods());
        while let Some(first) = layers.pop() {
            // Along a plan the loss plus the bound only grows.
            let bound = self.outlook(end).before;
            let cut = Cut::at(loss + bound.of(state.0, state.1));
            let (start, mut between) = (layers.len() * self.stride(), vec![first]);
            for period in start..end - 1 {
                between.push(self.next(
                    period,
                    &between[period - start],
                    cut,
                    Some(&queues[period]),
                )?);
            }
            for (index, before) in between.iter().enumerate().rev() {
                serving[start + index] = state.0 as u32 + 1;
                state = self.step_back(start + index, before, state);
            }
            (loss, end) = (between[0].get(state), start);
        }
        Ok(serving)
    }

    /// Where waiting is free, any plan does as well with its capacities in rising order. So one node runs
    /// what it can, and all others start at the last moment that leaves them the same work.
    fn put_off(&self) -> Vec<u32> {
        let run_by = |row: usize| {
            let serve =
                |queue, period| self.serve(period, queue, row.min(self.open_rows(period) - 1)).0;
            self.arrived[self.periods()] - (0..self.periods()).fold(0, serve)
        };
        let (mut low, mut high, margin) = (0, self.rows - 1, self.terms.revenue - self.terms.cost);
        while low < high {
            let row = low.midpoint(high);
            let pays = margin * (run_by(row + 1) - run_by(row)) as f64 > self.adding;
            (low, high) = if pays { (row + 1, high) } else { (low, row) };
        }
        let (mut serving, mut left) = (vec![1; self.periods()], run_by(low) - run_by(0));
        for nodes in serving.iter_mut().rev() {
            let more = left.min(low as u64);
            (*nodes, left) = (1 + more as u32, left - more);
        }
        serving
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
    let adding = terms.start_cost + terms.cost * delay as f64;
    let mut planner = Planner { terms, arrived, idle, rows, adding, outlooks: None };
    planner.outlooks = planner.outlooks();
    let is_waiting_free = terms.penalty == 0.0 && terms.time_limit.is_none();
    let serving = if is_waiting_free { planner.put_off() } else { planner.search()? };
    Ok((0..periods)
        .map(|period| serving[period..].iter().take(delay + 1).copied().max().unwrap_or(1))
        .collect())
}
