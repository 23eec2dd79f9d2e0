//! Clients and a leading broker that hears everything at once, for runs that have no network.
//!
//! At each instant a driver advances it and ends the jobs that it names. Then, until nothing more
//! happens, it lets the sites settle, has it follow their books, and submits the next job that it sends.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Book, Ending, JobKey, Line, Logs, Micros, Name, Outlook, Phase, Played, Submission, Waiting,
};

/// After a site has given a job up, nothing is sent for this long, or that could go on for ever.
const PAUSE: Micros = 1_000_000;
/// A commitment admits more as time passes, which a broker hears of this often.
const LOOK_EVERY: Micros = 30_000_000;

#[derive(Debug)]
pub struct Replay<'a> {
    pub logs: Logs<'a>,
    now: Micros,
    submissions: Vec<(Micros, Played)>,
    submitted: usize,
    line: Line,
    /// The jobs that a site has taken and not started, each with the place of that site.
    sent: BTreeMap<Played, (usize, Waiting)>,
    /// An end, a site, a job, its start, and whether it is on borrowed CPUs.
    endings: BTreeSet<(Micros, usize, Played, Micros, bool)>,
    /// By site, the version of its book that has been read.
    followed: BTreeMap<usize, u64>,
    paused_until: Micros,
    has_commitments: bool,
}

impl<'a> Replay<'a> {
    pub fn new(logs: Logs<'a>, scenario: &sublet_scenario::Scenario) -> Self {
        let mut agreements = scenario.sites.iter().flat_map(|site| &site.agreements);
        let has_commitments =
            agreements.any(|it| matches!(it.limit, sublet_scenario::Limit::Commitment { .. }));
        let (submissions, (line, sent, endings, followed)) =
            (logs.submissions(), Default::default());
        Self {
            logs,
            now: 0,
            submissions,
            submitted: 0,
            line,
            sent,
            endings,
            followed,
            paused_until: 0,
            has_commitments,
        }
    }

    pub fn next_event(&self) -> Option<Micros> {
        let submission = self.submissions.get(self.submitted).map(|(time, _)| *time);
        let look = (self.has_commitments && !self.line.is_empty())
            .then(|| (self.now / LOOK_EVERY + 1) * LOOK_EVERY);
        let resumption = Some(self.paused_until).filter(|time| *time > self.now);
        [submission, self.endings.first().map(|ending| ending.0), look, resumption]
            .into_iter()
            .flatten()
            .min()
    }

    /// Queues the jobs that are due. Gives those that have ended, each with its site.
    pub fn advance(&mut self, now: Micros) -> Vec<(usize, JobKey)> {
        self.now = self.now.max(now);
        let mut ended = Vec::new();
        while self.endings.first().is_some_and(|ending| ending.0 <= self.now)
            && let Some((end, site, job, start, is_borrowed)) = self.endings.pop_first()
        {
            self.logs.note_run(job, [start, end], is_borrowed);
            ended.extend(self.waiting(job).map(|job| (site, job.key())));
        }
        while let Some(&(_, job)) =
            self.submissions.get(self.submitted).filter(|(time, _)| *time <= self.now)
        {
            self.submitted += 1;
            if let Some(job) = self.waiting(job) {
                self.line.insert(Waiting { submitted: self.submitted as u64, ..job });
            }
        }
        ended
    }

    fn waiting(&self, job: Played) -> Option<Waiting> {
        let (id, request, site) = (job.id().into(), self.logs.request(job)?, Name::default());
        Some(Waiting { id, request, site, submitted: 0, dispatches: 0, waited: 0, left: 0 })
    }

    /// Whether there is a job to send.
    pub fn has_waiting(&self) -> bool {
        !self.line.is_empty() && self.paused_until <= self.now
    }

    /// The next job, and the place of the site that is to have it.
    pub fn send(&mut self, sites: &mut [Outlook<'_>]) -> Option<(usize, Submission)> {
        let sent = self.line.pass(sites, 1).pop()?;
        self.line.remove(&sent.job);
        let new = Submission::at_once(&sent.job.id, sent.job.request.clone());
        self.followed.remove(&sent.site);
        self.sent.insert(self.logs.find(&new.id)?, (sent.site, sent.job));
        Some((sent.site, new))
    }

    /// Notes the jobs that a site has started, and takes back those that it does not have.
    pub fn follow(&mut self, site: usize, book: &Book) {
        if self.followed.insert(site, book.version()) == Some(book.version()) {
            return;
        }
        let phase =
            |job: &Waiting| book.job(&job.key()).map(|job| (&job.phase, job.course.borrowed > 0));
        let is_decided = |_: &Played, (at, job): &mut (usize, Waiting)| {
            *at == site && !matches!(phase(job), Some((Phase::Starting, _)))
        };
        for (played, (_, job)) in self.sent.extract_if(.., is_decided) {
            match phase(&job) {
                None | Some((Phase::Ended(Ending::Refused), _)) => {
                    self.line.insert(job);
                    self.paused_until = self.now + PAUSE;
                }
                Some((_, is_borrowed)) => {
                    self.endings.insert((
                        self.now + self.logs.run_time(played),
                        site,
                        played,
                        self.now,
                        is_borrowed,
                    ));
                }
            }
        }
    }
}
