//! What operators do to a running site.

use sublet_ledger::{Command, Event, Hook, Rejection};

use crate::world::World;
use crate::{federation, three_sites};

const PLAIN: [&str; 3] = [""; 3];

fn states(world: &World, site: &str) -> Vec<&'static str> {
    world.ledger(site).nodes().map(|node| node.state()).collect()
}

#[test]
fn the_empty_node_is_given_up_and_not_the_busy_one() {
    let mut world = federation([2, 0, 2], PLAIN);
    world.demand(&[("east/w", 4)]);
    world.report("east/w", 2, &["east-2", "west/west-2"]);
    world.run(13.0);
    assert_eq!(states(&world, "east"), ["idle", "held"]);
    assert_eq!(world.usable("east"), ["west-2"]);
}

#[test]
fn a_first_report_gets_the_nodes_that_it_calls_busy() {
    let mut world = federation([3, 0, 0], PLAIN);
    world.report("east/w", 1, &["east-2", "east-3"]);
    world.demand(&[("west/w", 3)]);
    let guests: Vec<bool> =
        world.ledger("east").nodes().map(|node| node.guest().is_some()).collect();
    assert_eq!(guests, [true, false, false]);
    assert_eq!(states(&world, "east"), ["held", "held", "idle"]);
}

#[test]
fn a_trial_lends_only_its_listed_nodes_and_home_takes_them_last() {
    let mut world = federation([0, 0, 4], ["", "", "lendable = ['west-1']"]);
    world.demand(&[("west/w", 1), ("east/w", 3)]);
    world.run(13.0);
    assert_eq!(world.usable("east"), ["west-1"]);
    assert_eq!(states(&world, "west"), ["held", "held", "idle", "idle"]);
}

#[test]
fn a_pool_lends_nothing_while_a_report_is_stale() {
    let mut world = federation([0, 0, 2], ["", "", "daemon.stale_after = 60"]);
    world.demand(&[("east/w", 1)]);
    world.run(61.0);
    world.demand(&[("east/w", 2)]);
    assert_eq!(world.why("east/w").last().unwrap(), "west: stale_after");
    world.demand(&[("west/w", 0)]);
    assert_eq!(world.holding("east/w"), (0, 2));
}

#[test]
fn an_owner_caps_the_priority_that_a_peer_claims() {
    let east = "workload = [{ name = 'w', priority = 1000 }]";
    let west = "daemon.priority_caps = { east = 0 }\npolicy.reclaim = true";
    let mut world = federation([0, 0, 1], [east, "", west]);
    world.demand(&[("east/w", 1), ("west/w", 1)]);
    assert_eq!((world.count("lend"), world.holding("west/w")), (1, (1, 0)));
}

#[test]
fn a_site_cannot_touch_anothers_lease() {
    use sublet_ledger::Call;
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("east/w", 1)]);
    let before = world.node("west", "west-1").clone();
    for call in [Call::Return(vec![before.token]), Call::Renew(vec![before.token])] {
        let event = Event::Called { peer: "north".into(), call, age: 0 };
        world.step(2, event, crate::world::Origin::Nobody);
    }
    assert_eq!(*world.node("west", "west-1"), before);
}

#[test]
fn a_drained_node_is_replaced_and_comes_back_on_request() {
    let mut world = federation([0, 0, 2], PLAIN);
    world.demand(&[("east/w", 1)]);
    for (drained, expected) in [(true, ["drained", "held"]), (false, ["idle", "held"])] {
        world.command("west", Command::Drain { node: Some("west-1".into()), drained });
        world.run(1.0);
        assert_eq!(states(&world, "west"), expected);
    }
}

