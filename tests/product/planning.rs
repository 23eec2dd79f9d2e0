//! `init`, `check`, `predict` and `proto`.

use crate::lab::Lab;

const EXAMPLE: &str = include_str!("../../scenarios/two-sites.toml");

#[test]
fn the_starter_scenario_can_be_predicted_and_is_never_overwritten() {
    let lab = Lab::new("mine");
    lab.fails("init", 2, &["sublet.toml exists already"]);
    assert_eq!(lab.read("sublet.toml"), "mine");
    lab.json("init new/starter.toml");
    assert_eq!(lab.json("check new/starter.toml")["warnings"], serde_json::json!([]));
    let prediction = lab.json("predict new/starter.toml --alone");
    assert!(prediction["sites"]["east"]["saving"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_result_carries_its_seed_the_version_and_the_scenario_as_resolved() {
    let result =
        Lab::new(EXAMPLE).json("predict --seed 7 --set site.east.nodes=5 --set policy.reserve=1");
    assert_eq!((&result["seed"], &result["engine"]), (&7.into(), &"exact".into()));
    assert_eq!(result["version"], env!("CARGO_PKG_VERSION"));
    let pool = &result["scenario"]["sites"][0]["pools"][0];
    assert_eq!((&pool["nodes"][4], &pool["policy"]["reserve"]), (&"east-5".into(), &1.into()));
}

#[test]
fn a_seed_gives_the_same_prediction_on_any_number_of_threads() {
    let lab = Lab::new(EXAMPLE);
    let simulate =
        |more: &str| lab.json(&format!("predict --engine simulate --precision 5% {more}"));
    let one = simulate("--threads 1");
    assert_eq!(one, simulate("--threads 3"));
    assert_ne!(one["total"], simulate("--seed 2")["total"]);
    assert!(one["intervals"]["total"][0].as_f64() < one["total"].as_f64());
}

#[test]
fn bad_input_exits_with_2_and_names_the_place_and_the_remedy() {
    let cases: [(&str, &str, &[&str]); 8] = [
        ("reclaim =", "reclam =", &["sublet.toml:9: policy.reclam", "did you mean `reclaim`"]),
        ("repatriate = true", "lend_to = ['wset']", &[":10: policy.lend_to", "`west`"]),
        ("demand = \"web\"", "demand = 'wbe'", &[":23: site.east.workload.shop.demand", "web"]),
        ("[4, 3, 2, 2]", "[4, 3, 2]", &[":15: demand.web.weights", "4"]),
        ("0.25", "-1", &[":5: costs.remote_node", "negative"]),
        ("0.25", "nan", &[":5: costs.remote_node", "NaN"]),
        ("\"2m\"", "0", &[":14: demand.web.dwell", "above zero"]),
        ("exponential = \"2m\"", "pareto = { mean = 9, shape = 1 }", &[":14:", "above 1"]),
    ];
    for (good, bad, message) in cases {
        Lab::new(&EXAMPLE.replace(good, bad)).fails("predict", 2, message);
    }
    let lab = Lab::new(EXAMPLE);
    lab.fails("check missing.toml", 2, &["missing.toml", "sublet init"]);
    lab.fails("predict --engine exact --max-states 5", 2, &["5 states", "--engine simulate"]);
    lab.fails("predict --set policy.reserv=1", 2, &["did you mean `reserve`"]);
    lab.fails("predict --report sublet.toml/page.html", 2, &["cannot be written"]);
    lab.fails("validate --speedup 0", 2, &["--speedup"]);
    lab.fails("validate --duration 0", 2, &["above zero"]);
}

#[test]
fn a_page_is_self_contained_and_keeps_a_users_text_as_text() {
    let lab = Lab::new(&EXAMPLE.replace("Two sites cover", "<script>alert(1)</script>"));
    let total = lab.json("predict --report out/page.html --export out")["total"].clone();
    let page = lab.read("out/page.html");
    assert!(page.contains("alert(1)") && !page.contains("<script"));
    assert!(page.contains("<svg") && !page.contains("src=") && !page.contains("href="));
    assert!(lab.read("out/costs.csv").ends_with(&format!("total,{total}\n")));
    assert!(lab.read("out/distribution.svg").starts_with("<svg"));
}

#[test]
fn check_gives_a_recordings_range_in_utc_and_warns_when_it_flattens() {
    let lab = Lab::new(
        "demand.d = { trace = 'load.csv', per_node = 10, timezone = 'Europe/Berlin' }
         site = [{ name = 'a', nodes = 2, workload = [{ name = 'w', demand = 'd' }] }]",
    );
    let rows = (0..24).map(|hour| format!("2026-01-05 {hour:02}:00;{},0\r\n", hour.min(10) * 2));
    lab.write("load.csv", &format!("\u{feff}sep=;\r\nTime;Load\r\n{}", rows.collect::<String>()));
    let ran = lab.run("check");
    assert!(ran.out.contains("2026-01-04T23:00:00Z  2026-01-05T22:00:00Z"), "{ran:?}");
    assert!(ran.err.starts_with("warning:") && ran.err.contains("unmet demand"), "{ran:?}");
}

#[test]
fn proto_writes_every_file_of_the_package() {
    let lab = Lab::new("");
    let written = lab.json("proto --out api")["files"].as_array().unwrap().len();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto/sublet/v1");
    assert_eq!(written, std::fs::read_dir(source).unwrap().count());
    assert!(lab.read("api/sublet/v1/site.proto").contains("service SiteService"));
}

#[test]
fn the_production_example_can_be_served_but_not_predicted() {
    let lab = Lab::new(include_str!("../../deploy/site.toml"));
    assert_eq!(lab.json("check")["predictable"], false);
    lab.fails("predict", 2, &["unknown site `west`"]);
}

#[test]
fn bad_operating_keys_are_named() {
    let cases = [
        ("n[61-64]", "n[61-65]", "this pool has no node `n65`"),
        ("{node}.east", "$(x).east", "a host name or address"),
        ("notice =", "notis =", "did you mean `notice`"),
        ("stale_after = \"5m\"", "grace = 0.01", "100ms or more"),
        ("[\"/etc/sublet/adopt\"]", "7", "a shell line"),
    ];
    for (good, bad, message) in cases {
        let text = include_str!("../../deploy/site.toml").replace(good, bad);
        Lab::new(&text).fails("check", 2, &["sublet.toml:", message]);
    }
}
