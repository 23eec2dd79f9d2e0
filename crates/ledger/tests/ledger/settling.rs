//! With no faults and no delay, ledgers that exchange messages settle where the evaluator does.

use std::collections::BTreeMap;

use rayon::prelude::*;
use sublet_engines::replay::{Action, Holding, Script};
use sublet_ledger::{Command, Decision, Micros, Name, micros};
use sublet_policy::Seed;
use sublet_scenario::Scenario;
use sublet_virtual::World;
use sublet_virtual::faults::{Features, Shape};

use crate::seeds;

fn holdings(world: &World) -> Vec<Holding> {
    let mut holdings = Vec::new();
    for ledger in world.ledgers() {
        for workload in ledger.workloads() {
            let mut lenders = BTreeMap::new();
            for lease in ledger.borrowed().filter(|lease| lease.workload == workload.rank.workload)
            {
                *lenders.entry(world.index(&lease.lender)).or_default() += 1;
            }
            let (local, borrowed) = (workload.local, workload.borrowed);
            holdings.push(Holding { demand: workload.demand(), local, borrowed, lenders });
        }
    }
    holdings
}

/// How the ledgers came to differ from the evaluator. The manual explains each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    /// One event moved nodes at several owners, and the news crossed.
    CrossedNews,
    /// Leases began at one instant in another order. The counts agreed, but not which node or
    /// which random term each got, and a failure or the end of a term then showed it.
    OtherOrder,
    /// A recall made room under `max_lend`, and one who was waiting took it before the guest asked.
    RecalledGuest,
    /// A rule met requests in another order, or a lot included a lender whose rule had yet to refuse.
    Rules,
    Unexplained,
}

/// The sites of each two such decisions that follow one another at one instant.
fn coinciding<'a>(log: &'a [(Micros, Name, Decision)], actions: &[&str]) -> Vec<[&'a Name; 2]> {
    let chosen: Vec<_> =
        log.iter().filter(|(.., decision)| actions.contains(&&*decision.action)).collect();
    let pairs = chosen.windows(2).filter(|pair| pair[0].0 == pair[1].0);
    pairs.map(|pair| [&pair[0].1, &pair[1].1]).collect()
}

fn crosses(log: &[(Micros, Name, Decision)]) -> bool {
    let moves = coinciding(log, &["assign", "vacate", "lend", "recall", "close"]);
    moves.iter().any(|[one, other]| one != other)
}

fn outruns_a_recall(log: &[(Micros, Name, Decision)]) -> bool {
    let lent_to_another = |(time, owner, recall): &(Micros, Name, Decision)| {
        let is_next = |(when, site, next): &(Micros, Name, Decision)| {
            (when, site, &*next.action) == (time, owner, "lend") && next.peer != recall.peer
        };
        recall.action == "recall" && log.iter().any(is_next)
    };
    log.iter().any(lent_to_another)
}

fn is_up_to_rules(text: &str, log: &[(Micros, Name, Decision)]) -> bool {
    let asks = log.iter().filter(|(.., decision)| decision.action == "ask").count();
    let lender_has_rule = ["lend_if", "keep", "fair_share"].iter().any(|key| text.contains(key));
    (asks > 1 && (lender_has_rule || text.contains("borrow_if")))
        || (asks > 0 && text.contains("reclaim_after") && text.contains("break_cycles"))
        || (asks > 0 && lender_has_rule && text.contains("proportional"))
}

/// Whether a site that differs has a `borrow_if`, which the model asks anew after every node.
fn differs_under_borrow_if(scenario: &Scenario, found: &[Holding], expected: &[Holding]) -> bool {
    let sites = scenario.sites.iter().flat_map(|site| site.workloads.iter().map(move |_| site));
    let mut differing =
        sites.zip(found.iter().zip(expected)).filter(|(_, (one, other))| one != other);
    differing.any(|(site, _)| site.pools.iter().any(|pool| pool.policy.rules.borrow_if.is_some()))
}

