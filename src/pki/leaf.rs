//! Issues a component's certificate, and tells whether the one on disk will still do.

use std::collections::HashSet;
use std::net::IpAddr;

use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::PkiError;
use super::authority::{self, Ca};
use super::groups::with_groups;
use crate::config::San;
use crate::plan::identity::Leaf;
use crate::state::KeyPairPaths;

const LIFETIME: Duration = Duration::days(365);
/// A start leaves every certificate with at least this long to run.
const RENEW_BEFORE: Duration = Duration::days(270);

pub fn issue(paths: &KeyPairPaths, leaf: &Leaf, ca: &Ca, now: OffsetDateTime) -> Result<(), PkiError> {
    let (certificate, key) = make(leaf, ca, now)?;
    authority::save(paths, &certificate, &key)
}

pub fn make(leaf: &Leaf, ca: &Ca, now: OffsetDateTime) -> Result<(Vec<u8>, KeyPair), PkiError> {
    let mut params = authority::params(&leaf.user, now, LIFETIME)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if !leaf.sans.is_empty() {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    if leaf.is_client {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    }
    for san in &leaf.sans {
        params.subject_alt_names.push(match san {
            San::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
            San::Ip(address) => SanType::IpAddress(*address),
        });
    }
    let key = authority::new_key()?;
    let certificate = params.signed_by(&key, &ca.issuer)?;
    Ok((with_groups(certificate.der(), &leaf.groups, ca.issuer.key())?, key))
}

/// A leaf costs nothing to replace, so whatever is wrong with its files, the answer is just no.
pub fn is_current(paths: &KeyPairPaths, wanted: &Leaf, ca: &Ca, now: OffsetDateTime) -> bool {
    let check = || {
        let key = KeyPair::from_pem(&fs_err::read_to_string(&paths.key).ok()?).ok()?;
        let der = CertificateDer::from_pem_file(&paths.certificate).ok()?;
        let (_, found) = x509_parser::parse_x509_certificate(&der).ok()?;
        let (from, until) = (found.validity.not_before.to_datetime(), found.validity.not_after.to_datetime());
        Some(
            authority::is_for_key(&found, &key)
                && ca.signed(&found)
                && (from..until - RENEW_BEFORE).contains(&now)
                && found
                    .subject
                    .iter_common_name()
                    .map(|name| name.as_str().ok())
                    .eq([Some(wanted.user.as_str())])
                && found
                    .subject
                    .iter_organization()
                    .filter_map(|group| group.as_str().ok())
                    .eq(&wanted.groups)
                && found.extended_key_usage().ok()??.value.client_auth == wanted.is_client
                && sans(&found)? == wanted.sans.iter().cloned().collect(),
        )
    };
    check() == Some(true)
}

pub fn sans(certificate: &X509Certificate) -> Option<HashSet<San>> {
    let extension = certificate.subject_alternative_name().ok()?;
    let names = extension.iter().flat_map(|extension| &extension.value.general_names);
    names
        .map(|name| match *name {
            GeneralName::DNSName(name) => Some(San::Dns(name.to_owned())),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(San::Ip)
            }
            _ => None,
        })
        .collect()
}
