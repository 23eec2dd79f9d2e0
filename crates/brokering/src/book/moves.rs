//! Starting a job that waits, here or at another site.
//!
//! Invariant: a job is never at two sites, nor at none. Its taker stores `Taking` before it asks, and
//! asks until it is answered. Its giver stores `Moved` before it answers, and answers a repeat alike.

use super::job::Course;
use super::{Book, Job, JobKey, Phase};
use crate::{Name, Refusal, Room, Waiting};

impl Book {
    /// For a job that waits at this site. It does nothing if the order is out of date.
    pub fn dispatch(&mut self, supply: &[Room], order: &Waiting) -> Result<(), Refusal> {
        let key = order.key();
        self.version += 1;
        let Some(mut job) = self.waiting(order).cloned() else { return Ok(()) };
        let fit = self.fit(supply, &job.request)?;
        job.course.dispatches += 1;
        self.admit(supply, &key, job, fit);
        Ok(())
    }

    fn waiting(&self, order: &Waiting) -> Option<&Job> {
        self.named_by(order).filter(|job| job.phase == Phase::Waiting)
    }

    fn named_by(&self, order: &Waiting) -> Option<&Job> {
        let job = self.jobs.get(&order.key())?;
        (job.stay() == order.stay() && job.request == order.request).then_some(job)
    }

    /// For one that waits at another. If it is then among those of [`Self::taking`], that site must be asked.
    pub fn begin_taking(&mut self, supply: &[Room], order: &Waiting) -> Result<(), Refusal> {
        let key = order.key();
        self.version += 1;
        // A record that leads to where the job is now must not give way to an old order.
        let is_later = |job: &Job| match job.phase {
            Phase::Ended(_) if job.course.submitted != order.submitted => false,
            _ => job.stay() > order.stay(),
        };
        if self.being_taken(&key).is_some_and(|known| known.stay() == order.stay()) {
            return Ok(());
        } else if self.jobs.get(&key).is_some_and(is_later) || !self.is_new(&key, &order.request)? {
            return Err(Refusal::IdTaken);
        }
        self.fit(supply, &order.request)?;
        let (phase, until) = (Phase::Taking(order.site.clone()), self.now + order.left);
        self.put(&key, Some(Job::new(order.request.clone(), phase, until, self.course_of(order))));
        Ok(())
    }

    fn course_of(&self, order: &Waiting) -> Course {
        Course {
            submitted: order.submitted,
            dispatches: order.dispatches,
            since: self.now as i64 - order.waited as i64,
            deadline: Some(self.now + order.left),
            ..Course::default()
        }
    }

    /// The jobs that their sites have yet to hand over, or to refuse.
    pub fn taking(&self) -> impl Iterator<Item = Waiting> {
        self.totals.taking.iter().filter_map(|key| self.being_taken(key))
    }

    pub fn being_taken(&self, key: &JobKey) -> Option<Waiting> {
        let job = self.jobs.get(key)?;
        let Phase::Taking(from) = &job.phase else { return None };
        Some(Waiting::of(key, job, from, self.now))
    }

    /// Says whether the job is now the taker's.
    pub fn release(&mut self, order: &Waiting, taker: &Name) -> bool {
        if let Some(job) = self.waiting(order).cloned() {
            self.point_to(&order.key(), job, taker.clone());
        }
        self.named_by(order).is_some_and(|job| job.phase == Phase::Moved(taker.clone()))
    }

    fn point_to(&mut self, key: &JobKey, job: Job, site: Name) {
        let until = self.now
            + job.request.horizon(job.course.deadline.unwrap_or(0).saturating_sub(self.now));
        self.put(key, Some(Job { phase: Phase::Moved(site), until, ..job }));
    }

    /// Takes the giver's answer, whose times are the true ones. If the room has gone, the job waits here.
    pub fn end_taking(&mut self, supply: &[Room], answer: &Waiting, is_released: bool) {
        let (key, from) = (answer.key(), answer.site.clone());
        self.version += 1;
        let asked = self.named_by(answer).filter(|job| job.phase == Phase::Taking(from.clone()));
        let Some(job) = asked.cloned() else { return };
        if !is_released {
            return self.point_to(&key, job, from);
        }
        let dispatches = answer.dispatches.saturating_add(1);
        let course = Course { dispatches, from: Some(from), ..self.course_of(answer) };
        let job = Job::new(job.request, Phase::Waiting, self.now + answer.left, course);
        match self.fit(supply, &job.request) {
            Ok(fit) if answer.left > 0 => self.admit(supply, &key, job, fit),
            _ => self.put(&key, Some(job)),
        }
    }
}
