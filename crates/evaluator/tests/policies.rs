//! The keys beyond the plain model: answers worked out by hand, and one engine against the other.

use sublet_evaluator::{Engine, Error, Options, Prediction, predict};
use sublet_scenario::Loader;

/// East needs 3 nodes in all, and has 2. West has 2 idle, and north 1.
const STEADY: &str = "
    demand = { two.nodes = 2, one.nodes = 1, none.nodes = 0 }
    policy.lease = { exponential = 600 }
    site = [
        { name = 'east', nodes = 2, workload = [
            { name = 'shop', demand = 'two', priority = 3 }, { name = 'db', demand = 'one' }] },
        { name = 'north', nodes = 1, machine = { cpu = 64, arch = 'arm' } },
        { name = 'west', nodes = 2, machine = { cpu = 8 }, workload = [{ name = 'mail', demand = 'none' }] },
    ]";

const BUSY: &str = "
    demand.any = { nodes = [0, 1, 3], dwell = { exponential = 100 }, weights = [2, 2, 1] }
    policy = { lease = { exponential = 300 }, cycle = { exponential = 50 }, lender = 'proportional' }
    costs.remote_node = 0.1
    site = [
        { name = 'east', nodes = 2, workload = [
            { name = 'shop', demand = 'any', priority = 3 }, { name = 'db', demand = 'any' }] },
        { name = 'north', nodes = 1 },
        { name = 'west', nodes = 2, workload = [{ name = 'mail', demand = 'any', priority = 2 }] },
    ]";

fn run(text: &str, settings: &[&str], engine: Engine) -> Result<Prediction, Error> {
    let loader = settings.iter().copied().fold(Loader::new(), Loader::set);
    let mut options = Options::default();
    options.engine = Some(engine);
    predict(&loader.parse(text, "test.toml").map_err(Error::Scenario)?, &options)
}

/// What north and west lend, and what east/db lacks.
fn steady(settings: &[&str]) -> [f64; 3] {
    let figures = run(STEADY, settings, Engine::Exact).unwrap().figures;
    [figures.sites["north"].lent, figures.sites["west"].lent, figures.workloads["east/db"].short]
}

#[test]
fn rules_needs_and_limits_decide_who_lends() {
    let (north, west, nobody) = ([1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]);
    for (setting, expected) in [
        ("policy.reserve=0", west),
        ("policy.lender_score='-peer.idle'", north),
        ("policy.borrow_if=peer.name != 'west'", north),
        ("policy.lend_if=site.up * 0.5 < workload.priority", north),
        ("policy.keep=site.lent == 0 || site.idle == 0", north),
        ("policy.keep=site.borrowed == 0", nobody),
        ("site.east.workload.db.needs={ cpu = 16 }", north),
        ("site.east.workload.db.needs={ arch = 'x86' }", nobody),
        ("site.east.workload.db.max_borrow=0", nobody),
        ("policy.under_load={ above = 1.4, max_borrow = 0 }", nobody),
        ("policy.under_load={ above = 1.5, max_borrow = 0 }", west),
    ] {
        assert_eq!(steady(&[setting]), expected, "{setting}");
    }
    assert_eq!(steady(&["policy.borrow_threshold=3"]), nobody);
    assert_eq!(
        steady(&[
            "policy.borrow_threshold=3",
            "policy.threshold_decay=0.5",
            "policy.cycle.exponential=60"
        ]),
        west
    );
}

#[test]
fn each_price_is_charged_to_whom_it_concerns() {
    let settings = [
        "costs={ remote_node = 1, node = 0.5, extra = '10 * workload.borrowed' }",
        "site.east.workload.db.costs.remote_node_from.west=3",
        "site.west.costs.busy_node=7",
    ];
    for engine in [Engine::Exact, Engine::Coalesced, Engine::Simulate] {
        let prediction = run(STEADY, &settings, engine).unwrap();
        let totals =
            ["east", "north", "west"].map(|site| prediction.figures.sites[site].costs.total);
        for (found, expected) in totals.into_iter().chain([prediction.cost_rate.mean]).zip([
            3.0 + 10.0 + 1.0,
            0.5,
            1.0 + 7.0,
            22.5,
        ]) {
            assert!((found - expected).abs() < 1e-6, "{engine:?}: {totals:?}");
        }
    }
}

