use std::collections::BTreeSet;

use sublet_brokering::{Action, Directory, Limits, monitor_of, neighbours, supervise};
use sublet_scenario::units::{Name, micros};

fn names(count: usize) -> Vec<Name> {
    (1..=count).map(|number| format!("b{number}").into()).collect()
}

fn directory(brokers: usize, clients: u32) -> Directory {
    let mut directory = Directory::default();
    names(brokers).iter().for_each(|name| directory.register(0, name, "host:1".into(), 0.0, &[]));
    (0..clients).for_each(|client| _ = directory.pick(0, &client.to_string().into(), &[], None));
    directory
}

#[test]
fn clients_that_arrive_together_spread_evenly() {
    let counts: Vec<u32> =
        directory(7, 100).brokers.values().map(|broker| broker.clients).collect();
    assert_eq!(counts, [15, 15, 14, 14, 14, 14, 14]);
}

#[test]
fn a_reported_broker_is_passed_over_until_it_is_heard_and_a_silent_one_lapses() {
    let mut directory = directory(2, 0);
    let pick = |directory: &mut Directory| {
        directory.pick(0, &"c".into(), &[], None).map(|name| name.to_string())
    };
    directory.report_fault(0, "b1");
    assert_eq!(pick(&mut directory).unwrap(), "b2");
    directory.register(micros(10.0), &"b1".into(), "host:1".into(), 0.0, &[]);
    assert_eq!(pick(&mut directory).unwrap(), "b1");
    directory.lapse(micros(16.0), micros(15.0));
    assert_eq!(directory.brokers.len(), 1);
    directory.lapse(micros(26.0), micros(15.0));
    assert_eq!(pick(&mut directory), None);
}

#[test]
fn a_mesh_has_its_connectivity_and_is_whole() {
    for (count, connectivity, each) in
        [(10, 1.0, 9), (10, 0.5, 5), (10, 0.25, 2), (2, 0.0, 1), (1, 1.0, 0), (100, 0.03, 3)]
    {
        let brokers = names(count);
        let mut reached = BTreeSet::from([&brokers[0]]);
        for _ in 0..count {
            for broker in reached.clone() {
                let others: BTreeSet<_> =
                    neighbours(&brokers, broker, connectivity).into_iter().collect();
                assert!(others.len() == each && !others.contains(broker));
                reached.extend(others);
            }
        }
        assert_eq!(reached.len(), count);
    }
}

#[test]
fn only_the_sites_of_a_broker_that_leaves_get_another_monitor() {
    let brokers = names(5);
    let monitors = (0..200).map(|site| {
        [5, 4].map(|count| monitor_of(&brokers[..count], &format!("s{site}")).unwrap())
    });
    let moved: Vec<_> = monitors.filter(|[before, after]| before != after).collect();
    assert!((20..60).contains(&moved.len()) && moved.iter().all(|[before, _]| ***before == *"b5"));
}

#[test]
fn the_supervisor_follows_load_and_faults_within_its_limits() {
    let limits = Limits { fewest: 1, most: 3, clients_each: 10, load_each: 100.0 };
    let step = |directory: &Directory, prefix| match supervise(&directory.brokers, limits, prefix) {
        Some(Action::Start { name, .. }) => format!("start {name}"),
        Some(Action::Retire { name, .. }) => format!("retire {name}"),
        None => String::new(),
    };
    let cases = [
        (0, 0, "start b1"),
        (1, 0, ""),
        (2, 21, "start b3"),
        (3, 99, ""),
        (2, 9, ""),
        (2, 6, "retire b2"),
    ];
    for (brokers, clients, expected) in cases {
        assert_eq!(step(&directory(brokers, clients), "b"), expected);
    }
    assert_eq!(step(&directory(2, 0), "auto-"), "");
    let mut failing = directory(1, 0);
    failing.report_fault(0, "b1");
    assert_eq!(step(&failing, "b"), "start b2");
}
