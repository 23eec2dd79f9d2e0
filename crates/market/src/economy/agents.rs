//! Producers and consumers. A job takes one slot of CPU and one or two of disk, at prices that are fixed when it starts.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_policy::Seed;
use sublet_scenario::Economy;

/// The jobs that a consumer tries to start in one step.
const MOST_AT_ONCE: usize = 8;
const TWO_DISKS: f64 = 0.1;

struct Producer {
    slots: u32,
    free: u32,
    revenue: f64,
}

#[derive(Clone, Copy)]
struct Job {
    steps: u32,
    slots: [u32; 2],
}

impl Job {
    fn cost(&self, prices: [f64; 2]) -> f64 {
        f64::from(self.steps)
            * (f64::from(self.slots[0]) * prices[0] + f64::from(self.slots[1]) * prices[1])
    }
}

#[derive(Default)]
struct Consumer {
    funds: f64,
    /// The slot-steps that it has bought today.
    work: [f64; 2],
    jobs: VecDeque<Job>,
}

pub(super) struct World {
    terms: Economy,
    /// One for the jobs, which must be the same under any pricing, and one for who meets whom.
    rng: [Xoshiro256PlusPlus; 2],
    step: u32,
    producers: [Vec<Producer>; 2],
    consumers: Vec<Consumer>,
    /// When a slot is free again, its commodity and its producer.
    running: BinaryHeap<Reverse<(u32, usize, usize)>>,
    /// After the first day: jobs that came, and jobs that started.
    jobs: [f64; 2],
}

impl World {
    pub fn new(terms: &Economy, seed: u64, consumers: u32) -> Self {
        let mut rng = [0, 1].map(|commodity| Seed(seed).nth(commodity).stream());
        let mut producer = |_| rng[0].random_range(terms.slots[0]..=terms.slots[1]);
        let producers = [(); 2].map(|()| {
            (0..terms.producers)
                .map(&mut producer)
                .map(|slots| Producer { slots, free: slots, revenue: 0.0 })
                .collect()
        });
        let consumers = (0..consumers).map(|_| Consumer::default()).collect();
        Self {
            terms: *terms,
            rng,
            step: 0,
            producers,
            consumers,
            running: BinaryHeap::new(),
            jobs: [0.0; 2],
        }
    }

    pub fn slots(&self, commodity: usize) -> f64 {
        self.producers[commodity].iter().map(|producer| f64::from(producer.slots)).sum()
    }

    pub fn sold(&self, commodity: usize) -> f64 {
        self.producers[commodity]
            .iter()
            .map(|producer| f64::from(producer.slots - producer.free))
            .sum()
    }

    pub fn share_started(&self) -> f64 {
        (self.jobs[1] / self.jobs[0].max(1.0)).min(1.0)
    }

    pub fn advance(&mut self) {
        let (terms, is_morning, rng) =
            (self.terms, self.step.is_multiple_of(self.terms.day_steps), &mut self.rng[0]);
        self.step += 1;
        while let Some(&Reverse((_, commodity, producer))) =
            self.running.peek().filter(|Reverse((end, ..))| *end <= self.step)
        {
            self.producers[commodity][producer].free += 1;
            self.running.pop();
        }
        for consumer in &mut self.consumers {
            let mut new = u32::from(rng.random_bool(terms.job_probability));
            if is_morning {
                (consumer.funds, consumer.work) = (terms.budget, [0.0; 2]);
                new += rng.random_range(terms.morning_jobs[0]..=terms.morning_jobs[1]);
            }
            consumer.jobs.extend((0..new).map(|_| Job {
                steps: rng.random_range(terms.job_steps[0]..=terms.job_steps[1]),
                slots: [1, 1 + u32::from(rng.random_bool(TWO_DISKS))],
            }));
            self.jobs[0] += if self.step > terms.day_steps { new.into() } else { 0.0 };
        }
    }

    /// A producer sells at any price above its mean income for a slot and a step.
    fn asks(&self, producer: &Producer) -> f64 {
        producer.revenue / f64::from(self.step) / f64::from(producer.slots)
    }

    /// The steps of today so far, and those that are left.
    fn today(&self) -> (f64, f64) {
        let gone = (self.step - 1) % self.terms.day_steps;
        ((gone + 1).into(), (self.terms.day_steps - gone).into())
    }

