//! What sites record, and what `export` and `review` make of it.

use serde_json::{Value, json};

use crate::lab::{Lab, eventually, fetch};
use crate::{column, number};

/// Borrowing pays while a burst lasts much longer than a move, and not once bursts are short.
const BURSTS: &str = "# Agreed in March.
[costs]
local_move = 0
remote_move = '30m'

[policy]
lease = '1year'

[demand]
bursts = { nodes = [1, 4], dwell = { exponential = '4h' }, transitions = [[0, 1], [1, 0]] }
calm = { nodes = [0, 3], dwell = { exponential = '6h' }, weights = [3, 1] }

[[site]]
name = 'east'
nodes = 2
workload = [{ name = 'shop', demand = 'bursts' }]

[[site]]
name = 'west'
nodes = 3
workload = [{ name = 'mail', demand = 'calm' }]
";
const SHORT_BURSTS: &str = "--set demand.bursts.dwell=['3h','15m']";

/// Gives the gaps between `review` and `validate`, as shares, with the least first.
fn close_the_loop(days: u32, speedup: u32) -> Vec<f64> {
    let lab = Lab::new(BURSTS);
    let pair = lab.pair("--testbed");
    let (at, mut gaps) = (format!("--registry {}", pair.registry.address), Vec::new());
    let mut play = |more: &str| {
        // The verdict of the run is for other tests.
        let ran = lab.run(&format!(
            "validate {at} --duration {days}d --speedup {speedup} --tolerance 100 --json {more}"
        ));
        let (run, review): (Value, _) =
            (serde_json::from_str(&ran.out).expect(&ran.err), lab.json(&format!("review {at}")));
        for figures in ["measured", "replayed"] {
            let [ours, theirs] = [&review, &run].map(|result| number(&result[figures]["total"]));
            println!(
                "{figures}: review {ours:.5}, validate {theirs:.5}; alone {:.5}",
                number(&review["alone"]["total"])
            );
            gaps.push((ours / theirs - 1.0).abs());
        }
        review
    };

    let review = play("");
    assert!(
        number(&review["saved"]) > 0.0
            && column(&review["loans"], "lender").contains(&json!("west")),
        "{review}"
    );
    assert!(!review["advice"]["settings"].to_string().contains("max_borrow"), "{review}");
    lab.json(&format!("export {at} --out past"));
    let predicted = lab.json("predict past/sublet.toml --alone");
    assert_eq!(
        (&predicted["workloads"], &predicted["warnings"]),
        (&review["replayed"]["workloads"], &json!([]))
    );
    assert_eq!(predicted["sites"]["east"]["alone"], review["alone"]["sites"]["east"]["total"]);

    let review = play(SHORT_BURSTS);
    assert_eq!(review["advice"]["settings"], json!(["policy.max_borrow=0"]), "{review}");
    let before = play(&format!("{SHORT_BURSTS} --seed 2"));
    lab.write("advice.diff", review["advice"]["diff"].as_str().unwrap());
    assert!(lab.command("git", "apply -p0 advice.diff").status().unwrap().success());
    assert!(lab.read("sublet.toml").starts_with("# Agreed in March."));
    [&pair.east, &pair.west].into_iter().for_each(|site| _ = lab.tell(site, "reload"));
    let after = play(&format!("{SHORT_BURSTS} --seed 2"));
    assert!(
        number(&after["measured"]["total"]) < 0.8 * number(&before["measured"]["total"]),
        "{after} {before}"
    );
    gaps.sort_by(f64::total_cmp);
    gaps
}

#[test]
fn a_review_follows_a_run_and_its_advice_does_better_on_the_next() {
    // At this pace a busy machine's delays are minutes, so the slow run below has the close bound.
    let gaps = close_the_loop(3, 30_000);
    assert!(gaps[gaps.len() / 2] < 0.1, "{gaps:?}");
}

#[test]
#[ignore = "it takes minutes; run it with `cargo xtask week`"]
fn a_review_of_a_week_agrees_with_its_validation() {
    let gap = close_the_loop(7, 8000).pop().unwrap();
    println!("the widest gap is {:.2}%", 100.0 * gap);
    assert!(gap < 0.01);
}

