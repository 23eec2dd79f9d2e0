//! `auction`, `economy` and a live market.

use serde_json::{Value, json};

use crate::lab::{Daemon, Lab, eventually};
use crate::{PAIR, Pair, column};

const MARKET: &str = "market = { clear_every = '200ms', deliver_within = '3s', bid_duration = '1h', allowance = 100000, mechanism = 'pay-as-bid' }\npolicy.reserve_price = 100\n";

impl Lab {
    fn market(&self, market: &Daemon, words: &str) -> Value {
        self.json(&format!("market {words} --market {}", market.address))
    }

    fn trading(&self, more: &str) -> (Daemon, Pair) {
        let market = self.serve("market --data bank");
        let pair = self.pair(&format!("--market {} {more}", market.address));
        self.tell(&pair.east, "demand shop 1");
        eventually("both have offered", || {
            let offers = self.market(&market, "status")["offers"].clone();
            offers["west/default"]["nodes"] == 2 && offers["east/default"].is_object()
        });
        (market, pair)
    }

    fn balances(&self, market: &Daemon) -> [[i64; 2]; 2] {
        let status = self.market(market, "status");
        let all = ["east", "west"].map(|site| {
            ["balance", "held"].map(|field| status["accounts"][site][field].as_i64().unwrap())
        });
        assert_eq!(all[0][0] + all[1][0] + status["treasury"].as_i64().unwrap(), 0);
        all
    }

    fn await_states(&self, market: &Daemon, states: &[&str]) {
        eventually(&format!("the bids are {states:?}"), || {
            column(&self.market(market, "bids")["bids"], "state") == states
        });
    }
}

#[test]
fn an_auction_clears_and_a_bad_bid_is_refused_with_its_cause() {
    let lab = Lab::new("");
    let bid = |name: &str, value: f64, cpu: u32| json!({ "bidder": name, "bundles": [{ "value": value, "units": { "cpu": cpu } }] });
    let text = json!({ "capacity": { "cpu": 4 }, "bids": [bid("a", 7.5, 4), bid("b", 5.0, 2), bid("c", 4.0, 2)] }).to_string();
    lab.write("bids.json", &text);
    let result = lab.json("auction bids.json --payments vickrey");
    assert_eq!(
        (&result["value"], &result["optimal"], column(&result["winners"], "payment")),
        (&9.0.into(), &true.into(), vec![3.5.into(), 2.5.into()])
    );
    for (from, to, cause) in [
        ("7.5", "-1", "negative"),
        ("7.5", "NaN", "NaN"),
        ("{\"cpu\":2}", "{\"cpu\":9,\"cpu\":2}", "duplicate"),
        ("{\"cpu\":2}", "{\"cpy\":2}", "did you mean `cpu`"),
        ("\"b\"", "\"a\"", "twice"),
    ] {
        lab.write("bad.json", &text.replace(from, to));
        lab.fails("auction bad.json", 2, &["bad.json", cause]);
    }
}

#[test]
fn a_won_bundle_arrives_as_leases_and_the_owner_keeps_its_veto() {
    let lab = Lab::new(&format!("{MARKET}{PAIR}"));
    let (market, pair) = lab.trading("");
    for (bundle, cause) in [
        ("-5:west=1", "-5"),
        ("NaN:west=1", "NaN"),
        ("5:west=1,west=1", "twice"),
        ("5:east=1", "own pool"),
        ("5:wets=1", "`west/default`"),
        ("100001:west=1", "100000 that are free"),
    ] {
        lab.fails(
            &format!(
                "market bid east/shop --duration 1h --market {} --bundle {bundle}",
                market.address
            ),
            2,
            &[cause],
        );
    }
    let bid = "bid east/shop --duration 100h --id one --bundle 50000:west=2";
    lab.market(&market, bid);
    lab.await_states(&market, &["delivered"]);
    lab.await_borrowed(&pair.east, 2);
    assert_eq!(lab.market(&market, bid)["bid"]["state"], "delivered");
    assert_eq!(lab.balances(&market), [[50_000, 0], [150_000, 50_000]]);
    lab.fails(
        &format!("market cancel east one --market {}", market.address),
        2,
        &["has been cleared"],
    );
    let page = lab.serve(&format!(
        "dashboard --registry {} --market {}",
        pair.registry.address, market.address
    ));
    assert!(crate::lab::fetch(&page.address, &page.address, "/").contains("<td>delivered</td>"));

    lab.tell(&pair.west, "drain west-1");
    lab.await_states(&market, &["cut-short"]);
    lab.await_borrowed(&pair.east, 0);
    assert!(lab.balances(&market)[0][0] > 99_900);
}

