//! What the daemon itself keeps doing for the cluster.

use std::path::PathBuf;

use super::cluster::Cluster;
use crate::config::Config;
use crate::host::Facts;

#[derive(Clone, Debug)]
pub struct Addons {
    pub storage: bool,
    pub load_balancer: bool,
    pub manifests: Option<PathBuf>,
    /// If localkube runs containerd.
    pub images: Option<Images>,
}

#[derive(Clone, Debug)]
pub struct Images {
    pub ctr: PathBuf,
    pub folder: Option<PathBuf>,
}

impl Addons {
    pub(super) fn resolve(config: &Config, facts: &Facts, cluster: &Cluster) -> Self {
        let Config { images, manifests, .. } = config;
        let has_node = cluster.node.is_some();
        // The default folder is the host's; a bare control plane, which anyone may run, must be pointed at it.
        let wants_manifests = manifests.enabled && (has_node || !manifests.dir.is_default());
        let runtime = facts.node.as_ref().and_then(|node| node.runtime.as_ref());
        Self {
            storage: has_node && config.storage,
            load_balancer: has_node && config.load_balancer,
            manifests: wants_manifests.then(|| manifests.dir.value.clone()),
            images: runtime.map(|runtime| Images {
                ctr: runtime.ctr.clone(),
                folder: images.enabled.then(|| images.dir.value.clone()),
            }),
        }
    }
}
