//! The fault simulation: a random federation, a storm of faults, and then calm in which it must
//! come to rest.

mod disturb;
mod shape;

use std::collections::BTreeMap;
use std::ops::Range;

use rand::RngExt;
use rayon::prelude::*;
pub use shape::{Dice, Features, Shape, pick};
use sublet_ledger::{Command, Micros, Target, micros};
use sublet_policy::Seed;

use self::disturb::Storm;
use crate::{Bug, Weather, World};

const DISTURBANCES: usize = 60;
/// Longer than any pause, and than any message straggles.
const QUIET: Micros = 5_000_000;
const MOST_UNREST: Micros = 400_000_000;

pub struct Run {
    /// The scenario that it started with.
    pub scenario: String,
    pub world: World,
}

fn weather(dice: &mut Dice) -> Weather {
    let mut chance = |most: f64| if dice.random() { dice.random_range(0.0..most) } else { 0.0 };
    Weather {
        loss: chance(0.3),
        repeat: chance(0.3),
        straggle: chance(0.1),
        hook_fault: chance(0.2),
        draining: chance(0.95),
        latency: pick(dice, &[1_000, 20_000, 150_000]),
        disk: pick(dice, &[1_000, 30_000, 300_000]),
        hook: pick(dice, &[10_000, 700_000]),
    }
}

fn set_every_demand(world: &mut World, mut nodes: impl FnMut() -> u32) {
    for site in world.sites.iter().map(|site| site.config.site.clone()).collect::<Vec<_>>() {
        for workload in site.workloads.iter().map(|workload| workload.name.clone()) {
            world.command(
                &site.name,
                Command::SetDemand { workload, nodes: nodes(), busy: Vec::new() },
            );
        }
    }
}

fn come_to_rest(world: &mut World, unrest: impl Fn(&World) -> Option<String>) {
    let end = world.now + MOST_UNREST;
    while world.inspector.fault.is_none() {
        world.advance(world.now + 500_000);
        let Some(unrest) = unrest(world) else { return };
        world.inspector.require(world.now < end, || unrest);
    }
}

/// Every fault stops, and the operators put every node back in service.
fn calm(world: &mut World) {
    world.weather = Weather { latency: 1_000, disk: 1_000, hook: 10_000, ..Weather::default() };
    world.hook_script = None;
    world.heal();
    world.start_all();
    world.advance(world.now + QUIET);
    world.start_all();
    for site in world.sites.iter().map(|site| site.config.site.clone()).collect::<Vec<_>>() {
        let nodes: Vec<String> = site.pools.iter().flat_map(|pool| pool.nodes.clone()).collect();
        world.command(&site.name, Command::Resume(Target::Site));
        world.command(&site.name, Command::Resume(Target::Nodes(nodes.clone())));
        let ledger = world.ledger(&site.name).into_iter();
        let down = ledger.flat_map(|ledger| ledger.nodes()).filter(|node| node.down);
        for node in down.map(|node| node.name.to_string()).collect::<Vec<_>>() {
            world.command(&site.name, Command::SetNodeUp { node, up: true });
        }
    }
}

/// Its inspector has the fault, if there was one.
pub fn run(seed: u64, bug: Option<Bug>) -> Run {
    let mut dice = Seed(seed).of("faults").stream();
    let features = Features::draw(&mut dice);
    let shape = Shape::draw(&mut dice, features, 4.0);
    let (text, scenario) = shape.scenario(&mut dice);
    let mut world = World::new(&scenario, seed);
    world.bug = bug;
    for (index, name) in world.names().iter().enumerate() {
        let is_broken = bug == Some(Bug::SlowClock) && index == 0;
        world.set_drift(name, if is_broken { -400_000 } else { dice.random_range(-900..=900) });
    }
    world.start_all();
    set_every_demand(&mut world, || dice.random_range(0..=2));
    world.weather = weather(&mut dice);

    let mut storm = Storm::new(dice, shape);
    for _ in 0..DISTURBANCES {
        storm.disturb(&mut world);
        let longest = pick(&mut storm.dice, &[5_000, 200_000, 2_000_000]);
        world.advance(world.now + storm.dice.random_range(0..longest));
        if world.inspector.fault.is_some() {
            return Run { scenario: text, world };
        }
    }

    calm(&mut world);
    if !features.market {
        set_every_demand(&mut world, || storm.dice.random_range(0..=3));
        come_to_rest(&mut world, World::unrest);
    }
    set_every_demand(&mut world, || 0);
    let is_lending = |world: &World| {
        world.ledgers().find_map(|ledger| Some(format!("{:?} is not over", ledger.lent().next()?)))
    };
    come_to_rest(&mut world, |world| {
        world.unrest().or_else(|| is_lending(world)).or_else(|| world.leak())
    });
    if !storm.has_lost_records {
        world.advance(world.now + micros(1.0));
        come_to_rest(&mut world, World::disagreement);
    }
    Run { scenario: text, world }
}

/// What many runs came to.
#[derive(Debug, Default)]
pub struct Summary {
    pub steps: u64,
    /// How often each decision was made, each hook ran, and each kind of bid ended.
    pub counts: BTreeMap<String, u64>,
    /// By seed.
    pub faults: BTreeMap<u64, String>,
}

impl Summary {
    fn count(&mut self, what: &str, times: u64) {
        match self.counts.get_mut(what) {
            Some(count) => *count += times,
            None => _ = self.counts.insert(what.to_owned(), times),
        }
    }

    fn add(mut self, seed: u64) -> Self {
        let Run { world, .. } = run(seed, None);
        self.steps += world.steps;
        world.log.iter().for_each(|(.., decision)| self.count(&decision.action, 1));
        for bid in world.exchange().iter().flat_map(|exchange| exchange.bids.values()) {
            self.count(&format!("bid-{}", bid.state.name()), 1);
        }
        self.faults.extend(world.inspector.fault.map(|fault| (seed, fault)));
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.steps += other.steps;
        other.counts.iter().for_each(|(what, times)| self.count(what, *times));
        self.faults.extend(other.faults);
        self
    }
}

/// Runs these seeds on every core.
pub fn run_all(seeds: Range<u64>) -> Summary {
    seeds
        .into_par_iter()
        .fold(Summary::default, Summary::add)
        .reduce(Summary::default, Summary::merge)
}
