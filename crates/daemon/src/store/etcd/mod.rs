//! Records in etcd, and the right to write them. Only this module knows of etcd.
//!
//! Under a prefix, each site and the market has a *seat*, which names its leader, its records, and
//! the parts of a commit that is too large for one transaction.

mod records;
mod seat;
mod wire;

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use sublet_client::Address;
use sublet_client::internal::{FILES, root_cause};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

pub(crate) use self::records::Records;
pub(crate) use self::seat::{Candidate, Standing};
use self::wire::{Op, Reply, Txn};
use crate::Error;

/// After this long a call goes to the next member.
const PATIENCE: Duration = Duration::from_secs(1);
const REPLY_BYTES: usize = 64 << 20;

/// `etcd://HOST:PORT[,HOST:PORT...][/PREFIX]`.
#[derive(Debug, Clone)]
pub struct EtcdAddress {
    members: Vec<Address>,
    prefix: String,
}

impl FromStr for EtcdAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (scheme, _) = text.trim().split_once("://")?;
            // Each member may have a scheme of its own, as in etcd's own flags.
            let rest = text.trim()[scheme.len() + 3..]
                .replace("etcd://", "")
                .replace("http://", "")
                .replace("https://", "");
            let (members, prefix) = rest.split_once('/').unwrap_or((&rest, ""));
            let prefix = Some(prefix.trim_matches('/'))
                .filter(|prefix| !prefix.is_empty())
                .unwrap_or("sublet");
            let members =
                members.split(',').map(|member| member.parse().ok()).collect::<Option<_>>()?;
            let is_sound = scheme.eq_ignore_ascii_case("etcd")
                && prefix.split('/').all(sublet_scenario::is_name);
            is_sound.then(|| Self { members, prefix: format!("/{prefix}") })
        };
        read().ok_or_else(|| {
            "write etcd://HOST:PORT, with more members after commas, and then any /PREFIX".into()
        })
    }
}

impl fmt::Display for EtcdAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = Vec::from_iter(self.members.iter().map(Address::to_string));
        write!(f, "etcd://{}{}", members.join(","), self.prefix)
    }
}

/// Connections to the members of a cluster. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Etcd(Arc<Members>);

#[derive(Debug)]
struct Members {
    address: EtcdAddress,
    place: String,
    channels: Vec<Channel>,
    is_secured: bool,
    /// The one to ask first.
    next: AtomicUsize,
    /// It outlives each term, and the load of a term does not hold up its calls.
    runtime: tokio::runtime::Handle,
}

/// Whose records they are.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Owner {
    Site(String),
    Market,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Site(name) => write!(f, "site.{name}"),
            Self::Market => f.write_str("market"),
        }
    }
}

fn tls_from(folder: &Path) -> Result<ClientTlsConfig, Error> {
    let [authority, certificate, key] = FILES.map(|name| {
        let path = folder.join(name);
        std::fs::read(&path)
            .map_err(|error| Error::io_at(&path, &error, format!("cannot be read: {error}")))
    });
    let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority?));
    Ok(config.identity(Identity::from_pem(certificate?, key?)))
}

impl Etcd {
    /// It connects with its first call. `certificates` is a folder of those that etcd takes.
    pub fn new(address: &EtcdAddress, certificates: Option<&Path>) -> Result<Self, Error> {
        let tls = certificates.map(tls_from).transpose()?;
        let channel = |member: &Address| {
            let scheme = if tls.is_some() { "https" } else { "http" };
            let endpoint = Endpoint::from_shared(format!("{scheme}://{member}"))?
                .connect_timeout(PATIENCE)
                // etcd hangs up on a client that pings more often than every 5 s.
                .http2_keep_alive_interval(Duration::from_secs(10))
                .keep_alive_timeout(Duration::from_secs(5));
            Ok(tls.clone().into_iter().try_fold(endpoint, Endpoint::tls_config)?.connect_lazy())
        };
        let channels =
            address.members.iter().map(channel).collect::<Result<_, tonic::transport::Error>>();
        Ok(Self(Arc::new(Members {
            channels: channels
                .map_err(|error| Error::Usage(format!("{address}: {}", root_cause(&error))))?,
            address: address.clone(),
            place: address.to_string(),
            is_secured: tls.is_some(),
            next: AtomicUsize::new(0),
            runtime: tokio::runtime::Handle::current(),
        })))
    }

