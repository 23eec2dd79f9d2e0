//! The fault simulation. To replay a failure with its log: `SUBLET_SEED=N cargo test faults`.

use std::collections::BTreeMap;

use rand::RngExt;
use rayon::prelude::*;
use sublet_ledger::{Command, Micros, Name, micros};
use sublet_policy::Seed;

use crate::random::{Dice, Shape, pick, seeds};
use crate::world::{Bug, Weather, World};

const TOP: &str =
    "costs = { local_move = 0.05, remote_move = 0.2 }\ndaemon = { grace = 2, parallel_hooks = 3 }";
const HOOKS: &str = "hooks = { release = 'x', assign = 'x', check = 'x', attach = 'x', detach = 'x', notice = 1, check_every = 9 }";
const FAULTS: usize = 90;
const HOUR: i64 = 3_600_000_000;

fn weather(dice: &mut Dice) -> Weather {
    let mut chance = |most: f64| if dice.random() { dice.random_range(0.0..most) } else { 0.0 };
    Weather {
        loss: chance(0.3),
        repeat: chance(0.3),
        straggle: chance(0.1),
        hook_fault: chance(0.1),
        latency: pick(dice, &[1_000, 20_000, 150_000]),
        disk: pick(dice, &[1_000, 30_000, 300_000]),
        hook: pick(dice, &[10_000, 700_000]),
    }
}

fn disturb(world: &mut World, dice: &mut Dice, shape: &Shape) {
    let names: Vec<Name> = world.sites.iter().map(|site| site.name.clone()).collect();
    let (site, other) = (pick(dice, &names), pick(dice, &names));
    let spec = world.sites[world.index(&site)].config.site.clone();
    let node = spec.pools.iter().flat_map(|pool| pool.nodes.clone()).collect::<Vec<_>>();
    let node = (!node.is_empty()).then(|| pick(dice, &node));
    match (dice.random_range(0..100), node) {
        (0..8, _) => world.crash(&site, dice.random_range(0..3), dice.random_bool(0.4)),
        (8..24, _) => names.iter().for_each(|site| world.start(site)),
        (24..28, _) if site != other => world.cut(&site, &other),
        (28..30, _) if site != other => world.cut_one_way(&site, &other),
        (30..36, _) => world.heal(),
        (36..39, _) => world.pause(&site, dice.random_range(0..6_000_000)),
        (39..41, _) => world.step_wall_clock(&site, pick(dice, &[-HOUR, HOUR])),
        (41..47, Some(node)) => {
            world.command(&site, Command::SetNodeUp { node, up: dice.random_bool(0.6) })
        }
        (47..50, node) => {
            let node = node.filter(|_| dice.random_bool(0.7));
            world.command(&site, Command::Drain { node, drained: dice.random_bool(0.4) });
        }
        (50..53, _) => world.reload(&site, &shape.with_policies(dice, TOP)),
        (53..54, _) => world.command(&site, Command::Forget { peer: other.to_string() }),
        (54..57, _) => world.introduce(&site),
        (_, node) => {
            let workload = pick(dice, &spec.workloads).name;
            let busy = node.as_deref().filter(|_| dice.random_bool(0.1));
            world.report(&format!("{site}/{workload}"), dice.random_range(0..=4), busy.as_slice());
        }
    }
}

fn set_every_demand(world: &mut World, mut nodes: impl FnMut() -> u32) {
    for site in world.sites.iter().map(|site| site.config.site.clone()).collect::<Vec<_>>() {
        for workload in &site.workloads {
            world.report(&format!("{}/{}", site.name, workload.name), nodes(), &[]);
        }
    }
}

fn come_to_rest(world: &mut World, deadline: Micros) {
    let end = world.now + deadline;
    while world.now < end && world.checker.fault.is_none() {
        world.advance(world.now + 500_000);
        if world.unrest().is_none() {
            return;
        }
    }
    let unrest = world.unrest();
    world.checker.require(false, || format!("after healing, {}", unrest.unwrap_or_default()));
}

fn heal(world: &mut World, dice: &mut Dice) {
    world.weather = Weather { latency: 1_000, disk: 1_000, hook: 10_000, ..Weather::default() };
    world.heal();
    world.start_all();
    // Until every pause has ended and every straggler has arrived.
    world.advance(world.now + micros(13.0));
    world.start_all();
    for site in world.sites.iter().map(|site| site.config.site.clone()).collect::<Vec<_>>() {
        world.command(&site.name, Command::Drain { node: None, drained: false });
        for node in site.pools.iter().flat_map(|pool| pool.nodes.clone()) {
            world.command(&site.name, Command::Drain { node: Some(node.clone()), drained: false });
            world.command(&site.name, Command::SetNodeUp { node, up: true });
        }
    }
    set_every_demand(world, || dice.random_range(0..=3));
    come_to_rest(world, micros(200.0));
    set_every_demand(world, || 0);
    come_to_rest(world, micros(200.0));
    world.advance(world.now + micros(1.0));
}

