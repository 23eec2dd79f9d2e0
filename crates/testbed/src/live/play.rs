//! Plays a script into the daemons in real time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use sublet_evaluator::replay::{Action, Work};
use sublet_validation::{Books, Emulated};
use tokio::sync::mpsc;

use super::{Run, records, sized};
use crate::Error;

pub(super) const RETRY: Duration = Duration::from_millis(20);
/// A site that has faults counts as away once a cue is this late.
pub(super) const AWAY_AFTER: Duration = Duration::from_millis(100);
/// After the end of the run, when every fault has been mended.
const COMING_BACK: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
enum Cue {
    /// By its place in the script.
    Step(usize),
    /// With the sign that the reading has in the books.
    ReadAccounts(f64),
}

#[derive(Default)]
pub(super) struct Played {
    pub books: Books,
    pub work: BTreeMap<usize, Work>,
    /// For each step, real seconds from when it was due until it was acknowledged, unless its site was away.
    pub lateness: Vec<Option<f64>>,
}

/// Plays one site's cues, one at a time, so that its events keep their order.
struct Follower<'a, 'r> {
    run: &'a Run<'r>,
    site: usize,
    emulated: BTreeMap<usize, Emulated<'r>>,
    played: &'a Mutex<Played>,
}

pub(super) async fn play(run: &Run<'_>) -> Result<Played, Error> {
    let (script, clock) = (&run.plan.script, run.clock);
    let steps = script.steps.iter().enumerate();
    let steps = steps.map(|(index, step)| (step.time, Some(step.site), Cue::Step(index)));
    let readings = [(script.start, -1.0), (script.end, 1.0)];
    let readings = readings.map(|(time, sign)| (time, None, Cue::ReadAccounts(sign)));
    let mut cues: Vec<_> = readings.into_iter().chain(steps).collect();
    cues.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (senders, receivers): (Vec<_>, Vec<_>) =
        run.federation.sites.iter().map(|_| mpsc::channel(cues.len())).unzip();
    // A thread, since tokio's timers round up to a millisecond.
    std::thread::spawn(move || {
        for (time, only, cue) in cues {
            std::thread::sleep(clock.instant(time).saturating_duration_since(Instant::now()));
            let sites = only.map_or(&senders[..], |site| &senders[site..=site]);
            if sites.iter().any(|site| site.blocking_send((time, cue)).is_err()) {
                return;
            }
        }
    });
    let played =
        Mutex::new(Played { lateness: vec![None; script.steps.len()], ..Played::default() });
    let mut emulated = Emulated::all(run.roster, script.seed);
    let followers = receivers.into_iter().enumerate().map(|(site, cues)| {
        let own = emulated.extract_if(.., |place, _| run.roster.workloads[*place].home == site);
        let follower = Follower { run, site, emulated: own.collect(), played: &played };
        async move { follower.follow(cues).await.map_err(|error| run.failure(site, &error)) }
    });
    try_join_all(followers).await?;
    Ok(played.into_inner())
}

impl Follower<'_, '_> {
    /// A site that was away is told each workload's present demand, and not all that it missed.
    async fn follow(
        mut self,
        mut cues: mpsc::Receiver<(f64, Cue)>,
    ) -> Result<(), sublet_client::Error> {
        let (run, mut missed) = (self.run, BTreeMap::new());
        while let Some((due, cue)) = cues.recv().await {
            let late = || run.clock.instant(due).elapsed();
            let is_away = |site| run.may_be_away(site) && late() > AWAY_AFTER;
            let demand = match cue {
                Cue::Step(index) => match &run.plan.script.steps[index].action {
                    Action::Demand { workload, nodes } => Some((workload, *nodes)),
                    _ => None,
                },
                Cue::ReadAccounts(_) => None,
            };
            if let Some((workload, _)) = demand.filter(|_| is_away(self.site)) {
                missed.insert(workload, cue);
            } else {
                demand.inspect(|(workload, _)| _ = missed.remove(workload));
                self.perform_once_back(cue).await?;
            }
            if let (Cue::Step(index), false) = (cue, is_away(self.site)) {
                self.played.lock().lateness[index] = Some(late().as_secs_f64());
            }
            if let Some((workload, nodes)) = demand {
                // The call itself is the testbed's delay, and no shortage. A site's absence is one.
                let since = if is_away(self.site) { due } else { run.clock.now() };
                run.observer.lock().demand(since, self.site, workload, nodes);
            }
            while cues.is_empty()
                && let Some((_, cue)) = missed.pop_first()
            {
                self.perform_once_back(cue).await?;
            }
        }
        let work = self.emulated.into_iter().map(|(place, emulated)| (place, emulated.work));
        self.played.lock().work.extend(work);
        Ok(())
    }

    async fn perform_once_back(&mut self, cue: Cue) -> Result<(), sublet_client::Error> {
        let deadline = self.run.clock.instant(self.run.plan.script.end) + COMING_BACK;
        loop {
            match self.perform(cue).await {
                Err(_) if self.run.may_be_away(self.site) && Instant::now() < deadline => {
                    tokio::time::sleep(RETRY).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn perform(&mut self, cue: Cue) -> Result<(), sublet_client::Error> {
        let (run, site) = (self.run, &self.run.federation.sites[self.site]);
        let index = match cue {
            Cue::Step(index) => index,
            Cue::ReadAccounts(sign) => {
                let (accounts, ()) = tokio::try_join!(site.accounts(), site.mark_run(sign > 0.0))?;
                records::add_accounts(&mut self.played.lock().books, run.roster, sign, &accounts);
                run.opened.send_modify(|sites| *sites += usize::from(sign < 0.0));
                return Ok(());
            }
        };
        match &run.plan.script.steps[index].action {
            Action::Demand { workload, nodes } => site.set_demand(workload, *nodes).await.map(drop),
            Action::Node { node, up } => match site.set_node_up(node, *up).await {
                // A daemon that lacks a node is wrong, which is for the verdict to say.
                Err(sublet_client::Error::Refused(status))
                    if status.code() == tonic::Code::NotFound =>
                {
                    Ok(())
                }
                outcome => outcome,
            },
            Action::Tick { workload, jobs } => {
                let place = run.roster.workload_at(self.site, workload);
                match place.and_then(|place| Some((place, self.emulated.get_mut(&place)?))) {
                    Some((place, emulated)) => sized::tick(run, place, emulated, *jobs).await,
                    None => Ok(()),
                }
            }
        }
    }
}
