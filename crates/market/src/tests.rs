use std::collections::BTreeMap;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus as Generator;
use sublet_policy::Seed;
use sublet_scenario::Loader;

use crate::auction::{Auction, Choice, Method};
use crate::*;

/// With a `unit` that is not whole there is no table.
fn random_auction(rng: &mut Generator, unit: f64) -> Auction {
    let resources = rng.random_range(1..=3);
    let choice = |rng: &mut Generator| Choice {
        value: f64::from(rng.random_range(0..80)) / 8.0,
        units: (0..resources)
            .map(|resource| (resource, unit * f64::from(rng.random_range(0..5))))
            .collect(),
    };
    let bids = (0..rng.random_range(0..=5))
        .map(|_| (0..rng.random_range(0..=3)).map(|_| choice(rng)).collect())
        .collect();
    Auction {
        bids,
        capacity: (0..resources).map(|_| unit * f64::from(rng.random_range(0..9))).collect(),
    }
}

fn brute_force(bids: &[Vec<Choice>], room: &[f64]) -> f64 {
    let Some((bid, rest)) = bids.split_first() else { return 0.0 };
    let with = |choice: &Choice| {
        let left: Vec<f64> =
            choice.units.iter().map(|(resource, units)| room[*resource] - units).collect();
        if left.iter().all(|units| *units >= 0.0) {
            choice.value + brute_force(rest, &left)
        } else {
            0.0
        }
    };
    bid.iter().map(with).fold(brute_force(rest, room), f64::max)
}

#[test]
fn both_methods_equal_brute_force_and_a_search_cut_short_has_a_true_bound() {
    let mut methods = Vec::new();
    for seed in 0..2000 {
        let auction = random_auction(&mut Seed(seed).stream(), [1.0, 0.5][seed as usize % 2]);
        let (best, clearing, hasty) = (
            brute_force(&auction.bids, &auction.capacity),
            auction.clear(&|| true),
            auction.clear(&|| false),
        );
        assert_eq!((clearing.value, clearing.optimal), (best, true), "{auction:?}");
        assert!(hasty.value <= best && best <= hasty.bound + 1e-9, "{auction:?}");
        let won =
            || auction.bids.iter().zip(&clearing.won).filter_map(|(bid, won)| Some(&bid[(*won)?]));
        assert!(auction.capacity.iter().enumerate().all(|(resource, has)| {
            won().map(|choice| choice.units[resource].1).sum::<f64>() <= *has
        }));
        methods.push(clearing.method);
    }
    assert!(
        methods.contains(&Method::DynamicProgramme) && methods.contains(&Method::BranchAndBound)
    );
}

#[test]
fn a_table_that_would_be_huge_is_not_made() {
    let choice = Choice { value: 1.0, units: (0..40).map(|resource| (resource, 6e14)).collect() };
    let clearing =
        Auction { capacity: vec![1e15; 40], bids: vec![vec![choice]; 2] }.clear(&|| true);
    assert_eq!((clearing.value, clearing.method), (1.0, Method::BranchAndBound));
}

#[test]
fn under_vickrey_no_bidder_gains_by_lying() {
    for seed in 0..1500 {
        let rng = &mut Seed(seed).stream();
        let truth = random_auction(rng, 1.0);
        for bidder in 0..truth.bids.len() {
            let gain = |told: &Auction| {
                let clearing = told.clear(&|| true);
                clearing.won[bidder].map_or(0.0, |index| {
                    truth.bids[bidder][index].value
                        - told.vickrey(&clearing, &|| true).unwrap()[bidder]
                })
            };
            let mut lie = truth.clone();
            lie.bids[bidder]
                .iter_mut()
                .for_each(|choice| choice.value *= rng.random_range(0.0..2.0));
            assert!(gain(&lie) <= gain(&truth) + 1e-9 && gain(&truth) >= 0.0, "{truth:?}");
        }
    }
}

const SITES: [&str; 3] = ["a", "b", "c"];
const SECOND: Micros = 1_000_000;

fn exchange(keys: &str, records: impl IntoIterator<Item = Record>, now: Micros) -> Exchange {
    let text = format!(
        "market = {{ clear_every = 10, deliver_within = 20, allowance = 1000, {keys} }}\nsite = [{{ name = 'a', nodes = 1 }}]"
    );
    let mut exchange = Exchange::open(
        Loader::new().parse(&text, "test.toml").unwrap().market.unwrap(),
        records,
        now,
    );
    SITES.iter().for_each(|site| exchange.open_account(site));
    exchange
}

