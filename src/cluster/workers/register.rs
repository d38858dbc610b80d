//! The server's own record of whom it has admitted. A Node's annotation is only the node's word, which
//! the key of a worker that has been removed could give again.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chore::BoxError;
use crate::cluster::nodes;
use crate::cluster::notice::NAMESPACE;

const NAME: &str = "localkube-workers";
/// From a certificate to its Node.
const MOST_SECONDS_TO_REGISTER: i64 = 3600;

/// By the node's name.
#[derive(Default, Serialize, Deserialize)]
pub struct Register(BTreeMap<String, Entry>);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    /// Several while hosts race for the name; the one that registers it stays.
    ids: Vec<String>,
    /// In Unix seconds, until there is a Node.
    awaited_since: Option<i64>,
}

impl Register {
    /// `None` if no worker has ever been admitted.
    pub async fn read(client: &Client) -> Result<Option<Self>, BoxError> {
        let map = kube::Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).get_opt(NAME).await?;
        let text = map.and_then(|map| map.data?.remove("workers.json"));
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    pub fn object(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": NAME, "namespace": NAMESPACE },
            "data": { "workers.json": json!(self).to_string() },
        })
    }

    pub fn admit(&mut self, name: &str, id: String, now: i64) {
        let entry = self.0.entry(name.to_owned()).or_default();
        entry.ids.push(id);
        entry.awaited_since = Some(now);
    }

    pub fn has(&self, node: &Node) -> bool {
        self.0
            .get(&node.name_any())
            .zip(nodes::worker_id(node))
            .is_some_and(|(entry, id)| entry.ids.contains(id))
    }

    pub fn follow(&mut self, present: &[Arc<Node>], now: i64) {
        self.0.retain(|name, entry| {
            let node = present.iter().find(|node| node.name_any() == *name);
            if let Some(id) = node.and_then(|node| nodes::worker_id(node)).filter(|id| entry.ids.contains(id))
            {
                *entry = Entry { ids: vec![id.clone()], awaited_since: None };
                return true;
            }
            entry.awaited_since.is_some_and(|since| now - since < MOST_SECONDS_TO_REGISTER)
        });
    }
}
