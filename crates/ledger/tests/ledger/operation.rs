//! What operators do to a running site.

use sublet_ledger::{Command, CommandError, Event, Hook, StepReport, Target};

use crate::world::nodes;
use crate::{federation, three_sites};

const PLAIN: [&str; 3] = [""; 3];

#[test]
fn the_empty_node_is_given_up_and_not_the_busy_one() {
    let mut world = federation([2, 0, 2], PLAIN);
    world.demand(&[("east/w", 4)]);
    world.report("east/w", 2, &["east-2", "west/west-2"]);
    world.run(13.0);
    assert_eq!(world.states("east"), ["idle", "held"]);
    assert_eq!(world.usable("east"), ["west-2"]);
}

#[test]
fn a_first_report_gets_the_nodes_that_it_calls_busy() {
    let mut world = federation([3, 0, 0], PLAIN);
    world.report("east/w", 1, &["east-2", "east-3"]);
    world.demand(&[("west/w", 3)]);
    let guests: Vec<bool> = world
        .ledger("east")
        .nodes()
        .map(|node| node.holder.as_ref().is_some_and(|holder| &*holder.site == "west"))
        .collect();
    assert_eq!(guests, [true, false, false]);
    assert_eq!(world.states("east"), ["held", "held", "idle"]);
}

