//! Agreements, views and discovery, with no clock or network.

mod agreements;
mod discovery;
mod views;

use sublet_brokering::{Book, Consumer, Request};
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
    Request { consumer: Consumer::parse(consumer).unwrap(), cpus, time_limit: micros(86_400.0) }
}