/// Waits until the federation has a history of this many seconds, and gives its review.
fn review_after(lab: &Lab, seconds: f64, words: &str) -> Value {
    let mut review = Value::Null;
    eventually("there is enough history", || {
        review = serde_json::from_str(&lab.run(&format!("review {words} --json")).out)
            .unwrap_or_default();
        review["seconds"].as_f64() > Some(seconds)
    });
    review
}

#[test]
fn observing_sites_tell_what_sharing_would_have_saved_and_an_outage_is_replayed() {
    let lab = Lab::new(crate::PAIR);
    let mut pair = lab.pair("--observe-only");
    let at = format!("--registry {}", pair.registry.address);
    lab.tell(&pair.west, "node west-2 down");
    lab.tell(&pair.east, "demand shop 4");
    lab.await_borrowed(&pair.east, 1);
    // What was recorded outlasts a restart.
    pair.east.stop();
    lab.restart(&mut pair.east);
    let mut review = Value::Null;
    eventually("the last second is steady", || {
        review = review_after(&lab, 0.9, &format!("{at} --last 1s"));
        (number(&review["measured"]["total"]) - 4.0).abs() < 1e-3
            && number(&review["alone"]["total"]) == 6.0
    });
    assert_eq!(
        (&review["replayed"]["total"], &review["observed_only"], &review["agrees"]),
        (&json!(4.0), &json!(true), &json!(true))
    );
    assert!(lab.run(&format!("review {at}")).out.contains("sharing would have saved"));

    // One site's review has its own figures, and its export has nothing of the other.
    let own = lab.tell(&pair.east, "review --last 1s");
    assert_eq!(
        (&own["replayed"]["total"], own["measured"]["sites"].as_object().unwrap().len()),
        (&json!(4.0), 1)
    );
    lab.tell(&pair.east, "export --out east-past");
    let rows = lab.read("east-past/east.shop.csv");
    assert_eq!(
        Vec::from_iter(rows.lines().filter_map(|row| Some(row.split_once(',')?.1))),
        ["nodes", "0", "4", "4"]
    );
    assert_eq!(lab.json("predict east-past/sublet.toml")["sites"].as_object().unwrap().len(), 1);
    lab.fails(&format!("export {at} --out ."), 2, &["is not from an export"]);
    lab.fails(&format!("review {at} --to 2001-01-01"), 2, &["nothing is recorded"]);
}

#[test]
fn a_review_says_where_the_model_and_the_measurements_part() {
    let lab = Lab::new(crate::PAIR);
    let pair = lab.pair("");
    // The model does not know that west has left the federation.
    lab.tell(&pair.west, "drain --whole-site");
    lab.tell(&pair.east, "demand shop 3");
    let mut review = Value::Null;
    eventually("it has lasted long enough to count", || {
        review = review_after(&lab, 1.0, &format!("--registry {}", pair.registry.address));
        review["agrees"] == false
    });
    assert_eq!(review["saved"], 0.0, "nothing was lent");
    assert!(review["partings"][0].as_str().unwrap().starts_with("east/shop lacked"), "{review}");
}

#[test]
fn advice_reaches_a_key_that_only_one_sites_file_has_and_a_newcomer_does_not_shorten_the_period() {
    let lab = Lab::new(crate::PAIR);
    lab.write("west.toml", &format!("policy.reserve = 2\n{}", crate::PAIR));
    let registry = lab.serve("registry");
    let at = format!("--registry {}", registry.address);
    let [east, west] = [("east", ""), ("west", "west.toml")]
        .map(|(name, file)| lab.site(name, &format!("{file} {at}")));
    lab.tell(&west, "demand mail 0");
    lab.tell(&east, "demand shop 3");
    let diff = review_after(&lab, 6.0, &at)["advice"]["diff"].as_str().unwrap().to_owned();
    assert!(diff.contains("-policy.reserve = 2\n+policy.reserve = 0"), "{diff}");

    lab.write("spare.toml", "site = [{ name = 'spare', nodes = 9, policy.max_lend = 1 }]");
    let _spare = lab.site("spare", &format!("spare.toml {at}"));
    lab.await_borrowed(&east, 1);
    let review = lab.json(&format!("review {at}"));
    assert!(number(&review["seconds"]) > 6.0, "{review}");
    let [measured, replayed] =
        ["measured", "replayed"].map(|figures| number(&review[figures]["sites"]["spare"]["lent"]));
    assert!(replayed < 0.9 && measured <= replayed + 0.01, "{review}");
}

