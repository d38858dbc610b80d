//! Makes the certificates, keys and kubeconfigs on disk match those that the plan wants.

mod authority;
mod groups;
mod kubeconfig;
mod leaf;
mod roots;
mod summary;
#[cfg(test)]
mod tests;
mod user;

use std::io;
use std::path::{Path, PathBuf};

use roots::Roots;
use serde_json::json;
pub use summary::{Summary, summaries, summary};
use time::OffsetDateTime;
pub use user::kubeconfig_for;

use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::plan::{Plan, identity};
use crate::state::{StateDir, files};

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    /// Something that the cluster's data or its clients depend on, and that is never made anew.
    #[error("{} {reason}", .path.display())]
    Irreplaceable { path: PathBuf, reason: String },
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("cannot make a certificate: {0}")]
    Encode(#[from] yasna::ASN1Error),
    #[error("cannot get random bytes: {0}")]
    Random(#[from] getrandom::Error),
    #[error("cannot write YAML: {0}")]
    Yaml(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<PkiError> for Error {
    fn from(error: PkiError) -> Self {
        let diagnostic = Diagnostic::error(&error);
        Self::Failed(match error {
            PkiError::Irreplaceable { .. } => diagnostic
                .help("localkube never replaces this by itself; put it right from a copy, or use a new `state-dir` for a new cluster"),
            _ => diagnostic,
        })
    }
}

/// Returns the names of the certificates that it had to issue.
pub fn reconcile<'a>(
    plan: &'a Plan,
    state: &StateDir,
    now: OffsetDateTime,
) -> Result<Vec<&'a str>, PkiError> {
    let layout = &state.layout;
    let roots = Roots::load_or_create(layout, now)?;
    files::create_private_dir(&layout.generated())?;

    let mut issued = Vec::new();
    for wanted in &plan.leaves {
        let (paths, authority) = (layout.leaf(&wanted.name), roots.authority(wanted.authority));
        if leaf::is_current(&paths, wanted, authority, now) {
            files::make_private(&paths.key)?;
        } else {
            leaf::issue(&paths, wanted, authority, now)?;
            issued.push(wanted.name.as_str());
        }
    }
    for wanted in &plan.kubeconfigs {
        write_yaml(&wanted.path, &kubeconfig::document(wanted)?)?;
    }
    files::write(
        &identity::service_account_public_key(&layout.generated()),
        roots.service_account.public_key_pem(),
    )?;

    // Secretbox is authenticated, exists in every supported version, and unlike AES-GCM sets no
    // limit on the writes under one key.
    let provider = json!({ "secretbox": { "keys": [{ "name": "key1", "secret": roots.encryption_key }] } });
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{ "resources": ["secrets"], "providers": [provider] }],
    });
    write_yaml(&layout.encryption_config(), &encryption)?;
    Ok(issued)
}

fn write_yaml(path: &Path, document: &serde_json::Value) -> Result<(), PkiError> {
    Ok(files::write(path, to_yaml(document)?)?)
}

fn to_yaml(document: &serde_json::Value) -> Result<String, PkiError> {
    // One line a value, which is what scripts that read a kubeconfig expect.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(document, options).map_err(|error| PkiError::Yaml(error.to_string()))
}
