//! Inspects the host without changing it.

pub mod backups;
pub mod cache;
mod error;
mod external_etcd;
pub mod folder;
mod help;
pub mod inputs;
pub mod kubelet_root;
pub mod network;
mod node;
mod pinned;
pub mod ports;
pub mod programs;
pub mod resources;
mod search;
pub mod tool;
pub mod user;
pub mod volumes;

use std::collections::BTreeMap;

pub use external_etcd::{EtcdFacts, StoredCluster};
pub use help::{FlagArity, Help};
use network::HostNetwork;
pub use node::{CNI_PLUGINS, Firewall, NodeFacts, PROXY_VARIABLES, RuntimeFacts};
pub use pinned::PinnedBinary;
pub use programs::Program;
pub use search::{KUBECTL_WRAPPER, components_dir, is_kubectl_wrapper, locate, missing_folders};

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::config::{Config, DnsName};
use crate::state::{Layout, PrivateKey, PublicKey};

#[derive(Debug)]
pub struct Facts {
    /// `None` if the hostname is not valid in a certificate.
    pub hostname: Option<DnsName>,
    pub network: HostNetwork,
    pub programs: BTreeMap<Component, Program>,
    /// `None` if the role has no node.
    pub node: Option<NodeFacts>,
    /// Filled in by `preflight`, because the query needs an etcd client.
    pub external_etcd: Option<EtcdFacts>,
    pub spare_port: ports::Reservation,
    /// `None` until the daemon has made this host's key, and for a user who cannot read it.
    pub wireguard_key: Option<PublicKey>,
    pub warnings: Vec<Diagnostic>,
}

impl Facts {
    /// Reports all missing prerequisites at once.
    pub async fn gather(config: &Config, cache: &cache::Cache) -> Result<Self, Error> {
        let mut problems = Vec::new();
        let (programs, network) =
            tokio::join!(programs::inspect_all(config, cache, &mut problems), HostNetwork::read());
        let node =
            if config.has_node() { Some(NodeFacts::gather(config, &mut problems).await) } else { None };
        let warnings = refuse_errors(problems)?;

        let hostname =
            nix::unistd::gethostname().ok().and_then(|name| name.to_str()?.replace('_', "-").parse().ok());
        Ok(Self {
            hostname,
            network: network?,
            programs,
            node,
            external_etcd: None,
            spare_port: ports::Reservation::new()?,
            wireguard_key: PrivateKey::read(&Layout::of(&config.base)).map(|key| key.public()),
            warnings,
        })
    }
}
