//! Kubeconfig documents.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::plan::identity::Kubeconfig;

const NAME: &str = "localkube";

pub fn document(Kubeconfig { access, self_contained, .. }: &Kubeconfig) -> io::Result<Value> {
    let field = |name: &str, path: &Path| -> io::Result<(String, String)> {
        Ok(if *self_contained {
            (format!("{name}-data"), BASE64_STANDARD.encode(fs_err::read(path)?))
        } else {
            (name.to_owned(), path.to_string_lossy().into_owned())
        })
    };
    let cluster = [("server".to_owned(), access.server.url()), field("certificate-authority", &access.ca)?];
    let user =
        [field("client-certificate", &access.client.certificate)?, field("client-key", &access.client.key)?];
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": NAME, "cluster": Value::from_iter(cluster) }],
        "users": [{ "name": NAME, "user": Value::from_iter(user) }],
        "contexts": [{ "name": NAME, "context": { "cluster": NAME, "user": NAME } }],
        "current-context": NAME,
    }))
}
