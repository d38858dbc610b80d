//! Configuration, facts and stored state become a [`Plan`]. Nothing here does I/O.

mod api;
mod assemble;
pub mod authorization;
pub mod backups;
mod balancer;
mod child;
mod cluster;
mod component;
mod diff;
mod draft;
mod environment;
mod etcd_socket;
mod fake_nodes;
mod flags;
mod gates;
mod gateway;
pub mod identity;
mod kubelet_root;
mod listener;
mod maintenance;
mod network;
mod node;
mod overlap;
mod overrides;
mod pod_cidr_sizes;
mod probe;
pub mod rbac;
pub mod releases;
mod safeguards;
pub mod sandbox_image;
mod servers;
mod shared;
pub mod support;
mod task_settings;
#[cfg(test)]
pub mod tests;
mod throwaway;
mod topology;
mod versions;
mod workers;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

pub use task_settings::{MetricsApi, TaskSettings};

pub use balancer::Balancer;
pub use child::{Child, Noise, Unprivileged, UserSetting};
pub use cluster::Cluster;
pub use component::{dns_slice, ingress, kubelet_api_binding};
pub use fake_nodes::FakeNodes;
pub use gateway::Gateway;
use identity::{Access, Kubeconfig, Leaf};
pub use listener::{Endpoint, Listener};
pub use network::Network;
pub use network::intersect;
pub use node::{Node, Subnet};
pub use overlap::OverlapObstacle;
pub use pod_cidr_sizes::PodCidrSizes;
pub use probe::{Check, PodPaths, Probe};
pub use topology::{Datastore, Purpose, Topology};
pub use versions::{forbidden_steps, max_node_skew};
pub use workers::Admission;

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;

use crate::base::origin::Sourced;
use crate::config::{Secret, SigningAlgorithm, Timeouts};
use crate::host::resources::Reserve;
use crate::state::{ClusterSettings, KeyPairPaths, Server, Stored};

#[derive(Clone, Debug)]
pub struct Plan {
    pub cluster: Cluster,
    /// Each child comes after its dependencies.
    pub children: Vec<Child>,
    pub leaves: Vec<Leaf>,
    pub kubeconfigs: Vec<Kubeconfig>,
    pub files: Vec<(PathBuf, Secret)>,
    /// What the components need in the API.
    pub objects: Vec<serde_json::Value>,
    /// How the daemon connects to the API.
    pub api: Access,

    pub gateway: Option<Gateway>,
    /// For the daemon's own health and metrics.
    pub monitor: Option<Listener>,
    /// The user's CA, and where it was set.
    pub given_ca: Option<Sourced<KeyPairPaths>>,
    /// `None` keeps the algorithm of the existing key.
    pub signing_algorithm: Option<SigningAlgorithm>,
    pub task_settings: TaskSettings,
    /// What this server publishes about itself to the other servers.
    pub own_entry: Option<Server>,
    /// What the state folder must remember once this plan has put data in it.
    pub to_store: Stored,
    pub timeouts: Timeouts,

    /// Whether this is the cluster that the files in `/etc` configure.
    pub is_system_cluster: bool,
    pub warnings: Vec<Diagnostic>,
}

impl Plan {
    /// The required listeners, each with its program's name and its config table.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, &'static str, &Listener)> {
        let children = self.children.iter().flat_map(|Child { component, listeners, .. }| {
            listeners.iter().map(|listener| (component.program(), component.key(), listener))
        });
        let plain = self.cluster.api.plain.iter().map(|plain| ("the plain-HTTP gateway", "apiserver", plain));
        let monitor =
            self.monitor.iter().filter(|own| !own.is_default()).map(|own| ("localkube", "daemon", own));
        children.chain(plain).chain(monitor)
    }

    /// The host's addresses that the cluster uses.
    pub fn host_addresses(&self) -> Vec<IpAddr> {
        self.cluster
            .topology
            .node()
            .into_iter()
            .flat_map(|node| &node.ips)
            .chain([&self.cluster.advertise])
            .copied()
            .collect()
    }

    pub fn cluster_settings(&self) -> ClusterSettings {
        workers::cluster_settings(&self.cluster)
    }

    pub fn dns_backend(&self) -> Option<SocketAddr> {
        workers::dns_backend(&self.cluster, &self.children)
    }

    /// `None` without localkube's pod network.
    pub fn pod_paths(&self) -> Option<&PodPaths> {
        match &self.child(Component::Dns)?.probe.awaits {
            Some(Check::PodNetwork(paths)) => Some(paths),
            _ => None,
        }
    }

    pub fn disk_reserve(&self) -> Reserve {
        self.task_settings.backups.reserve.clone()
    }

    pub fn child(&self, component: Component) -> Option<&Child> {
        versions::find(&self.children, component)
    }
}
