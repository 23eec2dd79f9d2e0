//! The waiting jobs. Finding the first that fits takes a time that does not grow with their number.
//!
//! Jobs are kept in classes of one size and, under fair share, one user. Each class has a tree over
//! its jobs in order of submission, which holds the least expected time below each point.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use sublet_scenario::QueueOrder;
use sublet_scenario::units::{Micros, seconds};

use crate::Jobs;

const ABSENT: Micros = Micros::MAX;
/// A limit that every job is within.
pub(crate) const ANY_TIME: Micros = Micros::MAX - 1;
/// The seconds in which past use loses half its weight. It is Slurm's `PriorityDecayHalfLife` unless that is set.
const HALF_LIFE: f64 = 7.0 * 86_400.0;

/// Which jobs a search is among.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Among {
    All = 0,
    ThoseThatMayLeave = 1,
}

#[derive(Debug)]
struct Class {
    cpus: u32,
    user: usize,
    jobs: Vec<u32>,
    /// The root is at 1, and the leaves are the second half. Each has a time for each kind of search.
    tree: Vec<[Micros; 2]>,
    /// For each kind of search: how many wait, and the first of them.
    waiting: [u32; 2],
    first: [u32; 2],
}

#[derive(Debug)]
pub(crate) struct Queue {
    /// Smallest first.
    classes: Vec<Class>,
    waited_in: FixedBitSet,
    /// Of each job: its class, and its place there.
    places: Vec<(u32, u32)>,
    /// For each user, the logarithm of their use so far, with later use weighing more.
    usage: Vec<f64>,
    /// Of the jobs that wait: all, and those that may leave.
    pub cpus: [u64; 2],
}

impl Class {
    fn set(&mut self, place: u32, times: [Micros; 2]) {
        let mut point = self.tree.len() / 2 + place as usize;
        let mut least = times;
        while point > 0 && std::mem::replace(&mut self.tree[point], least) != least {
            let sibling = self.tree[point ^ 1];
            (least, point) = ([least[0].min(sibling[0]), least[1].min(sibling[1])], point / 2);
        }
    }

    /// The first job that is expected to take no longer than this. There must be one.
    fn first_within(&self, among: usize, most: Micros) -> u32 {
        let mut point = 1;
        while point < self.tree.len() / 2 {
            point = 2 * point + usize::from(self.tree[2 * point][among] > most);
        }
        self.jobs[point - self.tree.len() / 2]
    }
}

impl Queue {
    pub fn new(jobs: &Jobs<'_>) -> Self {
        let is_fair = jobs.terms.order == QueueOrder::FairShare;
        let mut members = BTreeMap::<_, Vec<u32>>::new();
        for (index, job) in (0..).zip(&jobs.all) {
            let user = if is_fair { jobs.logged(job).user as usize } else { 0 };
            members.entry((job.cpus, user)).or_default().push(index);
        }
        let mut places = vec![(0, 0); jobs.all.len()];
        let class = |(class, ((cpus, user), jobs)): (u32, (_, Vec<u32>))| {
            (0..).zip(&jobs).for_each(|(place, job)| places[*job as usize] = (class, place));
            let tree = vec![[ABSENT; 2]; 2 * jobs.len().next_power_of_two()];
            Class { cpus, user, jobs, tree, waiting: [0; 2], first: [u32::MAX; 2] }
        };
        let classes: Vec<Class> = (0..).zip(members).map(class).collect();
        let users = classes.iter().map(|class| class.user + 1).max().unwrap_or(0);
        let (waited_in, usage) =
            (FixedBitSet::with_capacity(classes.len()), vec![f64::NEG_INFINITY; users]);
        Self { classes, waited_in, places, usage, cpus: [0; 2] }
    }

    pub fn is_empty(&self) -> bool {
        self.cpus[0] == 0
    }

    /// It goes to its place by submission, even if it has run before.
    pub fn add(&mut self, job: u32, expected: Micros, may_leave: bool) {
        let (index, place) = self.places[job as usize];
        let class = &mut self.classes[index as usize];
        class.set(place, [expected, if may_leave { expected } else { ABSENT }]);
        for among in 0..=usize::from(may_leave) {
            (class.waiting[among], class.first[among]) =
                (class.waiting[among] + 1, class.first[among].min(job));
            self.cpus[among] += u64::from(class.cpus);
        }
        self.waited_in.insert(index as usize);
    }

    pub fn remove(&mut self, job: u32) {
        let ((index, place), may_leave) = (self.places[job as usize], self.may_leave(job));
        let class = &mut self.classes[index as usize];
        class.set(place, [ABSENT; 2]);
        for among in 0..=usize::from(may_leave) {
            class.waiting[among] -= 1;
            self.cpus[among] -= u64::from(class.cpus);
            if class.first[among] == job {
                class.first[among] = if class.waiting[among] > 0 {
                    class.first_within(among, ANY_TIME)
                } else {
                    u32::MAX
                };
            }
        }
        self.waited_in.set(index as usize, class.waiting[0] > 0);
    }

    /// For a job that waits.
    pub fn may_leave(&self, job: u32) -> bool {
        let (index, place) = self.places[job as usize];
        let tree = &self.classes[index as usize].tree;
        tree[tree.len() / 2 + place as usize][1] != ABSENT
    }

    /// Counts a job against its user, whole, when it starts.
    pub fn charge(&mut self, job: u32, cpu_seconds: f64, now: Micros) {
        if self.usage.len() > 1 {
            let usage = &mut self.usage[self.classes[self.places[job as usize].0 as usize].user];
            let added = libm::log2(cpu_seconds) + seconds(now) / HALF_LIFE;
            let (more, less) = (usage.max(added), usage.min(added));
            *usage = more + libm::log2(1.0 + libm::exp2(less - more));
        }
    }

    /// The first in line of those with up to `most_cpus` that `limit` lets in. Given a number of CPUs,
    /// that says which jobs may be, and the longest that they may be expected to take.
    pub fn first(&self, most_cpus: u32, limit: impl Fn(u32) -> (Among, Micros)) -> Option<u32> {
        let mut best: Option<(f64, u32)> = None;
        for class in self.waited_in.ones().map(|index| &self.classes[index]) {
            if class.cpus > most_cpus {
                break;
            }
            let ((among, most), usage) = (limit(class.cpus), self.usage[class.user]);
            let is_ahead = |job: u32| best.is_none_or(|best| (usage, job) < best);
            let first = class.first[among as usize];
            if class.tree[1][among as usize] <= most && is_ahead(first) {
                let job =
                    if most == ANY_TIME { first } else { class.first_within(among as usize, most) };
                best = if is_ahead(job) { Some((usage, job)) } else { best };
            }
        }
        best.map(|(_, job)| job)
    }

    pub fn head(&self) -> Option<u32> {
        self.first(u32::MAX, |_| (Among::All, ANY_TIME))
    }

    /// The CPUs of the waiting jobs that may leave, smallest first, each with how many have them.
    pub fn sizes_that_may_leave(&self) -> impl Iterator<Item = (u32, u32)> {
        let classes = self.waited_in.ones().map(|index| &self.classes[index]);
        classes.filter(|class| class.waiting[1] > 0).map(|class| (class.cpus, class.waiting[1]))
    }
}
