use std::collections::BTreeMap;

use rand::RngExt;
use sublet_brokering::{Book, Reporter, Request, Room, Selector, View};
use sublet_policy::Seed;
use sublet_scenario::units::{Name, micros};

use crate::{book, job, submit};

const OPEN: &str = "{ to = '*', kind = 'unlimited' }";

fn view(origin: u64, relays: bool, sites: &[&str]) -> View {
    let mut view = View::new(origin, relays, 0);
    view.set_sites(
        0,
        &sites.iter().map(|name| (Name::from(*name), Name::from("host:1"))).collect(),
    );
    view
}

fn tell(view: &mut View, now: u64, site: &str, book: &Book, capacity: u32) {
    let news = Reporter::new(1.0).report(&site.into(), (1, now), book, &[Room::plain(capacity)]);
    news.into_iter().for_each(|news| view.learn(now, news));
}

fn pull(to: &mut View, from: &View, now: u64) {
    from.since(now, &to.digest()).0.into_iter().for_each(|rumour| to.apply_rumour(now, rumour));
}

fn free(view: &View) -> BTreeMap<String, u32> {
    view.states().map(|(site, state)| (site.to_string(), state.free)).collect()
}

/// `a` has 40 of 100 free, `b` 10 of 10 and `c` 30 of 60.
fn three_sites() -> View {
    let mut view = view(1, true, &["a", "b", "c"]);
    for (site, capacity, used) in [("a", 100, 60), ("b", 10, 0), ("c", 60, 30)] {
        let mut book = book(OPEN);
        assert!(used == 0 || submit(&mut book, capacity, "1", job("x", used)).is_ok());
        tell(&mut view, 0, site, &book, capacity);
    }
    view
}

fn placements(selector: Selector, count: u64, cpus: u32) -> String {
    let mut view = three_sites();
    (1..=count)
        .map(|now| view.place(now, &job("x", cpus), selector, &[], 1).unwrap()[0].site.to_string())
        .collect()
}

#[test]
fn each_selector_has_its_own_order() {
    assert_eq!(placements(Selector::MostFree, 4, 7), "aaca");
    assert_eq!(placements(Selector::LeastUsed, 4, 4), "bbcc");
    assert_eq!(placements(Selector::RoundRobin, 7, 6), "abcacac");
    let turns = placements(Selector::LeastRecentlyUsed, 6, 1);
    assert!(turns[..3] == turns[3..] && "abc".chars().all(|site| turns.contains(site)), "{turns}");
    let drawn = placements(Selector::Random, 24, 1);
    assert!(
        "abc".chars().all(|site| drawn.contains(site)) && drawn != drawn[..3].repeat(8),
        "{drawn}"
    );
}

#[test]
fn a_refusal_counts_the_sites_under_each_rule() {
    let mut view = three_sites();
    tell(&mut view, 1, "a", &book("{ to = 'x', kind = 'fixed', share = 0.1 }"), 100);
    let refusals = view.query(&job("x", 35), Selector::MostFree, &[], 1).unwrap_err();
    let counted: Vec<_> = refusals
        .iter()
        .map(|shortfall| (shortfall.refusal.rule(), shortfall.sites, &*shortfall.site))
        .collect();
    assert_eq!(counted, [("fixed", 1, "a"), ("full", 2, "c")]);
}

#[test]
fn a_placement_counts_until_the_sites_next_report_or_its_time_limit() {
    let mut view = three_sites();
    view.place(1, &Request { time_limit: micros(5.0), ..job("x", 7) }, Selector::MostFree, &[], 1)
        .unwrap();
    view.place(2, &job("x", 2), Selector::MostFree, &[], 1).unwrap();
    assert_eq!(free(&view)["a"], 31);
    view.tick(micros(6.0));
    assert_eq!(free(&view)["a"], 38);
    tell(&mut view, micros(7.0), "a", &book(OPEN), 100);
    assert_eq!(free(&view)["a"], 100);
}

#[test]
fn only_a_relaying_broker_passes_on_what_it_was_told() {
    for (relays, known) in [(true, 3), (false, 0)] {
        let [mut second, mut third] = [2, 3].map(|origin| view(origin, relays, &["a", "b", "c"]));
        pull(&mut second, &three_sites(), 0);
        pull(&mut third, &second, 0);
        assert_eq!((free(&second).len(), free(&third).len()), (3, known));
    }
}

#[test]
fn old_news_does_not_bring_back_a_site_that_has_left() {
    let mut late = view(2, true, &["a", "b"]);
    pull(&mut late, &three_sites(), 0);
    assert_eq!(free(&late).into_keys().collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn views_agree_despite_repeats_reordering_and_restarts() {
    let sites = ["a", "b", "c"];
    for seed in 0..100 {
        let rng = &mut Seed(seed).stream();
        let mut views: Vec<View> = (0..4).map(|origin| view(origin, true, &sites)).collect();
        let mut replies = Vec::new();
        for now in 1..200 {
            let (one, other) = (rng.random_range(..4usize), rng.random_range(..4usize));
            match rng.random_range(0..20) {
                0 => {
                    views[one] = view(100 + now, true, &sites);
                    replies.retain(|(to, _, _)| *to != one);
                }
                1..4 => tell(
                    &mut views[one],
                    now,
                    sites[other % 3],
                    &book(OPEN),
                    rng.random_range(500..900),
                ),
                4..10 => {
                    _ = views[one].place(
                        now,
                        &job("x", rng.random_range(1..4)),
                        Selector::Random,
                        &[],
                        1,
                    )
                }
                10..15 => replies.push((one, now, views[other].since(now, &views[one].digest()).0)),
                _ if replies.is_empty() => {}
                _ => {
                    let (to, sent, rumours) = replies[rng.random_range(..replies.len())].clone();
                    for mut rumour in rumours {
                        rumour.news.age += now - sent;
                        views[to].apply_rumour(now, rumour);
                    }
                }
            }
        }
        for round in 0..8 {
            let from = views[round % 4].clone();
            pull(&mut views[(round + 1) % 4], &from, 200);
        }
        assert!(!free(&views[0]).is_empty(), "seed {seed}");
        assert!(views.iter().all(|view| free(view) == free(&views[0])), "seed {seed}");
    }
}

#[test]
fn advice_that_is_never_followed_soon_stops_counting() {
    let mut view = view(1, true, &["a"]);
    tell(&mut view, 0, "a", &book("{ to = 'x', kind = 'fixed', share = 0.1 }"), 100);
    let mut admits =
        |seconds| view.place(micros(seconds), &job("x", 10), Selector::MostFree, &[], 1).is_ok();
    assert_eq!([1.0, 2.0, 11.0].map(&mut admits), [true, false, true]);
}
