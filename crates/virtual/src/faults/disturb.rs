//! What happens to a federation in a storm: faults, operators' commands, and its users' work.

use std::collections::BTreeMap;

use rand::RngExt;
use sublet_brokering::{Consumer, Ending, Request, Submission};
use sublet_ledger::{
    Command, Event, Hook, HookOutcome, JobEvent, Name, QueueReport, StepReport, Target,
};
use sublet_market::{Bundle, Order};
use sublet_scenario::Workload;

use super::shape::ORGANISATION;
use super::{Dice, Shape, pick};
use crate::{Backup, World};

const HOUR: i64 = 3_600_000_000;

pub(super) struct Storm {
    pub dice: Dice,
    pub has_lost_records: bool,
    shape: Shape,
    backups: BTreeMap<Name, Backup>,
    /// Numbers reports and bids.
    count: u64,
}

impl Storm {
    pub fn new(dice: Dice, shape: Shape) -> Self {
        Self { dice, shape, has_lost_records: false, backups: BTreeMap::new(), count: 0 }
    }

    pub fn disturb(&mut self, world: &mut World) {
        let (names, features, dice) = (world.names(), self.shape.features, &mut self.dice);
        let (site, other) = (pick(dice, &names), pick(dice, &names));
        let spec = world.sites[world.index(&site)].config.site.clone();
        let mut nodes: Vec<String> =
            spec.pools.iter().flat_map(|pool| pool.nodes.clone()).collect();
        let node = (!nodes.is_empty()).then(|| pick(dice, &nodes));
        match (dice.random_range(0..100), node) {
            (0..7, _) => match (dice.random_range(0..3), dice.random::<f64>()) {
                (surviving, ..0.2) => world.lose_machine(&site, surviving),
                (surviving, chance) => world.crash(&site, surviving, chance < 0.4),
            },
            (7..22, _) => start_the_stopped(world),
            (22..25, _) if site != other => world.cut(&site, &other),
            (25..28, _) if site != other => world.cut_one_way(&site, &other),
            (28..33, _) => world.heal(),
            (33..36, _) => world.pause(&site, dice.random_range(0..4_000_000)),
            (36..37, _) => world.step_wall_clock(&site, pick(dice, &[-HOUR, HOUR])),
            (37..41, Some(node)) => {
                world.command(&site, Command::SetNodeUp { node, up: dice.random_bool(0.6) })
            }
            (41..45, _) => {
                nodes.retain(|_| dice.random());
                let target =
                    if dice.random_bool(0.7) { Target::Nodes(nodes) } else { Target::Site };
                let drains = dice.random_bool(0.3);
                world.command(
                    &site,
                    if drains {
                        Command::Drain(target, "why".into())
                    } else {
                        Command::Resume(target)
                    },
                );
            }
            (45..47, _) => world.reload(&site, &self.shape.scenario(dice).1),
            // To forget a peer that a roll call waits for is to vouch that it holds nothing.
            (47..48, _) if !features.lost_data => {
                world.command(&site, Command::Forget { peer: other.to_string() })
            }
            (48..50, _) => world.introduce(&site),
            (50..51, _) => break_a_hook(world, dice),
            (51..55, _) if features.lost_data => self.lose_records(world, &site),
            (55..57, _) if features.market => world.kill_market(),
            (57..59, _) if features.market => world.cut_from_market(&site, dice.random()),
            (59..63, _) if features.market => self.bid(world, &site, &other),
            (_, node) => {
                let workload = &spec.workloads[dice.random_range(0..spec.workloads.len())];
                let busy = node.filter(|_| dice.random_bool(0.1));
                self.work(world, &site, workload, busy);
            }
        }
    }

    fn lose_records(&mut self, world: &mut World, site: &Name) {
        match self.backups.get(site) {
            _ if self.dice.random_bool(0.4) => {
                return drop(self.backups.insert(site.clone(), world.back_up(site)));
            }
            Some(backup) if self.dice.random_bool(0.7) => world.restore(site, backup.clone()),
            _ => world.lose_data(site, self.dice.random()),
        }
        self.has_lost_records = true;
        if self.dice.random() {
            start_the_stopped(world);
        }
    }

