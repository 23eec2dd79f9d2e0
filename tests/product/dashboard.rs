//! The live page, as its server sends it.

use crate::lab::{Lab, eventually, fetch};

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
    let page = shows(&["predicted range", "Nothing is lent"]);
    assert!(!page.contains("has left the predicted range") && !page.contains("<b>R&D"), "{page}");
    lab.tell(&pair.east, "demand shop 4");
    shows(&["west → east", "west-2: east/shop", "lacks 1 of 4", "has left the predicted range"]);
    pair.west.kill();
    shows(&["does not answer</small>", "cannot hear west"]);
    assert!(fetch(&dashboard.address, "elsewhere.example", "/").starts_with("HTTP/1.0 403"));
    lab.fails("serve dashboard --listen 0.0.0.0:0 --registry 127.0.0.1:1", 2, &["--insecure"]);
}
