//! A federation's certificate authority.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};
use sublet_client::Identity;
use sublet_client::internal::{ANY_SITE, BROKER, FILES, REGISTRY, agent_name, server_name};
use sublet_scenario::Scenario;

use crate::Error;

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 7300;

/// Everyone who takes part in a scenario's federation, but for brokers, which it does not name.
pub fn identities_of(scenario: &Scenario) -> Vec<Identity> {
    let mut identities = vec![Identity::Registry];
    identities.extend(scenario.market.as_ref().map(|_| Identity::Market));
    for site in &scenario.sites {
        let name = || site.name.clone();
        identities.extend([Identity::Site(name()), Identity::Operator(Some(name()))]);
        identities.extend([Identity::Manager(name(), None), Identity::Reader(Some(name()))]);
        let has_driver = site.pools.iter().any(|pool| pool.hooks.driver.is_some());
        identities.extend(has_driver.then(|| Identity::Agent(name())));
    }
    identities
}

/// Writes a folder of certificates under `out` for each identity, making the CA if there is none.
/// `hosts` are further names for daemons, for clients that check the name that they dialled.
pub fn issue_certificates(
    out: &Path,
    identities: &[Identity],
    hosts: &[String],
    days: u32,
) -> Result<Vec<PathBuf>, Error> {
    if let Some(host) = hosts.iter().find(|host| host.to_lowercase().ends_with(".sublet")) {
        return Err(Error::Usage(format!("names like {host} stand for identities; use another")));
    }
    let (authority, issuer) = authority(out)?;
    let issue = |identity: &Identity| {
        let folder = out.join(identity.to_string().replace('/', "."));
        let [certificate, key] =
            sign(identity, hosts, days, &issuer).map_err(|error| Error::at(&folder, error))?;
        for (file, text) in FILES.into_iter().zip([&authority, &certificate, &key]) {
            write(&folder.join(file), text, file == FILES[2])?;
        }
        Ok(folder)
    };
    identities.iter().map(issue).collect()
}

fn authority(out: &Path) -> Result<(String, Issuer<'static, KeyPair>), Error> {
    let (certificate, key) = (out.join(FILES[0]), out.join("ca-key.pem"));
    if !certificate.exists() && !key.exists() {
        let make = || {
            let (mut params, pair) =
                (params("sublet CA", AUTHORITY_DAYS, &[])?, KeyPair::generate()?);
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            Ok::<_, rcgen::Error>((params.self_signed(&pair)?.pem(), pair.serialize_pem()))
        };
        let (public, secret) = make().map_err(|error| Error::at(out, error))?;
        write(&key, &secret, true)?;
        write(&certificate, &public, false)?;
    }
    let read = |path: &Path| {
        let remedy = "the CA needs both ca.pem and ca-key.pem; for a new CA name a new folder";
        fs::read_to_string(path).map_err(|error| Error::at(path, format!("{error}; {remedy}")))
    };
    let pair = KeyPair::from_pem(&read(&key)?).map_err(|error| Error::at(&key, error))?;
    let public = read(&certificate)?;
    let issuer = Issuer::from_ca_cert_pem(&public, pair).map_err(|e| Error::at(&certificate, e))?;
    Ok((public, issuer))
}

fn params(subject: &str, days: u32, names: &[String]) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    // Other machines' clocks may be behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days.min(AUTHORITY_DAYS)).into();
    Ok(params)
}

fn sign(
    identity: &Identity,
    hosts: &[String],
    days: u32,
    issuer: &Issuer<'_, KeyPair>,
) -> Result<[String; 2], rcgen::Error> {
    let names = match identity {
        Identity::Site(site) => [&[server_name(site), ANY_SITE.to_owned()], hosts].concat(),
        Identity::Agent(site) => [&[agent_name(site)], hosts].concat(),
        Identity::Registry => [&[REGISTRY.to_owned()], hosts].concat(),
        Identity::Market => [&[sublet_client::internal::MARKET.to_owned()], hosts].concat(),
        Identity::Broker(_) => [&[BROKER.to_owned()], hosts].concat(),
        _ => Vec::new(),
    };
    let mut params = params(&identity.to_string(), days, &names)?;
    params.subject_alt_names.push(SanType::URI(format!("sublet:{identity}").try_into()?));
    params.use_authority_key_identifier_extension = true;
    // A guest may read an agent's key, so that must open no door.
    let may_call = !matches!(identity, Identity::Agent(_));
    params.extended_key_usages.extend(may_call.then_some(ExtendedKeyUsagePurpose::ClientAuth));
    params
        .extended_key_usages
        .extend((!names.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    let pair = KeyPair::generate()?;
    Ok([params.signed_by(&pair, issuer)?.pem(), pair.serialize_pem()])
}

fn write(path: &Path, text: &str, secret: bool) -> Result<(), Error> {
    let mode = if secret { 0o600 } else { 0o644 };
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| {
            OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)
        })
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| Error::at(path, error))
}