#[test]
fn a_site_shares_its_history_only_with_those_whom_it_names() {
    let lab = Lab::new(&format!("{}hooks.check = 'true secret'", crate::PAIR));
    lab.json("certs --scenario sublet.toml reader operator org/cms");
    let registry = lab.serve("registry --tls certs/registry");
    let at = format!("--registry {}", registry.address);
    let [_east, west] =
        ["east", "west"].map(|name| lab.site(name, &format!("{at} --tls certs/site.{name}")));
    let sees = |role: &str| {
        let ran = lab.run(&format!("review {at} --tls certs/{role} --json"));
        let review: Value = serde_json::from_str(&ran.out).unwrap_or_default();
        Vec::from_iter(
            review["measured"]["sites"]
                .as_object()
                .into_iter()
                .flat_map(|sites| sites.keys().cloned()),
        )
        .join(" ")
    };
    eventually("an operator of all sees both", || sees("operator") == "east west");
    assert_eq!(
        ["operator.east", "reader.west", "reader", "org.cms"].map(sees),
        ["east", "west", "", ""]
    );
    lab.fails(
        &format!("review {at} --tls certs/reader"),
        1,
        &["add \"reader\" to daemon.share_history"],
    );

    lab.write(
        "sublet.toml",
        &format!("{}\ndaemon.share_history = ['east', 'reader']", lab.read("sublet.toml")),
    );
    lab.tell(&west, "reload --tls certs/operator.west");
    assert_eq!(
        ["operator.east", "reader.west", "reader", "org.cms"].map(sees),
        ["east west", "west", "west", ""]
    );
    lab.json(&format!("export {at} --tls certs/reader.east --out past"));
    let scenario = lab.read("past/sublet.toml");
    assert!(scenario.contains("west") && !scenario.contains("secret"), "{scenario}");
}

#[test]
fn the_dashboard_shows_the_history_the_savings_and_the_jobs() {
    let lab = Lab::new(&format!(
        "agreement = [{{ to = '*', kind = 'unlimited' }}]\n{}",
        crate::PAIR.replace("{ name = 'mail' }", "{ name = 'mail', jobs = true }")
    ));
    let pair = lab.pair("");
    let at = format!("--registry {}", pair.registry.address);
    let _broker = lab.serve(&format!("broker {at}"));
    lab.tell(&pair.east, "demand shop 2");
    lab.await_borrowed(&pair.east, 1);
    eventually("a job starts", || {
        lab.run(&format!("place {at} --org cms --cpus 1 --start first-job")).code == Some(0)
    });
    let dashboard = lab.serve(&format!("dashboard {at}"));
    eventually("the page has it all", || {
        let page = fetch(&dashboard.address, "localhost", "/");
        [
            "sharing saved",
            "The last day",
            "The last month",
            "<td>first-job</td><td>cms</td><td>running",
        ]
        .iter()
        .all(|part| page.contains(part))
    });
}

#[test]
fn recorded_outages_take_nodes_down_and_do_not_grow_with_the_load() {
    let lab = Lab::new(
        "demand = { three.nodes = 3, out = { trace = 'out.csv', per_node = 1, time_format = 'seconds' } }
        site = [{ name = 'east', nodes = 4, down = 'out', workload = [{ name = 'shop', demand = 'three' }] }]",
    );
    lab.write("out.csv", "time,nodes\n0,2\n100,0\n200,9\n300,1\n400,1\n");
    let short = |more: &str| {
        number(&lab.json(&format!("predict {more}"))["workloads"]["east/shop"]["short"])
    };
    assert!((short("") - (1.0 + 0.0 + 3.0 + 0.0) / 4.0).abs() < 1e-6);
    assert!((short("--set load.mean=2") - (4.0 + 2.0 + 6.0 + 3.0) / 4.0).abs() < 1e-6);
    lab.fails("predict --set site.east.down=three", 2, &["has a `trace`"]);
}
