//! What fits where, and who goes next.

use sublet_brokering::{
    Book, Ending, Line, Machine, Phase, Reporter, Request, Room, Submission, View, Waiting,
};
use sublet_scenario::units::micros;

use crate::{book, finish, job, submit};

const OPEN: &str = "{ to = '*', kind = 'unlimited' }";

fn borrowing(capacity: u32, borrowable: u32) -> [Room; 1] {
    [Room { borrowable, most: capacity + borrowable, ..Room::plain(capacity) }]
}

fn phase(book: &Book, id: &str) -> Phase {
    book.job(&("a".into(), id.into())).unwrap().phase.clone()
}

#[test]
fn a_job_counts_as_its_greatest_share_of_a_node_and_leaves_gpus_to_those_who_ask() {
    let machine = Machine { cpus: 16, memory: 64, gpus: 0 };
    let gpu =
        Room { pool: "gpu".into(), machine: Machine { gpus: 4, ..machine }, ..Room::plain(32) };
    let (book, supply) = (book(OPEN), [gpu, Room { machine, ..Room::plain(16) }]);
    let fit = |job| {
        book.outlook(&supply).fit(&job).map(|fit| (fit.room, fit.cpus)).map_err(|why| why.rule())
    };
    assert_eq!(fit(job("a", 2)), Ok((1, 2)));
    assert_eq!(fit(Request { memory: 33, ..job("a", 2) }), Ok((1, 9)));
    assert_eq!(fit(Request { gpus: 3, ..job("a", 2) }), Ok((0, 12)));
    assert_eq!(fit(job("a", 20)), Ok((0, 20)));
    assert_eq!(fit(Request { pool: Some("default".into()), ..job("a", 20) }), Err("full"));
    assert_eq!(
        fit(Request { gpus: 1, pool: Some("default".into()), ..job("a", 1) }),
        Err("machine")
    );
}

#[test]
fn a_share_is_of_what_the_site_has_with_the_job_and_not_of_all_that_it_could_borrow() {
    let book = book("{ to = 'a', kind = 'fixed', share = 0.5 }");
    let fits = |cpus| book.outlook(&borrowing(8, 100)).fit(&job("a", cpus)).is_ok();
    assert_eq!([4, 5, 20].map(fits), [true, false, false]);
}

#[test]
fn a_job_runs_once_its_borrowed_nodes_are_usable_and_is_given_up_if_they_cannot_be_had() {
    let book = &mut book(OPEN);
    for id in ["1", "2"] {
        assert_eq!(book.submit(&borrowing(2, 6), Submission::at_once(id, job("a", 4))), Ok(true));
    }
    assert!(book.follow_supply(&borrowing(3, 5)).is_empty());
    book.follow_supply(&[Room { borrowed: 2, ..borrowing(4, 3)[0].clone() }]);
    assert_eq!(
        [phase(book, "1"), phase(book, "2")],
        [Phase::Running, Phase::Ended(Ending::Refused)]
    );
    assert_eq!((book.used(), submit(book, 8, "2", job("a", 4))), (4, Ok(true)));
}

#[test]
fn a_statement_counts_running_jobs_as_far_as_they_have_got() {
    let book = &mut book(OPEN);
    [("1", 4), ("2", 1)]
        .into_iter()
        .for_each(|(id, cpus)| _ = submit(book, 8, id, job("a/x", cpus)));
    book.advance(micros(100.0));
    finish(book, "a", "1");
    book.advance(micros(7200.0));
    let (name, tally) = book.statements().next().unwrap();
    assert_eq!((&**name, tally.jobs, tally.cpu_seconds.round()), ("a", 2, 7600.0));
}

#[test]
fn one_organisation_cannot_fill_the_queue() {
    let (book, supply) = (&mut book(OPEN), [Room::plain(1)]);
    let mut queue = |id: u32, consumer| {
        let new = Submission { wait: 1, ..Submission::at_once(&id.to_string(), job(consumer, 1)) };
        book.submit(&supply, new).map_err(|why| why.rule())
    };
    assert!((0..100_000).all(|id| queue(id, "a") == Ok(true)));
    assert_eq!(
        [queue(100_000, "a"), queue(7, "a"), queue(0, "b")],
        [Err("limit"), Ok(false), Ok(true)]
    );
}

