//! What one period of a queue earns. Every plan and controller is judged by this.

use std::collections::VecDeque;

use serde::Serialize;
use sublet_scenario::Queue;

/// A queue that runs its oldest jobs first.
#[derive(Debug, Clone)]
pub struct Backlog {
    terms: Queue,
    pub waiting: u64,
    /// These two have the latest period first.
    arrivals: VecDeque<u64>,
    held: VecDeque<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Period {
    pub arrivals: u64,
    /// The nodes held, with those that are still starting.
    pub capacity: u32,
    pub run: u64,
    pub waiting: u64,
    /// Those of them that have waited beyond the agreement.
    pub late: u64,
    pub lost: u64,
    pub utility: f64,
}

impl Backlog {
    pub fn new(terms: Queue) -> Self {
        Self {
            terms,
            waiting: 0,
            arrivals: VecDeque::new(),
            held: vec![1; terms.start_delay as usize + 1].into(),
        }
    }

    pub fn run(&mut self, arrivals: u64, capacity: u32) -> Period {
        let (terms, added) = (self.terms, capacity.saturating_sub(self.held[0]));
        self.held.pop_back();
        self.held.push_front(capacity);
        self.arrivals.push_front(arrivals);
        self.arrivals.truncate(terms.wait.max(terms.time_limit.unwrap_or(0)) as usize);
        let newest = |periods: u32| self.arrivals.iter().take(periods as usize).sum::<u64>();
        let run =
            (self.waiting + arrivals).min(self.held.iter().copied().min().unwrap_or(0).into());
        let waiting = self.waiting + arrivals - run;
        let late = waiting.saturating_sub(newest(terms.wait));
        self.waiting = terms.time_limit.map_or(waiting, |limit| waiting.min(newest(limit - 1)));
        let utility = terms.revenue * run as f64
            - terms.penalty * late as f64
            - terms.cost * f64::from(capacity)
            - terms.start_cost * f64::from(added);
        Period { arrivals, capacity, run, waiting, late, lost: waiting - self.waiting, utility }
    }
}