/// Each site offers 2 nodes at 1 credit a second, and says that it holds what `has` lets through.
fn report(exchange: &mut Exchange, short: u32, mut has: impl FnMut(&str, &Ticket) -> bool) {
    for site in SITES {
        let mut holdings = BTreeMap::new();
        exchange
            .tickets()
            .into_iter()
            .filter(|ticket| has(site, ticket))
            .for_each(|ticket| *holdings.entry(ticket.holding).or_default() += ticket.nodes);
        let sellers =
            SITES.iter().filter(|other| **other != site).map(|other| (*other).into()).collect();
        let shortages = vec![Shortage {
            workload: "w".into(),
            pool: "p".into(),
            nodes: short,
            surplus: 0,
            idle_at_home: 0,
            penalty: 3.0,
            sellers,
        }];
        let offers = vec![Offer {
            pool: "p".into(),
            nodes: 2,
            reserve_price: 3600.0,
            resells: true,
            limits: vec![],
        }];
        exchange.report(
            site,
            Position { offers, shortages, workloads: [("w".into(), "p".into())].into(), holdings },
        );
    }
}

fn order(account: &str, id: &str, value: f64, nodes: &[(&str, u32)]) -> Order {
    let bundles = vec![Bundle {
        value,
        nodes: nodes.iter().map(|(site, nodes)| (format!("{site}/p"), *nodes)).collect(),
    }];
    Order { account: account.into(), id: id.into(), workload: "w".into(), seconds: 100.0, bundles }
}

/// `a` wins a node of `b` and one of `c`, against a bid of `c` for both of `b`'s.
fn cleared(keys: &str) -> Exchange {
    let mut market = exchange(keys, [], 0);
    report(&mut market, 0, |_, _| true);
    market.place(order("a", "x", 600.0, &[("b", 1), ("c", 1)])).unwrap();
    market.place(order("c", "y", 300.0, &[("b", 2)])).unwrap();
    market.advance(10 * SECOND);
    market.clear(&|| true);
    market
}

fn balances(market: &Exchange) -> [(i64, i64); 3] {
    SITES.map(|site| (market.accounts[site].balance, market.accounts[site].held))
}

#[test]
fn each_mechanism_has_its_price_and_nobody_pays_before_all_the_nodes_have_come() {
    for (keys, price, share) in [
        ("mechanism = 'vickrey'", 300, 150),
        ("mechanism = 'pay-as-bid'", 600, 300),
        ("mechanism = 'commodity', price = 7200", 400, 200),
        ("mechanism = 'committee', price = 360", 20, 0),
    ] {
        let mut market = cleared(keys);
        report(&mut market, 0, |site, _| site != "c");
        assert_eq!(balances(&market), [(1000, price), (1000, 0), (1000, 0)], "{keys}");
        report(&mut market, 0, |_, _| true);
        assert_eq!(
            balances(&market),
            [(1000 - price, 0), (1000 + share, share), (1000 + share, share)],
            "{keys}"
        );
        market.advance(109 * SECOND);
        report(&mut market, 0, |_, _| true);
        market.advance(110 * SECOND);
        assert_eq!((balances(&market)[1], market.tickets()), ((1000 + share, 0), vec![]), "{keys}");
    }
}

#[test]
fn a_bundle_that_never_comes_whole_or_is_cut_short_is_paid_for_what_it_had() {
    let [mut none, mut half, mut cut] = [(); 3].map(|()| cleared("tax = 0"));
    report(&mut none, 0, |site, _| site == "b");
    none.advance(30 * SECOND);
    assert_eq!((balances(&none), none.tickets()), ([(1000, 0); 3], vec![]));
    // b's share is 150 for 100 s, and its node is held for 20 s.
    report(&mut half, 0, |_, ticket| ticket.holding.seller == "b");
    half.advance(30 * SECOND);
    assert_eq!((balances(&half), half.tickets()), ([(970, 0), (1030, 0), (1000, 0)], vec![]));
    assert_eq!(half.find("a", "x").unwrap().state, State::Refunded);
    report(&mut cut, 0, |_, _| true);
    cut.advance(30 * SECOND);
    report(&mut cut, 0, |_, ticket| ticket.holding.seller == "b");
    assert_eq!((balances(&cut), cut.tickets()), ([(940, 0), (1030, 0), (1030, 0)], vec![]));
}

#[test]
fn nodes_that_came_early_are_paid_for_if_the_bundle_is_then_cut_short() {
    let mut market = cleared("tax = 0");
    report(&mut market, 0, |_, ticket| ticket.holding.seller == "b");
    market.advance(28 * SECOND);
    report(&mut market, 0, |_, _| true);
    market.advance(30 * SECOND);
    report(&mut market, 0, |_, _| false);
    assert_eq!(balances(&market), [(967, 0), (1030, 0), (1003, 0)]);
}