/// Jobs are written as `a1:2`, which is job 1 of a, on 2 CPUs.
fn line(jobs: &str) -> Line {
    let mut line = Line::default();
    for (submitted, (id, cpus)) in (0..).zip(jobs.split(' ').filter_map(|job| job.split_once(':')))
    {
        let (request, site) = (job(&id[..1], cpus.parse().unwrap()), "east".into());
        line.insert(Waiting {
            id: id.into(),
            request,
            site,
            submitted,
            dispatches: 0,
            waited: 0,
            left: 0,
        });
    }
    line
}

/// Each as its id and the place of its site.
fn pass(line: &mut Line, book: &Book, supplies: &[[Room; 1]]) -> String {
    let mut sites = Vec::from_iter(supplies.iter().map(|supply| book.outlook(supply)));
    Vec::from_iter(
        line.pass(&mut sites, 99).iter().map(|sent| format!("{}@{}", sent.job.id, sent.site)),
    )
    .join(" ")
}

#[test]
fn organisations_start_as_many_cpus_as_each_other_and_each_keeps_its_order() {
    let (line, book) = (&mut line("a1:1 a2:1 a3:1 a4:1 a5:1 b1:2 b2:2 c1:1"), book(OPEN));
    assert_eq!(pass(line, &book, &[borrowing(99, 0)]).replace("@0", ""), "a1 b1 c1 a2 a3 b2 a4 a5");
}

#[test]
fn turns_hold_even_when_one_cpu_is_freed_at_a_time() {
    let (line, book) = (&mut line("a1:1 a2:1 a3:1 b1:1 b2:1"), book(OPEN));
    let sent = [(); 5].map(|()| pass(line, &book, &[borrowing(1, 0)]));
    assert_eq!(sent, ["a1@0", "b1@0", "a2@0", "b2@0", "a3@0"]);
}

#[test]
fn a_wide_job_keeps_one_site_and_free_cpus_come_before_borrowed_ones() {
    let (line, book) = (&mut line("a1:8 a2:1 b1:1 b2:1 b3:1"), book(OPEN));
    let nearly = [Room { own: 8, most: 8, ..Room::plain(6) }];
    assert_eq!(pass(line, &book, &[nearly, borrowing(0, 7), borrowing(1, 0)]), "b1@2 b2@1");
}

#[test]
fn a_job_that_no_site_could_take_any_more_holds_up_nobody() {
    let (line, book) = (&mut line("a1:9 a2:1"), book(OPEN));
    assert_eq!(pass(line, &book, &[borrowing(2, 0)]), "a2@0");
}

#[test]
fn a_restored_site_starts_no_job_that_was_waiting_in_its_backup() {
    let book = &mut book(OPEN);
    let new = Submission { wait: 1 << 30, ..Submission::at_once("1", job("a", 1)) };
    assert_eq!(
        (book.submit(&borrowing(2, 0), new), submit(book, 2, "2", job("a", 1))),
        (Ok(true), Ok(true))
    );
    book.expire_unstarted();
    assert_eq!(
        [phase(book, "1"), phase(book, "2")],
        [Phase::Ended(Ending::Expired), Phase::Running]
    );
}

#[test]
fn two_sites_do_not_count_on_the_same_idle_nodes() {
    let (line, book) = (&mut line("a1:3 a2:3"), book(OPEN));
    assert_eq!(pass(line, &book, &[borrowing(0, 4), borrowing(0, 4)]), "a1@0");
}

#[test]
fn a_refusal_says_whether_to_wait_and_for_how_long() {
    let (mut book, mut view) = (book(OPEN), View::new(1, true, 0));
    for id in ["1", "2", "3", "4"] {
        submit(&mut book, 8, id, Request { time_limit: micros(600.0), ..job("a", 2) }).unwrap();
    }
    book.advance(micros(200.0));
    view.set_sites(0, &[("east".into(), "host:1".into())].into());
    let news = Reporter::new(1.0).report(&"east".into(), (1, 0), &book, &[Room::plain(8)]);
    news.into_iter().for_each(|news| view.learn(0, news));
    let hopes = [1, 8, 9].map(|cpus| view.prospect(&job("b", cpus)));
    let hopes = hopes.map(|it| (it.waiting_could_help, it.wait_seconds.map(f64::round)));
    assert_eq!(hopes, [(true, Some(100.0)), (true, Some(400.0)), (false, None)]);
}
