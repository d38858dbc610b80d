//! Completes the names in a certificate, where rcgen keeps only one attribute of each kind. Kubernetes reads
//! each group from an `O=` of the subject, and a user's CA may have two `DC=` or `OU=`.

use rcgen::SigningKey;
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Error, ASN1ErrorKind};

use super::PkiError;
use super::authority::Ca;

const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];
// RFC 5280, 4.1.
const ISSUER_FIELD: usize = 3;
const SUBJECT_FIELD: usize = 5;

/// `ca` is the one that signed `certificate`.
pub fn complete(certificate: &[u8], groups: &[String], ca: &Ca) -> Result<Vec<u8>, PkiError> {
    let malformed = || ASN1Error::new(ASN1ErrorKind::Invalid);
    let [body, algorithm, _] = <[_; 3]>::try_from(split(certificate)?).map_err(|_| malformed())?;
    let mut fields = split(&body)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&ca.certificate).map_err(|_| malformed())?;
    *fields.get_mut(ISSUER_FIELD).ok_or_else(malformed)? = parsed.subject.as_raw().to_vec();
    let subject = fields.get_mut(SUBJECT_FIELD).ok_or_else(malformed)?;
    *subject = join(groups.iter().map(|group| organization(group)).chain(split(subject)?));
    let body = join(fields);
    let signature = ca.issuer.key().sign(&body)?;
    Ok(join([
        body,
        algorithm,
        yasna::construct_der(|der| der.write_bitvec_bytes(&signature, signature.len() * 8)),
    ]))
}

fn organization(name: &str) -> Vec<u8> {
    let attribute = (ObjectIdentifier::from_slice(&ORGANIZATION), name.to_owned());
    yasna::construct_der(|der| der.write_set(|set| yasna::DEREncodable::encode_der(&attribute, set.next())))
}

fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>, ASN1Error> {
    yasna::parse_der(sequence, |der| der.collect_sequence_of(|item| item.read_der()))
}

fn join(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    yasna::construct_der(|der| {
        der.write_sequence(|sequence| items.into_iter().for_each(|item| sequence.next().write_der(&item)))
    })
}
