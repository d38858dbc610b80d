//! Reads the cluster's stored record. If the record is lost, the CIDRs are read from etcd's database.

use ipnet::IpNet;
use prost::Message;

use super::database;
use super::objects::{ConfigMap, decode};
use crate::state::{ClusterInfo, Layout, StateError, Stored};

/// Key suffixes, so that any `etcd-prefix` works. Kubernetes 1.33 and later has the first; older versions have the
/// other two.
const SERVICE_CIDR: &str = "/servicecidrs/kubernetes";
const ALLOCATIONS: [&str; 2] = ["/ranges/serviceips", "/ranges/secondaryserviceips"];

#[derive(Message)]
struct ServiceCidr {
    #[prost(message, required, tag = "2")]
    spec: ServiceCidrSpec,
}

#[derive(Message)]
struct ServiceCidrSpec {
    #[prost(string, repeated, tag = "1")]
    cidrs: Vec<String>,
}

#[derive(Message)]
struct RangeAllocation {
    #[prost(string, tag = "2")]
    range: String,
}

/// Takes no lock and changes nothing. Without a record it reads the whole database.
pub fn read(layout: &Layout) -> Result<Stored, StateError> {
    let mut stored = Stored::read(layout)?;
    // A joining server has a copy of the data, which describes the first server.
    if stored.has_data() || stored.server.is_some() {
        return Ok(stored);
    }
    let published = format!("/configmaps/kube-system/{}", ClusterInfo::CONFIG_MAP);
    let keys = [SERVICE_CIDR, ALLOCATIONS[0], ALLOCATIONS[1], &published];
    // The data check at startup reports a damaged database.
    let Ok([cidr, primary, secondary, published]) = database::latest(&layout.etcd_database(), keys) else {
        return Ok(stored);
    };
    let allocated = [primary, secondary].into_iter().filter_map(|value| decode::<RangeAllocation>(&value));
    let ranges = match decode::<ServiceCidr>(&cidr) {
        Some(cidr) => cidr.spec.cidrs,
        None => allocated.map(|allocation| allocation.range).collect(),
    };
    stored.service_cidr = ranges.iter().filter_map(|range| range.parse::<IpNet>().ok()).collect();
    let info = decode::<ConfigMap>(&published)
        .and_then(|map| serde_json::from_str::<ClusterInfo>(map.data.get(ClusterInfo::KEY)?).ok());
    if let Some(ClusterInfo { kubernetes, cluster_settings, shared, .. }) = info {
        stored.tunnel = Some(shared.tunnel);
        if !stored.has_data() {
            stored.service_cidr = cluster_settings.service_cidr.iter().collect();
        }
        stored.versions.kubernetes = Some(kubernetes);
        stored.adopt_node(&cluster_settings);
    }
    Ok(stored)
}