#[test]
fn the_engines_agree_on_every_policy_and_each_changes_the_cost() {
    let total = |settings: &[&str]| run(BUSY, settings, Engine::Exact).unwrap().figures.costs.total;
    for settings in [
        &["policy.reclaim=true", "policy.reclaim=always"][..],
        &["policy.borrow_first=true"],
        &["policy.borrow_threshold=3", "policy.threshold_decay=0.6"],
        &["policy.under_load={ above = 0.4, reserve = 1, renew = 'always', repatriate = true }"],
        &["policy.renew_if=peer.lent < 2"],
        &["policy.reclaim=always", "policy.victim_score=workload.priority"],
        &["policy.keep=workload.name != 'db' || workload.held > 0"],
        &["costs.busy_move=100"],
        &["costs.extra=workload.short * workload.short"],
    ] {
        let (exact, without) = (total(settings), total(&settings[..settings.len() - 1]));
        assert!((exact - without).abs() > 1e-6, "{settings:?} changes nothing");
        let simulated = run(BUSY, settings, Engine::Simulate).unwrap().figures.costs.total;
        assert!(
            (simulated / exact - 1.0).abs() < 0.02,
            "{settings:?}: {simulated} against {exact}"
        );
    }
}

#[test]
fn maintenance_takes_nodes_down_by_the_clock_whether_or_not_they_have_failed() {
    let short = |more: &str| {
        let settings =
            ["policy.max_borrow=0", "site.east.maintenance={ every = 1000, lasts = 250 }", more];
        run(STEADY, &settings, Engine::Simulate).unwrap().figures.workloads["east/shop"].short
    };
    assert!((short("site.east.maintenance.nodes=1") - 0.25).abs() < 0.002);
    let both =
        short("site.east.failures={ up = { exponential = 400 }, down = { exponential = 100 } }");
    assert!((both - 2.0 * (1.0 - 0.75 * 0.8)).abs() < 0.02, "{both}");
}

#[test]
fn a_move_that_must_finish_keeps_its_node_past_the_need() {
    let text = "
        costs.remote_move = 50
        demand.burst = { nodes = [0, 1], dwell = [80, 20], transitions = [[0, 1], [1, 0]] }
        site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'burst' }] }, { name = 'west', nodes = 1 }]";
    for (setting, held) in [("finish_moves=false", 0.2), ("finish_moves=true", 0.5)] {
        let shop = &run(text, &[setting], Engine::Simulate).unwrap().figures.workloads["east/shop"];
        assert!((shop.borrowed - held).abs() < 0.002 && shop.short == 0.0, "{shop:?}");
    }
}

#[test]
fn a_rule_on_node_hours_stops_a_site_that_only_takes() {
    let rule = [
        "policy.lend_if=peer.lent_hours - peer.borrowed_hours < 1",
        "policy.renew_if=peer.lent_hours < 1",
    ];
    assert!(run(STEADY, &rule, Engine::Exact).unwrap_err().to_string().contains("node-hours"));
    assert!(
        run(STEADY, &rule, Engine::Simulate).unwrap().figures.workloads["east/db"].short > 0.95
    );
}

