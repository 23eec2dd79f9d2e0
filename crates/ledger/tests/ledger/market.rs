//! An owner that sells its nodes.

use sublet_ledger::Command;
use sublet_market::{Holding, Ticket};

use crate::federation;
use crate::world::World;

fn with_tickets_by_hand(keys: [&str; 3]) -> World {
    let mut world = federation([0, 0, 3], keys);
    world.kill_market();
    world
}

fn seller(keys: &str) -> World {
    let west = format!("policy.reserve_price = 1\n{keys}\n[market]");
    with_tickets_by_hand(["", "", &west])
}

fn sell_to_east(world: &mut World, nodes: u32) {
    let [buyer, workload, seller, pool] = ["east", "w", "west", "default"].map(String::from);
    let holding = Holding { buyer, workload, seller, pool };
    let tickets = vec![Ticket { holding, nodes, until: 1_000_000_000 }];
    ["west", "east"]
        .iter()
        .for_each(|site| world.command(site, Command::SetTickets(tickets.clone())));
    world.run(0.0);
}

#[test]
fn an_offer_says_whom_the_policy_would_give_fewer_nodes() {
    for (keys, expected) in [
        ("", vec![]),
        ("policy.lend_to = ['north']", vec![("east", None, 0)]),
        ("policy.lend_if = 'peer.lent < 2'", vec![("east", Some("w"), 2)]),
        ("policy.keep = 'site.idle >= 2'", vec![("east", Some("w"), 1)]),
    ] {
        let mut world = seller(keys);
        world.demand(&[("east/w", 3)]);
        let offers = world.ledger("west").position().offers;
        let limits = offers[0]
            .limits
            .iter()
            .map(|limit| (&*limit.buyer, limit.workload.as_deref(), limit.nodes));
        assert_eq!(limits.collect::<Vec<_>>(), expected, "{keys}");
    }
}

#[test]
fn a_sold_lease_outlasts_its_owners_need_but_not_its_rules() {
    for (keys, kept) in [("policy.renew = 'unless-needed'", 1), ("policy.max_imbalance = 0.01", 0)]
    {
        let mut world = seller(keys);
        sell_to_east(&mut world, 1);
        world.demand(&[("west/w", 3)]);
        world.run(150.0);
        assert_eq!(world.holding("east/w"), (0, kept), "{keys}");
    }
}

#[test]
fn a_sold_node_counts_once_as_on_offer_or_as_delivered() {
    let mut world = seller("costs.remote_move = 30");
    sell_to_east(&mut world, 2);
    for _ in 0..40 {
        let position = world.ledger("west").position();
        assert_eq!(position.offers[0].nodes + position.holdings.values().sum::<u32>(), 3);
        world.run(1.0);
    }
    assert_eq!(world.usable("east").len(), 2);
}

#[test]
fn a_rule_on_the_owners_totals_limits_the_offer_and_lets_a_rival_outbid_the_holder() {
    for keys in ["policy.lend_if = 'site.lent < 2'", "policy.keep = 'site.idle >= 1'"] {
        let mut world = seller(keys);
        assert_eq!(world.ledger("west").position().offers[0].nodes, 2, "{keys}");
        sell_to_east(&mut world, 2);
        world.demand(&[("north/w", 3)]);
        world.run(30.0);
        let offer = world.ledger("west").position().offers.remove(0);
        let rival =
            offer.limits.iter().find(|limit| limit.buyer == "north").map(|limit| limit.nodes);
        assert_eq!((offer.nodes, rival), (0, Some(2)), "{keys}");
    }
}

#[test]
fn a_buyer_neither_bids_for_nor_collects_more_than_its_policy_lets_it_borrow() {
    for (key, bids_for, sellers) in [
        ("max_borrow = 2", 2, vec!["north", "west"]),
        ("borrow_if = 'peer.name != \"west\"'", 3, vec!["north"]),
    ] {
        let mut world = with_tickets_by_hand([
            &format!("policy.{key}"),
            "",
            "policy.reserve_price = 1\n[market]",
        ]);
        world.demand(&[("east/w", 3)]);
        let shortage = world.ledger("east").position().shortages.remove(0);
        assert_eq!(
            (shortage.nodes, shortage.sellers.iter().map(String::as_str).collect()),
            (bids_for, sellers.clone())
        );
        sell_to_east(&mut world, 3);
        world.run(20.0);
        assert_eq!(world.count("lend"), if sellers.contains(&"west") { 2 } else { 0 }, "{key}");
    }
}

#[test]
fn a_buyer_that_reboots_does_not_tell_the_market_that_its_nodes_are_gone() {
    let mut world = seller("");
    sell_to_east(&mut world, 2);
    world.run(20.0);
    world.cut("east", "west");
    world.crash("east", 0, true);
    world.start("east");
    assert_eq!(world.ledger("east").position().holdings.into_values().collect::<Vec<_>>(), [2]);
}
