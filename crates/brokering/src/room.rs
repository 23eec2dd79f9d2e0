//! Whether a job fits at a site: in which pool, as how many CPUs, and with how many of them borrowed.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use sublet_batch::cpus_taken;
use sublet_scenario::{Attribute, Pool};

use crate::{Agreements, Consumer, Micros, Name, Refusal, Standing, State, Usage};

pub const DEFAULT_POOL: &str = "default";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub consumer: Consumer,
    pub cpus: u32,
    pub time_limit: Micros,
    /// In bytes. These two are for the whole job.
    #[serde(default)]
    pub memory: u64,
    #[serde(default)]
    pub gpus: u32,
    #[serde(default)]
    pub pool: Option<Name>,
}

impl Request {
    /// For CPUs alone, in any pool.
    pub fn new(consumer: Consumer, cpus: u32, time_limit: Micros) -> Self {
        Self { consumer, cpus, time_limit, memory: 0, gpus: 0, pool: None }
    }
}

/// What one node has. Memory of 0 is not counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    pub cpus: u32,
    pub memory: u64,
    pub gpus: u32,
}

/// One pool of a site that takes jobs, in CPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Room {
    pub pool: Name,
    pub machine: Machine,
    /// What jobs can run on now, and the part of that which is borrowed. Only the site knows that part.
    pub capacity: u32,
    pub borrowed: u32,
    pub used: u32,
    /// What more it could borrow now, with what is on its way.
    pub borrowable: u32,
    /// What it owns, and what it could ever have.
    pub own: u32,
    pub most: u32,
}

/// The nodes of a pool's workload that takes jobs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Nodes {
    /// Those of its own site that it holds, or that are idle.
    pub at_home: u32,
    /// Those that it holds elsewhere and can use, and those that it cannot yet.
    pub usable: u32,
    pub coming: u32,
    pub borrowable: u32,
    pub own: u32,
    pub most_borrowable: u32,
}

impl Room {
    pub fn of(pool: &Pool, name: Name, nodes: Nodes) -> Self {
        let amount = |key| match pool.machine.get(key) {
            Some(Attribute::Number(amount)) => *amount,
            _ => 0.0,
        };
        let machine = Machine {
            cpus: pool.node_cpus(),
            memory: amount("memory") as u64,
            gpus: amount("gpu") as u32,
        };
        let cpus = |some: u32, more: u32| {
            some.saturating_add(more).saturating_mul(machine.cpus).min(MOST_CPUS)
        };
        Self {
            pool: name,
            machine,
            capacity: cpus(nodes.at_home, nodes.usable),
            borrowed: cpus(nodes.usable, 0),
            used: 0,
            borrowable: cpus(nodes.coming, nodes.borrowable),
            own: cpus(nodes.own, 0),
            most: cpus(nodes.own, nodes.most_borrowable),
        }
    }

    /// Nodes of one CPU, none of them borrowed.
    pub fn plain(capacity: u32) -> Self {
        let (pool, machine) = (DEFAULT_POOL.into(), Machine { cpus: 1, memory: 0, gpus: 0 });
        Self {
            pool,
            machine,
            capacity,
            borrowed: 0,
            used: 0,
            borrowable: 0,
            own: capacity,
            most: capacity,
        }
    }

    pub fn free(&self) -> u32 {
        self.capacity.saturating_sub(self.used)
    }

    /// What a job counts as here, unless it cannot run here at all.
    pub fn cpus_for(&self, job: &Request) -> Option<u32> {
        let Machine { cpus, memory, gpus } = self.machine;
        let suits =
            job.pool.as_ref().is_none_or(|pool| *pool == self.pool) && (job.gpus == 0 || gpus > 0);
        let amounts = [(job.memory as f64, memory as f64), (job.gpus.into(), gpus.into())];
        let amounts = amounts.map(|(own, whole)| (own, (whole > 0.0).then_some(whole)));
        suits.then(|| cpus_taken(job.cpus, amounts, cpus))
    }

    pub(crate) fn lacking(&self, cpus: u32) -> u32 {
        self.used.saturating_add(cpus).saturating_sub(self.capacity)
    }
}

/// Of one pool, so that sums of them stay within their type.
const MOST_CPUS: u32 = 1 << 29;

