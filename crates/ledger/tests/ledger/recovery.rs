//! An owner whose records are lost learns what is out, or fences it, before it hands anything over.
//!
//! `World::run` fails if a node ever has two users.

use sublet_ledger::{Answer, Call, Command, Event, Hook, HookOutcome};

use crate::world::World;
use crate::{federation, three_sites};

const NO_RELEASE: &str = "hooks.notice = 20";
const RELEASE: &str = "hooks = { release = 'x', assign = 'x', notice = 20 }";

#[derive(Debug, Clone, Copy)]
enum Loss {
    Unnoticed,
    Known,
    Restored,
}

const LOSSES: [Loss; 3] = [Loss::Unnoticed, Loss::Known, Loss::Restored];

/// East has had some of west's nodes for 20 s of a term, when west comes back without a record of it.
fn after_loss(loss: Loss, nodes: u32, west: &str, meanwhile: impl FnOnce(&mut World)) -> World {
    let mut world = federation([0, 0, nodes + 1], ["", "", west]);
    let backup = world.back_up("west");
    world.demand(&[("east/w", nodes)]);
    world.run(20.0);
    assert_eq!(world.usable("east").len(), nodes as usize);
    match loss {
        Loss::Restored => world.restore("west", backup),
        _ => world.lose_data("west", matches!(loss, Loss::Known)),
    }
    meanwhile(&mut world);
    world.start_all();
    world.demand(&[("west/w", nodes + 1)]);
    world
}

#[test]
fn a_guest_that_answers_is_recalled_and_tokens_keep_rising() {
    for (loss, west) in LOSSES.into_iter().flat_map(|loss| [(loss, NO_RELEASE), (loss, RELEASE)]) {
        let mut world = after_loss(loss, 1, west, |_| ());
        world.run(6.0);
        assert_eq!(
            (world.usable_at_home("west/w").len(), world.holding("east/w")),
            (2, (0, 0)),
            "{loss:?}"
        );
        assert!(world.ledger("west").nodes().all(|node| node.token > 1 << 32), "{loss:?}");
        let release = world
            .hook_runs
            .iter()
            .find(|(_, run)| run.hook == Hook::Release && &*run.node == "west-1");
        let user = release
            .and_then(|(_, run)| run.user.as_ref())
            .map(|user| (&*user.site, user.token > 1 << 32));
        assert_eq!(user, (west == RELEASE).then_some(("east", true)), "{loss:?}");
    }
}

#[test]
fn a_guests_call_is_no_answer_to_the_roll_call() {
    let mut world = World::new(
        "site = [{ name = 'east', nodes = 0, workload = [{ name = 'w' }] }, { name = 'west', nodes = 1, workload = [{ name = 'w' }] }]",
    );
    world.demand(&[("west/w", 0), ("east/w", 1)]);
    world.run(20.0);
    world.lose_data("west", false);
    world.cut("east", "west");
    world.start("west");
    world.submit(
        "west",
        Event::Called { peer: "east".into(), call: Call::Return(Vec::new()), age: 0 },
    );
    world.demand(&[("west/w", 1)]);
    world.run(2.5);
    world.heal();
    world.run(10.0);
    assert_eq!((world.usable_at_home("west/w").len(), world.holding("east/w")), (1, (0, 0)));
}

#[test]
fn a_guests_claim_outweighs_what_the_adopt_hook_printed() {
    let hooks = "hooks = { adopt = 'x', release = 'x', assign = 'x' }";
    let mut world = after_loss(Loss::Known, 1, hooks, |world| {
        world.script(|run| {
            (1, HookOutcome::Done(if run.hook == Hook::Adopt { "w" } else { "" }.into()))
        });
    });
    world.run(10.0);
    assert_eq!(
        (world.runs().contains(&"release west-1 east".into()), world.holding("east/w")),
        (true, (0, 0))
    );
}

