//! The sites and brokers that the registries list, and this broker's own entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sublet_brokering::neighbours;
use sublet_client::{Error, Registry};
use sublet_proto::{message, v1};
use sublet_scenario::units::Name;
use sublet_scenario::{is_name, limits};

use super::{Broker, BrokerOptions};
use crate::member::refresh_after;

const REFRESH: Duration = Duration::from_secs(1);
/// A new broker asks for clients once it has heard of every site, or after this long.
const LONGEST_START: Duration = Duration::from_secs(3);
const WHILE_STARTING: Duration = Duration::from_millis(50);

/// Each with its address, and when it lapses.
type Members = BTreeMap<Name, (Name, Instant)>;

/// A member stays until its own time is up, so a registry that restarts empty removes nobody.
#[derive(Default)]
pub(super) struct Roster {
    sites: Members,
    brokers: Members,
    heard: Option<Instant>,
}

/// What one registry was last told.
#[derive(Default)]
pub(super) struct Contact {
    told: Option<(Instant, u64)>,
    lifetime: Option<Duration>,
}

fn addresses(members: &Members) -> BTreeMap<Name, Name> {
    members.iter().map(|(name, (address, _))| (name.clone(), address.clone())).collect()
}

impl Roster {
    pub fn sites(&self) -> BTreeMap<Name, Name> {
        addresses(&self.sites)
    }

    pub fn address_of(&self, site: &str) -> Option<Name> {
        Some(self.sites.get(site)?.0.clone())
    }

    /// Whether a registry has answered yet.
    pub fn is_known(&self) -> bool {
        self.heard.is_some()
    }

    /// With this one.
    pub fn brokers(&self, own: &BrokerOptions) -> Vec<Name> {
        let all: std::collections::BTreeSet<_> =
            self.brokers.keys().cloned().chain([own.name.as_str().into()]).collect();
        all.into_iter().collect()
    }

    pub fn neighbours(&self, own: &BrokerOptions) -> BTreeMap<Name, Name> {
        let all = self.brokers(own);
        let chosen = neighbours(&all, &own.name, own.connectivity).into_iter();
        chosen.filter_map(|name| Some((name.clone(), self.brokers.get(name)?.0.clone()))).collect()
    }

    fn take(&mut self, sites: Vec<v1::Member>, brokers: Vec<v1::Broker>, lifetime: Duration) {
        let now = Instant::now();
        // While no registry answered, nobody could show that they were alive.
        let outage = self.heard.replace(now).is_some_and(|heard| now > heard + lifetime / 2);
        for members in [&mut self.sites, &mut self.brokers] {
            members
                .values_mut()
                .filter(|_| outage)
                .for_each(|(_, lapses)| *lapses = now + lifetime);
            members.retain(|_, (_, lapses)| *lapses > now);
        }
        let list =
            |members: &mut Members, name: String, address: String, stays: bool, left: Duration| {
                let lapses = now + left;
                if !stays {
                    members.remove(name.as_str());
                } else if is_name(&name)
                    && members.len() <= limits::MEMBERS
                    && members.get(name.as_str()).is_none_or(|(_, known)| *known < lapses)
                {
                    members.insert(name.into(), (address.into(), lapses));
                }
            };
        for site in sites {
            let silent = Duration::try_from_secs_f64(site.silent_seconds).unwrap_or_default();
            list(
                &mut self.sites,
                site.name,
                site.address,
                site.takes_jobs,
                lifetime.saturating_sub(silent),
            );
        }
        for broker in brokers {
            list(&mut self.brokers, broker.name, broker.address, !broker.suspect, lifetime);
        }
    }
}

/// Gives the time until the next refresh.
pub(super) async fn refresh(
    broker: Arc<Broker>,
    registry: Registry,
    contact: Arc<Mutex<Contact>>,
) -> Result<Duration, Error> {
    let (told, placements) = (contact.lock().told, broker.view.lock().placements());
    let is_ready = told.is_some() || broker.started.elapsed() > LONGEST_START || {
        let listed = broker.roster.lock().sites.len();
        contact.lock().lifetime.is_some() && broker.view.lock().states().count() >= listed
    };
    if is_ready {
        let (since, before) = told.unwrap_or((broker.started, 0));
        let now = Instant::now();
        let clients = broker
            .clients
            .lock()
            .iter()
            .filter(|(_, seen)| **seen >= since)
            .map(|(client, _)| client.to_string())
            .collect();
        let placements_per_second = (placements - before) as f64 / (now - since).as_secs_f64();
        let request = message!(v1::RegisterRequest {
            name: broker.options.name.clone(),
            address: broker.options.address.to_string(),
            broker: Some(message!(v1::BrokerLoad { placements_per_second, clients })),
        });
        let lifetime = Duration::try_from_secs_f64(
            registry.register(request).await?.min(limits::LONGEST_TIME),
        )
        .ok();
        *contact.lock() = Contact { told: Some((now, placements)), lifetime };
    }
    let (sites, brokers) = tokio::try_join!(registry.sites(), registry.brokers())?;
    let lifetime = *contact.lock().lifetime.get_or_insert(5 * LONGEST_START);
    broker.roster.lock().take(sites, brokers, lifetime);
    broker.clients.lock().retain(|_, seen| seen.elapsed() < 10 * REFRESH);
    broker.roster_changed.notify_one();
    Ok(if is_ready { refresh_after(lifetime.as_secs_f64(), REFRESH) } else { WHILE_STARTING })
}