#[test]
fn a_bad_rule_is_refused_with_its_place_and_cause() {
    let (long, deep) = (
        format!("policy.keep={}1 > 0", "1+".repeat(2000)),
        format!("policy.keep={}true{}", "(".repeat(500), ")".repeat(500)),
    );
    let chained = format!("policy.keep={}1", "1+".repeat(990));
    for (setting, cause) in [
        ("policy.lend_if=site.idel > 1", "did you mean `site.idle`"),
        ("policy.lend_if=site.idle >", "at character 12"),
        ("policy.lend_if=site.idle", "true or false"),
        ("policy.lend_if=workload.short > 1", "cannot know `workload.short`"),
        ("policy.lend_if=false && site.name > 1", "cannot be worked out"),
        ("policy.lend_if=site.idle && false", "join conditions"),
        ("policy.lend_if=peer.name == 1", "different types"),
        ("policy.lend_if=[1].all(x, x > 0)", "no maps or loops"),
        ("policy.victim_score=site.name", "must be a number"),
        ("policy.under_load={ above = 1, lease = 5 }", "cannot change with load"),
        ("costs.remote_node_from.wets=1", "did you mean `west`"),
        (&long, "2000 bytes"),
        (&deep, "may nest 24 levels"),
        (&format!("policy.lend_if=0 < 1{}", " + 1".repeat(25)), "may nest 24 levels"),
        (&chained, "shorten it"),
    ] {
        let message = run(STEADY, &[setting], Engine::Exact).unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains(setting.split('=').next().unwrap()),
            "{message}"
        );
    }
}

#[test]
fn a_node_lingers_for_its_time_and_saves_the_moves_within_it() {
    let burst = "demand.burst = { nodes = [0, 1], dwell = [80, 20], transitions = [[0, 1], [1, 0]] }
        site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'burst' }] }, { name = 'west', nodes = 1 }]";
    for (linger, borrowed, moves) in [(0, 0.2, 0.01), (30, 0.5, 0.01), (90, 1.0, 0.0)] {
        let figures =
            run(burst, &[&format!("policy.linger={linger}")], Engine::Simulate).unwrap().figures;
        let shop = &figures.workloads["east/shop"];
        assert!(
            (shop.borrowed - borrowed).abs() < 0.01 && (shop.remote_moves - moves).abs() < 1e-3,
            "{linger}: {shop:?}"
        );
    }
}

#[test]
fn equal_guests_share_a_lender_evenly_only_under_fair_share() {
    let rivals = "demand.all.nodes = 4
        site = [
            { name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'all' }] },
            { name = 'north', nodes = 0, workload = [{ name = 'shop', demand = 'all' }] },
            { name = 'west', nodes = 4 }]";
    for (fair, expected) in [(false, [4.0, 0.0]), (true, [2.0, 2.0])] {
        let figures =
            run(rivals, &[&format!("policy.fair_share={fair}")], Engine::Simulate).unwrap().figures;
        let borrowed =
            ["east", "north"].map(|site| (figures.sites[site].borrowed * 100.0).round() / 100.0);
        assert_eq!(borrowed, expected);
    }
}

#[test]
fn a_rule_divides_as_it_reads_and_can_look_at_past_use() {
    assert_eq!(steady(&["policy.lend_if=site.idle / (site.up + 1) > 0.6"]), [0.0, 1.0, 0.0]);
    assert_eq!(steady(&["policy.lend_if=site.idle / (site.up + 1) > 0.7"]), [0.0, 0.0, 1.0]);

    // West is busy for 90 seconds of each 100, so only a short memory finds it quiet.
    let busy = "demand.most = { nodes = [1, 0], dwell = [90, 10], transitions = [[0, 1], [1, 0]] }
        demand.one.nodes = 1
        policy = { lend_if = 'site.utilisation < 0.5', reclaim = 'always', cycle = 1 }
        site = [
            { name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'one' }] },
            { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'most' }] }]";
    let lent = |over| run(busy, &[over], Engine::Simulate).unwrap().figures.sites["west"].lent;
    let [short, long] = ["policy.average_over=2", "policy.average_over=300"].map(lent);
    assert!((0.07..0.09).contains(&short) && long < 0.005, "{short} and {long}");
}
