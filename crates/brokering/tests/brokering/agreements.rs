use rand::RngExt;
use sublet_brokering::{Book, Request};
use sublet_policy::Seed;
use sublet_scenario::units::micros;
use sublet_scenario::{Agreement, Budget, Limit};

use crate::{book, finish, job, submit};

/// At a site of 100 CPUs. Gives "started", "repeat" or the rule that refused.
fn start(book: &mut Book, id: &str, consumer: &str, cpus: u32) -> &'static str {
    match submit(book, 100, id, job(consumer, cpus)) {
        Ok(true) => "started",
        Ok(false) => "repeat",
        Err(refusal) => refusal.rule(),
    }
}

#[test]
fn a_fixed_share_is_never_passed_and_no_limit_takes_what_is_free() {
    let book =
        &mut book("{ to = 'a', kind = 'fixed', share = '30%' }, { to = 'b', kind = 'unlimited' }");
    assert_eq!(start(book, "1", "a", 30), "started");
    assert_eq!(start(book, "2", "a/x", 1), "fixed");
    assert_eq!(start(book, "3", "c", 1), "agreement");
    assert_eq!(start(book, "4", "b", 71), "full");
    assert_eq!(start(book, "4", "b", 70), "started");
    finish(book, "a", "1");
    assert_eq!(start(book, "2", "a/x", 1), "started");
}

#[test]
fn an_extensible_share_overflows_only_onto_what_others_are_not_owed() {
    let book = &mut book("{ to = '*', kind = 'extensible', share = '40%' }");
    assert_eq!(start(book, "1", "b", 10), "started");
    assert_eq!(start(book, "2", "a", 61), "extensible");
    assert_eq!(start(book, "2", "a", 60), "started");
    assert_eq!(start(book, "3", "b", 30), "started");
}

#[test]
fn a_commitment_bursts_until_its_epochs_budget_is_spent() {
    let book = &mut book(
        "{ to = 'a', kind = 'commitment', epoch = { period = 1000, fraction = 0.1 }, burst = { period = 500, fraction = 0.5 } }",
    );
    assert_eq!(start(book, "1", "a", 51), "burst");
    assert_eq!(start(book, "1", "a", 40), "started");
    book.advance(micros(249.0));
    assert_eq!(start(book, "2", "a", 10), "started");
    finish(book, "a", "2");
    book.advance(micros(250.0));
    finish(book, "a", "1");
    assert_eq!(start(book, "3", "a", 1), "epoch");
    book.advance(micros(1000.0));
    assert_eq!(start(book, "3", "a", 50), "started");
}

#[test]
fn groups_and_middlemens_guests_get_shares_of_their_providers_share() {
    let book = &mut book(
        "{ to = 'a', kind = 'fixed', share = 0.5 }, { to = 'a/x', kind = 'fixed', share = 0.2 },
         { from = 'a', to = 'b', kind = 'fixed', share = 0.4 }",
    );
    assert_eq!(start(book, "1", "a/x", 11), "fixed");
    assert_eq!(start(book, "1", "a/x", 10), "started");
    assert_eq!(start(book, "2", "b", 21), "fixed");
    assert_eq!(start(book, "2", "b", 20), "started");
    assert_eq!(start(book, "3", "a/y", 21), "fixed");
    let back = Agreement::new(Some("b".into()), "a".into(), Limit::Unlimited, None).unwrap();
    assert!(book.publish(back).unwrap_err().contains("b -> a -> b"));
}

#[test]
fn agreements_and_forgotten_jobs_end_by_themselves() {
    let book = &mut book("{ to = 'a', kind = 'unlimited', lifetime = 60 }");
    assert_eq!(
        submit(book, 100, "1", Request { time_limit: micros(90.0), ..job("a", 5) }),
        Ok(true)
    );
    book.advance(micros(60.0));
    assert_eq!((start(book, "2", "a", 1), book.used()), ("agreement", 5));
    book.advance(micros(90.0));
    assert_eq!(book.used(), 0);
}