#[test]
fn a_trial_lends_only_its_listed_nodes_and_home_takes_them_last() {
    let mut world = federation([0, 0, 4], ["", "", "lendable = ['west-1']"]);
    world.demand(&[("west/w", 1), ("east/w", 3)]);
    world.run(13.0);
    assert_eq!(world.usable("east"), ["west-1"]);
    assert_eq!(world.states("west"), ["held", "held", "idle", "idle"]);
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
fn demand_that_is_polled_goes_stale_unless_the_file_says_never() {
    let polled = "workload = [{ name = 'w', demand_command = ['true'] }]";
    let never = format!("{polled}\ndaemon.stale_after = 'none'");
    for (west, silence, borrowed) in
        [(polled, 299.0, 1), (polled, 301.0, 0), (&never, 301.0, 1), ("", 301.0, 1)]
    {
        let mut world = federation([0, 0, 2], ["", "", west]);
        world.run(silence);
        world.demand(&[("east/w", 1)]);
        assert_eq!(world.holding("east/w"), (0, borrowed), "{west} after {silence} s");
    }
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
fn a_borrower_learns_which_of_its_lenders_rules_keeps_it_out() {
    for (rule, text) in [("lend_if", "workload.held < 1"), ("keep", "site.lent < 2")] {
        let mut world = federation([0, 0, 3], ["", "", &format!("policy.{rule} = '{text}'")]);
        world.demand(&[("east/w", 2)]);
        assert_eq!(world.why("east/w").pop(), Some(format!("west: {rule}")));
    }
}

#[test]
fn a_guest_that_changes_its_priority_is_still_known_by_what_it_holds() {
    let west = "policy.lend_if = 'workload.held < 1'";
    let mut world = federation([0, 0, 3], ["", "", west]);
    world.demand(&[("east/w", 2)]);
    world.reload(
        "east",
        &three_sites([0, 0, 3], ["workload = [{ name = 'w', priority = 5 }]", "", west]),
    );
    world.run(1.0);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn a_site_cannot_touch_anothers_lease() {
    use sublet_ledger::Call;
    let mut world = federation([0, 0, 1], PLAIN);
    world.demand(&[("east/w", 1)]);
    let before = world.lent("west").remove(0);
    for call in [Call::Return(vec![before.token]), Call::Renew(vec![before.token])] {
        let event = Event::Called { peer: "north".into(), call, age: 0 };
        world.submit("west", event);
    }
    assert_eq!(world.lent("west"), [before]);
}

#[test]
fn a_drained_node_is_replaced_and_comes_back_on_request() {
    let mut world = federation([0, 0, 2], PLAIN);
    world.demand(&[("east/w", 1)]);
    let (drain, resume) =
        (Command::Drain(nodes(&["west-1"]), String::new()), Command::Resume(nodes(&["west-1"])));
    for (command, expected) in [(drain, ["drained", "held"]), (resume, ["idle", "held"])] {
        world.command("west", command);
        world.run(1.0);
        assert_eq!(world.states("west"), expected);
    }
}

#[test]
fn a_drained_site_neither_lends_nor_borrows_but_keeps_its_own_work() {
    let gpu = "workload = [{ name = 'w' }, { name = 'g', pool = 'gpu' }]";
    let mut world = federation([2, 0, 0], [gpu, "pool = [{ name = 'gpu', nodes = 1 }]", ""]);
    world.demand(&[("east/w", 1), ("east/g", 1), ("west/w", 1)]);
    for (command, borrowed) in
        [(Command::Drain(Target::Site, String::new()), 0), (Command::Resume(Target::Site), 1)]
    {
        world.command("east", command);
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
    assert_eq!((world.ledger("west").peers().len(), world.states("west")), (1, vec!["releasing"]));
    world.run(2.0);
    assert_eq!(world.states("west"), ["idle"]);
}

#[test]
fn a_forgotten_peer_comes_back_by_its_own_word_and_not_by_a_registrys() {
    let mut world = federation([0, 0, 1], PLAIN);
    world.kill("east");
    world.command("west", Command::Forget { peer: "east".into() });
    for _ in 0..2 {
        world.introduce("west");
        world.run(5.0);
        assert!(!world.ledger("west").peers().contains_key("east"));
        world.kill("west");
        world.start("west");
    }
    world.start("east");
    world.demand(&[("east/w", 1)]);
    world.run(1.0);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn two_live_sites_that_forget_each_other_meet_again() {
    let mut world = federation([0, 0, 1], PLAIN);
    for (site, peer) in [("east", "west"), ("west", "east")] {
        world.command(site, Command::Forget { peer: peer.into() });
    }
    world.demand(&[("east/w", 1)]);
    world.run(5.0);
    assert_eq!(world.holding("east/w"), (0, 0));
    world.introduce("west");
    world.run(5.0);
    assert_eq!(world.holding("east/w"), (0, 1));
}

#[test]
fn a_drain_changes_every_node_or_none_and_its_reason_outlasts_a_restart() {
    let mut world = federation([0, 0, 3], PLAIN);
    world.command("west", Command::Drain(nodes(&["west-1", "west-9"]), "typo".into()));
    assert_eq!(world.states("west"), ["idle"; 3]);
    world.command("west", Command::Drain(nodes(&["west-1", "west-3"]), "new disks".into()));
    world.command("west", Command::Resume(nodes(&["west-3", "west-9"])));
    world.run(0.0);
    world.kill("west");
    world.start("west");
    let reasons: Vec<_> =
        world.ledger("west").nodes().map(|node| node.drained.as_deref()).collect();
    assert_eq!(reasons, [Some("new disks"), None, Some("new disks")]);
}

#[test]
fn a_restart_keeps_a_quorums_sums_and_the_nodes_that_it_avoids() {
    let quorum = "workload = [{ name = 'w', quorum = { tasks = ['a'], compute = 1, node = { free = 0.5 } } }]";
    let moved_at = |restarts: bool| {
        let mut world = federation([0, 0, 3], ["", "", quorum]);
        world.demand(&[("west/w", 1)]);
        let placements = (1..=20).map(|step| {
            world.run(5.0);
            if restarts {
                world.kill("west");
                world.start("west");
            }
            let (compute, communicate) = ([("a".to_owned(), 10.0)].into(), Vec::new());
            let report = StepReport { step: Some(step), compute, communicate };
            world.command("west", Command::ReportStep { workload: "w".into(), report });
            world.ledger("west").workload("w").unwrap().mapping.clone()
        });
        placements.collect::<Vec<_>>()
    };
    let (steady, restarted) = (moved_at(false), moved_at(true));
    assert_eq!(steady[19].avoided().collect::<Vec<_>>(), ["west/west-2", "west/west-1"]);
    assert_eq!(steady, restarted);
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
        (world.states("west"), world.usable("east")),
        (vec!["held"], vec!["west-1".to_owned()])
    );
    assert_eq!(world.ledger("west").site().config_version, 2);
}

#[test]
fn a_restore_raises_tokens_and_releases_every_node_before_reuse() {
    let mut world = federation([0, 0, 2], ["", "", "hooks = { release = 'x', assign = 'x' }"]);
    let backup = world.back_up("west");
    world.demand(&[("east/w", 1)]);
    world.run(1.0);
    let issued = world.ledger("west").site().token;
    world.kill("west");
    world.restore("west", backup);
    world.start("west");
    world.demand(&[("west/w", 2)]);
    world.run(101.0);
    assert_eq!(world.count("release"), 2);
    assert!(world.ledger("west").nodes().all(|node| node.is_usable() && node.token > issued));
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
    let [east, west] =
        ["east", "west"].map(|site| world.ledger(site).peer_accounts().pop_first().unwrap().1);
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
    assert_eq!(absurd, CommandError::TooMuchDemand(u32::MAX));
}
