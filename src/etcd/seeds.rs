//! The built-in roles and priority classes, as etcd stores them. An apiserver waits a second before it creates them,
//! so a test's control plane caches them, and they are written to the empty etcd of later clusters. Clusters share no
//! keys and no other objects.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::json::{items, text};
use crate::clients::http::Client;
use crate::etcd::error::EtcdError;
use crate::host::folder::Stamp;
use crate::host::inputs::Input;
use crate::plan::identity::Access;

const KINDS: [&str; 5] = ["priorityclasses", "clusterroles", "clusterrolebindings", "roles", "rolebindings"];
/// Written last. The apiserver sees each kind in order, so once these are in effect, all are.
const LAST_KEYS: [&str; 2] = ["/system:kube-scheduler", "/kube-public/system:controller:bootstrap-signer"];
/// etcd allows 128 operations in a transaction.
const MAX_PUTS_PER_TXN: usize = 120;

#[derive(Serialize, Deserialize)]
pub struct Seeds(Vec<Seed>);

#[derive(Serialize, Deserialize)]
struct Seed {
    key: String,
    /// In base64.
    value: String,
}

/// Everything that the seeds depend on.
#[derive(Serialize)]
#[serde(tag = "entry", rename = "seeds")]
pub struct CacheKey<'a> {
    pub apiserver: &'a Stamp,
    /// Two patch releases can have one size and one date.
    pub version: &'a Version,
    /// The user's settings as TOML, and the files that they name.
    pub settings: &'a str,
    pub files: &'a [Input],
}

/// SubjectAccessReviews that pass once the seeds are in effect.
pub fn access_reviews() -> [Value; 2] {
    let may_list = |user: &str, resource: &str| {
        let request = json!({ "verb": "list", "resource": resource, "namespace": "kube-public" });
        json!({ "spec": { "user": user, "resourceAttributes": request } })
    };
    [
        may_list("system:kube-scheduler", "pods"),
        may_list("system:serviceaccount:kube-system:bootstrap-signer", "configmaps"),
    ]
}

impl Seeds {
    /// `None` if etcd has none under the default prefix.
    pub async fn read_from(etcd: &Access) -> Result<Option<Self>, EtcdError> {
        let (mut client, mut seeds) = (Client::default(), Vec::new());
        for kind in KINDS {
            // `0` is the character after `/`.
            let [key, range_end] =
                ["/", "0"].map(|end| BASE64_STANDARD.encode(format!("/registry/{kind}{end}")));
            let found =
                client.post(etcd, "/v3/kv/range", &json!({ "key": key, "range_end": range_end })).await?;
            for pair in items(&found, "/kvs") {
                let key = String::from_utf8_lossy(&BASE64_STANDARD.decode(text(pair, "/key"))?).into_owned();
                seeds.push(Seed { key, value: text(pair, "/value").to_owned() });
            }
        }
        seeds.sort_by_key(|seed| LAST_KEYS.iter().any(|name| seed.key.ends_with(name)));
        Ok((!seeds.is_empty()).then_some(Self(seeds)))
    }

    /// Waits for etcd to come up.
    pub async fn write_to(&self, etcd: &Access) -> Result<(), EtcdError> {
        let mut client = Client::default();
        while client.get(etcd.server, Some(etcd), "/version").await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        for batch in self.0.chunks(MAX_PUTS_PER_TXN) {
            let put = |seed: &Seed| json!({ "requestPut": { "key": BASE64_STANDARD.encode(&seed.key), "value": seed.value } });
            client
                .post(etcd, "/v3/kv/txn", &json!({ "success": Value::from_iter(batch.iter().map(put)) }))
                .await?;
        }
        Ok(())
    }
}