/// `a` wins these bundles of `b`'s nodes for 5 s, at their values, and one node comes.
fn one_node_comes(bundles: &[u32]) -> Exchange {
    let mut market = exchange("mechanism = 'pay-as-bid'", [], 0);
    report(&mut market, 0, |_, _| true);
    position(&mut market, "b").offers[0].nodes = 9;
    for nodes in bundles {
        let order = order("a", &format!("n{nodes}"), 100.0 * f64::from(*nodes), &[("b", *nodes)]);
        market.place(Order { seconds: 5.0, ..order }).unwrap();
    }
    market.advance(10 * SECOND);
    market.clear(&|| true);
    let holdings = BTreeMap::from([(market.tickets().remove(0).holding, 1)]);
    market.report_all(
        ["a", "b"].map(|site| {
            (site.into(), Position { holdings: holdings.clone(), ..Position::default() })
        }),
    );
    market
}

#[test]
fn a_node_that_is_held_longer_than_its_bid_does_not_pay_for_those_that_never_came() {
    let mut market = one_node_comes(&[4]);
    market.advance(30 * SECOND);
    assert_eq!(market.find("a", "n4").unwrap().credits, 100);
}

#[test]
fn a_bid_that_is_not_whole_keeps_no_node_from_one_that_could_be() {
    let market = one_node_comes(&[4, 1]);
    let states = ["n4", "n1"].map(|id| market.find("a", id).unwrap().state);
    assert_eq!(states, [State::Won, State::Delivered]);
}

#[test]
fn a_node_that_may_have_been_lost_while_the_market_was_down_is_not_paid_for() {
    for (back_at, is_there, paid) in
        [(35, false, 60), (70, false, 60), (500, false, 60), (70, true, 300)]
    {
        let mut market = cleared("tax = 0");
        report(&mut market, 0, |_, _| true);
        market.advance(30 * SECOND);
        report(&mut market, 0, |_, _| true);
        market.clear(&|| true);
        let stored = market.take_writes().into_iter().filter_map(|(_, record)| record);
        let mut market = exchange("tax = 0", stored, back_at * SECOND);
        for seconds in back_at..back_at + 100 {
            market.advance(seconds * SECOND);
            report(&mut market, 0, |_, _| is_there);
        }
        let bid = market.find("a", "x").unwrap();
        assert_eq!((bid.credits, balances(&market)[0]), (paid, (1000 - paid, 0)), "{bid:?}");
        assert_eq!(bid.reason.contains("were free"), !is_there, "{bid:?}");
    }
}

#[test]
fn a_clearing_with_no_time_for_its_payment_rule_says_so() {
    for (mechanism, has_time, says) in
        [("vickrey", false, true), ("vickrey", true, false), ("pay-as-bid", false, false)]
    {
        let mut market = exchange(&format!("mechanism = '{mechanism}'"), [], 0);
        report(&mut market, 0, |_, _| true);
        market.place(order("a", "x", 600.0, &[("b", 1)])).unwrap();
        market.advance(10 * SECOND);
        market.clear(&|| has_time);
        assert_eq!(market.find("a", "x").unwrap().reason.contains("pays its bid"), says);
        assert_eq!(market.hurried_clearings, u64::from(says));
    }
}

#[test]
fn a_site_that_stays_short_keeps_its_nodes_from_one_bid_to_the_next() {
    let mut market = exchange("bid_duration = 30", [], 0);
    let held = |market: &Exchange| -> Vec<(String, u32)> {
        market.tickets().into_iter().map(|ticket| (ticket.holding.seller, ticket.nodes)).collect()
    };
    report(&mut market, 1, |_, _| true);
    market.advance(10 * SECOND);
    market.clear(&|| true);
    let first = held(&market);
    assert!(!first.is_empty());
    for seconds in 11..100 {
        report(&mut market, 0, |_, _| true);
        market.advance(seconds * SECOND);
        market.clear(&|| true);
        assert_eq!(held(&market), first, "after {seconds} s");
    }
}

#[test]
fn an_own_bid_ends_at_a_clearing_however_late_it_was_delivered_and_its_ticket_lasts_beyond() {
    let mut market = exchange("bid_duration = 25", [], 0);
    market.advance(9 * SECOND);
    report(&mut market, 1, |_, _| true);
    market.advance(11 * SECOND);
    market.clear(&|| true);
    assert_eq!(market.head.next_clearing, 20 * SECOND);
    market.advance(14 * SECOND);
    report(&mut market, 0, |_, _| true);
    let first = market.bids.values().next().unwrap().clone();
    assert_eq!((first.order.seconds, first.until), (30.0, 40 * SECOND));
    for (seconds, state) in [(21, State::Delivered), (31, State::Delivered), (41, State::Finished)]
    {
        market.advance(seconds * SECOND);
        assert_eq!(market.tickets()[0].until, 50 * SECOND);
        report(&mut market, 0, |_, _| true);
        market.clear(&|| true);
        assert_eq!(
            (market.bids[&first.number].state, market.bids[&first.number].credits),
            (state, first.credits)
        );
    }
}