/// Plays a random scenario until the two first differ. Gives the events that agreed.
fn compare(seed: u64, counts_only: bool, verbose: bool) -> (usize, Option<Difference>) {
    let dice = &mut Seed(seed).of("settling").stream();
    let features = Features { failures: !counts_only, rules: seed % 2 == 1, ..Features::default() };
    let (text, scenario) =
        Shape::draw(dice, features, if counts_only { 1e9 } else { 200.0 }).scenario(dice);
    let script = Script::new(&scenario, seed, 1500.0, 0.01).unwrap();
    let times: Vec<f64> = script.steps.iter().map(|step| step.time + 0.001).collect();
    let replay = script.replay(&scenario, &times).unwrap();

    let mut world = World::new(&scenario, seed);
    world.start_all();
    for site in &scenario.sites {
        world.command(&site.name, Command::Reset { seed, speedup: 1.0 });
    }
    world.advance(0);
    for (agreed, (step, expected)) in script.steps.iter().zip(&replay.holdings).enumerate() {
        let logged = world.log.len();
        world.advance(micros(step.time));
        let command = match step.action.clone() {
            Action::Demand { workload, nodes } => {
                Command::SetDemand { workload, nodes, busy: Vec::new() }
            }
            Action::Node { node, up } => Command::SetNodeUp { node, up },
            Action::Tick { .. } => unreachable!("no workload here sizes itself"),
        };
        world.command(&scenario.sites[step.site].name, command);
        world.advance(world.now + 1000);
        assert_eq!(world.inspector.fault, None);
        if holdings(&world) != *expected {
            if verbose {
                world.log.iter().for_each(|line| println!("{line:?}"));
                println!("{text}");
                let names =
                    world.ledgers().flat_map(|ledger| ledger.workloads()).map(|own| &own.rank);
                for (name, (ledger, model)) in names.zip(holdings(&world).iter().zip(expected)) {
                    if ledger != model {
                        println!(
                            "{}/{}\n  ledger: {ledger:?}\n  model:  {model:?}",
                            name.site, name.workload
                        );
                    }
                }
            }
            let raced = !coinciding(&world.log, &["lend", "refuse"]).is_empty();
            let difference = match crosses(&world.log[logged..]) {
                true => Difference::CrossedNews,
                _ if outruns_a_recall(&world.log[logged..]) => Difference::RecalledGuest,
                _ if is_up_to_rules(&text, &world.log[logged..]) => Difference::Rules,
                _ if !counts_only && (raced || crosses(&world.log)) => Difference::OtherOrder,
                _ if differs_under_borrow_if(&scenario, &holdings(&world), expected) => {
                    Difference::Rules
                }
                _ => Difference::Unexplained,
            };
            return (agreed, Some(difference));
        }
    }
    (script.steps.len(), None)
}

fn check(counts_only: bool) {
    let seeds = seeds(400);
    let replay = seeds.end - seeds.start == 1;
    let runs: Vec<_> =
        seeds.into_par_iter().map(|seed| (seed, compare(seed, counts_only, replay))).collect();
    let agreed: usize = runs.iter().map(|(_, (events, _))| events).sum();
    let mut differing = BTreeMap::<Difference, Vec<u64>>::new();
    for (seed, (_, difference)) in &runs {
        difference.iter().for_each(|kind| differing.entry(*kind).or_default().push(*seed));
    }
    println!("{} scenarios, {agreed} events agree", runs.len());
    differing.iter().for_each(|(kind, seeds)| println!("{kind:?}: {}", seeds.len()));
    assert_eq!(differing.get(&Difference::Unexplained), None, "replay one with SUBLET_SEED");
    assert!(differing.values().flatten().count() * 500 < agreed, "differences are not rare");
}

#[test]
fn ledgers_settle_where_the_evaluator_does() {
    check(true);
}

#[test]
fn they_do_so_with_failures_and_ends_of_terms_too() {
    check(false);
}