pub(crate) fn sum(rooms: &[Room], amount: impl Fn(&Room) -> u32) -> u32 {
    rooms.iter().map(amount).fold(0, u32::saturating_add)
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fit {
    /// Its place among the site's pools.
    pub room: usize,
    pub cpus: u32,
    /// Those of them that are not there yet.
    pub borrows: u32,
    pub route: Vec<Standing>,
}

/// A site at one instant, as it or a broker knows it. Its agreements hold over all its pools together.
#[derive(Debug, Clone)]
pub struct Outlook<'a> {
    pub agreements: &'a Agreements,
    pub usage: Cow<'a, Usage>,
    pub rooms: Cow<'a, [Room]>,
}

impl Outlook<'_> {
    pub(crate) fn suited(&self, job: &Request) -> impl Iterator<Item = (usize, &Room, u32)> {
        let rooms = self.rooms.iter().enumerate();
        rooms.filter_map(|(index, room)| Some((index, room, room.cpus_for(job)?)))
    }

    fn unsuited(&self, job: &Request) -> Refusal {
        match self.rooms.is_empty() {
            true => Refusal::Full { free: 0, capacity: 0, borrowable: 0 },
            false => Refusal::Machine { pool: job.pool.clone(), gpus: job.gpus > 0 },
        }
    }

    /// CPUs that are free now come first, and then pools with no GPUs to stand idle.
    pub fn fit(&self, job: &Request) -> Result<Fit, Refusal> {
        let tries =
            self.suited(job).map(|(index, _, cpus)| self.fit_in(index, &job.consumer, cpus));
        let cost = |fit: &Fit| (fit.borrows, self.rooms[fit.room].machine.gpus);
        let best = tries.min_by_key(|outcome| outcome.as_ref().map(cost).map_err(drop));
        best.unwrap_or_else(|| Err(self.unsuited(job)))
    }

    /// Shares are of what the site would have once it had borrowed for this job, and no more.
    fn fit_in(&self, index: usize, consumer: &Consumer, cpus: u32) -> Result<Fit, Refusal> {
        let (room, agreements, usage) = (&self.rooms[index], self.agreements, &*self.usage);
        let lacking = room.lacking(cpus);
        if lacking > room.borrowable {
            let Room { capacity, borrowable, .. } = *room;
            let borrowable = borrowable.saturating_sub(room.lacking(0));
            return Err(match agreements.reach(consumer) {
                true => Refusal::Full { free: room.free(), capacity, borrowable },
                false => Refusal::NoAgreement(consumer.organisation().into()),
            });
        }
        let gained = lacking.div_ceil(room.machine.cpus).saturating_mul(room.machine.cpus);
        let capacity = sum(&self.rooms, |room| room.capacity).saturating_add(gained);
        let free =
            sum(&self.rooms, Room::free).saturating_add(gained.saturating_sub(room.lacking(0)));
        let route = State { agreements, usage, capacity, free }.admit(consumer, cpus)?;
        Ok(Fit { room: index, cpus, borrows: lacking.min(cpus), route })
    }

    /// Whether it would fit if no other job ran, here or at any lender.
    pub fn could_ever_fit(&self, job: &Request) -> Result<(), Refusal> {
        let empty = |room: &Room| {
            let capacity = room.own.max(room.capacity);
            let borrowable = room.most.saturating_sub(capacity).max(room.borrowable);
            Room { capacity, used: 0, borrowable, ..room.clone() }
        };
        let (usage, rooms) = (Cow::Owned(Usage::new()), self.rooms.iter().map(empty).collect());
        Outlook { agreements: self.agreements, usage, rooms }.fit(job).map(drop).map_err(|why| {
            match why {
                Refusal::Full { capacity, borrowable, .. } => {
                    Refusal::Size(capacity.saturating_add(borrowable))
                }
                why => why,
            }
        })
    }

    /// Makes a pool look full.
    pub(crate) fn close(&mut self, room: usize) {
        let room = &mut self.rooms.to_mut()[room];
        (room.used, room.borrowable) = (room.used.max(room.capacity), 0);
    }

    /// Counts a job that has been sent here.
    pub(crate) fn count(&mut self, fit: &Fit) {
        let room = &mut self.rooms.to_mut()[fit.room];
        room.used = room.used.saturating_add(fit.cpus);
        for step in &fit.route {
            let used = self.usage.to_mut().entry(step.account.clone()).or_default();
            used.cpus = used.cpus.saturating_add(fit.cpus);
        }
    }
}