#[test]
fn an_idle_node_that_replaces_a_bought_one_is_not_sold_meanwhile() {
    let mut market = exchange("bid_duration = 10", [], 0);
    let clear_at = |market: &mut Exchange, seconds, short: [u32; 3], idle: [u32; 3]| {
        report(market, 0, |_, _| true);
        for (index, site) in SITES.into_iter().enumerate() {
            let position = &mut market.positions.get_mut(site).unwrap().1;
            (position.shortages[0].nodes, position.shortages[0].idle_at_home) =
                (short[index], idle[index]);
            position.offers[0].nodes = idle[index];
        }
        market.advance(seconds * SECOND);
        market.clear(&|| true);
        market
            .tickets()
            .into_iter()
            .map(|ticket| ticket.holding.buyer + &ticket.holding.seller)
            .collect::<Vec<_>>()
    };
    assert_eq!(clear_at(&mut market, 10, [1, 0, 0], [0, 1, 0]), ["ab"]);
    assert_eq!(clear_at(&mut market, 20, [0, 0, 2], [1, 0, 0]), ["cb"]);
}

#[test]
fn a_lost_bid_says_why() {
    let mut market = cleared("tax = 0");
    report(&mut market, 0, |_, _| true);
    market.place(order("b", "many", 500.0, &[("a", 3)])).unwrap();
    market.place(order("b", "mean", 99.0, &[("a", 1)])).unwrap();
    market.advance(20 * SECOND);
    market.clear(&|| true);
    for (account, id, cause) in
        [("c", "y", "other bids"), ("b", "many", "too few"), ("b", "mean", "below")]
    {
        assert!(market.find(account, id).unwrap().reason.contains(cause), "{id}");
    }
}

/// The nodes that each buyer has won of each seller.
fn sales(market: &Exchange) -> Vec<String> {
    let sale = |ticket: Ticket| {
        format!("{}<{}={}", ticket.holding.buyer, ticket.holding.seller, ticket.nodes)
    };
    market.tickets().into_iter().map(sale).collect()
}

fn position<'a>(market: &'a mut Exchange, site: &str) -> &'a mut Position {
    &mut market.positions.get_mut(site).unwrap().1
}

#[test]
fn nobody_wins_more_of_an_owner_than_it_would_lend_them() {
    let mut market = exchange("bid_duration = 10", [], 0);
    report(&mut market, 0, |_, _| true);
    position(&mut market, "a").shortages[0].nodes = 4;
    position(&mut market, "b").offers[0].limits =
        vec![Limit { buyer: "a".into(), workload: None, nodes: 0 }];
    position(&mut market, "c").offers[0].limits =
        vec![Limit { buyer: "a".into(), workload: Some("w".into()), nodes: 1 }];
    market.place(order("a", "dear", 900.0, &[("b", 2)])).unwrap();
    market.place(order("c", "cheap", 200.0, &[("b", 2)])).unwrap();
    market.advance(10 * SECOND);
    market.clear(&|| true);
    assert_eq!(sales(&market), ["c<b=2", "a<c=1"]);
    assert!(market.find("a", "dear").unwrap().reason.contains("owner's policy"));
}

#[test]
fn a_site_spreads_its_credits_over_the_nodes_and_workloads_that_they_can_cover() {
    for (seconds, nodes, expected) in [(10, [3, 1], [3, 1]), (400, [4, 0], [2, 0])] {
        let mut market = exchange(&format!("bid_duration = {seconds}"), [], 0);
        report(&mut market, 0, |_, _| true);
        let needs = &mut position(&mut market, "a").shortages;
        *needs = Vec::from([0, 1].map(|index| Shortage {
            workload: format!("w{index}"),
            nodes: nodes[index],
            penalty: 400.0,
            ..needs[0].clone()
        }));
        ["b", "c"].iter().for_each(|site| position(&mut market, site).offers[0].nodes = 4);
        market.advance(10 * SECOND);
        market.clear(&|| true);
        let won = ["w0", "w1"].map(|name| {
            let tickets =
                market.tickets().into_iter().filter(|ticket| ticket.holding.workload == name);
            tickets.map(|ticket| ticket.nodes).sum::<u32>()
        });
        assert_eq!(won, expected, "for {seconds} s");
    }
}