fn check_accounts(world: &mut World) {
    let (mut lent, mut borrowed) = (BTreeMap::new(), BTreeMap::new());
    for ledger in world.sites.iter().flat_map(|site| &site.ledger) {
        for account in ledger.peer_accounts() {
            let (here, there, pool) = (ledger.site().name.clone(), account.peer, account.pool);
            lent.insert((here.clone(), there.clone(), pool.clone()), account.lent_seconds);
            borrowed.insert((there, here, pool), account.borrowed_seconds);
        }
    }
    [&mut lent, &mut borrowed].into_iter().for_each(|all| all.retain(|_, seconds| *seconds > 0.0));
    world
        .checker
        .require(lent == borrowed, || format!("accounts differ: {lent:?} and {borrowed:?}"));
}

fn simulate(seed: u64, bug: Option<Bug>) -> (String, World) {
    let dice = &mut Seed(seed).of("faults").stream();
    let shape = Shape::draw(dice, 4.0, |dice| pick(dice, &["", HOOKS]).to_owned());
    let text = shape.with_policies(dice, TOP);
    let mut world = World::stopped(&text, seed);
    world.bug = bug;
    world.sites.iter_mut().for_each(|site| site.drift = dice.random_range(-900..=900));
    world.start_all();
    set_every_demand(&mut world, || dice.random_range(0..=2));
    world.weather = weather(dice);
    for _ in 0..FAULTS {
        disturb(&mut world, dice, &shape);
        let longest = pick(dice, &[5_000, 200_000, 2_500_000]);
        world.advance(world.now + dice.random_range(0..longest));
        if world.checker.fault.is_some() {
            return (text, world);
        }
    }
    heal(&mut world, dice);
    check_accounts(&mut world);
    (text, world)
}

#[test]
fn no_faults_give_a_node_two_users_or_strand_it() {
    let (seeds, actions) =
        (seeds(400), ["lend", "renew", "recall", "refuse", "quarantine", "repair"]);
    let replay = seeds.end - seeds.start == 1;
    let run = |seed| {
        let (text, world) = simulate(seed, None);
        if replay {
            println!("{text}");
            world.log.iter().for_each(|line| println!("{line:?}"));
            for ledger in world.sites.iter().flat_map(|site| &site.ledger) {
                ledger.workloads().for_each(|it| println!("{it:?} {:?}", ledger.why(&it.name)));
            }
        }
        assert_eq!(world.checker.fault, None, "with SUBLET_SEED={seed}, at {}", world.now);
        (world.steps, actions.map(|action| world.count(action)))
    };
    let runs: Vec<_> = seeds.into_par_iter().map(run).collect();
    println!("{} seeds, {} steps", runs.len(), runs.iter().map(|(steps, _)| steps).sum::<u64>());
    for (at, action) in actions.iter().enumerate() {
        let count: usize = runs.iter().map(|(_, counts)| counts[at]).sum();
        println!("{action}: {count}");
        assert!(replay || count > 0, "the faults never led to `{action}`");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    let log = |seed| simulate(seed, None).1.log;
    assert_eq!(log(7), log(7));
    assert_ne!(log(7), log(8));
}

#[test]
fn the_checker_catches_planted_bugs() {
    let bugs = [
        (Bug::ReplyBeforeWrite, "lost"),
        (Bug::ReplyBeforeWrite, "two users"),
        (Bug::SkippedGrace, "two users"),
        (Bug::TimedFromTheAnswer, "two users"),
        (Bug::WallClock, "two users"),
        (Bug::RebootIgnored, "two users"),
        (Bug::HooksUnlocked, "two hooks"),
    ];
    for (bug, expected) in bugs {
        let caught = |seed: &u64| {
            simulate(*seed, Some(bug))
                .1
                .checker
                .fault
                .is_some_and(|fault| fault.starts_with(expected))
        };
        let seed = (0..3000).find(caught);
        println!("{bug:?} gives `{expected}` at seed {seed:?}");
        assert!(seed.is_some(), "{bug:?} went unseen");
    }
}
