//! Ways in which lease brokers are known to go wrong, one by one.

use sublet_ledger::{Answer, Borrowed, BorrowedLease, Call, Event, micros};

use crate::world::World;
use crate::{federation, three_sites};

const PLAIN: [&str; 3] = [""; 3];
const RECLAIMS: &str = "policy.reclaim = true\nworkload = [{ name = 'w', priority = 2 }]";

fn is_grant(event: &Event) -> bool {
    matches!(event, Event::Answered { answer: Answer::Granted { .. }, .. })
}

/// West has the only nodes, and east uses this many of them.
fn east_borrows(nodes: u32, west: &str) -> World {
    let mut world = federation([0, 0, nodes], ["", "", west]);
    world.demand(&[("east/w", nodes)]);
    world.run(13.0);
    assert_eq!(world.usable("east").len(), nodes as usize);
    world
}

#[test]
fn under_constant_demand_transfers_stop() {
    let eager = "policy = { reclaim = true, repatriate = true, break_cycles = true }";
    let mut world = federation([2, 2, 2], [eager, RECLAIMS, eager]);
    world.demand(&[("east/w", 5), ("north/w", 3), ("west/w", 2)]);
    world.run(300.0);
    let moves = world.count("lend") + world.count("assign");
    world.run(10_000.0);
    assert_eq!(world.count("lend") + world.count("assign"), moves);
    assert_eq!(["east/w", "north/w", "west/w"].map(|w| world.holding(w)), [(2, 0); 3]);
}

#[test]
fn of_two_requests_for_the_last_node_one_wins() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.report("east/w", 1, &[]);
    world.report("north/w", 1, &[]);
    world.run(20.0);
    assert_eq!((world.count("ask"), world.count("lend"), world.count("refuse")), (2, 1, 1));
    assert_eq!([world.usable("east").len(), world.usable("north").len()], [1, 0]);
}

#[test]
fn a_freed_node_goes_to_the_waiting_guest_of_highest_rank() {
    let mut world = federation([0, 0, 1], ["", RECLAIMS, ""]);
    world.demand(&[("west/w", 1), ("east/w", 1), ("north/w", 1), ("west/w", 0)]);
    assert_eq!((world.holding("east/w"), world.holding("north/w")), ((0, 0), (0, 1)));
}

#[test]
fn a_node_comes_home_from_a_dead_borrower_though_its_owner_keeps_restarting() {
    for loses_power in [false, true] {
        let mut world = east_borrows(1, "");
        world.kill("east");
        for restart in 0..3 {
            assert_eq!(world.node("west", "west-1").state(), "held", "at restart {restart}");
            world.run(50.0);
            // Stands for the daemon's heartbeat, which records the clock.
            world.demand(&[("west/w", 1), ("west/w", 0)]);
            world.crash("west", 0, loses_power);
            world.start("west");
        }
        assert_eq!(world.node("west", "west-1").state(), "idle");
    }
}

#[test]
fn the_owner_waits_out_the_whole_grace_and_the_borrower_half() {
    let mut world = east_borrows(1, "");
    world.cut("east", "west");
    world.run(94.9);
    assert_eq!(world.usable("east"), ["west-1"]);
    world.run(0.2);
    assert!(world.usable("east").is_empty());
    world.run(7.9);
    assert_eq!(world.node("west", "west-1").state(), "held");
    world.run(0.3);
    assert_eq!(world.node("west", "west-1").state(), "idle");
}

#[test]
fn a_clock_step_of_an_hour_changes_no_lease() {
    for step in [-3_600_000_000, 3_600_000_000] {
        let mut world = east_borrows(1, "");
        let before = world.lent("west");
        for site in ["east", "west"] {
            world.step_wall_clock(site, step);
            world.kill(site);
            world.start(site);
        }
        world.run(50.0);
        assert_eq!((world.lent("west"), world.usable("east").len()), (before, 1));
        // Requests are numbered from the wall clock, and must still count as new.
        world.demand(&[("east/w", 0), ("east/w", 1)]);
        assert_eq!(world.holding("east/w"), (0, 1));
    }
}

