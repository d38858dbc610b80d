//! Kubeconfig documents.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::plan::identity::{Access, Kubeconfig, Route};

const USER: &str = "localkube";

pub fn document(Kubeconfig { cluster_name: name, route, .. }: &Kubeconfig) -> io::Result<Value> {
    let field = |name: &str, path: &Path| -> io::Result<(String, String)> {
        Ok(match route {
            Route::SelfContained(_) => (format!("{name}-data"), BASE64_STANDARD.encode(fs_err::read(path)?)),
            _ => (name.to_owned(), path.to_string_lossy().into_owned()),
        })
    };
    let (cluster, user) = match route {
        Route::Plain(server) => (json!({ "server": server.plain_url() }), json!({})),
        Route::Tls(Access { server, ca, client }) | Route::SelfContained(Access { server, ca, client }) => (
            Value::from_iter([("server".to_owned(), server.url()), field("certificate-authority", ca)?]),
            Value::from_iter([
                field("client-certificate", &client.certificate)?,
                field("client-key", &client.key)?,
            ]),
        ),
    };
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": USER, "user": user }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": USER } }],
        "current-context": name,
    }))
}