#[test]
fn an_id_starts_once_even_after_its_job_has_ended() {
    let book = &mut book("{ to = '*', kind = 'unlimited' }");
    assert_eq!([5, 5, 6].map(|cpus| start(book, "1", "a", cpus)), ["started", "repeat", "id"]);
    assert_eq!(start(book, "1", "b", 1), "started");
    finish(book, "a", "1");
    assert_eq!((start(book, "1", "a", 5), book.used()), ("ended", 1));
}

#[test]
fn no_run_of_jobs_overfills_a_site_or_a_fixed_share() {
    for seed in 0..50 {
        let rng = &mut Seed(seed).stream();
        let book = &mut book(
            "{ to = 'a', kind = 'fixed', share = 0.3 }, { to = '*', kind = 'extensible', share = 0.2 },
             { from = 'a', to = 'b', kind = 'unlimited' }, { to = '*/*', kind = 'fixed', share = 0.5 }",
        );
        let mut running: Vec<(&str, String, u32)> = Vec::new();
        for id in (0..300).map(|id: u32| id.to_string()) {
            let (consumer, cpus) = (
                ["a", "a/x", "b", "c", "c/y"][rng.random_range(..5usize)],
                rng.random_range(1..20),
            );
            if start(book, &id, consumer, cpus) == "started" {
                running.push((&consumer[..1], id, cpus));
            } else if !running.is_empty() {
                let (organisation, id, _) = running.swap_remove(rng.random_range(..running.len()));
                finish(book, organisation, &id);
            }
            let used = |prefix: &str| {
                running.iter().filter(|job| job.0.starts_with(prefix)).map(|job| job.2).sum::<u32>()
            };
            assert!(used("") == book.used() && used("") <= 100 && used("a") <= 30, "seed {seed}");
        }
    }
}

fn commitment(epoch: f64) -> Agreement {
    let [epoch, burst] =
        [(epoch, 0.1), (1.0, 1.0)].map(|(period, fraction)| Budget::new(period, fraction));
    Agreement::new(None, "a".into(), Limit::Commitment { epoch, burst }, None).unwrap()
}

#[test]
fn spending_ends_with_its_epoch_or_its_periods() {
    let book = &mut book("");
    book.publish(commitment(1e6)).unwrap();
    assert_eq!(start(book, "1", "a", 50), "started");
    book.advance(micros(100.0));
    finish(book, "a", "1");
    book.publish(commitment(10.0)).unwrap();
    assert_eq!(start(book, "2", "a", 50), "started");
    book.advance(micros(101.0));
    finish(book, "a", "2");
    assert_eq!(book.state(100).usage.len(), 1);
    book.advance(micros(111.0));
    assert_eq!(book.state(100).usage.len(), 0);
}

fn fixed(to: &str, share: f64) -> Agreement {
    Agreement::new(None, to.into(), Limit::Fixed(share), None).unwrap()
}

#[test]
fn a_groups_new_agreement_counts_its_running_jobs() {
    let book = &mut book("{ to = 'a', kind = 'unlimited' }");
    assert_eq!(start(book, "1", "a/x", 20), "started");
    book.publish(fixed("a/x", 0.25)).unwrap();
    assert_eq!(start(book, "2", "a/x", 6), "fixed");
}

#[test]
fn a_file_that_does_not_fit_prevails_over_one_provider_alone() {
    let book = &mut book("{ to = 'a', kind = 'fixed', share = 0.6 }");
    [fixed("b", 0.4), fixed("a/x", 0.5)]
        .into_iter()
        .for_each(|agreement| book.publish(agreement).unwrap());
    assert!(book.file(&[fixed("a", 0.7)]).unwrap().contains("110%"));
    assert_eq!(book.current().collect::<Vec<_>>(), [fixed("a", 0.7), fixed("a/x", 0.5)]);
}
