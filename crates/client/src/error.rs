//! Why a call did not succeed.

use std::path::PathBuf;

use tonic::{Code, Status};

use crate::Address;

/// Why a call did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This text is not an address.
    #[error("`{}` is not an address; write HOST:PORT, such as 127.0.0.1:7101", .0.escape_debug())]
    Address(String),
    /// This text is not an identity.
    #[error(
        "`{}` is not an identity; write registry, market, dashboard, site/SITE, agent/SITE, broker/NAME, org/ORG, \
         operator[/SITE], manager/SITE[/WORKLOAD] or reader[/SITE]", .0.escape_debug()
    )]
    Identity(String),
    /// A folder of certificates cannot be used.
    #[error("{}: {cause}; name a folder that `sublet certs` wrote", .path.display())]
    #[non_exhaustive]
    Certificates {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// No connection, or a broken one. A change may or may not have been made; it is safe to repeat.
    #[error(
        "cannot reach {address}: {cause}; check that the daemon runs there, \
         and that both or neither of you use --tls, from one CA and not revoked"
    )]
    #[non_exhaustive]
    Unreachable {
        /// Where the daemon was sought.
        address: Address,
        /// What happened.
        cause: String,
    },
    /// The daemon answered, and refused.
    #[error("{}", .0.message())]
    Refused(Status),
    /// No broker answers, for this cause, and the client has no view of its own to fall back on.
    #[error("no broker can be asked: {0}")]
    NoBroker(String),
    /// The site of this name has already run a job of that id to its end.
    #[error("{0} has run a job of this id, and it has ended; give a new job a new id")]
    Ended(String),
    /// A site may or may not have started a job. Ask again, there or through a broker.
    #[error("{} at {} may have started the job: {cause}; ask it again, or use a new id", .site.site, .site.address)]
    #[non_exhaustive]
    Undecided {
        /// For [`Grid::start_at`](crate::Grid::start_at).
        site: Box<crate::v1::Candidate>,
        /// What happened.
        cause: String,
    },
}

impl Error {
    /// Whether any other daemon would refuse the call too.
    pub(crate) fn is_the_callers(&self) -> bool {
        let codes = [Code::InvalidArgument, Code::PermissionDenied, Code::Unauthenticated];
        matches!(self, Self::Refused(status) if codes.contains(&status.code()))
    }

    /// The code with which the daemon refused, if it did.
    #[doc(hidden)]
    pub fn code(&self) -> Option<Code> {
        if let Self::Refused(status) = self { Some(status.code()) } else { None }
    }

    /// Reads the status of a call to a daemon that was taken for this kind.
    pub(crate) fn from_status(address: &Address, kind: &str, status: Status) -> Self {
        if std::error::Error::source(&status).is_some() {
            Self::Unreachable { address: address.clone(), cause: root_cause(&status) }
        } else if status.code() == Code::Unimplemented {
            Self::Refused(Status::unimplemented(format!("the daemon at {address} is not {kind}")))
        } else {
            Self::Refused(status)
        }
    }
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<Status>()
        .map_or_else(|| root.to_string(), |status| status.message().to_owned())
}
