//! A folder of certificates, as it is read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::identity::identity_of;
use crate::{Error, Identity};

/// The CA's certificate, the party's own, and its key.
pub const FILES: [&str; 3] = ["ca.pem", "cert.pem", "key.pem"];
/// The certificates that the party refuses.
pub const REVOKED: &str = "revoked.txt";

pub(super) fn fingerprint(certificate: &[u8]) -> String {
    digest(&SHA256, certificate).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The SHA-256 of the first certificate in a PEM file.
pub fn fingerprint_of(pem: &[u8]) -> Option<String> {
    Some(fingerprint(&CertificateDer::from_pem_slice(pem).ok()?))
}

/// Reads lines of a fingerprint and any words, also as `openssl x509 -fingerprint -sha256` prints them.
pub fn read_list(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let entry = |(line, number): (&str, u32)| {
        let line = line.split_once("ingerprint=").map_or(line, |(_, rest)| rest);
        let (first, words) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let digits = first.replace(':', "").to_ascii_lowercase();
        match digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            true => Ok((digits, words.trim().to_owned())),
            false => Err(format!("line {number} does not begin with a SHA-256 fingerprint")),
        }
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}

#[derive(PartialEq)]
pub(super) struct Contents {
    authority: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
    revoked: String,
}

fn fault(folder: &Path, file: &str, cause: impl ToString) -> Error {
    Error::Certificates { path: folder.join(file), cause: cause.to_string() }
}

impl Contents {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let [authority, certificate, key] = FILES.map(|file| {
            std::fs::read(folder.join(file)).map_err(|error| fault(folder, file, error))
        });
        let (authority, certificate, key) = (authority?, certificate?, key?);
        let revoked = match std::fs::read_to_string(folder.join(REVOKED)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| fault(folder, REVOKED, error))?,
        };
        Ok(Self { authority, certificate, key, revoked })
    }
}

pub(super) struct Loaded {
    pub contents: Contents,
    pub identity: Identity,
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    pub revoked: BTreeMap<String, String>,
    /// Of the CA's certificate and the party's own.
    pub expiries: [i64; 2],
}

impl Loaded {
    pub fn new(folder: &Path, contents: Contents) -> Result<Self, Error> {
        let certificates = |file: &str, pem: &[u8]| {
            let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
            all.filter(|all| !all.is_empty())
                .ok_or_else(|| fault(folder, file, "it is not a PEM certificate"))
        };
        let (authorities, chain) = (
            certificates(FILES[0], &contents.authority)?,
            certificates(FILES[1], &contents.certificate)?,
        );
        let identity = identity_of(&chain[0])
            .ok_or_else(|| fault(folder, FILES[1], "it has no `sublet:` URI among its names"))?;
        let validity = |der: &CertificateDer<'_>| {
            Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().clone())
        };
        if let Some(valid) = validity(&chain[0]).filter(|validity| !validity.is_valid()) {
            return Err(fault(
                folder,
                FILES[1],
                format!("it is valid only from {} to {}", valid.not_before, valid.not_after),
            ));
        }
        let last_day = |all: &[CertificateDer<'_>]| {
            all.iter().filter_map(validity).map(|it| it.not_after.timestamp()).max().unwrap_or(0)
        };
        let expiries = [last_day(&authorities), last_day(&chain[..1])];
        let revoked =
            read_list(&contents.revoked).map_err(|cause| fault(folder, REVOKED, cause))?;
        if revoked.contains_key(&fingerprint(&chain[0])) {
            return Err(fault(folder, FILES[1], "it has been revoked"));
        }
        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| fault(folder, FILES[2], "it is not a PEM key"))?;
        let (client, server) = configs(authorities, chain, key).map_err(|cause| {
            Error::Certificates { path: folder.to_owned(), cause: cause.to_string() }
        })?;
        Ok(Self {
            contents,
            identity,
            client: client.into(),
            server: server.into(),
            revoked,
            expiries,
        })
    }
}

fn configs(
    authorities: Vec<CertificateDer<'static>>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error>> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum exchanges, but the rest of sublet has only ring"
    )]
    let ring = || Arc::new(crypto::ring::default_provider());
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone())
            .build()?;
    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    client.alpn_protocols = vec![b"h2".into()];
    Ok((client, server))
}

#[test]
fn a_list_is_read_as_people_paste_it() {
    let (plain, printed) =
        ("ab".repeat(32), format!("sha256 Fingerprint={}", ["CD"; 32].join(":")));
    let list =
        read_list(&format!("\u{feff}# lost\r\n\r\n {plain}\tsite/east\r\n{printed}\n")).unwrap();
    assert_eq!(list, [(plain, "site/east".into()), ("cd".repeat(32), String::new())].into());
    assert!(read_list("\nsite/east").unwrap_err().starts_with("line 2"));
}