#[test]
fn more_claims_than_fit_one_answer_are_all_heard() {
    let mut world = after_loss(Loss::Unnoticed, 1200, NO_RELEASE, |_| ());
    world.run(6.0);
    assert_eq!((world.usable_at_home("west/w").len(), world.holding("east/w")), (1201, (0, 0)));
}

#[test]
fn a_silent_guest_is_waited_out_even_across_a_restart() {
    for loss in LOSSES {
        let mut world = after_loss(loss, 1, NO_RELEASE, |world| world.cut("east", "west"));
        world.run(50.0);
        world.kill("west");
        world.start("west");
        world.run(86.0);
        let awaited: Vec<_> = world.ledger("west").awaited_peers().map(|peer| &**peer).collect();
        assert_eq!((awaited, world.usable_at_home("west/w").len()), (vec!["east"], 0), "{loss:?}");
        world.run(3.0);
        assert_eq!(world.usable_at_home("west/w").len(), 2, "{loss:?}");
    }
}

#[test]
fn or_shut_out_by_the_release_hook_and_then_disturbs_nobody() {
    for loss in [Loss::Known, Loss::Restored] {
        let mut world = after_loss(loss, 1, RELEASE, |world| world.cut("east", "west"));
        world.run(4.0);
        assert_eq!((world.usable_at_home("west/w").len(), world.count("release")), (2, 2));
        world.heal();
        world.run(200.0);
        assert_eq!((world.holding("east/w"), world.count("release")), ((0, 0), 2));
    }
}

#[test]
fn a_guest_of_the_first_release_cannot_say_so_it_is_waited_out_after_a_known_loss() {
    let mut world = after_loss(Loss::Restored, 1, NO_RELEASE, |world| {
        let is_claim =
            |event: &Event| matches!(event, Event::Answered { answer: Answer::Rolled(_), .. });
        world.interference =
            Some(Box::new(move |from, _, event| (from != "east" || !is_claim(event)).then_some(0)));
    });
    let sent = world.clock(2);
    world.submit(
        "west",
        Event::Answered { peer: "east".into(), sent, answer: Answer::Rolled(None), age: 0 },
    );
    world.run(130.0);
    assert_eq!(world.usable_at_home("west/w").len(), 0);
    world.run(10.0);
    assert_eq!(world.usable_at_home("west/w").len(), 2);
}

#[test]
fn an_elastic_node_of_a_backup_is_made_afresh_since_it_may_be_gone() {
    let mut world = World::new(
        "[[site]]\nname = 'cloud'\nelastic.max = 1\nworkload = [{ name = 'w' }]
        hooks = { create = 'x', assign = 'x', release = 'x', destroy = 'x' }",
    );
    world.demand(&[("cloud/w", 1)]);
    let backup = world.back_up("cloud");
    world.demand(&[("cloud/w", 0)]);
    world.restore("cloud", backup);
    world.hook_runs.clear();
    world.script(|_| (1000, HookOutcome::Done(String::new())));
    world.start("cloud");
    world.demand(&[("cloud/w", 1)]);
    world.run(1.0);
    let hooks: Vec<_> = world.hook_runs.iter().map(|(_, run)| run.hook.name()).collect();
    assert_eq!(hooks, ["release", "destroy", "create", "assign"]);
}

#[test]
fn a_new_site_waits_for_a_listed_peer_until_its_operator_forgets_it() {
    let mut world = World::stopped(&three_sites([0, 0, 1], [""; 3]));
    ["east", "west"].iter().for_each(|site| world.start(site));
    world.introduce("west");
    world.demand(&[("west/w", 0), ("east/w", 1)]);
    world.run(20.0);
    assert_eq!(world.why("east/w").pop().unwrap(), "west: recovering");
    world.command("west", Command::Forget { peer: "north".into() });
    world.run(13.0);
    assert_eq!((world.usable("east").len(), world.ledger("west").site().token), (1, 1));
}