#[test]
fn a_grant_that_arrives_after_its_term_is_not_used() {
    let mut world = federation([0, 0, 1], ["", "", "policy.lease = 1\ndaemon.grace = 2"]);
    world.interference = Some(Box::new(|_, _, event| match event {
        Event::Called { call: Call::Renew(_), .. } => None,
        _ => Some(if is_grant(event) { micros(1.5) } else { 0 }),
    }));
    world.demand(&[("east/w", 1)]);
    world.run(1.6);
    let lease = world.ledger("east").borrowed().next().unwrap();
    assert!(lease.suspended);
    assert!(!BorrowedLease { state: Borrowed::Ready, ..lease.clone() }.is_valid(world.now));
}

#[test]
fn a_grant_that_arrives_after_its_own_recall_is_not_used() {
    let mut world = federation([0, 0, 1], ["", "", RECLAIMS]);
    world.interference =
        Some(Box::new(|_, _, event| Some(if is_grant(event) { 500_000 } else { 0 })));
    world.demand(&[("east/w", 1), ("west/w", 1)]);
    assert_eq!((world.count("lend"), world.count("close")), (1, 1));
    world.run(20.0);
    assert_eq!((world.count("borrow"), world.holding("east/w")), (0, (0, 0)));
    assert!(world.node("west", "west-1").is_usable());
}

#[test]
fn a_grant_that_arrives_after_its_own_announcement_is_used_at_once() {
    let mut world =
        World::new(&format!("costs.remote_move = 0\n{}", three_sites([0, 0, 1], PLAIN)));
    world.demand(&[("west/w", 0)]);
    world.interference = Some(Box::new(|_, _, event| Some(if is_grant(event) { 1000 } else { 0 })));
    world.demand(&[("east/w", 1)]);
    assert!(world.usable("east").is_empty());
    world.run(0.001);
    assert_eq!(world.usable("east").len(), 1);
}

#[test]
fn a_grant_that_its_borrower_never_had_comes_back_long_before_its_term() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.interference = Some(Box::new(|_, _, event| (!is_grant(event)).then_some(0)));
    world.demand(&[("east/w", 1), ("east/w", 0)]);
    world.kill("east");
    world.start("east");
    world.run(13.0);
    assert_eq!((world.count("lend"), world.node("west", "west-1").state()), (1, "idle"));
}

#[test]
fn a_repeated_request_takes_no_second_node() {
    let mut world = federation([0, 0, 3], PLAIN);
    world.weather.repeat = 1.0;
    world.demand(&[("east/w", 1), ("east/w", 0)]);
    assert_eq!(world.count("lend"), 1);
}

#[test]
fn a_lost_offer_leaves_no_workload_short() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("west/w", 1), ("east/w", 1)]);
    world.interference = Some(Box::new(|from, _, _| (from != "west").then_some(0)));
    world.demand(&[("west/w", 0)]);
    assert_eq!(world.holding("east/w"), (0, 0));
    world.interference = None;
    world.run(1.0);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn an_offer_to_a_silent_site_passes_to_the_next() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("west/w", 1), ("east/w", 1), ("north/w", 1)]);
    world.pause("east", micros(1000.0));
    world.demand(&[("west/w", 0)]);
    assert_eq!(world.why("north/w"), ["north: idle", "east: idle", "west: rank"]);
    world.run(1.1);
    assert_eq!(world.holding("north/w"), (0, 1));
}

