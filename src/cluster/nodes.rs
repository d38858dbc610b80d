//! What localkube reads from a Node, and the annotations by which a worker tells its server things.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The id of its membership.
pub const WORKER: &str = "localkube/worker";
/// Where its pods are sent for DNS.
pub const DNS: &str = "localkube/dns";
pub const VOLUMES: &str = "localkube/volumes";

/// The folders that a worker has made for claims.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Volumes {
    pub folder: PathBuf,
    pub names: Vec<String>,
}

pub fn worker_id(node: &Node) -> Option<&String> {
    node.annotations().get(WORKER)
}

pub fn is_worker(node: &Node) -> bool {
    worker_id(node).is_some()
}

pub fn dns(node: &Node) -> Option<SocketAddr> {
    node.annotations().get(DNS)?.parse().ok()
}

pub fn volumes(node: &Node) -> Option<Volumes> {
    serde_json::from_str(node.annotations().get(VOLUMES)?).ok()
}

pub fn shares(node: &Node) -> Vec<IpNet> {
    let ranges = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    ranges.filter_map(|range| range.parse().ok()).collect()
}

pub fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|address| address.type_ == "InternalIP").filter_map(|address| address.address.parse().ok())
}

pub async fn annotate(client: &Client, node: &str, key: &str, value: String) -> kube::Result<()> {
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { key: value } } }));
    kube::Api::<Node>::all(client.clone()).patch(node, &PatchParams::default(), &patch).await.map(drop)
}
