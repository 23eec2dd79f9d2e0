use sublet_scenario::{Attribute, Demand, Error, Loader, Renew, Scenario, Time};

const FILE: &str = r#"[costs]
remote_node = "1.80/h"
[policy]
lease = "1h 30m"
max_lend = 2
[demand.web]
nodes = [0, 1, 2]
dwell = { exponential = 100 }
weights = [1, 1, 2]
[[site]]
name = "west"
nodes = 2
policy = { reserve = 1, borrow_from = ["east"] }
[[site.workload]]
name = "mail"
demand = "web"
priority = 2
[[site.workload]]
name = "train"
demand = "web"
pool = "gpu"
[[site]]
name = "east"
nodes = ["b", "a"]
policy = { renew = "always" }
[[site.pool]]
name = "gpu"
nodes = "g[09-11]"
machine = { cpu = 64, memory = "512GiB", rack = "r1" }
policy = { max_lend = "none" }
"#;

fn parse(text: &str) -> Result<Scenario, Error> {
    Loader::new().parse(text, "f.toml")
}

#[test]
fn policies_override_key_by_key_and_everything_is_sorted() {
    let scenario = parse(FILE).unwrap();
    assert_eq!(scenario.costs.remote_node, 0.0005);
    let [east, west] = &scenario.sites[..] else { panic!("two sites") };
    assert_eq!(east.pools[0].nodes, ["a", "b"]);
    assert_eq!(east.pools[0].policy.max_lend, Some(2));
    let gpu = east.pool("gpu").unwrap();
    assert_eq!(gpu.nodes, ["g09", "g10", "g11"]);
    assert_eq!(gpu.machine["memory"], Attribute::Number(512.0 * 1024.0 * 1024.0 * 1024.0));
    assert_eq!((gpu.policy.max_lend, gpu.policy.renew), (None, Renew::Always));
    assert_eq!(gpu.policy.lease, Time::Fixed(5400.0));
    assert_eq!(west.pools[0].nodes, ["west-1", "west-2"]);
    assert!(west.pool("gpu").unwrap().nodes.is_empty());
    assert_eq!(west.workloads[0].penalty, 2.0);
    let Demand::Levels(web) = &scenario.demands["web"] else { panic!("levels") };
    assert_eq!(web.transitions[2], [0.25, 0.25, 0.5]);
}

#[test]
fn a_fault_names_its_line_its_key_and_a_remedy() {
    let pareto = "{ pareto = { mean = 9, shape = 1 } }";
    for (old, new, line, key, remedy) in [
        ("reserve", "reserv", 13, "site.west.policy.reserv", "did you mean `reserve`?"),
        ("[\"east\"]", "[\"eats\"]", 13, "site.west.policy.borrow_from[0]", "did you mean `east`?"),
        (
            "demand = \"web\"\npri",
            "demand = \"wbe\"\npri",
            16,
            "site.west.workload.mail.demand",
            "web",
        ),
        ("[1, 1, 2]", "[1, 1]", 9, "demand.web.weights", "one for each level"),
        ("[1, 1, 2]", "[0, 0, 0]", 9, "demand.web.weights", "positive"),
        ("[1, 1, 2]", "[1, nan, 2]", 9, "demand.web.weights[1]", "found NaN"),
        ("nodes = 2", "nodes = -2", 12, "site.west.nodes", "negative"),
        ("nodes = 2", "nodes = 2.5", 12, "site.west.nodes", "whole number"),
        ("nodes = 2", "nodes = 99999999999", 12, "site.west.nodes", "to 100000"),
        ("\"1h 30m\"", "0", 4, "policy.lease", "above zero"),
        ("\"1h 30m\"", "10m", 4, "lease", "need quotes"),
        ("{ exponential = 100 }", pareto, 8, "demand.web.dwell.pareto.shape", "above 1"),
        ("\"always\"", "\"allways\"", 25, "site.east.policy.renew", "did you mean `always`?"),
        ("name = \"east\"", "name = \"west\"", 23, "site.west.name", "rename"),
        ("name = \"east\"", "nmae = \"east\"", 23, "site[1].nmae", "did you mean `name`?"),
        ("name = \"mail\"", "name = \"a/b\"", 15, "site.west.workload[0].name", "letters, digits"),
        ("pool = \"gpu\"", "pool = \"gpus\"", 21, "site.west.workload.train.pool", "`gpu`"),
        ("[\"b\", \"a\"]", "[\"g10\"]", 28, "site.east.pool.gpu.nodes", "listed twice"),
        ("priority = 2", "reclaim = true", 17, "site.west.workload.mail.reclaim", "policy key"),
        ("\"1.80/h\"", "\"1/0s\"", 2, "costs.remote_node", "2.50/h"),
    ] {
        let error = parse(&FILE.replacen(old, new, 1)).unwrap_err();
        assert_eq!((error.line, error.key.as_str()), (Some(line), key), "{error}");
        assert!(
            error.to_string().starts_with("f.toml:") && error.message.contains(remedy),
            "{error}"
        );
    }
}

#[test]
fn overrides_reach_sites_pools_and_workloads_by_name() {
    let loader = Loader::new()
        .set("policy.lease=10m")
        .set("site.west.nodes=4")
        .set("site.east.pool.gpu.policy.lease.exponential=5")
        .set("site.west.workload.mail.priority=7");
    let scenario = loader.parse(FILE, "f.toml").unwrap();
    assert_eq!(scenario.sites[1].pools[0].policy.lease, Time::Fixed(600.0));
    assert_eq!(scenario.sites[1].pools[0].nodes.len(), 4);
    assert_eq!(scenario.sites[0].pools[1].policy.lease, Time::Exponential(5.0));
    assert_eq!(scenario.sites[1].workloads[0].penalty, 7.0);
    for (setting, remedy) in [
        ("policy.reserv=1", "`reserve`"),
        ("site.eats.nodes=1", "`east`"),
        ("reserve", "KEY=VALUE"),
    ] {
        let message = Loader::new().set(setting).parse(FILE, "f.toml").unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("--set {setting}")) && message.contains(remedy),
            "{message}"
        );
    }
}

#[test]
fn a_file_for_one_daemon_may_name_peers_that_it_does_not_describe() {
    let text = "[[site]]\nname = 'east'\nnodes = 1\npolicy = { lend_to = ['west'] }";
    assert!(parse(text).unwrap().unpredictable.unwrap().message.contains("unknown site `west`"));
}

#[test]
fn no_cut_or_deep_nesting_of_a_file_panics() {
    let refused = (0..FILE.len()).filter(|end| parse(&FILE[..*end]).is_err()).count();
    assert!(refused > FILE.len() / 2);
    assert!(parse(&format!("name = {}", "[".repeat(100_000))).is_err());
    assert!(parse(&format!("{}b = 1", "a.".repeat(100_000))).is_err());
}

#[test]
fn a_rule_that_names_nobody_is_warned_of() {
    for (rule, remedy) in [
        ("peer.name != 'wets'", Some("did you mean `west`")),
        ("site.idle > 1 && workload.site in ['west', 'East']", Some("did you mean `east`")),
        ("'mial' == workload.name ? true : false", Some("did you mean `mail`")),
        ("peer.name != 'west' && workload.name in ['mail', 'train']", None),
    ] {
        let text = FILE.replace("max_lend = 2", &format!("lend_if = \"{rule}\""));
        let warnings = Loader::new().parse(&text, "test.toml").unwrap().warnings;
        assert_eq!(warnings.len(), remedy.iter().count(), "{warnings:?}");
        assert!(remedy.is_none_or(|words| warnings[0].contains(words)), "{warnings:?}");
    }
}
