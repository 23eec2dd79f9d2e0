//! When hooks run, and what their outcomes do.

use sublet_ledger::{Command, Hook, HookOutcome, micros};

use crate::world::{World, done, failed, nodes};
use crate::{federation, three_sites};

const HAND_OVER: &str = "hooks = { release = 'x', assign = 'x', notice = '1h' }";
const CHECKED: &str = "hooks = { release = 'x', assign = 'x', check = 'x', check_every = 60 }";

#[test]
fn a_loan_runs_each_hook_in_order() {
    let mut world =
        federation([0, 0, 1], ["hooks = { attach = 'x', detach = 'x' }", "", HAND_OVER]);
    world.script(|_| done());
    for demand in [("west/w", 1), ("east/w", 1), ("west/w", 0), ("east/w", 0)] {
        world.demand(&[demand]);
        world.run(1.0);
    }
    let expected = ["assign", "release", "assign", "attach", "detach", "release"];
    let sites = ["west", "west", "east", "east", "east", "east"];
    let expected = expected.iter().zip(sites).map(|(hook, site)| format!("{hook} west-1 {site}"));
    assert_eq!(world.runs(), expected.collect::<Vec<_>>());
}

#[test]
fn a_node_is_offered_to_nobody_until_its_slow_release_has_finished() {
    let mut world = federation([0, 0, 1], ["", "", HAND_OVER]);
    world.script(|run| match run.hook {
        Hook::Release if run.notice > micros(600.0) => (1, HookOutcome::Draining),
        _ => done(),
    });
    world.demand(&[("west/w", 1), ("west/w", 0), ("east/w", 1)]);
    world.run(2990.0);
    assert_eq!((world.count("lend"), world.node("west", "west-1").state()), (0, "releasing"));
    assert_eq!(world.why("east/w").last().unwrap(), "west: lendable");
    world.run(60.0);
    assert_eq!(world.usable("east"), ["west-1"]);
}

#[test]
fn a_release_that_drains_past_its_notice_quarantines_the_node() {
    let mut world = federation([0, 0, 1], ["", "", HAND_OVER]);
    world.script(|run| if run.hook == Hook::Release { (1, HookOutcome::Draining) } else { done() });
    world.demand(&[("west/w", 1), ("west/w", 0)]);
    world.run(3000.0);
    world.kill("west");
    world.start("west");
    world.run(599.0);
    assert_eq!(world.node("west", "west-1").state(), "releasing");
    world.run(2.0);
    assert_eq!(world.node("west", "west-1").state(), "quarantined");
    assert_eq!(world.hook_runs.last().unwrap().1.notice, 0);
}

#[test]
fn a_failed_hook_quarantines_that_node_alone_until_an_operator_clears_it() {
    let mut world = federation([0, 0, 2], ["", "", HAND_OVER]);
    world.script(|run| match &*run.node {
        "west-1" => (1, HookOutcome::Failed("exited with 1".into())),
        _ => done(),
    });
    world.demand(&[("west/w", 1)]);
    world.run(1000.0);
    let fault = world.node("west", "west-1").fault().map(|fault| &**fault);
    assert_eq!(fault, Some("the assign hook exited with 1"));
    assert!(world.node("west", "west-2").is_usable());

    world.script(|_| done());
    world.command("west", Command::Resume(nodes(&["west-1"])));
    world.run(1.0);
    assert_eq!(world.runs().last().unwrap(), "release west-1 west");
    assert_eq!(world.node("west", "west-1").state(), "idle");
}

#[test]
fn a_failed_check_counts_as_a_failure_until_one_passes() {
    let mut world = federation([0, 0, 1], ["", "", CHECKED]);
    world.demand(&[("east/w", 1)]);
    world.script(|run| {
        if run.hook == Hook::Check { (1, HookOutcome::Failed("no".into())) } else { done() }
    });
    world.run(61.0);
    assert_eq!(
        (world.node("west", "west-1").state(), world.holding("east/w")),
        ("quarantined", (0, 0))
    );
    world.script(|_| done());
    world.run(60.0);
    assert_eq!(world.runs(), ["assign west-1 east", "release west-1 east", "assign west-1 east"]);
}

#[test]
fn a_drifted_node_is_set_up_again_and_then_counted_as_failed() {
    let mut world = federation([0, 0, 1], ["", "", CHECKED]);
    world.script(|run| if run.hook == Hook::Check { (1, HookOutcome::Drifted) } else { done() });
    world.demand(&[("east/w", 1)]);
    world.run(130.0);
    assert_eq!(world.runs(), ["assign west-1 east"; 3]);
    assert!(world.node("west", "west-1").is_usable());
    world.run(60.0);
    assert_eq!(world.node("west", "west-1").state(), "quarantined");
}

