//! Plays a script into the real ledgers, in virtual time.

use std::collections::BTreeMap;

use rand::RngExt;
use sublet_engines::replay::{Action, Script, Step};
use sublet_ledger::{Command, Decision, Micros, Name, micros, seconds};
use sublet_policy::Seed;
use sublet_results::Happening;
use sublet_scenario::{FaultKind, Scenario, Wiring};
use sublet_virtual::World;

use crate::brokers::Brokers;
use crate::{Books, Clusters, Emulated, NeedReport, Observation, Observer, Outage, Report, Roster};

const MOST_BREACHES: u32 = 100_000;

/// What the ledgers meet besides the load.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    /// To stand in for a live run, whose grace and retries take real time.
    pub speedup: Option<f64>,
    pub wiring: Wiring,
    pub outages: Vec<Outage>,
    /// Seeds the delays and losses.
    pub luck: u64,
    /// The most real seconds that a write takes, and a message beyond its wire.
    pub lag: f64,
    /// For each step, the real seconds by which it comes late.
    pub lateness: Vec<Option<f64>>,
    pub keeps_decisions: bool,
}

enum Cue<'a> {
    Start,
    Break(&'a Outage),
    Mend(&'a Outage),
    Act(&'a Step),
    End,
}

struct Player<'a> {
    roster: &'a Roster<'a>,
    conditions: &'a Conditions,
    speedup: f64,
    world: World,
    observer: Observer<'a>,
    emulated: BTreeMap<usize, Emulated<'a>>,
    /// By the sites that have them.
    clusters: BTreeMap<usize, Clusters<'a>>,
    brokers: Option<Brokers<'a>>,
    /// By the sites that are away, what they have yet to be told.
    missed: BTreeMap<usize, Vec<&'a Action>>,
    cuts: Vec<&'a Outage>,
    books: Books,
    decisions: Vec<Happening>,
    /// The first that the inspector found, and how many.
    breach: Option<String>,
    breaches: u32,
}

/// The ledgers read `served`, which must have the roster's sites. Gives the steps that they took, too.
pub fn rehearse(
    roster: &Roster<'_>,
    served: &Scenario,
    script: &Script,
    conditions: &Conditions,
) -> (Observation, u64) {
    let speedup = conditions.speedup.unwrap_or(1.0);
    let mut cues = vec![(script.start, Cue::Start)];
    for outage in &conditions.outages {
        let [from, until] = [outage.from, outage.until].map(|time| time.min(script.end));
        cues.extend([(from, Cue::Break(outage)), (until, Cue::Mend(outage))]);
    }
    let mut last = vec![0.0_f64; served.sites.len()];
    for (index, step) in script.steps.iter().enumerate() {
        let late = conditions.lateness.get(index).copied().flatten().unwrap_or(0.0);
        last[step.site] = last[step.site].max(step.time + late * speedup);
        cues.push((last[step.site], Cue::Act(step)));
    }
    cues.push((script.end, Cue::End));
    cues.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut player = Player::new(roster, served, script, conditions);
    for (time, cue) in cues {
        if time > script.end && player.are_jobs_done() {
            break;
        }
        // An event comes before the timers of its instant, as in the model.
        player.advance(micros(time / speedup).saturating_sub(1));
        if !matches!(cue, Cue::End) {
            player.world.now = player.world.now.max(micros(time / speedup));
        }
        match cue {
            Cue::Start => player.start_measuring(),
            Cue::Break(outage) => player.inflict(outage),
            Cue::Mend(outage) => player.mend(outage),
            Cue::Act(step) => player.play(step),
            Cue::End => player.read_books(1.0),
        }
        player.settle(player.world.now);
    }
    player.finish_jobs(micros(script.deadline() / speedup));
    let Player { observer, books, emulated, clusters, brokers, decisions, world, breach, .. } =
        player;
    let jobs = clusters
        .into_values()
        .flat_map(Clusters::into_records)
        .chain(brokers.into_iter().flat_map(Brokers::into_records))
        .collect();
    let work = emulated.into_iter().map(|(place, emulated)| (place, emulated.work)).collect();
    let seen = observer.finish(conditions.outages.clone());
    (Observation { books, work, jobs, decisions, breach, ..seen }, world.steps)
}

impl<'a> Player<'a> {
    fn new(
        roster: &'a Roster<'a>,
        served: &Scenario,
        script: &'a Script,
        conditions: &'a Conditions,
    ) -> Self {
        let (mut world, speedup) =
            (World::new(served, conditions.luck), conditions.speedup.unwrap_or(1.0));
        let seed = script.seed;
        world.news = Some(Vec::new());
        world.pace_market(speedup);
        for site in world.names() {
            let skew = conditions.wiring.skew.get(&*site).unwrap_or(&0.0);
            world.set_drift(&site, (skew * 1e6).round() as i64);
            // As for the daemons that a validation starts: no hook runs, and moves are timers.
            world.set_observe_only(&site, true);
        }
        world.start_all();
        world.names().iter().for_each(|site| world.command(site, Command::Reset { seed, speedup }));
        world.advance(0);
        (world.weather.latency, world.weather.disk) =
            (micros(conditions.lag), micros(conditions.lag));
        let (observer, emulated) = (Observer::new(roster), Emulated::all(roster, seed));
        let of_site = |site| Some((site, Clusters::of(roster, site, script, conditions.speedup)?));
        let clusters = (0..served.sites.len()).filter_map(of_site).collect();
        let (missed, cuts, books, decisions, breach, breaches) = Default::default();
        Self {
            roster,
            conditions,
            speedup,
            world,
            observer,
            emulated,
            clusters,
            brokers: Brokers::of(roster, script),
            missed,
            cuts,
            books,
            decisions,
            breach,
            breaches,
        }
    }

    fn model_time(&self, time: Micros) -> f64 {
        seconds(time) * self.speedup
    }

    fn are_jobs_done(&self) -> bool {
        self.clusters.values().all(Clusters::is_done) && self.brokers.iter().all(Brokers::is_done)
    }

    /// In the world's time.
    fn next_job_event(&self) -> Option<Micros> {
        let due = self
            .clusters
            .values()
            .filter_map(Clusters::next_event)
            .chain(self.brokers.iter().filter_map(Brokers::next_event))
            .min()?;
        Some((due as f64 / self.speedup).ceil() as Micros)
    }

    /// Clusters answer news at once, so with them it goes instant by instant.
    fn advance(&mut self, until: Micros) {
        while (!self.clusters.is_empty() || self.brokers.is_some()) && self.breaches < MOST_BREACHES
        {
            let next = self.next_job_event().into_iter().chain(self.world.next_time()).min();
            let Some(next) = next.filter(|next| *next <= until) else { break };
            self.world.now = self.world.now.max(next);
            self.settle(self.world.now);
        }
        self.run_world(until);
    }

    fn finish_jobs(&mut self, deadline: Micros) {
        while !self.are_jobs_done() && self.world.now < deadline && self.breaches < MOST_BREACHES {
            self.advance(
                self.next_job_event().unwrap_or(deadline).clamp(self.world.now + 1, deadline),
            );
        }
    }

    /// Plays one instant to its end.
    fn settle(&mut self, now: Micros) {
        let in_the_model = (now as f64 * self.speedup).ceil() as Micros;
        self.clusters.values_mut().for_each(|clusters| clusters.advance(in_the_model));
        self.brokers.iter_mut().for_each(|brokers| brokers.advance(in_the_model));
        self.report();
        while self.breaches < MOST_BREACHES {
            self.run_world(now);
            if self.report() {
                continue;
            }
            let is_there = |site| !self.missed.contains_key(&site);
            if self.brokers.as_mut().is_some_and(|brokers| brokers.act(&mut self.world, is_there)) {
                continue;
            }
            if !self.clusters.values_mut().fold(false, |any, own| own.schedule() | any) {
                break;
            }
            self.report();
        }
    }

    /// Says whether any cluster had news for its site.
    fn report(&mut self) -> bool {
        let (time, mut has_told) = (self.model_time(self.world.now), false);
        for (site, clusters) in &mut self.clusters {
            for NeedReport { workload, need, work } in clusters.reports() {
                self.observer.demand(time, *site, &workload, need.nodes);
                if !self.missed.contains_key(site) {
                    self.world.command(
                        self.roster.site_name(*site),
                        Command::SetNeed { workload, need, work },
                    );
                }
                has_told = true;
            }
        }
        has_told
    }

    fn run_world(&mut self, until: Micros) {
        self.world.advance(until.max(self.world.now));
        // The world stops at a breach. It goes on here, so that the other checks see a whole run.
        while self.breaches < MOST_BREACHES
            && let Some(breach) = self.world.inspector.fault.take()
        {
            self.breaches += if self.world.is_stuck() { MOST_BREACHES } else { 1 };
            self.breach.get_or_insert(breach);
            self.world.advance(until.max(self.world.now));
        }
        for (time, site, news) in self.world.news.replace(Vec::new()).unwrap_or_default() {
            let time = self.model_time(time);
            self.clusters
                .get_mut(&site)
                .into_iter()
                .for_each(|clusters| clusters.told(&news.assignments));
            self.observer.told(time, site, news.assignments);
            for (workload, nodes) in news.demands {
                self.observer.decided_demand(time, site, &workload, nodes);
            }
        }
        let log = std::mem::take(&mut self.world.log);
        if self.conditions.keeps_decisions {
            let lines: Vec<_> = log.into_iter().map(|line| self.happening(line)).collect();
            self.decisions.extend(lines);
        }
    }

    fn happening(&self, (time, site, decision): (Micros, Name, Decision)) -> Happening {
        let Decision { action, node, workload, peer, token, reason } = decision;
        let [node, peer] = [node, peer].map(|name| name.as_deref().map(str::to_owned));
        let (time, site) = (self.model_time(time), site.to_string());
        Happening { time, site, action, workload, node, peer, token, detail: reason }
    }

    fn read_books(&mut self, sign: f64) {
        for (site, name) in self.world.names().iter().enumerate() {
            let Some(ledger) = self.world.ledger(name) else { continue };
            self.books.add_ledger(self.roster, sign, ledger, self.world.clock(site));
        }
    }

    /// The opening is the model's, so the network comes only now.
    fn start_measuring(&mut self) {
        self.read_books(-1.0);
        let (wiring, speedup) = (self.conditions.wiring.clone(), self.speedup);
        let mut dice = Seed(self.conditions.luck).of("wires").stream();
        if !wiring.is_ideal() {
            self.world.interference = Some(Box::new(move |from, to, _| {
                Some(micros(wiring.between(from, to).transit(|| dice.random())? / speedup))
            }));
        }
    }

    fn play(&mut self, step: &'a Step) {
        if let Action::Demand { workload, nodes } = &step.action {
            self.observer.demand(self.model_time(self.world.now), step.site, workload, *nodes);
        }
        match self.missed.get_mut(&step.site) {
            Some(missed) => {
                if let Action::Demand { workload: new, .. } = &step.action {
                    missed.retain(
                        |old| !matches!(old, Action::Demand { workload, .. } if workload == new),
                    );
                }
                missed.push(&step.action);
            }
            None => self.act(step.site, &step.action),
        }
    }

    fn act(&mut self, site: usize, action: &Action) {
        let name = self.roster.site_name(site);
        match action.clone() {
            Action::Demand { workload, nodes } => {
                self.world.command(name, Command::SetDemand { workload, nodes, busy: Vec::new() })
            }
            Action::Node { node, up } => self.world.command(name, Command::SetNodeUp { node, up }),
            Action::Tick { workload, jobs } => _ = self.tick(site, workload, jobs),
        }
    }

    fn tick(&mut self, site: usize, workload: String, jobs: u32) -> Option<()> {
        let (world, site_name) = (&mut self.world, self.roster.site_name(site));
        let emulated = self.emulated.get_mut(&self.roster.workload_at(site, &workload)?)?;
        let held = world.ledger(site_name)?.workload(&workload).ok()?.held();
        if let Some(report) = emulated.tick(jobs.into(), held) {
            let workload = workload.clone();
            world.command(
                site_name,
                match report {
                    Report::Queue(report) => Command::ReportQueue { workload, report },
                    Report::Step(report) => Command::ReportStep { workload, report },
                },
            );
        }
        if emulated.awaits_nodes() {
            emulated.place(world.ledger(site_name)?.workload(&workload).ok()?.mapping.placement());
        }
        Some(())
    }

    /// The registry, the brokers and the dashboard play no part in lending between sites that have met.
    fn inflict(&mut self, outage: &'a Outage) {
        let (kind, name) = (outage.fault.kind, &*outage.fault.service);
        match (self.roster.site(name), kind) {
            (None, _) if name == "market" => self.world.kill_market(),
            (None, _) => {}
            (Some(_), FaultKind::Cut) => {
                self.cuts.push(outage);
                self.lay_cuts();
            }
            (Some(site), _) => {
                self.missed.entry(site).or_default();
                match kind {
                    FaultKind::Pause => self.world.pause(name, Micros::MAX / 2),
                    _ => self.world.kill(name),
                }
            }
        }
    }

    fn mend(&mut self, outage: &'a Outage) {
        let name = &*outage.fault.service;
        match self.roster.site(name) {
            None => self.world.start_market(),
            Some(_) if !outage.silences() => {
                self.cuts.retain(|cut| *cut != outage);
                self.lay_cuts();
            }
            Some(site) => {
                self.world.resume(name);
                self.world.start(name);
                self.world.introduce(name);
                self.clusters.get_mut(&site).into_iter().for_each(Clusters::forget_reports);
                for action in self.missed.remove(&site).unwrap_or_default() {
                    self.act(site, action);
                }
            }
        }
    }

    fn lay_cuts(&mut self) {
        let names = self.world.names();
        self.world.heal();
        for (index, one) in names.iter().enumerate() {
            let is_cut = |other: &&Name| self.cuts.iter().any(|cut| cut.fault.parts(one, other));
            names[..index].iter().filter(is_cut).for_each(|other| self.world.cut(one, other));
        }
    }
}
