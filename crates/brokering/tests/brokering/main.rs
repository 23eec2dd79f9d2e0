//! Agreements, views and discovery, with no clock or network.

mod agreements;
mod discovery;
mod once;
mod queue;
mod views;

use sublet_brokering::{Book, Consumer, Ending, Refusal, Request, Room, Submission};
use sublet_scenario::Loader;
use sublet_scenario::units::micros;

/// A site's book, with these inline tables as its agreements.
fn book(agreements: &str) -> Book {
    let text = format!("agreement = [{agreements}]\ngrid.sites = 1");
    let mut book = Book::default();
    assert_eq!(
        book.file(&Loader::new().parse(&text, "test.toml").unwrap().grid.unwrap().agreements),
        None
    );
    book
}

/// With a time limit of a day.
fn job(consumer: &str, cpus: u32) -> Request {
    Request::new(Consumer::parse(consumer).unwrap(), cpus, micros(86_400.0))
}

fn submit(book: &mut Book, capacity: u32, id: &str, job: Request) -> Result<bool, Refusal> {
    book.submit(&[Room::plain(capacity)], Submission::at_once(id, job))
}

fn finish(book: &mut Book, organisation: &str, id: &str) {
    assert_eq!(book.end(&(organisation.into(), id.into()), Ending::Finished), Ok(true));
}
