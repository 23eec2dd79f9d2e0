//! A site's two parts in giving an id to one site: as a claimant, and as a witness. `inquiry` has the protocol.

use std::collections::BTreeMap;

use super::job::REMEMBERED;
use super::jobs::MOST_JOBS;
use super::{Book, JobKey, Phase, Slot, Submission};
use crate::inquiry::precedence;
use crate::{Micros, Name, Refusal, Room};

const MOST_NOTES: usize = 3 * MOST_JOBS;
/// Of one id, so that its note fits a record of the store.
const MOST_CLAIMANTS: usize = 32;
/// A note that is this little short of what is asked is not written again.
const SLACK: Micros = 60_000_000;

/// The sites that may have an id, each with when that is forgotten.
pub(super) type Note = BTreeMap<Name, Micros>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub attempt: u64,
    /// The sites that it has itself witnessed, and the one to which it once sent a job of that id.
    pub rivals: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contest {
    /// The site has the job, or the better claim.
    Keeps,
    /// With where it sent the job, if it ever had it.
    Yields(Option<Name>),
}

impl Book {
    /// `None` for a repeat. A claim is not stored, since one that is forgotten is simply lost.
    pub fn claim(&mut self, supply: &[Room], new: &Submission) -> Result<Option<Claim>, Refusal> {
        let key = new.key();
        if !self.is_new(&key, &new.request)? {
            return Ok(None);
        }
        self.consider(supply, new)?;
        self.version += 1;
        let noted = self.notes.get(&key).into_iter().flat_map(|note| note.keys().cloned());
        let rivals = noted.chain(self.moved_to(&key)).collect();
        Ok(Some(Claim { attempt: *self.claims.entry(key).or_insert(self.version), rivals }))
    }

    /// As [`Self::submit`], once the inquiry has found the id free.
    pub fn submit_claimed(
        &mut self,
        supply: &[Room],
        new: Submission,
        attempt: u64,
    ) -> Result<bool, Refusal> {
        let key = new.key();
        match self.drop_claim(&key, attempt) || !self.is_new(&key, &new.request)? {
            true => self.submit(supply, new),
            false => Err(Refusal::Unconfirmed("another call has the same id".into())),
        }
    }

    /// Says whether it still stood.
    pub fn drop_claim(&mut self, key: &JobKey, attempt: u64) -> bool {
        self.claims.get(key) == Some(&attempt) && self.claims.remove(key).is_some()
    }

    fn moved_to(&self, key: &JobKey) -> Option<Name> {
        match &self.jobs.get(key)?.phase {
            Phase::Moved(site) => Some(site.clone()),
            _ => None,
        }
    }

    pub fn contest(&mut self, key: &JobKey, own: &str, rival: &str) -> Contest {
        let is_ahead =
            self.claims.contains_key(key) && precedence(key, own) > precedence(key, rival);
        if is_ahead || self.jobs.get(key).is_some_and(|job| job.phase.keeps_id()) {
            return Contest::Keeps;
        }
        self.claims.remove(key);
        Contest::Yields(self.moved_to(key))
    }

    /// Notes that a site may have an id for this long, and gives the others that may. Of itself a
    /// site needs no note.
    pub fn witness(
        &mut self,
        key: &JobKey,
        own: &Name,
        site: &Name,
        span: Micros,
    ) -> Result<Vec<Name>, Refusal> {
        let (mut note, until) = (self.notes.get(key).cloned().unwrap_or_default(), self.now + span);
        if note.is_empty() && self.notes.len() >= MOST_NOTES {
            return Err(Refusal::TooMany(MOST_NOTES, "notes of other sites' jobs"));
        }
        note.retain(|_, until| *until > self.now);
        if note.len() >= MOST_CLAIMANTS && !note.contains_key(site) {
            return Err(Refusal::TooMany(MOST_CLAIMANTS, "claimants of this id"));
        }
        let own =
            Some(own).filter(|_| self.claims.contains_key(key) || self.jobs.contains_key(key));
        let rivals = note.keys().filter(|other| *other != site).chain(own).cloned().collect();
        if note.get(site).is_none_or(|known| known + SLACK < until) {
            note.insert(site.clone(), until);
            self.put_note(key, note);
        }
        Ok(rivals)
    }

    /// A site's job is over, so what leads to it need be kept no longer than the job itself.
    pub fn witness_end(&mut self, key: &JobKey, site: &Name) {
        let until = self.now + REMEMBERED;
        let is_longer = |note: &&Note| note.get(site).is_some_and(|known| *known > until);
        if let Some(mut note) = self.notes.get(key).filter(is_longer).cloned() {
            note.insert(site.clone(), until);
            self.put_note(key, note);
        }
        let sent = self.jobs.get(key).filter(|job| job.phase == Phase::Moved(site.clone()));
        if let Some(mut job) = sent.filter(|job| job.course.ended.is_none()).cloned() {
            (job.until, job.course.ended) = (until, Some(self.now));
            self.put(key, Some(job));
        }
    }

    /// An empty one is forgotten.
    pub(super) fn put_note(&mut self, key: &JobKey, note: Note) {
        let slot = Slot::Note(key.0.clone(), key.1.clone());
        let timer = |note: &Note| Some((*note.values().max()?, slot.clone()));
        if let Some(old) = self.notes.remove(key).as_ref().and_then(timer) {
            self.timers.remove(&old);
        }
        if let Some(new) = timer(&note) {
            self.timers.insert(new);
            self.notes.insert(key.clone(), note);
        }
        self.changed.insert(slot);
    }
}