    /// Whoever can write to etcd can take nodes.
    pub async fn must_be_protected(&self, insecure: bool) -> Result<(), Error> {
        for member in self.0.address.members.iter().filter(|_| !insecure && !self.0.is_secured) {
            let found = tokio::net::lookup_host(member.to_string()).await;
            if !found.is_ok_and(|mut all| all.all(|address| address.ip().is_loopback())) {
                return Err(Error::Usage(format!(
                    "etcd at {member} is not on loopback; give --store-tls, or --insecure on a network that you trust"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn place(&self) -> &str {
        &self.0.place
    }

    fn key(&self, kind: &str, rest: impl fmt::Display) -> String {
        format!("{}/{kind}/{rest}", self.0.address.prefix)
    }

    /// All that have had a leader here.
    pub(crate) async fn owners(&self) -> Result<Vec<Owner>, Error> {
        let start = self.key("seat", "");
        let listing = Txn::of(vec![Op::keys(&start, &after(&start), 0)]);
        let reply = self
            .txn(&listing, 1)
            .await
            .map_err(|status| Error::Machine(status.message().into()))?;
        let owner = |entry: wire::Entry| match entry.key.strip_prefix(&start)? {
            "market" => Some(Owner::Market),
            name => Some(Owner::Site(name.strip_prefix("site.")?.into())),
        };
        Ok(reply.entries().filter_map(owner).collect())
    }

    async fn txn(&self, request: &Txn, round: u32) -> Result<Reply, Status> {
        self.call("/etcdserverpb.KV/Txn", request, round).await
    }

    /// Tries each member once, with more patience in later rounds.
    async fn call<T: Message + Clone + 'static>(
        &self,
        path: &'static str,
        message: &T,
        round: u32,
    ) -> Result<Reply, Status> {
        let (Members { channels, next, place, .. }, patience) = (&*self.0, PATIENCE * (round + 1));
        let (first, mut failure) = (next.load(Ordering::Relaxed), Status::ok(""));
        for member in (first..first + channels.len()).map(|member| member % channels.len()) {
            let ask = async {
                let mut grpc = tonic::client::Grpc::new(channels[member].clone())
                    .max_decoding_message_size(REPLY_BYTES);
                grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
                let mut request = Request::new(message.clone());
                // A member that is cut off from the others then says so at once.
                request
                    .metadata_mut()
                    .insert("hasleader", tonic::metadata::MetadataValue::from_static("true"));
                grpc.unary(
                    request,
                    PathAndQuery::from_static(path),
                    tonic_prost::ProstCodec::default(),
                )
                .await
            };
            let silent = |_| Err(Status::unavailable(format!("no answer in {patience:?}")));
            match tokio::time::timeout(patience, ask).await.unwrap_or_else(silent) {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) => failure = status,
            }
            next.store(member + 1, Ordering::Relaxed);
        }
        let verb =
            if failure.code() == Code::Unavailable { "is out of service" } else { "refuses" };
        Err(Status::new(failure.code(), format!("{place} {verb} ({})", root_cause(&failure))))
    }

    /// For a thread that may block. The work goes on to its end, whatever becomes of the caller.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = std::io::Result<T>> + Send + 'static,
    ) -> std::io::Result<T> {
        let (sender, outcome) = std::sync::mpsc::channel();
        self.0.runtime.spawn(async move { sender.send(work.await) });
        outcome.recv().map_err(std::io::Error::other)?
    }
}

/// The first key after all those under a folder, which ends in `/`.
fn after(folder: &str) -> String {
    format!("{}0", folder.trim_end_matches('/'))
}

#[test]
fn an_address_lists_members_and_may_have_a_prefix() {
    let read = |text: &str| text.parse::<EtcdAddress>().ok().map(|address| address.to_string());
    for text in [
        "etcd://a:1,b:2",
        " ETCD://a:1, b:2/ ",
        "etcd://a:1,etcd://b:2/sublet",
        "etcd://http://a:1,http://b:2",
    ] {
        assert_eq!(read(text).as_deref(), Some("etcd://a:1,b:2/sublet"), "{text}");
    }
    for text in ["a:1", "sled://a:1", "etcd://", "etcd://a", "etcd://a:1,", "etcd://a:1/x y"] {
        assert_eq!(read(text), None, "{text}");
    }
}
