//! One id under claims and moves that cross, with calls that are lost or late and sites that crash.

use rand::{Rng, RngExt};
use sublet_brokering::{
    Book, Claim, Inquiry, JobKey, Phase, Room, Step, Submission, Waiting, witnesses,
};
use sublet_policy::Seed;
use sublet_scenario::units::Name;

use crate::{book, job};

/// A call that a site or a broker is in the middle of.
#[derive(Debug, Clone)]
enum Call {
    Witnessing {
        site: usize,
        new: Submission,
        claim: Claim,
        answers: Vec<(Name, Option<Vec<Name>>)>,
    },
    Inquiring {
        site: usize,
        new: Submission,
        attempt: u64,
        inquiry: Inquiry,
        step: Step,
    },
    Take {
        site: usize,
        order: Waiting,
    },
    Release {
        site: usize,
        order: Waiting,
    },
    Taken {
        site: usize,
        order: Waiting,
        is_released: bool,
    },
}

struct Federation {
    names: Vec<Name>,
    books: Vec<Book>,
    key: JobKey,
    calls: Vec<Call>,
    is_accepted: bool,
    /// Plants the fault of asking no rival.
    trusts_witnesses: bool,
}

fn supply(rng: &mut impl Rng) -> [Room; 1] {
    [Room { own: 1, ..Room::plain(u32::from(rng.random_bool(0.7))) }]
}

impl Federation {
    fn place_of(&self, name: &str) -> usize {
        self.names.iter().position(|known| **known == *name).unwrap()
    }

    /// Whatever was stored stays, and the site's calls are gone.
    fn crash(&mut self, site: usize) {
        let (old, mut new) = (&self.books[site], book("{ to = 'a', kind = 'unlimited' }"));
        let (organisation, id) = self.key.clone();
        for slot in [sublet_brokering::Slot::Job, sublet_brokering::Slot::Note]
            .map(|slot| slot(organisation.clone(), id.clone()))
        {
            old.entry(&slot).into_iter().for_each(|entry| new.load(slot.clone(), entry));
        }
        self.books[site] = new;
        self.calls.retain(|call| match call {
            Call::Witnessing { site: at, .. }
            | Call::Inquiring { site: at, .. }
            | Call::Taken { site: at, .. } => *at != site,
            _ => true,
        });
    }

    fn begin(&mut self, rng: &mut impl Rng, submitted: u64, wait: u64) {
        let (site, key) = (rng.random_range(..self.books.len()), &self.key);
        let new = Submission {
            id: key.1.clone(),
            request: job("a", 1),
            wait,
            submitted,
            only_free: false,
        };
        if rng.random_bool(0.5) {
            let claim = self.books[site].claim(&supply(rng), &new).ok().flatten();
            self.calls.extend(claim.map(|claim| Call::Witnessing {
                site,
                new,
                claim,
                answers: Vec::new(),
            }));
        } else if let Some(job) =
            self.books[site].job(key).filter(|job| job.phase == Phase::Waiting)
        {
            let order = Waiting::of(key, job, &self.names[site], 0);
            self.calls.push(Call::Take { site: rng.random_range(..self.books.len()), order });
        }
        self.calls
            .extend(self.books[site].being_taken(key).map(|order| Call::Release { site, order }));
    }

