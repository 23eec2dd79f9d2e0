//! A federation's certificate authority.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};
use sublet_client::Identity;
use sublet_client::internal::{
    ANY_SITE, BROKER, FILES, REGISTRY, REVOKED, agent_name, fingerprint_of, read_list, server_name,
};
use sublet_scenario::Scenario;

use crate::Error;

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 7300;
/// The fingerprint of each certificate that the CA has made, and whose it is.
const ISSUED: &str = "issued.txt";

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
        let folder = folder_of(out, identity);
        let [certificate, key] =
            sign(identity, hosts, days, &issuer).map_err(|error| Error::at(&folder, error))?;
        for (file, text) in FILES.into_iter().zip([&authority, &certificate, &key]) {
            write(&folder.join(file), text, file == FILES[2])?;
        }
        add_to(
            &out.join(ISSUED),
            fingerprint_of(certificate.as_bytes()).map(|it| (it, identity.to_string())),
        )?;
        share_revoked(out, &folder)?;
        Ok(folder)
    };
    identities.iter().map(issue).collect()
}

fn folder_of(out: &Path, identity: &Identity) -> PathBuf {
    out.join(identity.to_string().replace('/', "."))
}

/// By fingerprint, whose each is.
fn listed(file: &Path) -> Result<BTreeMap<String, String>, Error> {
    match fs::read_to_string(file) {
        Err(_) if !file.exists() => Ok(BTreeMap::new()),
        text => read_list(&text.map_err(|error| Error::at(file, error))?)
            .map_err(|cause| Error::at(file, cause)),
    }
}

fn add_to(file: &Path, entries: impl IntoIterator<Item = (String, String)>) -> Result<(), Error> {
    let mut all = listed(file)?;
    all.extend(entries);
    write(
        file,
        &String::from_iter(
            all.iter().map(|(fingerprint, whose)| format!("{fingerprint} {whose}\n")),
        ),
        false,
    )
}

fn share_revoked(out: &Path, folder: &Path) -> Result<(), Error> {
    let revoked = listed(&out.join(REVOKED))?;
    if revoked.is_empty() { Ok(()) } else { add_to(&folder.join(REVOKED), revoked) }
}

/// Revokes every certificate that the CA in `out` has made for these identities, and puts the list in
/// each folder there. Gives the CA's own list.
pub fn revoke_certificates(out: &Path, identities: &[Identity]) -> Result<PathBuf, Error> {
    let (issued, mut revoked) = (listed(&out.join(ISSUED))?, Vec::new());
    for identity in identities {
        // The first release kept no list of what it had made.
        let present = fs::read(folder_of(out, identity).join(FILES[1]))
            .ok()
            .and_then(|pem| fingerprint_of(&pem));
        let (whose, before) = (identity.to_string(), revoked.len());
        let earlier = issued
            .iter()
            .filter(|(_, known)| **known == whose)
            .map(|(fingerprint, _)| fingerprint.clone());
        revoked.extend(earlier.chain(present).map(|fingerprint| (fingerprint, whose.clone())));
        if revoked.len() == before {
            return Err(Error::at(
                out,
                format!("has no certificate of {identity}; name the CA's folder with --out"),
            ));
        }
    }
    add_to(&out.join(REVOKED), revoked)?;
    let folders = fs::read_dir(out)
        .map_err(|error| Error::at(out, error))?
        .flatten()
        .map(|entry| entry.path());
    folders
        .filter(|folder| folder.join(FILES[1]).exists())
        .try_for_each(|folder| share_revoked(out, &folder))?;
    Ok(out.join(REVOKED))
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
        Identity::Dashboard => [&["localhost".to_owned()], hosts].concat(),
        _ => Vec::new(),
    };
    let mut params = params(&identity.to_string(), days, &names)?;
    params.subject_alt_names.push(SanType::URI(format!("sublet:{identity}").try_into()?));
    params.use_authority_key_identifier_extension = true;
    // A guest may read an agent's key, so that must open no door.
    let may_call = !matches!(identity, Identity::Agent(_) | Identity::Dashboard);
    params.extended_key_usages.extend(may_call.then_some(ExtendedKeyUsagePurpose::ClientAuth));
    params
        .extended_key_usages
        .extend((!names.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    let pair = KeyPair::generate()?;
    Ok([params.signed_by(&pair, issuer)?.pem(), pair.serialize_pem()])
}

/// It appears whole, since a daemon may be reading it.
fn write(path: &Path, text: &str, secret: bool) -> Result<(), Error> {
    let (folder, mode) = (path.parent().unwrap_or(path), if secret { 0o600 } else { 0o644 });
    let attempt = || {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        std::io::Result::Ok(file.persist(path).map(drop)?)
    };
    attempt().map_err(|error| Error::at(path, error))
}