    /// A consumer buys while it can spend faster until tonight than today's work would have cost it at these prices.
    fn wanted<'a>(
        &self,
        consumer: &'a Consumer,
        prices: [f64; 2],
    ) -> impl Iterator<Item = &'a Job> + use<'a> {
        let ((gone, left), mut funds) = (self.today(), consumer.funds);
        let mut spent = consumer.work[0] * prices[0] + consumer.work[1] * prices[1];
        consumer.jobs.iter().take(MOST_AT_ONCE).take_while(move |job| {
            let buys = job.cost(prices) <= funds && funds / left >= spent / gone;
            (funds, spent) = (funds - job.cost(prices), spent + job.cost(prices));
            buys
        })
    }

    /// For each commodity, its demand and its supply.
    pub fn poll(&self, prices: [f64; 2]) -> [[f64; 2]; 2] {
        let demand = self
            .consumers
            .iter()
            .flat_map(|consumer| self.wanted(consumer, prices))
            .fold([0, 0], |sum, job| [sum[0] + job.slots[0], sum[1] + job.slots[1]]);
        [0, 1].map(|commodity| {
            [
                demand[commodity].into(),
                self.producers[commodity]
                    .iter()
                    .filter(|producer| producer.free > 0 && prices[commodity] > self.asks(producer))
                    .map(|producer| f64::from(producer.free))
                    .sum(),
            ]
        })
    }

    /// Starts a consumer's first job on these slots, each a producer and a price.
    fn start(&mut self, consumer: usize, slots: [Vec<(usize, f64)>; 2]) {
        let consumer = &mut self.consumers[consumer];
        let Some(job) = consumer.jobs.pop_front() else { return };
        self.jobs[1] += f64::from(u8::from(self.step > self.terms.day_steps));
        for (commodity, slots) in slots.into_iter().enumerate() {
            for (index, price) in slots {
                let (producer, paid) =
                    (&mut self.producers[commodity][index], price * f64::from(job.steps));
                (producer.free, producer.revenue, consumer.funds) =
                    (producer.free - 1, producer.revenue + paid, consumer.funds - paid);
                consumer.work[commodity] += f64::from(job.steps);
                self.running.push(Reverse((self.step + job.steps, commodity, index)));
            }
        }
    }

    /// Each free slot's producer, in random order, if it would sell at these prices.
    fn on_sale(&mut self, prices: [f64; 2]) -> [Vec<usize>; 2] {
        [0, 1].map(|commodity| {
            let willing = self.producers[commodity]
                .iter()
                .enumerate()
                .filter(|(_, producer)| prices[commodity] > self.asks(producer));
            let mut slots: Vec<usize> = willing
                .flat_map(|(index, producer)| std::iter::repeat_n(index, producer.free as usize))
                .collect();
            slots.shuffle(&mut self.rng[1]);
            slots
        })
    }

    pub fn trade(&mut self, prices: [f64; 2]) {
        let mut slots = self.on_sale(prices);
        let mut buyers: Vec<usize> = self
            .consumers
            .iter()
            .enumerate()
            .flat_map(|(index, consumer)| self.wanted(consumer, prices).map(move |_| index))
            .collect();
        buyers.shuffle(&mut self.rng[1]);
        for buyer in buyers {
            let needed = self.consumers[buyer].jobs[0].slots.map(|slots| slots as usize);
            if (0..2).all(|commodity| slots[commodity].len() >= needed[commodity]) {
                self.start(
                    buyer,
                    [0, 1].map(|commodity| {
                        (0..needed[commodity])
                            .filter_map(|_| Some((slots[commodity].pop()?, prices[commodity])))
                            .collect()
                    }),
                );
            }
        }
    }

    /// Each producer with a free slot holds a sealed auction, whose winners pay the best losing bid or else its own
    /// price. A consumer bids the most at which it would buy, at one of each kind, and its job starts only if it wins
    /// both. Gives the mean prices paid.
    pub fn auction(&mut self) -> Option<[f64; 2]> {
        let (slots, (gone, left)) = (self.on_sale([f64::INFINITY; 2]), self.today());
        let mut books = [(); 2].map(|()| vec![Vec::new(); self.terms.producers as usize]);
        for (index, consumer) in self
            .consumers
            .iter()
            .enumerate()
            .filter(|_| slots.iter().all(|on_sale| !on_sale.is_empty()))
        {
            let Some(job) = consumer.jobs.front() else { continue };
            let own = job.cost([1.0; 2]);
            let bid = (consumer.funds / own)
                .min(consumer.funds / left * gone / (consumer.work[0] + consumer.work[1] + own));
            for (book, (slots, needed)) in books.iter_mut().zip(slots.iter().zip(job.slots)) {
                (0..needed).for_each(|_| {
                    book[slots[self.rng[1].random_range(0..slots.len())]].push((bid, index))
                });
            }
        }
        let mut won = vec![[Vec::new(), Vec::new()]; self.consumers.len()];
        for (commodity, books) in books.iter_mut().enumerate() {
            for (index, (book, producer)) in
                books.iter_mut().zip(&self.producers[commodity]).enumerate()
            {
                book.sort_by(|a: &(f64, usize), b| b.0.total_cmp(&a.0));
                let price = book
                    .get(producer.free as usize)
                    .map_or(0.0, |(bid, _)| *bid)
                    .max(self.asks(producer));
                book.iter()
                    .take(producer.free as usize)
                    .filter(|(bid, _)| *bid >= price)
                    .for_each(|(_, consumer)| won[*consumer][commodity].push((index, price)));
            }
        }
        let mut paid = [[0.0; 2]; 2];
        for (consumer, slots) in won.into_iter().enumerate() {
            if self.consumers[consumer].jobs.front().is_some_and(|job| {
                (0..2).all(|commodity| slots[commodity].len() == job.slots[commodity] as usize)
            }) {
                paid.iter_mut().zip(&slots).for_each(|(paid, slots)| {
                    slots.iter().for_each(|(_, price)| *paid = [paid[0] + price, paid[1] + 1.0])
                });
                self.start(consumer, slots);
            }
        }
        (paid[0][1] > 0.0).then(|| paid.map(|[sum, count]| sum / count))
    }
}