#[test]
fn a_node_back_from_failure_is_released_first() {
    let mut world = federation([0, 0, 1], ["", "", HAND_OVER]);
    world.demand(&[("west/w", 1)]);
    for up in [false, true] {
        world.command("west", Command::SetNodeUp { node: "west-1".into(), up });
        world.run(1.0);
    }
    assert_eq!(world.runs(), ["assign west-1 west", "release west-1 west", "assign west-1 west"]);
}

#[test]
fn a_hook_is_run_again_after_a_crash() {
    let mut world = federation([0, 0, 1], ["", "", HAND_OVER]);
    world.script(|_| (micros(10.0), done().1));
    world.demand(&[("west/w", 1)]);
    world.kill("west");
    world.start("west");
    world.run(21.0);
    assert_eq!(world.runs(), ["assign west-1 west"; 2]);
    assert!(world.node("west", "west-1").is_usable());
}

#[test]
fn no_more_hooks_run_at_once_than_allowed() {
    let mut world =
        federation([0, 0, 9], ["", "", &format!("{HAND_OVER}\ndaemon.parallel_hooks = 4")]);
    world.script(|_| (micros(10.0), done().1));
    world.demand(&[("west/w", 9)]);
    for expected in [4, 8, 9] {
        assert_eq!(world.hook_runs.len(), expected);
        world.run(10.0);
    }
}

#[test]
fn adoption_keeps_running_work_where_it_is() {
    let hooks = "hooks = { adopt = 'x', release = 'x', assign = 'x' }";
    let mut world = World::stopped(&three_sites([0, 5, 3], ["", "", hooks]));
    world.script(|run| match (run.hook, &*run.node) {
        (Hook::Adopt, "west-2") => (micros(5.0), HookOutcome::Done("west/w\n".into())),
        (Hook::Adopt, "west-3") => (1, HookOutcome::Done("payroll".into())),
        _ => done(),
    });
    world.start_all();
    world.demand(&[("north/w", 0), ("west/w", 1)]);
    world.run(10.0);
    let states = ["west-1", "west-2", "west-3"].map(|node| world.node("west", node).state());
    assert_eq!(states, ["idle", "held", "quarantined"]);
    assert_eq!((world.runs().len(), world.count("lend")), (3, 0));
}

#[test]
fn a_failed_attach_returns_the_node_and_does_not_spin() {
    let mut world = federation([0, 0, 1], ["hooks = { attach = 'x', detach = 'x' }", "", ""]);
    world.script(|_| (1, HookOutcome::Failed("no".into())));
    world.demand(&[("east/w", 1)]);
    world.run(60.0);
    assert_eq!((world.count("lend"), world.node("west", "west-1").state()), (1, "idle"));
    assert_eq!(world.why("east/w").last().unwrap(), "west: attach");
}

#[test]
fn an_observing_site_decides_but_runs_no_hook_and_lends_to_no_real_one() {
    let mut world = World::stopped(&three_sites([0, 0, 3], ["", "", CHECKED]));
    ["north", "west"].iter().for_each(|site| world.set_observe_only(site, true));
    world.start_all();
    world.demand(&[("west/w", 1), ("east/w", 1), ("north/w", 1)]);
    world.run(200.0);
    assert_eq!(["east/w", "north/w", "west/w"].map(|w| world.holding(w)), [(0, 0), (0, 1), (1, 0)]);
    assert!(world.hook_runs.is_empty());

    world.kill("west");
    world.set_observe_only("west", false);
    world.start("west");
    world.run(2.0);
    assert_eq!(
        (world.ledger("west").workload("w").unwrap().report.nodes, world.hook_runs.len()),
        (None, 0)
    );
    world.demand(&[("west/w", 1)]);
    world.run(5.0);
    assert_eq!((world.usable("east").len(), world.holding("north/w")), (1, (0, 0)));
    assert_eq!(world.runs().iter().filter(|run| run.starts_with("assign")).count(), 2);
}

#[test]
fn a_workload_that_gets_its_quarantined_node_back_is_not_drained_off_it() {
    let mut world = federation([0, 0, 2], ["", "", &format!("{CHECKED}\nlendable = []")]);
    world.demand(&[("west/w", 2)]);
    world.script(
        |run| if &*run.node == "west-1" && run.hook == Hook::Check { failed() } else { done() },
    );
    world.run(181.0);
    assert_eq!(world.states("west"), ["quarantined", "held"]);
    // It passes only when it is told of the holder that the node is still set up for.
    world.script(|run| if run.user.is_some() { done() } else { (1, HookOutcome::Drifted) });
    world.run(60.0);
    assert_eq!((world.count("release"), world.usable_at_home("west/w").len()), (0, 2));
}

