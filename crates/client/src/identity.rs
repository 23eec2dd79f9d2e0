//! Who a certificate says that its holder is.

use std::fmt;
use std::str::FromStr;

use x509_parser::extensions::GeneralName;

use crate::Error;

/// The name in every site's certificate, for a client that may talk to any of them.
pub const ANY_SITE: &str = "site.sublet";
/// The name in a registry's certificate.
pub const REGISTRY: &str = "registry.sublet";
/// The name in every broker's certificate.
pub const BROKER: &str = "broker.sublet";

/// The name in a market's certificate.
pub const MARKET: &str = "market.sublet";

/// A role, written as in `operator/east`. A certificate carries it as the URI `sublet:operator/east`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Identity {
    /// A registry.
    Registry,
    /// A site's daemon.
    Site(String),
    /// May do anything at this site, or at all of them.
    Operator(Option<String>),
    /// May report demand at this site: for this workload, or for all of them and for its nodes.
    Manager(String, Option<String>),
    /// May read at this site, or at all of them.
    Reader(Option<String>),
    /// A broker of this name.
    Broker(String),
    /// May run this organisation's jobs, and divide its share.
    Organisation(String),
    /// A market.
    Market,
    /// An agent on one of this site's machines. It may call nobody.
    Agent(String),
    /// A dashboard, as browsers see it. It may call nobody.
    Dashboard,
}

impl Identity {
    /// The one site that it belongs to.
    pub fn site(&self) -> Option<&str> {
        match self {
            Self::Site(site) | Self::Agent(site) | Self::Manager(site, _) => Some(site),
            Self::Operator(site) | Self::Reader(site) => site.as_deref(),
            Self::Market
            | Self::Dashboard
            | Self::Registry
            | Self::Broker(_)
            | Self::Organisation(_) => None,
        }
    }
}

impl FromStr for Identity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts: Vec<&str> = text.split('/').collect();
        let name = |index: usize| parts.get(index).map(|name| (*name).to_owned());
        match parts[..] {
            _ if !parts.iter().all(|part| sublet_scenario::is_name(part)) => None,
            ["registry"] => Some(Self::Registry),
            ["dashboard"] => Some(Self::Dashboard),
            ["market"] => Some(Self::Market),
            ["site", site] => Some(Self::Site(site.to_owned())),
            ["agent", site] => Some(Self::Agent(site.to_owned())),
            ["broker", name] => Some(Self::Broker(name.to_owned())),
            ["org", name] => Some(Self::Organisation(name.to_owned())),
            ["operator"] | ["operator", _] => Some(Self::Operator(name(1))),
            ["manager", site] | ["manager", site, _] => {
                Some(Self::Manager(site.to_owned(), name(2)))
            }
            ["reader"] | ["reader", _] => Some(Self::Reader(name(1))),
            _ => None,
        }
        .ok_or_else(|| Error::Identity(text.to_owned()))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (role, last) = match self {
            Self::Registry => ("registry", None),
            Self::Market => ("market", None),
            Self::Dashboard => ("dashboard", None),
            Self::Site(_) => ("site", None),
            Self::Agent(_) => ("agent", None),
            Self::Operator(_) => ("operator", None),
            Self::Manager(_, workload) => ("manager", workload.as_deref()),
            Self::Reader(_) => ("reader", None),
            Self::Broker(name) => ("broker", Some(name.as_str())),
            Self::Organisation(name) => ("org", Some(name.as_str())),
        };
        f.write_str(role)?;
        self.site().into_iter().chain(last).try_for_each(|name| write!(f, "/{name}"))
    }
}

/// Reads the identity in a DER certificate. It checks no signature.
pub fn identity_of(certificate: &[u8]) -> Option<Identity> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let names = certificate.subject_alternative_name().ok()??;
    names.value.general_names.iter().find_map(|name| match name {
        GeneralName::URI(uri) => uri.strip_prefix("sublet:")?.parse().ok(),
        _ => None,
    })
}

/// The name that only this site's certificate carries.
pub fn server_name(site: &str) -> String {
    let is_label = site.len() < 64
        && site.split('-').all(|part| {
            !part.is_empty() && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        });
    if is_label {
        return format!("{site}.{ANY_SITE}");
    }
    // DNS names ignore case and are short, while site names need not be.
    let digest = ring::digest::digest(&ring::digest::SHA256, site.as_bytes());
    let hex: String = digest.as_ref()[..24].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{hex}.sha256.{ANY_SITE}")
}

/// The name that only the certificates of this site's agents carry.
pub fn agent_name(site: &str) -> String {
    format!("agent.{}", server_name(site))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_reads_as_it_is_written() {
        for text in [
            "registry",
            "site/east",
            "agent/east",
            "operator",
            "reader/east",
            "manager/east/shop",
            "broker/b",
            "org/cms",
        ] {
            assert_eq!(text.parse::<Identity>().unwrap().to_string(), text);
        }
        for text in ["site", "manager", "operator/", "site/east/shop", "site/..", "root"] {
            assert!(text.parse::<Identity>().is_err(), "{text}");
        }
    }

    #[test]
    fn sites_that_differ_only_in_case_have_different_server_names() {
        assert_eq!(server_name("east-2"), "east-2.site.sublet");
        assert!(!server_name("East").eq_ignore_ascii_case(&server_name("east")));
    }
}
