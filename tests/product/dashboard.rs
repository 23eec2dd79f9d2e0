//! The live page, as its server sends it.

use crate::lab::{Lab, eventually, fetch};

const PARTED: &str = "has parted from the model";

#[test]
fn the_page_shows_loans_and_shortages_and_warns_when_costs_part() {
    let lab = Lab::new(
        "name = '<b>R&D</b>'
        costs = { local_move = 0, remote_move = 0 }
        demand.none.nodes = [0]
        site = [{ name = 'east', nodes = 1, workload = [{ name = 'shop', demand = 'none' }] },
                { name = 'west', nodes = 2, workload = [{ name = 'mail', demand = 'none' }] }]",
    );
    let mut pair = lab.pair("");
    let dashboard =
        lab.serve(&format!("dashboard --window 4 --registry {}", pair.registry.address));
    let shows = |parts: &[&str]| {
        eventually(&format!("the page shows {parts:?}"), || {
            let page = fetch(&dashboard.address, "localhost", "/");
            parts.iter().all(|part| page.contains(part))
        });
        fetch(&dashboard.address, "localhost", "/")
    };
    lab.tell(&pair.east, "demand shop 0");
    let page = shows(&["the model, on this demand", "Nothing is lent"]);
    assert!(!page.contains(PARTED) && !page.contains("<b>R&D"), "{page}");
    lab.tell(&pair.east, "demand shop 4");
    // The scenario expects no demand at all, but the cost is what the model makes of this one.
    let page = shows(&["west → east", "west-2: east/shop", "lacks 1 of 4", "class=\"big\">1.000"]);
    assert!(!page.contains(PARTED), "{page}");
    lab.tell(&pair.west, "drain west-1");
    shows(&["lacks 2 of 4", PARTED]);
    pair.west.kill();
    shows(&["does not answer</small>", "cannot hear west"]);
    assert!(fetch(&dashboard.address, "elsewhere.example", "/").starts_with("HTTP/1.0 403"));
    lab.fails("serve dashboard --listen 0.0.0.0:0 --registry 127.0.0.1:1", 2, &["--insecure"]);
}
