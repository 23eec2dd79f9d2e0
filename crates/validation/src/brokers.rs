//! The brokers of a virtual run, which send the logs' jobs to the real ledgers.

use sublet_brokering::{Book, Ending, JobKey, Replay};
use sublet_engines::replay::Script;
use sublet_ledger::{Event, JobEvent, Micros, micros};
use sublet_virtual::World;

use crate::{JobRecord, Roster};

/// Times are model microseconds from the start of the script.
pub(crate) struct Brokers<'a> {
    roster: &'a Roster<'a>,
    replay: Replay<'a>,
    /// The jobs whose sites have yet to be told that they have ended.
    ended: Vec<(usize, JobKey)>,
    deadline: Micros,
}

impl<'a> Brokers<'a> {
    /// `None` if no log goes to brokers.
    pub fn of(roster: &'a Roster<'a>, script: &Script) -> Option<Self> {
        let replay = Replay::new(roster.logs(micros(script.start))?, roster.scenario);
        Some(Self { roster, replay, ended: Vec::new(), deadline: micros(script.deadline()) })
    }

    pub fn next_event(&self) -> Option<Micros> {
        self.replay.next_event().filter(|time| *time <= self.deadline)
    }

    pub fn is_done(&self) -> bool {
        self.replay.logs.is_done()
    }

    pub fn advance(&mut self, now: Micros) {
        self.ended.extend(self.replay.advance(now));
    }

    /// Ends a job or sends one, and says whether it did. The world must have settled by the next call.
    pub fn act(&mut self, world: &mut World, is_there: impl Fn(usize) -> bool) -> bool {
        if let Some(index) = self.ended.iter().position(|(site, _)| is_there(*site)) {
            let (site, key) = self.ended.remove(index);
            world.submit(
                self.roster.site_name(site),
                Event::Job(JobEvent::End { key, ending: Ending::Finished }),
            );
            return true;
        }
        let ledger =
            |site: usize| world.ledger(self.roster.site_name(site)).filter(|_| is_there(site));
        let ledgers = Vec::from_iter((0..self.roster.scenario.sites.len()).map(ledger));
        for (site, ledger) in ledgers.iter().enumerate() {
            ledger.inspect(|ledger| self.replay.follow(site, ledger.book()));
        }
        if !self.replay.has_waiting() {
            return false;
        }
        let away = Book::default();
        let outlooks = ledgers.iter().map(|ledger| match ledger {
            Some(ledger) => ledger.book().outlook(&ledger.job_supply()),
            None => away.outlook(&[]),
        });
        let Some((site, new)) = self.replay.send(&mut Vec::from_iter(outlooks)) else {
            return false;
        };
        world.submit(
            self.roster.site_name(site),
            Event::Job(JobEvent::Submit { new, attempt: None }),
        );
        true
    }

    /// Each with its workload's place.
    pub fn into_records(self) -> impl Iterator<Item = (usize, JobRecord)> {
        self.replay.logs.into_records()
    }
}
