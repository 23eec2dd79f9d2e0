//! How a site finds out that no other has an id, before it starts or queues a job of it.
//!
//! Each id has three witnesses among the sites. A claimant has most of them store its name, and then
//! asks each other site that they name. That site keeps the id if it has the job. If it is only
//! claiming too, the one with less precedence gives way.
//!
//! Any two claimants share a witness, so at least one asks the other. Nobody leads, and a claimant may
//! give up or crash at any step: a name that is left behind only costs the next one a question.

use std::cmp::Reverse;

use sublet_policy::Seed;

use crate::{Claim, Contest, JobKey, Name};

const WITNESSES: usize = 3;
/// A job that is followed for longer is going round in a circle.
const MOST_QUESTIONS: usize = 64;

pub(crate) fn precedence<'a>(key: &JobKey, site: &'a str) -> (u64, &'a str) {
    (Seed(0).of(&key.0).of(&key.1).of(site).0, site)
}

/// Among all the sites that one knows, with itself. One that joins or leaves replaces at most one of them.
pub fn witnesses<'a>(key: &JobKey, sites: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let mut all: Vec<_> = sites.collect();
    all.sort_by_cached_key(|site| Reverse(precedence(key, site)));
    all.into_iter().take(WITNESSES).cloned().collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Ask(Name),
    Free,
    Elsewhere(Name),
    /// With the sites whose word is missing.
    Unknown(Vec<Name>),
}

#[derive(Debug, Clone)]
pub struct Inquiry {
    own: Name,
    unasked: Vec<Name>,
    questions: usize,
}

impl Inquiry {
    /// `answers` has each witness in order, with the sites that it named if it answered. The
    /// claimant, if it is one of them, has answered with its claim.
    pub fn begin(
        own: &Name,
        claim: &Claim,
        answers: Vec<(Name, Option<Vec<Name>>)>,
    ) -> (Self, Step) {
        let silent = answers.iter().filter(|(_, named)| named.is_none());
        let silent: Vec<Name> = silent.map(|(witness, _)| witness.clone()).collect();
        // Of two witnesses, the first has the casting vote.
        let first_is_silent = answers.first().is_none_or(|(_, named)| named.is_none());
        let is_heard = 2 * silent.len() + usize::from(first_is_silent) <= answers.len();
        let named = answers.into_iter().flat_map(|(_, named)| named).flatten();
        let mut unasked: Vec<Name> = named.chain(claim.rivals.iter().cloned()).collect();
        unasked.sort();
        unasked.dedup();
        let mut inquiry = Self { own: own.clone(), unasked, questions: 0 };
        let step = if is_heard { inquiry.next() } else { Step::Unknown(silent) };
        (inquiry, step)
    }

    /// Takes the answer of the site that was to be asked, if it gave one.
    pub fn after(&mut self, site: Name, answer: Option<Contest>) -> Step {
        self.questions += 1;
        match answer {
            Some(Contest::Keeps) => Step::Elsewhere(site),
            Some(Contest::Yields(moved_to)) if self.questions < MOST_QUESTIONS => {
                self.unasked.extend(moved_to);
                self.next()
            }
            _ => Step::Unknown(vec![site]),
        }
    }

    fn next(&mut self) -> Step {
        self.unasked.retain(|site| *site != self.own);
        self.unasked.pop().map_or(Step::Free, Step::Ask)
    }
}