#[test]
fn a_node_that_one_workload_calls_busy_is_released_before_another_gets_it() {
    let two = format!("{HAND_OVER}\nworkload = [{{ name = 'w' }}, {{ name = 'other' }}]");
    let mut world = federation([0, 0, 1], ["", "", &two]);
    world.report("west/w", 0, &["west-1"]);
    world.demand(&[("west/other", 1)]);
    world.run(1.0);
    assert_eq!(world.runs(), ["release west-1 -", "assign west-1 west"]);
}

#[test]
fn a_node_that_leaves_the_file_unreleased_is_not_forgotten() {
    let mut world = federation([0, 0, 1], ["", "", HAND_OVER]);
    world.demand(&[("east/w", 1), ("west/w", 1)]);
    world.run(1.0);
    world.command("west", Command::SetNodeUp { node: "west-1".into(), up: false });
    for nodes in [0, 1] {
        world.reload("west", &three_sites([0, 0, nodes], ["", "", HAND_OVER]));
    }
    world.command("west", Command::SetNodeUp { node: "west-1".into(), up: true });
    world.run(1.0);
    assert_eq!(world.runs(), ["assign west-1 east", "release west-1 east", "assign west-1 west"]);
}

#[test]
fn every_node_gets_its_check_even_if_a_round_outlasts_the_interval() {
    let mut world =
        federation([0, 0, 9], ["", "", &format!("{CHECKED}\ndaemon.parallel_hooks = 1")]);
    world.script(|_| (micros(40.0), done().1));
    world.run(500.0);
    assert!(world.hook_runs.iter().any(|(_, run)| &*run.node == "west-9"));
}

#[test]
fn an_old_leases_detach_never_follows_a_new_leases_attach() {
    let mut world = federation([0, 0, 1], ["hooks = { attach = 'x', detach = 'x' }", "", ""]);
    world.script(|run| if run.token == 1 { (micros(200.0), done().1) } else { done() });
    world.demand(&[("east/w", 1)]);
    world.run(20.0);
    world.cut("east", "west");
    world.run(100.0);
    world.heal();
    world.run(400.0);
    let order: Vec<_> = world.hook_runs.iter().map(|(_, run)| (run.hook, run.token)).collect();
    assert_eq!(order, [(Hook::Attach, 1), (Hook::Detach, 1), (Hook::Attach, 2)]);
}

const BOOTED: &str = "hooks = { create = 'x', assign = 'x', release = 'x', destroy = 'x' }";

/// West alone, with a workload for each of these pools.
fn pools(pools: &[(&str, &str)]) -> String {
    let mut text = format!("[[site]]\nname = 'west'\n{BOOTED}\n");
    for (name, nodes) in pools {
        text += &format!("[[site.pool]]\nname = '{name}'\n{nodes}\n");
        text += &format!("[[site.workload]]\nname = '{name}'\npool = '{name}'\n");
    }
    text
}

#[test]
fn a_pool_that_leaves_the_file_is_destroyed_only_if_it_was_elastic() {
    let (fixed, cloud) = (("fixed", "nodes = 1"), ("cloud", "elastic.max = 1"));
    for (kept, gone, destroyed) in [(fixed, cloud, 1), (cloud, fixed, 0)] {
        let mut world = World::new(&pools(&[kept, gone]));
        world.script(|_| done());
        world.demand(&[(&format!("west/{}", gone.0), 1)]);
        world.run(1.0);
        world.reload("west", &pools(&[kept]));
        world.run(1.0);
        let destroys = world.runs().iter().filter(|run| run.starts_with("destroy")).count();
        assert_eq!((destroys, world.ledger("west").nodes().count()), (destroyed, 1), "{gone:?}");
    }
}

#[test]
fn after_observing_no_elastic_node_is_taken_to_exist() {
    let mut world = World::stopped(&pools(&[("cloud", "elastic.max = 2")]));
    world.set_observe_only("west", true);
    world.start_all();
    world.kill("west");
    world.set_observe_only("west", false);
    world.script(|_| done());
    world.start("west");
    world.demand(&[("west/cloud", 1)]);
    world.run(1.0);
    let hooks: Vec<Hook> = world.hook_runs.iter().map(|(_, run)| run.hook).collect();
    assert_eq!(hooks, [Hook::Create, Hook::Assign]);
}