#[test]
fn a_site_bids_for_its_short_workloads_and_gets_nothing_unsold() {
    let lab = Lab::new(&format!("{MARKET}{PAIR}"));
    let (market, pair) = lab.trading("--bid");
    lab.tell(&pair.east, "demand shop 2");
    lab.await_states(&market, &["delivered"]);
    assert_eq!(
        (lab.balances(&market)[0], &lab.status(&pair.east)["workloads"]["east/shop"]["borrowed"]),
        ([100_000 - 7200, 0], &1.into())
    );
    drop(market);
    lab.tell(&pair.east, "demand shop 3");
    eventually("west refuses", || {
        lab.tell(&pair.east, "why shop")["reasons"].to_string().contains("only sells")
    });
}

#[test]
fn currency_is_conserved_through_kills_of_the_market() {
    let lab = Lab::new(&format!("{}{PAIR}", MARKET.replace("200ms", "30ms")));
    let (mut market, _pair) = lab.trading("");
    for round in 0..std::env::var("SUBLET_KILLS").map_or(8, |text| text.parse().unwrap()) {
        let bid = format!(
            "market bid east/shop --duration 100ms --id b{round} --bundle 7:west=1 --market {}",
            market.address
        );
        eventually("the bid is taken", || lab.run(&bid).code == Some(0));
        // Each look takes a few milliseconds, so the kills fall all over a bid's life.
        (0..round % 24).for_each(|_| _ = lab.balances(&market));
        lab.restart(&mut market);
        assert_eq!(lab.run(&bid).code, Some(0));
    }
    eventually("all is settled", || lab.balances(&market).iter().all(|account| account[1] == 0));
    let paid: i64 = column(&lab.market(&market, "bids")["bids"], "credits")
        .iter()
        .map(|credits| credits.as_i64().filter(|credits| *credits <= 7).unwrap())
        .sum();
    assert_eq!(lab.balances(&market), [[100_000 - paid, 0], [100_000 + paid, 0]]);
}

#[test]
fn under_tls_nobody_spends_from_anothers_account() {
    let lab = Lab::new(&format!("{MARKET}{PAIR}"));
    lab.json("certs");
    let market = lab.serve("market --data bank --tls certs/market");
    for (role, words) in [
        ("operator.west", "bid east/shop --duration 1h --bundle 5:west=1"),
        ("reader.east", "bid east/shop --duration 1h --bundle 5:west=1"),
        ("manager.west", "cancel east one"),
    ] {
        lab.fails(
            &format!("market {words} --market {} --tls certs/{role}", market.address),
            1,
            &["may not do this"],
        );
    }
}

#[test]
fn under_tls_a_rival_learns_nothing_of_an_open_bid() {
    let lab = Lab::new(&format!("{}{PAIR}", MARKET.replace("200ms", "1h")));
    lab.json("certs");
    let market = lab.serve("market --data bank --tls certs/market");
    let registry = lab.serve("registry --tls certs/registry");
    let _sites = ["east", "west"].map(|site| {
        let others = format!("--registry {} --market {}", registry.address, market.address);
        lab.serve(&format!("site --name {site} --data {site} --tls certs/site.{site} {others}"))
    });
    let bid = "market bid east/shop --duration 1h --bundle 777:west=1 --tls certs/operator.east";
    let bid = format!("{bid} --market {}", market.address);
    eventually("the bid is taken", || lab.run(&bid).code == Some(0));
    for (site, held, bids) in [("east", 777, 1), ("west", 0, 0)] {
        let sees = |words: &str| lab.market(&market, &format!("{words} --tls certs/reader.{site}"));
        assert_eq!(sees("status")["accounts"]["east"]["held"], held);
        assert_eq!(column(&sees("bids")["bids"], "id").len(), bids);
    }
}

#[test]
fn a_buyer_that_an_owner_vetoes_does_not_keep_its_nodes_from_others() {
    let lab = Lab::new(
        "market = { clear_every = 20, bid_duration = 40 }
        policy = { reserve_price = 1, lend_if = 'peer.name != \"east\"' }
        demand = { none.nodes = [0], some.nodes = [1] }
        site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'some', penalty = 9 }] },
                { name = 'north', nodes = 0, workload = [{ name = 'lab', demand = 'some' }] },
                { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'none' }] }]",
    );
    let run = lab.json("validate --duration 200 --speedup 50 --max-events 100000");
    for figures in ["measured", "replayed"] {
        assert!(run[figures]["workloads"]["north/lab"]["borrowed"].as_f64() > Some(0.6), "{run}");
    }
}

