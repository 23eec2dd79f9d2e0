//! One party's certificates.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint, ServerTlsConfig};

use crate::error::root_cause;
use crate::identity::identity_of;
use crate::{Error, Identity};

/// The CA's certificate, the party's own, and its key.
pub const FILES: [&str; 3] = ["ca.pem", "cert.pem", "key.pem"];

/// The certificates for mutual TLS.
#[derive(Clone)]
pub struct Tls {
    folder: PathBuf,
    authority: Certificate,
    own: transport::Identity,
    identity: Identity,
}

impl Tls {
    /// Reads `ca.pem`, `cert.pem` and `key.pem` from a folder.
    ///
    /// # Errors
    /// If a file is missing, or the certificate is out of date or names no identity.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let fault =
            |file: &str, cause: String| Error::Certificates { path: folder.join(file), cause };
        let [authority, certificate, key] = FILES.map(|file| {
            std::fs::read(folder.join(file)).map_err(|error| fault(file, error.to_string()))
        });
        let (authority, certificate, key) = (authority?, certificate?, key?);
        let (_, pem) = x509_parser::pem::parse_x509_pem(&certificate)
            .map_err(|_| fault(FILES[1], "it is not a PEM certificate".into()))?;
        let identity = identity_of(&pem.contents)
            .ok_or_else(|| fault(FILES[1], "it has no `sublet:` URI among its names".into()))?;
        if let Some(valid) = pem
            .parse_x509()
            .ok()
            .map(|certificate| certificate.validity().clone())
            .filter(|validity| !validity.is_valid())
        {
            let cause =
                format!("it is valid only from {} to {}", valid.not_before, valid.not_after);
            return Err(fault(FILES[1], cause));
        }
        let tls = Self {
            folder: folder.to_owned(),
            authority: Certificate::from_pem(authority),
            own: transport::Identity::from_pem(certificate, key),
            identity,
        };
        tls.secure(Endpoint::from_static("https://localhost"), "localhost")?;
        Ok(tls)
    }

    /// Who the certificate says that its holder is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn secure(&self, endpoint: Endpoint, server_name: &str) -> Result<Endpoint, Error> {
        let config = ClientTlsConfig::new()
            .ca_certificate(self.authority.clone())
            .identity(self.own.clone())
            .domain_name(server_name);
        endpoint.tls_config(config).map_err(|error| Error::Certificates {
            path: self.folder.clone(),
            cause: root_cause(&error),
        })
    }
}

/// Leaves the key out.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tls({})", self.identity)
    }
}

/// Lets in only clients with a certificate from the same CA.
pub fn server_config(tls: &Tls) -> ServerTlsConfig {
    ServerTlsConfig::new()
        .identity(tls.own.clone())
        .client_ca_root(tls.authority.clone())
        .timeout(Duration::from_secs(5))
}