#[test]
fn a_bid_is_remembered_after_its_end_however_many_came_while_it_ran() {
    let mut market = cleared("tax = 0");
    report(&mut market, 0, |_, _| true);
    for number in 0..1500 {
        let id = format!("n{number}");
        market.place(order("b", &id, 1.0, &[("a", 1)])).unwrap();
        market.cancel("b", &id).unwrap();
    }
    market.advance(110 * SECOND);
    assert_eq!((market.find("a", "x").unwrap().state, market.bids.len()), (State::Finished, 1000));
}

#[test]
fn a_seller_is_not_taxed_on_what_it_may_have_to_pay_back() {
    let mut market = cleared("allowance_every = 50, tax = 0.5, tax_above = 1000");
    report(&mut market, 0, |_, _| true);
    market.advance(50 * SECOND);
    assert_eq!(balances(&market)[1], (2150, 150));
}

#[test]
fn allowances_renew_and_hoarding_is_taxed() {
    let mut market = exchange("allowance_every = 100, tax = 0.5, tax_above = 1000", [], 0);
    let after =
        [1, 2, 3].map(|days| (market.advance(days * 100 * SECOND), market.accounts["a"].balance).1);
    assert_eq!(after, [2000, 2500, 2750]);
}

#[test]
fn currency_is_conserved_through_any_calls_and_crashes() {
    for seed in 0..200 {
        let (rng, mut disk, mut now) =
            (&mut Seed(seed).stream(), BTreeMap::<String, Record>::new(), 0);
        let keys = format!(
            "allowance_every = 70, price = 4000, mechanism = '{}'",
            ["vickrey", "pay-as-bid", "commodity", "committee"][seed as usize % 4]
        );
        let mut market = exchange(&keys, [], now);
        for step in 0..150 {
            now += rng.random_range(0..4) * SECOND;
            market.advance(now);
            let (site, id) =
                (SITES[rng.random_range(0..3)], format!("n{}", rng.random_range(0..=step)));
            match rng.random_range(0..5) {
                0 => {
                    _ = market.place(order(
                        site,
                        &id,
                        rng.random_range(0..900).into(),
                        &[(SITES[rng.random_range(0..3)], rng.random_range(1..4))],
                    ))
                }
                1 => _ = market.cancel(site, &id),
                2 => market.clear(&|| true),
                _ => report(&mut market, rng.random_range(0..3), |_, _| rng.random_bool(0.95)),
            }
            if rng.random_bool(0.05) {
                market = exchange(&keys, disk.values().cloned(), now);
            }
            market.take_writes().into_iter().for_each(|(key, record)| {
                _ = record.map_or(disk.remove(&key), |record| disk.insert(key, record))
            });
            assert_eq!(
                market.accounts.values().map(|account| account.balance).sum::<i64>()
                    + market.head.treasury,
                0
            );
            for (site, account) in &market.accounts {
                let hold = |bid: &Bid| match bid.state {
                    State::Open | State::Won if bid.order.account == *site => bid.credits,
                    State::Delivered => *bid.shares.get(site).unwrap_or(&0),
                    _ => 0,
                };
                assert!(
                    account.held == market.bids.values().map(hold).sum::<i64>()
                        && account.held <= account.balance,
                    "seed {seed}: {account:?}"
                );
            }
        }
    }
}

#[test]
fn a_posted_price_finds_where_demand_meets_supply() {
    let (demand, mut bank) = (|price: f64| 4000.0 / price, prices::BankOfG::new(1.0));
    (0..200).for_each(|_| bank.observe(demand(bank.price), 100.0));
    let polled = (0..20).fold([1.0; 2], |prices, _| {
        prices::smale(prices, |[a, b]| [demand(a + b) - 50.0, demand(a + b) - b])
    });
    assert!(
        [bank.price / 40.0, polled[0] / 30.0, polled[1] / 50.0]
            .iter()
            .all(|ratio| (ratio - 1.0).abs() < 0.01),
        "{bank:?} {polled:?}"
    );
}

#[test]
fn prices_cross_a_plateau_one_step_at_a_time_and_rest_at_equilibrium() {
    let [scarce, plentiful] = prices::smale([1.0; 2], |_| [9.0, -9.0]);
    assert!(
        (1.2..1.3).contains(&scarce) && (0.75..0.85).contains(&plentiful),
        "{scarce} {plentiful}"
    );
    assert_eq!(prices::smale([2.0, 3.0], |_| [0.0; 2]), [2.0, 3.0]);
}
