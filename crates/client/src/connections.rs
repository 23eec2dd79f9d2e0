//! A daemon's connections to sites, each made when it is first needed.

use std::collections::HashMap;

use parking_lot::Mutex;
use sublet_scenario::limits;

use crate::{Error, Site, Tls};

/// By name and address.
#[derive(Debug)]
pub struct Connections {
    tls: Option<Tls>,
    sites: Mutex<HashMap<(String, String), Site>>,
}

impl Connections {
    /// `None` is plain text.
    pub fn new(tls: Option<Tls>) -> Self {
        Self { tls, sites: Mutex::default() }
    }

    /// It connects with its first call, and again after a fault.
    pub fn to(&self, site: &str, address: &str) -> Result<Site, Error> {
        // In plain text, sites at one address can share a connection.
        let key = (self.tls.as_ref().map_or("", |_| site).to_owned(), address.to_owned());
        let mut sites = self.sites.lock();
        if let Some(known) = sites.get(&key) {
            return Ok(known.clone());
        } else if sites.len() >= 2 * limits::MEMBERS {
            sites.clear();
        }
        let new = Site::connect_lazily(site, &address.parse()?, self.tls.as_ref())?;
        Ok(sites.entry(key).or_insert(new).clone())
    }
}