#[test]
fn a_drained_site_neither_lends_nor_borrows_but_keeps_its_own_work() {
    let gpu = "workload = [{ name = 'w' }, { name = 'g', pool = 'gpu' }]";
    let mut world = federation([2, 0, 0], [gpu, "pool = [{ name = 'gpu', nodes = 1 }]", ""]);
    world.demand(&[("east/w", 1), ("east/g", 1), ("west/w", 1)]);
    for (drained, borrowed) in [(true, 0), (false, 1)] {
        world.command("east", Command::Drain { node: None, drained });
        world.run(1.0);
        let holdings = ["east/w", "east/g", "west/w"].map(|workload| world.holding(workload));
        assert_eq!(holdings, [(1, 0), (0, borrowed), (0, borrowed)]);
    }
}

#[test]
fn forgetting_a_peer_still_waits_out_its_leases() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("east/w", 1)]);
    world.cut("east", "west");
    world.command("west", Command::Forget { peer: "east".into() });
    world.run(115.0);
    assert_eq!(
        (world.ledger("west").peers().count(), states(&world, "west")),
        (1, vec!["releasing"])
    );
    world.run(2.0);
    assert_eq!(states(&world, "west"), ["idle"]);
}

#[test]
fn nodes_and_workloads_that_leave_the_file_are_released_first() {
    let hooks = "hooks.release = 'x'";
    let mut world = federation([0, 0, 2], ["", "", hooks]);
    world.demand(&[("west/w", 1), ("east/w", 1)]);
    world.reload("west", &three_sites([0, 0, 1], ["", "", &format!("{hooks}\nworkload = []")]));
    world.run(1.0);
    let released = world.hook_runs.iter().filter(|(_, run)| run.hook == Hook::Release);
    assert_eq!(released.map(|(_, run)| &*run.node).collect::<Vec<_>>(), ["west-1", "west-2"]);
    assert_eq!(
        (states(&world, "west"), world.usable("east")),
        (vec!["held"], vec!["west-1".to_owned()])
    );
    assert_eq!(world.ledger("west").site().config_version, 2);
}

#[test]
fn a_restore_raises_tokens_and_releases_every_node_before_reuse() {
    let mut world = federation([0, 0, 2], ["", "", "hooks = { release = 'x', assign = 'x' }"]);
    let backup = world.sites[2].disk.clone();
    world.demand(&[("east/w", 1)]);
    world.run(1.0);
    let issued = world.ledger("west").site().token;
    world.kill("west");
    world.restore("west", backup);
    world.start("west");
    world.demand(&[("west/w", 2)]);
    world.run(101.0);
    assert_eq!(world.count("release"), 2);
    assert!(world.ledger("west").nodes().all(|node| node.ready && node.token > issued));
    assert_eq!(world.holding("east/w"), (0, 0));
}

#[test]
fn both_sides_agree_on_what_was_lent_even_across_a_partition() {
    let mut world = federation([0, 0, 2], PLAIN);
    world.demand(&[("east/w", 2)]);
    world.run(30.0);
    world.demand(&[("east/w", 1)]);
    world.cut("east", "west");
    world.run(200.0);
    world.demand(&[("east/w", 0)]);
    world.heal();
    world.run(1.0);
    let [east, west] = ["east", "west"].map(|site| world.ledger(site).peer_accounts().remove(0));
    assert_eq!(east.borrowed_seconds, west.lent_seconds);
    assert!((west.lent_seconds - (30.0 + 116.2)).abs() < 1e-6, "{west:?}");
    assert!((east.counted_seconds - (30.0 + 108.0)).abs() < 1e-6, "{east:?}");
}

#[test]
fn a_command_for_something_unknown_suggests_the_right_name() {
    let mut ledger = federation([1, 0, 0], PLAIN).ledger("east").clone();
    let mut reject = |command| ledger.step(0, Event::Command(command)).reply.unwrap().unwrap_err();
    let unknown = reject(Command::SetNodeUp { node: "east1".into(), up: false });
    assert_eq!(unknown.to_string(), "this site has no node `east1`; did you mean `east-1`?");
    let absurd =
        reject(Command::SetDemand { workload: "w".into(), nodes: u32::MAX, busy: Vec::new() });
    assert_eq!(absurd, Rejection::TooMuchDemand(u32::MAX));
}
