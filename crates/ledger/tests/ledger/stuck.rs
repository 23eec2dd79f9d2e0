//! Nobody waits for a node that is stuck while another is to be had.

use sublet_ledger::{Hook, HookOutcome, micros};

use crate::federation;
use crate::world::{World, done};

const TWO: &str = "workload = [{ name = 'w' }, { name = 'urgent', priority = 2 }]";

/// West's urgent workload has taken west-2, which drains for an hour.
fn draining(spare_at_north: u32, policy: &str) -> World {
    let west = format!("{TWO}\nhooks = {{ release = 'x', assign = 'x' }}\n{policy}");
    let mut world = federation([0, spare_at_north, 2], ["", "", &west]);
    world.script(|run| match (run.hook, &*run.node) {
        (Hook::Release, "west-2") if run.notice > 0 => (1, HookOutcome::Draining),
        _ => done(),
    });
    world.demand(&[("north/w", spare_at_north), ("west/w", 2)]);
    world.run(1.0);
    world.demand(&[("west/urgent", 1)]);
    world.run(10.0);
    assert_eq!(world.usable_at_home("west/urgent"), [""; 0]);
    world
}

#[test]
fn a_workload_leaves_a_draining_node_for_one_that_falls_idle() {
    let mut world = draining(0, "");
    world.demand(&[("west/w", 0)]);
    world.run(1.0);
    assert_eq!(
        (world.usable_at_home("west/urgent"), world.states("west")),
        (vec!["west-1"], vec!["held", "releasing"])
    );
}

#[test]
fn so_it_does_when_the_release_hook_just_hangs() {
    let mut world = federation(
        [0, 0, 2],
        ["", "", &format!("{TWO}\nhooks = {{ release = 'x', assign = 'x' }}")],
    );
    world.script(|run| {
        if (run.hook, &*run.node) == (Hook::Release, "west-2") {
            (micros(200.0), done().1)
        } else {
            done()
        }
    });
    world.demand(&[("west/w", 2)]);
    world.run(1.0);
    world.demand(&[("west/urgent", 1), ("west/w", 0)]);
    world.run(2.0);
    assert_eq!(world.usable_at_home("west/urgent"), ["west-1"]);
}

#[test]
fn or_borrows_one_and_comes_home_only_when_the_drain_is_over() {
    let mut world = draining(1, "policy = { repatriate = true, borrow_threshold = 2 }");
    world.demand(&[("west/w", 1), ("north/w", 0)]);
    world.run(2.0);
    assert_eq!(world.count("lend"), 0, "it has yet to wait as long as a remote move takes");
    world.run(3000.0);
    assert_eq!(
        (world.holding("west/urgent"), world.usable("west").len(), world.count("lend")),
        ((0, 1), 1, 1)
    );
    world.run(700.0);
    assert_eq!(world.usable_at_home("west/urgent"), ["west-2"]);
}

#[test]
fn a_workload_leaves_a_dead_borrowers_node_for_one_that_falls_idle() {
    let mut world = federation([0, 0, 2], ["", "", &format!("{TWO}\npolicy.reclaim = true")]);
    world.demand(&[("west/urgent", 0), ("west/w", 1), ("east/w", 1)]);
    world.run(13.0);
    world.kill("east");
    world.demand(&[("west/urgent", 1), ("west/w", 0)]);
    world.run(4.0);
    assert_eq!(
        (world.usable_at_home("west/urgent"), world.states("west")),
        (vec!["west-1"], vec!["held", "releasing"])
    );
}

#[test]
fn a_workload_with_too_many_nodes_gives_up_the_stuck_one() {
    let mut world = federation([0, 0, 2], ["", "", &format!("{TWO}\npolicy.reclaim = true")]);
    world.demand(&[("west/urgent", 0), ("east/w", 1), ("west/urgent", 1)]);
    world.run(13.0);
    world.kill("east");
    world.demand(&[("west/urgent", 2)]);
    world.run(2.0);
    world.demand(&[("west/urgent", 1)]);
    assert_eq!(world.usable_at_home("west/urgent"), ["west-2"]);
}

#[test]
fn a_workload_does_not_wait_for_a_node_whose_owner_died_setting_it_up() {
    let mut world = federation([0, 1, 2], [""; 3]);
    world.demand(&[("east/w", 1)]);
    world.kill("west");
    world.run(13.0);
    assert_eq!(
        (world.usable("east"), world.holding("east/w")),
        (vec!["north-1".to_owned()], (0, 1))
    );
}
