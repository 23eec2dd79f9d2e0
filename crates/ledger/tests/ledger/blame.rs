//! A cause that many nodes share takes out only a few, and never the site's own work.

use sublet_ledger::{Command, Hook, HookOutcome, HookRun};

use crate::federation;
use crate::world::{World, done, failed, nodes};

const CHECKED: &str = "hooks = { release = 'x', assign = 'x', check = 'x', check_every = 60 }";

fn fail_when(world: &mut World, fails: impl Fn(&HookRun) -> bool + 'static) {
    world.script(move |run| if fails(run) { failed() } else { done() });
}

fn is_for(run: &HookRun, site: &str) -> bool {
    run.user.as_ref().is_some_and(|user| *user.site == *site)
}

/// As `hook`, or `hook site/workload`.
fn outages(world: &World) -> Vec<String> {
    let whom = |(site, name): &(_, _)| format!(" {site}/{name}");
    let causes = world.ledger("west").outages().map(|(cause, _)| cause);
    causes
        .map(|cause| {
            cause.hook.name().to_owned() + &cause.workload.as_ref().map(whom).unwrap_or_default()
        })
        .collect()
}

fn quarantined(world: &World) -> usize {
    world.states("west").into_iter().filter(|state| *state == "quarantined").count()
}

#[test]
fn a_check_that_fails_everywhere_drains_none_of_the_sites_own_work() {
    for own in 1..=5 {
        let mut world = federation([5, 0, own], ["", "", CHECKED]);
        world.demand(&[("west/w", own)]);
        fail_when(&mut world, |run| run.hook == Hook::Check);
        world.run(1000.0);
        assert_eq!(
            (world.usable_at_home("west/w").len(), world.count("release")),
            (own as usize, 0)
        );
        assert_eq!(
            &**world.node("west", "west-1").fault().unwrap(),
            "the check hook exited with 1"
        );
        assert_eq!(outages(&world).len(), usize::from(own >= 3));
        world.script(|_| done());
        world.run(60.0);
        assert!(world.ledger("west").nodes().all(|node| node.fault().is_none()));
        assert_eq!((outages(&world).len(), world.runs().len()), (0, own as usize));
    }
}

#[test]
fn it_stops_lending_but_takes_out_only_two_idle_or_lent_nodes() {
    let mut world = federation([0, 0, 8], ["", "", CHECKED]);
    world.demand(&[("east/w", 4)]);
    fail_when(&mut world, |run| run.hook == Hook::Check);
    world.run(500.0);
    assert_eq!((quarantined(&world), outages(&world)), (2, vec!["check".to_owned()]));
    assert_eq!(
        (world.usable("east").len(), world.why("east/w").pop().unwrap()),
        (2, "west: check".into())
    );
    world.demand(&[("west/w", 4)]);
    world.run(1.0);
    assert_eq!(world.usable_at_home("west/w").len(), 4);
}

#[test]
fn taking_a_broken_check_out_of_the_file_ends_its_outage() {
    let mut world = federation([0, 0, 6], ["", "", CHECKED]);
    fail_when(&mut world, |run| run.hook == Hook::Check);
    world.run(61.0);
    world.reload(
        "west",
        &crate::three_sites([0, 0, 6], ["", "", "hooks = { release = 'x', assign = 'x' }"]),
    );
    world.demand(&[("east/w", 6)]);
    world.run(1.0);
    assert_eq!((world.usable("east").len(), quarantined(&world)), (4, 2));
}

#[test]
fn dead_nodes_are_all_found_while_the_check_works_on_others() {
    let mut world = federation([0, 0, 8], ["", "", CHECKED]);
    world.demand(&[("west/w", 3)]);
    fail_when(&mut world, |run| run.hook == Hook::Check && *run.node <= *"west-5");
    world.run(400.0);
    assert_eq!(
        (quarantined(&world), world.usable_at_home("west/w")),
        (5, vec!["west-6", "west-7", "west-8"])
    );
}

