//! A guest gets the notice that it was promised, however its lease ends.

use sublet_ledger::{Command, Hook, HookOutcome, Target, micros};

use crate::federation;
use crate::world::{World, done};

/// East, whose work never ends by itself, has had west's node since time 0.
fn guest(asked: u32, offered: u32) -> World {
    let east = format!("hooks = {{ attach = 'x', detach = 'x', notice = {asked} }}");
    let mut world = federation([0, 0, 1], [&east, "", &format!("hooks.notice = {offered}")]);
    world.script(|run| if run.notice > 0 { (1, HookOutcome::Draining) } else { done() });
    world.demand(&[("east/w", 1)]);
    world.run(95.0);
    world
}

fn first_notice(world: &World) -> u64 {
    world.hook_runs.iter().find(|(_, run)| run.hook == Hook::Detach).unwrap().1.notice
}

#[test]
fn however_the_lease_ends() {
    type End = fn(&mut World);
    let ends: [(&str, End); 4] = [
        ("declined", |world| world.demand(&[("west/w", 1)])),
        ("recalled", |world| world.command("west", Command::Drain(Target::Site, String::new()))),
        ("cut off", |world| world.cut("east", "west")),
        ("declined after both restart", |world| {
            ["east", "west"].iter().for_each(|site| world.kill(site));
            world.start_all();
            world.demand(&[("west/w", 1)]);
        }),
    ];
    for (how, end) in ends {
        let mut world = guest(300, 300);
        end(&mut world);
        world.run(299.0);
        assert_eq!((first_notice(&world), world.lent("west").len()), (micros(300.0), 1), "{how}");
        world.run(23.0);
        assert!(world.lent("west").iter().all(|lease| lease.token > 1), "{how}");
    }
}

#[test]
fn the_promise_is_the_shorter_of_the_two_sites_notices_and_both_can_see_it() {
    for (asked, offered) in [(60, 300), (300, 60)] {
        let world = guest(asked, offered);
        let (east, lent) = (world.ledger("east"), world.lent("west").remove(0));
        let borrowed = east.borrowed().next().unwrap();
        assert_eq!([lent.notice, borrowed.notice], [micros(60.0); 2]);
        assert_eq!((east.must_leave_by(borrowed), lent.expires), (micros(168.0), micros(176.32)));
    }
}

#[test]
fn a_guest_with_nothing_to_drain_asks_for_none() {
    let mut world = federation([0, 0, 1], [""; 3]);
    world.demand(&[("east/w", 1)]);
    assert_eq!(world.lent("west")[0].notice, 0);
}

#[test]
fn a_recalled_guest_gets_no_more_than_the_promise() {
    let mut world = guest(300, 2);
    world.command("west", Command::Drain(Target::Site, String::new()));
    world.run(1.0);
    assert_eq!((first_notice(&world), world.lent("west").len()), (micros(2.0), 1));
    world.run(2.0);
    assert!(world.lent("west").is_empty());
}