    fn bid(&mut self, world: &mut World, site: &Name, seller: &Name) {
        self.count += 1;
        let nodes = [(format!("{seller}/default"), self.dice.random_range(1..=2))].into();
        let bundles = vec![Bundle { value: self.dice.random_range(0..300).into(), nodes }];
        let (id, seconds) = (format!("b{}", self.count), self.dice.random_range(1.0..6.0));
        world.bid(Order { account: site.to_string(), id, workload: "w0".into(), seconds, bundles });
    }

    /// A workload's manager says what it needs, in whichever way that workload does.
    fn work(&mut self, world: &mut World, site: &Name, spec: &Workload, busy: Option<String>) {
        let (dice, workload) = (&mut self.dice, spec.name.clone());
        let is_running = world
            .ledger(site)
            .and_then(|ledger| ledger.workload(&workload).ok())
            .is_some_and(|found| found.demand() > 0);
        // Few ids, so that some are repeated.
        let id = format!("j{}", dice.random_range(0..4));
        if let Some(quorum) = spec.quorum.as_ref().filter(|_| is_running && dice.random_bool(0.9)) {
            let slow = pick(dice, &quorum.tasks);
            for _ in 0..dice.random_range(1..4) {
                self.count += 1;
                let time = |task: &String| (task.clone(), if *task == slow { 9.0 } else { 1.0 });
                let compute = quorum.tasks.iter().map(time).collect();
                let report =
                    StepReport { step: Some(self.count), compute, communicate: Vec::new() };
                world.command(site, Command::ReportStep { workload: workload.clone(), report });
                world.advance(world.now + 300_000);
            }
        } else if spec.queue.is_some() && dice.random_bool(0.8) {
            self.count += 1;
            let [arrivals, waiting] = [(); 2].map(|()| Some(dice.random_range(0..4).into()));
            let report = QueueReport { period: Some(self.count), arrivals, waiting };
            world.command(site, Command::ReportQueue { workload, report });
        } else if let Some(consumer) =
            Consumer::parse(ORGANISATION).filter(|_| spec.jobs && dice.random_bool(0.6))
        {
            let request =
                Request::new(consumer, dice.random_range(1..=2), dice.random_range(1..8_000_000));
            let new = Submission::at_once(&id, request);
            world.submit(site, Event::Job(JobEvent::Submit { new, attempt: None }));
        } else if spec.jobs && dice.random() {
            let key = (ORGANISATION.into(), id.into());
            world.submit(site, Event::Job(JobEvent::End { key, ending: Ending::Finished }));
        } else {
            let (nodes, busy) = (dice.random_range(0..=4), busy.into_iter().collect());
            world.command(site, Command::SetDemand { workload, nodes, busy });
        }
    }
}

/// As a daemon does, each reads the registry once it is up.
fn start_the_stopped(world: &mut World) {
    world.start_market();
    for site in world.names() {
        if world.ledger(&site).is_none() {
            world.start(&site);
            world.introduce(&site);
        }
    }
}

/// One hook fails everywhere, or for one workload, until this is called again.
fn break_a_hook(world: &mut World, dice: &mut Dice) {
    if world.hook_script.take().is_some() {
        return;
    }
    let broken = pick(
        dice,
        &[Hook::Check, Hook::Assign, Hook::Assign, Hook::Release, Hook::Create, Hook::Destroy],
    );
    let is_for_all: bool = dice.random();
    world.hook_script = Some(Box::new(move |run| {
        let fails = run.hook == broken
            && (is_for_all || run.user.as_ref().is_some_and(|user| &*user.workload == "w0"));
        (
            50_000,
            if fails {
                HookOutcome::Failed("is broken".into())
            } else {
                HookOutcome::Done(String::new())
            },
        )
    }));
}
