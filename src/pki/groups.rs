//! Puts groups into a certificate. Kubernetes reads each from an `O=` of the subject, and rcgen can write only one.

use rcgen::{KeyPair, SigningKey};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Error, ASN1ErrorKind};

use super::PkiError;

const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];
/// After the version, serial number, algorithm, issuer and validity (RFC 5280, 4.1).
const SUBJECT_FIELD: usize = 5;

/// `signer` is the key that signed `certificate`.
pub fn with_groups(certificate: &[u8], groups: &[String], signer: &KeyPair) -> Result<Vec<u8>, PkiError> {
    let malformed = || ASN1Error::new(ASN1ErrorKind::Invalid);
    let [body, algorithm, _] = <[_; 3]>::try_from(split(certificate)?).map_err(|_| malformed())?;
    let mut fields = split(&body)?;
    let subject = fields.get_mut(SUBJECT_FIELD).ok_or_else(malformed)?;
    *subject = join(groups.iter().map(|group| organization(group)).chain(split(subject)?));
    let body = join(fields);
    let signature = signer.sign(&body)?;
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