    fn go_on(&mut self, call: Call, rng: &mut impl Rng, loss: f64) -> Option<Call> {
        let (key, arrives, is_answered) =
            (self.key.clone(), !rng.random_bool(loss), !rng.random_bool(loss));
        match call {
            Call::Witnessing { site, new, claim, mut answers } => {
                let own = self.names[site].clone();
                let Some(witness) = witnesses(&key, self.names.iter()).get(answers.len()).cloned()
                else {
                    let (inquiry, step) = Inquiry::begin(&own, &claim, answers);
                    return Some(Call::Inquiring {
                        site,
                        new,
                        attempt: claim.attempt,
                        inquiry,
                        step,
                    });
                };
                let at = self.place_of(&witness);
                let named = match at == site {
                    true => Some(Vec::new()),
                    false => arrives
                        .then(|| self.books[at].witness(&key, &witness, &own, 1 << 40).unwrap())
                        .filter(|_| is_answered),
                };
                answers.push((witness, named));
                Some(Call::Witnessing { site, new, claim, answers })
            }
            Call::Inquiring { site, new, attempt, mut inquiry, step: Step::Ask(rival) }
                if !self.trusts_witnesses =>
            {
                let at = self.place_of(&rival);
                let answer =
                    arrives.then(|| self.books[at].contest(&key, &rival, &self.names[site]));
                let step = inquiry.after(rival, answer.filter(|_| is_answered));
                Some(Call::Inquiring { site, new, attempt, inquiry, step })
            }
            Call::Inquiring { site, new, attempt, step: Step::Free | Step::Ask(_), .. } => {
                self.is_accepted |=
                    self.books[site].submit_claimed(&supply(rng), new, attempt).is_ok();
                None
            }
            Call::Inquiring { site, attempt, .. } => {
                self.books[site].drop_claim(&key, attempt);
                None
            }
            Call::Take { site, order } => {
                _ = match self.names[site] == order.site {
                    true => self.books[site].dispatch(&supply(rng), &order),
                    false => self.books[site].begin_taking(&supply(rng), &order),
                };
                self.books[site].being_taken(&key).map(|order| Call::Release { site, order })
            }
            Call::Release { site, order } => {
                let giver = self.place_of(&order.site);
                let is_released =
                    arrives.then(|| self.books[giver].release(&order, &self.names[site]))?;
                is_answered.then_some(Call::Taken { site, order, is_released })
            }
            Call::Taken { site, order, is_released } => {
                self.books[site].end_taking(&supply(rng), &order, is_released);
                None
            }
        }
    }

    fn count(&self, is_counted: impl Fn(&Phase) -> bool) -> usize {
        self.books
            .iter()
            .filter_map(|book| book.job(&self.key))
            .filter(|job| is_counted(&job.phase))
            .count()
    }
}

/// Gives the first promise that is broken.
fn play(seed: u64, trusts_witnesses: bool) -> Result<(), &'static str> {
    let rng = &mut Seed(seed).stream();
    let names: Vec<Name> =
        (0..rng.random_range(2..6)).map(|site| format!("site-{site}").into()).collect();
    let (books, key) = (
        vec![book("{ to = 'a', kind = 'unlimited' }"); names.len()],
        ("a".into(), seed.to_string().into()),
    );
    let mut world =
        Federation { names, books, key, calls: Vec::new(), is_accepted: false, trusts_witnesses };
    let wait = if rng.random_bool(0.7) { 1 << 30 } else { 0 };
    for turn in 1..100_000 {
        let is_calm = turn > 150;
        match rng.random_range(0..20) {
            0 if !is_calm => world.crash(rng.random_range(..world.books.len())),
            _ if world.calls.is_empty() => world.begin(rng, turn, wait),
            1..6 if !is_calm => world.begin(rng, turn, wait),
            _ => {
                let call = world.calls.swap_remove(rng.random_range(..world.calls.len()));
                let is_repeated = matches!(call, Call::Take { .. } | Call::Release { .. })
                    && !is_calm
                    && rng.random_bool(0.4);
                world.calls.extend(is_repeated.then(|| call.clone()));
                let next = world.go_on(call, rng, if is_calm { 0.0 } else { 0.15 });
                world.calls.extend(next);
            }
        }
        if world.count(|phase| matches!(phase, Phase::Waiting | Phase::Running)) > 1 {
            return Err("it is at two sites");
        } else if world.is_accepted && world.count(Phase::keeps_id) == 0 {
            return Err("it is lost");
        } else if is_calm && world.count(|phase| *phase == Phase::Running) == 1 {
            return Ok(());
        }
    }
    Err("it never starts")
}

#[test]
fn an_id_is_at_one_site_is_never_lost_and_starts_once_the_faults_stop() {
    (0..3000).for_each(|seed| assert_eq!(play(seed, false), Ok(()), "seed {seed}"));
}

#[test]
fn a_claimant_that_asks_no_rival_is_caught() {
    assert!((0..20).any(|seed| play(seed, true) == Err("it is at two sites")));
}
