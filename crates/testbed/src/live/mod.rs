//! One live run: the load, the network and the faults go in, and an observation comes out.

mod batch;
mod brokered;
mod faults;
mod listen;
mod pace;
mod play;
mod records;
mod sized;

use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use sublet_validation::{Lag, Observation, Observer, Plan, Roster};

use self::faults::Saboteur;
pub(crate) use self::faults::{outages, undo};
use self::pace::{Clock, StallMeter};
use crate::federation::Federation;
use crate::standing::Testbed;
use crate::{Error, Progress};

/// What all the parts of a run share.
struct Run<'a> {
    roster: &'a Roster<'a>,
    plan: &'a Plan,
    federation: &'a Federation,
    clock: Clock,
    observer: Mutex<Observer<'a>>,
    /// How many sites' accounts have been read for the start.
    opened: tokio::sync::watch::Sender<usize>,
    /// Real seconds from when each event of a job was due until its site had answered.
    job_lateness: Mutex<Vec<f64>>,
}

impl Run<'_> {
    /// Then it may fail to answer for a while.
    fn may_be_away(&self, site: usize) -> bool {
        let faults = &self.roster.scenario.experiment.faults;
        faults
            .iter()
            .any(|fault| fault.peer.is_none() && fault.service == self.roster.site_name(site))
    }

    async fn showing<T>(&self, progress: &impl Fn(Progress), work: impl Future<Output = T>) -> T {
        let (mut work, end) = (Box::pin(work), self.plan.script.last_job_ends);
        loop {
            let [done, of] = [self.clock.now().min(end), end].map(|time| time / self.plan.speedup);
            progress(Progress::Playing { done, of });
            if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(250), &mut work).await {
                return outcome;
            }
        }
    }

    fn failure(&self, site: usize, error: &sublet_client::Error) -> Error {
        Error::at_site(self.roster.site_name(site), error)
    }
}

pub(crate) async fn run(
    roster: &Roster<'_>,
    plan: &Plan,
    federation: &Federation,
    testbed: Option<&Testbed>,
    progress: &impl Fn(Progress),
) -> Result<Observation, Error> {
    let (script, outages) = (&plan.script, outages(roster, plan, testbed)?);
    let clock = Clock::new(federation.reset(script.seed, plan.speedup).await?, plan.speedup);
    let (observer, job_lateness) = (Mutex::new(Observer::new(roster)), Mutex::default());
    let run =
        Run { roster, plan, federation, clock, observer, opened: Default::default(), job_lateness };
    let (stalls, saboteur) = (StallMeter::start(), Saboteur::new(&run, testbed));
    let listening =
        try_join_all((0..federation.sites.len()).map(|site| listen::listen(&run, site)));
    let playing = async {
        let jobs = try_join_all((0..federation.sites.len()).map(|site| batch::play(&run, site)));
        let load = async {
            tokio::try_join!(
                play::play(&run),
                jobs,
                brokered::play(&run),
                saboteur.inflict(&outages)
            )
        };
        run.showing(progress, load).await
    };
    let (played, jobs, brokered, outages) = tokio::select! {
        biased;
        Err(error) = listening => return Err(error),
        done = playing => done?,
    };
    drop(saboteur);
    let of_jobs = std::mem::take(&mut *run.job_lateness.lock()).into_iter().map(Some);
    let lag = Lag {
        steps: played.lateness.into_iter().chain(of_jobs).collect(),
        stall: stalls.longest(),
    };
    if let Some(testbed) = testbed.filter(|_| !outages.is_empty()) {
        testbed.await_health().await?;
    }
    let decisions = records::decisions(&run).await?;
    let breach = match outages.is_empty() {
        true => None,
        false => federation.reset(script.seed, plan.speedup).await.err(),
    };
    Ok(Observation {
        books: played.books,
        work: played.work,
        jobs: jobs.into_iter().flatten().chain(brokered).collect(),
        decisions,
        breach: breach
            .map(|error| format!("the federation did not come to rest after its faults: {error}")),
        lag: Some(lag),
        ..run.observer.into_inner().finish(outages)
    })
}
