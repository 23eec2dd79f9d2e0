//! The daemons of a testbed, and the arguments of each.

use serde::{Deserialize, Serialize};
use sublet_results::Role;
use sublet_scenario::{Hooks, Scenario};

use crate::Error;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Service {
    /// For a site, the site's.
    pub name: String,
    pub role: Role,
    /// Unique, and fit for a host, a container and a file.
    pub label: String,
    /// On loopback, and in its container too.
    pub port: u16,
}

/// Where a service finds things, and is found.
pub(super) struct Setting<'a> {
    pub in_container: bool,
    pub scenario: &'a str,
    pub certificates: &'a str,
    pub data: &'a str,
    /// The registry comes first.
    pub services: &'a [Service],
    pub settings: &'a [String],
    pub observes: bool,
    pub is_brokered: bool,
}

pub(super) fn label(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let label: String =
        words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(30).collect();
    Some(label.trim_end_matches('-')).filter(|label| !label.is_empty()).unwrap_or("x").to_owned()
}

/// A file with hooks may be one from production, so its sites only observe, and touch no machine.
pub(super) fn observes(scenario: &Scenario) -> bool {
    scenario.sites.iter().flat_map(|site| &site.pools).any(|pool| pool.hooks != Hooks::default())
}

/// Two, so that one can fail. With no jobs to place there are none.
pub(super) fn usual_brokers(scenario: &Scenario) -> u32 {
    let mut workloads = scenario.sites.iter().flat_map(|site| &site.workloads);
    if workloads.any(|workload| workload.jobs) { 2 } else { 0 }
}

/// The registry comes first. Their ports follow one another or, from 0, are any that are free.
pub(super) fn plan(
    scenario: &Scenario,
    brokers: u32,
    first_port: u16,
) -> Result<Vec<Service>, Error> {
    let sites = scenario.sites.iter().map(|site| (site.name.clone(), Role::Site));
    let brokers = (1..=brokers).map(|number| (format!("broker-{number}"), Role::Broker));
    let all = [("registry".into(), Role::Registry)].into_iter().chain(sites).chain(brokers);
    let all = all.chain(scenario.market.iter().map(|_| ("market".into(), Role::Market)));
    let (mut services, mut held) = (Vec::<Service>::new(), Vec::new());
    for (index, (name, role)) in (0..).zip(all.chain([("dashboard".into(), Role::Dashboard)])) {
        let mut label =
            if role == Role::Site { format!("site-{}", label(&name)) } else { name.clone() };
        while services.iter().any(|other| other.label == label) {
            label = format!("{label}-{index}");
        }
        let port = match first_port {
            0 => {
                held.push(std::net::TcpListener::bind("127.0.0.1:0").map_err(Error::broken)?);
                held[usize::from(index)].local_addr().map_err(Error::broken)?.port()
            }
            first => first
                .checked_add(index)
                .ok_or(Error::Mismatch("the ports would run past 65535; lower --port".into()))?,
        };
        services.push(Service { name, role, label, port });
    }
    Ok(services)
}

impl Service {
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Docker resolves it inside the testbed, and sublet takes it for loopback outside.
    pub(super) fn alias(&self) -> String {
        format!("{}.localhost", self.label)
    }

    pub(super) fn has_data(&self) -> bool {
        matches!(self.role, Role::Site | Role::Market)
    }

    pub(super) fn identity(&self) -> String {
        match self.role {
            Role::Registry => "registry".into(),
            Role::Site => format!("site/{}", self.name),
            Role::Broker => format!("broker/{}", self.name),
            Role::Market => "market".into(),
            Role::Dashboard => "reader".into(),
        }
    }

    pub(super) fn tls(&self, setting: &Setting<'_>) -> String {
        format!("--tls={}/{}", setting.certificates, self.identity().replace('/', "."))
    }

    pub(super) fn arguments(&self, setting: &Setting<'_>) -> Vec<String> {
        let known_as = |service: &Self| {
            if setting.in_container {
                format!("{}:{}", service.alias(), service.port)
            } else {
                service.address()
            }
        };
        let listen =
            if setting.in_container { format!("0.0.0.0:{}", self.port) } else { self.address() };
        let role = format!("{:?}", self.role).to_lowercase();
        let mut all = vec!["serve".into(), role, format!("--listen={listen}"), self.tls(setting)];
        if !matches!(self.role, Role::Registry | Role::Market) {
            all.push(format!("--registry={}", known_as(&setting.services[0])));
        }
        if matches!(self.role, Role::Site | Role::Dashboard)
            && let Some(market) =
                setting.services.iter().find(|service| service.role == Role::Market)
        {
            all.push(format!("--market={}", known_as(market)));
            all.extend((self.role == Role::Site).then(|| "--bid".into()));
        }
        if matches!(self.role, Role::Site | Role::Broker) {
            all.extend([
                format!("--name={}", self.name),
                format!("--advertise={}", known_as(self)),
            ]);
        }
        all.extend(
            (self.role == Role::Broker && setting.is_brokered)
                .then(crate::processes::quickest_interval),
        );
        if self.has_data() {
            all.extend([format!("--data={}/{}", setting.data, self.label), "--testbed".into()]);
        }
        all.extend((self.role == Role::Site && setting.observes).then(|| "--observe-only".into()));
        all.extend(
            (self.role == Role::Dashboard && setting.in_container).then(|| "--insecure".into()),
        );
        all.extend((self.role == Role::Site).then(|| "--set=daemon.share_history=reader".into()));
        if matches!(self.role, Role::Site | Role::Market | Role::Dashboard) {
            all.extend(
                setting
                    .settings
                    .iter()
                    .map(|setting| format!("--set={setting}"))
                    .chain([setting.scenario.into()]),
            );
        }
        all
    }
}

#[test]
fn sites_whose_names_differ_only_in_spelling_get_their_own_labels() {
    let text = "site = [{ name = 'A_b' }, { name = 'a-b' }, { name = 'registry' }, { name = '_' }]"
        .replace(" }", ", nodes = 1 }");
    let scenario = sublet_scenario::Loader::new().parse(&text, "test.toml").unwrap();
    let labels: Vec<_> =
        plan(&scenario, 0, 7100).unwrap().into_iter().map(|service| service.label).collect();
    assert_eq!(
        labels,
        ["registry", "site-a-b", "site-x", "site-a-b-3", "site-registry", "dashboard"]
    );
}