#[test]
fn a_market_serves_the_dearest_need_where_priorities_cannot_and_exchange_limits_taking() {
    let lab = Lab::new(include_str!("../../scenarios/market.toml"));
    let results =
        lab.json(
            "compare --vary policy.reserve_price=none,36 --precision 10% --max-events 3000000",
        )["results"]
            .clone();
    let short =
        |index: usize| results[index]["workloads"]["clinic/scans"]["short"].as_f64().unwrap();
    assert!(short(1) < short(0), "{} against {}", short(1), short(0));
    let site = lab.json("predict --set policy.reserve_price=none --set policy.max_imbalance=1 --precision 10% --max-events 3000000")["sites"]["clinic"].clone();
    assert!(
        (site["borrowed"].as_f64().unwrap() / site["lent"].as_f64().unwrap() - 1.0).abs() < 0.15,
        "{site}"
    );
}

/// East is always a node short, and can pay for it for only a part of the run.
const THRIFTY: &str = "market = { clear_every = 20, bid_duration = 40, allowance = 100 }
    policy.reserve_price = 1800
    costs.remote_move = 2
    demand = { none.nodes = [0], some.nodes = [1] }
    site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'some' }] },
            { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'none' }] }]";

#[test]
fn a_validation_runs_the_market_and_a_renewed_node_does_not_move() {
    let lab = Lab::new(THRIFTY);
    let run = lab.json("validate --duration 400 --speedup 50 --max-events 100000");
    let [live, model] = ["measured", "replayed"].map(|kind| &run[kind]["workloads"]["east/shop"]);
    for figures in [live, model] {
        let [borrowed, moves] =
            ["borrowed", "remote_moves"].map(|field| figures[field].as_f64().unwrap());
        assert!((0.4..0.6).contains(&borrowed) && moves * 400.0 < 1.5, "{live} {model}");
    }
    assert_eq!(std::fs::read_dir(lab.path("tmp")).unwrap().count(), 0);
}

#[test]
fn the_model_buys_all_that_max_borrow_and_borrow_if_allow_as_the_daemons_do() {
    let lab = Lab::new(
        "market = { clear_every = '1m', bid_duration = '5m', deliver_within = '30s' }
        demand = { high.nodes = [4], low.nodes = [1] }
        site = [
          { name = 'east', nodes = 1, workload = [{ name = 'shop', demand = 'high', penalty = 5 }] },
          { name = 'north', nodes = 4, policy.reserve_price = 36, workload = [{ name = 'mail', demand = 'low' }] },
          { name = 'west', nodes = 4, policy.reserve_price = 72, workload = [{ name = 'mail', demand = 'low' }] },
        ]",
    );
    for (limit, north, west) in
        [("max_borrow=2", 2.0, 0.0), ("borrow_if=peer.name!='north'", 0.0, 3.0)]
    {
        let run = lab.json(&format!("predict --max-events 20000 --set site.east.policy.{limit}"));
        for (site, expected) in [("north", north), ("west", west)] {
            let lent = run["sites"][site]["lent"].as_f64().unwrap();
            assert!((lent - expected).abs() < 0.05, "with {limit}, {site} lent {lent}");
        }
    }
}

#[test]
fn a_testbed_has_its_market_which_keeps_its_pace_through_a_kill() {
    let lab = Lab::new(THRIFTY);
    let _testbed = lab.testbed("--processes --brokers 0");
    let run = lab.json("validate --testbed --duration 300 --speedup 50 --max-events 100000 --fault kill:market@1+20");
    assert!(run["measured"]["workloads"]["east/shop"]["borrowed"].as_f64() > Some(0.3), "{run}");
    lab.json("testbed break kill market");
    lab.fails(
        "serve market --listen 127.0.0.1:0 --data .sublet/sublet/data/market",
        2,
        &["a testbed's credits"],
    );
}

#[test]
fn a_validation_leaves_a_real_market_alone() {
    let lab = Lab::new(THRIFTY);
    let market = lab.serve("market --data bank");
    let pair = lab.pair(&format!("--testbed --bid --market {}", market.address));
    let validate = format!("validate --max-events 100000 --registry {}", pair.registry.address);
    lab.fails(&validate, 2, &[&market.address, "--testbed"]);
}

#[test]
fn the_economy_reports_each_finding() {
    let result = Lab::new(
        "economy = { producers = 20, consumers = 20, over_demand_consumers = 80, days = 2 }",
    )
    .json("economy");
    let used = |run: usize| result["runs"][run]["consumer_efficiency"].as_f64().unwrap();
    assert!(used(0) > 0.9 && used(3) < 0.6, "{}", result["runs"]);
    assert_eq!(
        (column(&result["findings"], "claim").len(), &result["findings"][4]["held"]),
        (6, &true.into())
    );
}