#[test]
fn a_restarted_lender_leaves_no_workload_short() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("west/w", 1), ("east/w", 1)]);
    world.kill("west");
    world.start("west");
    world.demand(&[("west/w", 0)]);
    world.run(1.0);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn a_late_joiner_leaves_no_workload_short() {
    let mut world = World::stopped(&three_sites([0, 0, 1], PLAIN));
    world.start("east");
    world.demand(&[("east/w", 1)]);
    world.run(500.0);
    world.start("west");
    world.introduce("west");
    world.start("north");
    world.run(1.0);
    assert_eq!(world.why("east/w"), ["east: idle", "west: unreported"]);
    world.demand(&[("west/w", 0)]);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn a_late_renewal_of_a_reassigned_node_is_refused_and_other_leases_stand() {
    let mut world = federation([0, 0, 2], PLAIN);
    world.demand(&[("east/w", 1)]);
    world.run(50.0);
    world.demand(&[("east/w", 2), ("north/w", 1)]);
    world.interference = Some(Box::new(|from, _, event| match event {
        Event::Called { call: Call::Renew(_), .. } if from == "east" => Some(micros(20.0)),
        Event::Called { call: Call::Return(_) | Call::Declare(_), .. } if from == "east" => None,
        _ => Some(0),
    }));
    world.run(67.0);
    let reassigned = world.lent("west").into_iter().find(|lease| &*lease.node == "west-1").unwrap();
    assert_eq!(&*reassigned.guest.site, "north");
    world.run(20.0);
    assert!(
        world.lent("west").iter().any(|lease| lease.token == reassigned.token && lease.is_held())
    );
    assert_eq!((world.usable("east"), world.count("renew")), (vec!["west-2".to_owned()], 0));
}

#[test]
fn healing_a_partition_touches_no_sites_own_work() {
    let mut world = federation([2, 2, 2], PLAIN);
    world.demand(&[("east/w", 4), ("north/w", 2)]);
    world.cut("east", "west");
    world.demand(&[("west/w", 2)]);
    world.run(300.0);
    let nodes = |world: &World| {
        ["east", "north", "west"].map(|s| world.ledger(s).nodes().cloned().collect::<Vec<_>>())
    };
    let before = nodes(&world);
    assert_eq!(world.holding("west/w"), (2, 0));
    world.heal();
    world.run(200.0);
    assert_eq!(nodes(&world), before);
}

#[test]
fn when_max_lend_is_lowered_the_excess_is_gone_within_one_term() {
    let mut world = east_borrows(4, "policy.renew = 'always'");
    world.reload(
        "west",
        &three_sites([0, 0, 4], ["", "", "policy = { renew = 'always', max_lend = 1 }"]),
    );
    world.run(100.0);
    assert_eq!((world.holding("east/w"), world.count("recall")), ((0, 1), 3));
}

#[test]
fn a_lease_is_not_renewed_once_lend_to_leaves_its_site_out() {
    let mut world = east_borrows(1, "");
    world.reload("west", &three_sites([0, 0, 1], ["", "", "policy.lend_to = ['north']"]));
    world.run(100.0);
    assert_eq!(world.why("east/w"), ["east: idle", "north: idle", "west: lend_to"]);
}

#[test]
fn terms_that_end_together_are_declined_only_as_far_as_needed() {
    let mut world = east_borrows(3, "");
    world.demand(&[("west/w", 1)]);
    world.run(100.0);
    assert_eq!((world.holding("west/w"), world.count("recall")), ((1, 0), 1));
}

#[test]
fn a_lender_that_is_unreachable_or_slow_does_not_hold_up_the_others() {
    let mut world = federation([0, 1, 5], PLAIN);
    world.kill("west");
    world.run(0.0);
    world.demand(&[("east/w", 1)]);
    assert_eq!(world.holding("east/w"), (0, 1));

    let mut world = federation([0, 1, 5], PLAIN);
    world.pause("west", micros(60.0));
    world.demand(&[("east/w", 1)]);
    world.run(1.0);
    assert_eq!(world.holding("east/w"), (0, 1));
    world.run(100.0);
    assert_eq!((world.usable("east"), world.unrest()), (vec!["north-1".to_owned()], None));
}

#[test]
fn after_a_reboot_a_borrower_suspends_use_until_its_owner_confirms() {
    let mut world = east_borrows(1, "");
    world.cut("east", "west");
    world.crash("east", 0, true);
    world.start("east");
    world.run(2.0);
    assert_eq!((world.holding("east/w"), world.usable("east").len()), ((0, 1), 0));
    world.heal();
    world.run(2.0);
    assert_eq!((world.usable("east").len(), world.count("lend")), (1, 1));
}

#[test]
fn an_owner_plans_at_once_but_moves_in_only_when_its_guest_has_stopped() {
    let mut world = federation([0, 1, 1], ["policy.borrow_from = ['west']", "", RECLAIMS]);
    world.demand(&[("east/w", 1)]);
    world.cut("east", "west");
    world.demand(&[("west/w", 2)]);
    world.run(100.0);
    assert_eq!(
        (world.holding("west/w"), world.node("west", "west-1").is_usable()),
        ((1, 1), false)
    );
    world.run(20.0);
    assert!(world.node("west", "west-1").is_usable());
}
