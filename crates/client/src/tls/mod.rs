//! One party's certificates, which may be replaced while it runs.

mod files;
mod stream;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::files::{Contents, Loaded};
pub use self::files::{FILES, REVOKED, fingerprint_of, read_list};
pub use self::stream::Secured;
use crate::{Error, Identity};

/// The certificates for mutual TLS. The folder is read again for each connection that is made.
#[derive(Clone)]
pub struct Tls {
    folder: PathBuf,
    identity: Identity,
    /// It is only ever replaced whole, so a panic cannot leave it half changed.
    loaded: Arc<std::panic::AssertUnwindSafe<RwLock<Arc<Loaded>>>>,
}

impl Tls {
    /// Reads `ca.pem`, `cert.pem` and `key.pem` from a folder, and `revoked.txt` if it is there.
    ///
    /// # Errors
    /// If a file is missing, or the certificate is out of date or names no identity.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref().to_owned();
        let loaded = Loaded::new(&folder, Contents::read(&folder)?)?;
        let identity = loaded.identity.clone();
        Ok(Self {
            folder,
            identity,
            loaded: Arc::new(std::panic::AssertUnwindSafe(RwLock::new(loaded.into()))),
        })
    }

    /// Who the certificate says that its holder is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Takes the folder's files if they have changed, and says whether they had. After a fault the old ones stay.
    #[doc(hidden)]
    pub fn refresh(&self) -> Result<bool, Error> {
        let contents = Contents::read(&self.folder)?;
        if contents == self.loaded.read().contents {
            return Ok(false);
        }
        let loaded = Loaded::new(&self.folder, contents)?;
        if loaded.identity != self.identity {
            let cause = format!("it is for {}, and not for {}", loaded.identity, self.identity);
            return Err(Error::Certificates { path: self.folder.join(FILES[1]), cause });
        }
        *self.loaded.write() = loaded.into();
        Ok(true)
    }

    /// When the CA's certificate and the party's own expire, in seconds since 1970.
    #[doc(hidden)]
    pub fn expiries(&self) -> [i64; 2] {
        self.loaded.read().expiries
    }

    fn is_revoked(&self, fingerprint: &str) -> bool {
        self.loaded.read().revoked.contains_key(fingerprint)
    }

    pub(crate) async fn connect<T: AsyncRead + AsyncWrite + Unpin>(
        &self,
        name: &str,
        io: T,
    ) -> io::Result<Secured<T>> {
        // Files that are half replaced are no reason to fail.
        _ = self.refresh();
        let connector = TlsConnector::from(self.loaded.read().client.clone());
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        Secured::new(self.clone(), connector.connect(name, io).await?.into())
    }

    /// Lets in only a client with a certificate from the same CA that is not revoked. `protocol` is as ALPN names it.
    #[doc(hidden)]
    pub async fn accept<T: AsyncRead + AsyncWrite + Unpin>(
        &self,
        protocol: &str,
        io: T,
    ) -> io::Result<Secured<T>> {
        let mut config = self.loaded.read().server.as_ref().clone();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        Secured::new(self.clone(), acceptor.accept(io).await?.into())
    }
}

/// Leaves the key out.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tls({})", self.identity)
    }
}
