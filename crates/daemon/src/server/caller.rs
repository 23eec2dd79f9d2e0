//! Who made a call, what they may do, and which trace it belongs to.

use std::fmt;

use sublet_client::Identity;
use tonic::{Code, Request, Status};

use super::call_error;
use super::connections::Peer;

const TRACE_HEADER: &str = "traceparent";

/// A W3C trace id. It follows an event through every call and hook that it leads to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Trace(u128);

impl Trace {
    pub fn new() -> Self {
        use rand::RngExt;
        thread_local! {
            static IDS: std::cell::RefCell<rand_xoshiro::Xoshiro256PlusPlus> =
                std::cell::RefCell::new(rand::make_rng());
        }
        Self(IDS.with_borrow_mut(|ids| ids.random()))
    }

    fn of<T>(request: &Request<T>) -> Option<Self> {
        let header = request.metadata().get(TRACE_HEADER)?.to_str().ok()?;
        u128::from_str_radix(header.split('-').nth(1)?, 16).ok().map(Self)
    }

    pub fn carry<T>(self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Ok(header) = format!("00-{self}-{:016x}-01", Self::new().0 as u64).parse() {
            request.metadata_mut().insert(TRACE_HEADER, header);
        }
        request
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// What a call does to a site.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Access<'a> {
    Read,
    /// Reports for this workload or, with none, for the site's nodes.
    Report(Option<&'a str>),
    Operate,
    /// Reads its agreements and free CPUs.
    Survey,
    /// Starts or finishes a job of this organisation.
    Run(&'a str),
    /// Reads the jobs of this organisation or, with none, of all.
    Inspect(Option<&'a str>),
    /// Divides this organisation's share.
    Divide(&'a str),
}

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    /// `None` in plain text, where everyone may do everything.
    pub identity: Option<Identity>,
    pub trace: Trace,
}

impl Caller {
    /// For what the daemon does of its own accord.
    pub fn nobody(trace: Trace) -> Self {
        Self { identity: None, trace }
    }

    pub fn of<T>(request: Request<T>) -> Result<(Self, T), Status> {
        let identity = match request.extensions().get() {
            Some(Peer::InPlainText) => None,
            Some(Peer::Certified(Some(identity))) => Some(identity.clone()),
            _ => {
                let message = "the certificate names no role; make one with `sublet certs`";
                return Err(call_error(Code::Unauthenticated, "NO_IDENTITY", message));
            }
        };
        let trace = Trace::of(&request).unwrap_or_else(Trace::new);
        Ok((Self { identity, trace }, request.into_inner()))
    }

    fn must(
        &self,
        allowed: impl Fn(&Identity) -> bool,
        needed: impl Fn() -> String,
    ) -> Result<(), Status> {
        match self.identity.as_ref().filter(|identity| !allowed(identity)) {
            None => Ok(()),
            Some(identity) => {
                let message = format!("{identity} may not do this; it takes the role {}", needed());
                Err(call_error(Code::PermissionDenied, "WRONG_ROLE", message))
            }
        }
    }

    pub fn must_be_site(&self, site: &str) -> Result<(), Status> {
        self.must(
            |identity| matches!(identity, Identity::Site(name) if name == site),
            || format!("site/{site}"),
        )
    }

    /// The site's daemon, or one of its operators.
    pub fn must_own_machines_of(&self, site: &str) -> Result<(), Status> {
        self.must_be_site(site).or_else(|_| self.must_have(Access::Operate, site))
    }

    /// Any broker, or the one of this name.
    pub fn must_be_broker(&self, name: Option<&str>) -> Result<(), Status> {
        self.must(
            |identity| matches!(identity, Identity::Broker(own) if name.is_none_or(|name| name == own)),
            || format!("broker/{}", name.unwrap_or("NAME")),
        )
    }

    /// `named` are sites, whose own readers may then, and identities.
    pub fn must_be_shared_with(&self, site: &str, named: &[String]) -> Result<(), Status> {
        let Some(identity) = &self.identity else { return Ok(()) };
        let may_read_at = |site: &str| {
            identity.site() == Some(site) && self.must_have(Access::Read, site).is_ok()
        };
        let is_named = |name: &String| may_read_at(name) || *name == identity.to_string();
        // An operator can take a backup, which has the history in it.
        if may_read_at(site)
            || self.must_have(Access::Operate, site).is_ok()
            || named.iter().any(is_named)
        {
            return Ok(());
        }
        let name = identity.site().map_or_else(|| identity.to_string(), str::to_owned);
        let message = format!(
            "{site} does not share its history with {identity}; it would add \"{name}\" to daemon.share_history"
        );
        Err(call_error(Code::PermissionDenied, "NOT_SHARED", message))
    }

    pub fn must_operate_everywhere(&self) -> Result<(), Status> {
        self.must(|identity| *identity == Identity::Operator(None), || "operator".into())
    }

    /// At every site.
    pub fn must_act_for(&self, organisation: &str) -> Result<(), Status> {
        self.must_ask_broker(Access::Run(organisation))
    }

    /// A broker has these rights only at sites, and only to pass on what it was asked.
    pub fn must_ask_broker(&self, access: Access<'_>) -> Result<(), Status> {
        self.must(|identity| !matches!(identity, Identity::Broker(_)), || "org/ORG".into())?;
        self.must_have(access, "")
    }

    pub fn must_have(&self, access: Access<'_>, site: &str) -> Result<(), Status> {
        let allowed = |identity: &Identity| {
            identity.site().is_none_or(|own| own == site)
                && match (identity, access) {
                    (
                        Identity::Registry
                        | Identity::Market
                        | Identity::Agent(_)
                        | Identity::Dashboard,
                        _,
                    ) => false,
                    (Identity::Operator(_), _) | (_, Access::Survey) => true,
                    (
                        Identity::Organisation(own),
                        Access::Run(organisation)
                        | Access::Divide(organisation)
                        | Access::Inspect(Some(organisation)),
                    ) => own == organisation,
                    // It has checked which organisation asked.
                    (
                        Identity::Broker(_),
                        Access::Divide(_) | Access::Run(_) | Access::Inspect(_),
                    ) => true,
                    (Identity::Broker(_) | Identity::Organisation(_), _) => false,
                    (_, Access::Read | Access::Inspect(_)) => true,
                    (Identity::Manager(_, own), Access::Report(workload)) => {
                        own.is_none() || own.as_deref() == workload
                    }
                    _ => false,
                }
        };
        self.must(allowed, || match access {
            Access::Inspect(None) if site.is_empty() => "reader".into(),
            Access::Read | Access::Survey | Access::Inspect(None) => format!("reader/{site}"),
            Access::Run(organisation)
            | Access::Divide(organisation)
            | Access::Inspect(Some(organisation)) => {
                format!("org/{organisation}")
            }
            Access::Report(_) => format!("manager/{site}"),
            Access::Operate => format!("operator/{site}"),
        })
    }
}