#[test]
fn a_node_that_is_reported_busy_keeps_its_work_even_when_it_is_to_blame() {
    let mut world = federation([0, 0, 2], ["", "", CHECKED]);
    world.report("west/w", 1, &["west-1"]);
    fail_when(&mut world, |run| run.hook == Hook::Check && &*run.node == "west-1");
    world.run(1000.0);
    assert_eq!(world.usable_at_home("west/w"), ["west-1"]);
    world.demand(&[("west/w", 1)]);
    world.run(60.0);
    assert_eq!(world.states("west"), ["quarantined", "held"]);
}

#[test]
fn a_repair_that_fails_everywhere_leaves_the_work_running() {
    let mut world = federation([0, 0, 4], ["", "", CHECKED]);
    world.demand(&[("west/w", 4)]);
    world.run(1.0);
    world.script(|run| if run.hook == Hook::Check { (1, HookOutcome::Drifted) } else { failed() });
    world.run(1000.0);
    assert_eq!((world.usable_at_home("west/w").len(), world.count("release")), (4, 0));
}

#[test]
fn a_hook_that_fails_for_one_guest_bars_that_guest_alone() {
    for (pool, asked) in [(1, 1), (2, 1), (6, 1), (6, 6)] {
        let mut world = federation([0, 0, pool], ["", "", CHECKED]);
        fail_when(&mut world, |run| run.hook == Hook::Assign && is_for(run, "east"));
        world.demand(&[("east/w", asked)]);
        world.run(3000.0);
        assert_eq!((quarantined(&world), outages(&world)), (0, vec!["assign east/w".to_owned()]));
        assert!(world.count("lend") < 25 * asked as usize, "its tries grow rare");
        world.demand(&[("north/w", pool)]);
        world.run(1.0);
        assert_eq!(world.usable("north").len(), pool as usize);

        world.script(|_| done());
        world.demand(&[("north/w", 0)]);
        world.run(301.0);
        assert_eq!((world.usable("east").len(), outages(&world).len()), (asked as usize, 0));
    }
}

#[test]
fn any_hook_that_fails_on_every_node_is_tried_again_until_it_works() {
    for broken in [Hook::Assign, Hook::Release] {
        let mut world = federation([0, 0, 6], ["", "", CHECKED]);
        fail_when(&mut world, move |run| run.hook == broken);
        for nodes in [6, 0] {
            world.demand(&[("west/w", nodes)]);
            world.run(100.0);
        }
        assert_eq!((quarantined(&world), outages(&world).len()), (0, 1), "{broken:?}");
        world.script(|_| done());
        world.demand(&[("west/w", 6)]);
        world.run(301.0);
        assert_eq!(world.usable_at_home("west/w").len(), 6, "{broken:?}");
    }
}

#[test]
fn a_workload_gets_past_several_bad_nodes_to_a_good_one() {
    let mut world = federation([0, 0, 5], ["", "", "hooks = { release = 'x', assign = 'x' }"]);
    fail_when(&mut world, |run| run.hook == Hook::Assign && &*run.node != "west-5");
    world.demand(&[("west/w", 1)]);
    world.run(60.0);
    assert_eq!(world.usable_at_home("west/w"), ["west-5"]);
}

#[test]
fn an_outage_is_over_when_an_operator_says_so_or_after_an_hour_with_no_failure() {
    for resumes in [true, false] {
        let mut world = federation([0, 0, 3], ["", "", CHECKED]);
        fail_when(&mut world, |run| run.hook == Hook::Assign);
        world.demand(&[("east/w", 2)]);
        world.run(1.0);
        world.demand(&[("east/w", 0)]);
        assert_eq!(outages(&world).len(), 1);
        match resumes {
            true => world.command("west", Command::Resume(nodes(&["west-1"]))),
            false => world.run(3610.0),
        }
        assert_eq!(outages(&world).len(), 0);
    }
}
