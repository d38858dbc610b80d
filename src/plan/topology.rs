//! What this host is in its cluster, and what the cluster is for. Both are decided here once; later code matches on them.

use super::etcd_socket::EtcdSocket;
use super::identity::Access;
use super::listener::Listener;
use super::node::Node;
use crate::config::{Config, ExternalEtcd};
use crate::host::Facts;
use crate::state::{Layout, Membership, ServerMembership};

#[derive(Clone, Debug)]
pub enum Topology {
    /// Runs the control plane. With `role = "control-plane"` it has no node.
    Server { datastore: Datastore, node: Option<Node>, member: Option<ServerMembership> },
    /// Runs only a node. The cluster's API and ranges are its server's.
    Worker { membership: Membership, node: Node },
}

/// Where a server's apiserver keeps its objects.
#[derive(Clone, Debug)]
pub enum Datastore {
    /// localkube runs etcd. The listeners are on loopback; with peers, etcd also has their ports on the network.
    Embedded {
        clients: Listener,
        peers: Listener,
        access: Access,
        socket: Option<EtcdSocket>,
    },
    External(ExternalEtcd),
}

/// This is independent of the topology, so a test cluster may have any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// What `localkube run` runs. Only this one notifies systemd.
    Service,
    /// etcd and the apiserver of a stopped cluster, while a command changes its objects.
    Maintenance,
    /// Its data is deleted afterwards, so speed comes before durability.
    Throwaway,
}

impl Datastore {
    pub(super) fn resolve(
        config: &Config,
        facts: &Facts,
        layout: &Layout,
        [clients, peers]: [Listener; 2],
    ) -> Self {
        match config.external_etcd() {
            Some(etcd) => Self::External(etcd.clone()),
            None => Self::Embedded {
                access: Access::to_etcd(layout, clients.endpoint()),
                clients,
                peers,
                socket: EtcdSocket::resolve(config, facts, layout),
            },
        }
    }
}

impl Topology {
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Server { node, .. } => node.as_ref(),
            Self::Worker { node, .. } => Some(node),
        }
    }

    pub fn membership(&self) -> Option<&Membership> {
        match self {
            Self::Server { .. } => None,
            Self::Worker { membership, .. } => Some(membership),
        }
    }

    pub fn is_worker(&self) -> bool {
        self.membership().is_some()
    }

    pub fn server_membership(&self) -> Option<&ServerMembership> {
        match self {
            Self::Server { member, .. } => member.as_ref(),
            Self::Worker { .. } => None,
        }
    }

    /// `None` unless this is a server, and there is another one.
    pub fn peers(&self) -> Option<&ServerMembership> {
        self.server_membership().filter(|member| member.has_peers())
    }

    /// Whether the controllers may run on another host. The node then reports to them through its Node, as a worker does.
    pub fn has_remote_controllers(&self) -> bool {
        self.is_worker() || self.server_membership().is_some()
    }

    pub fn datastore(&self) -> Option<&Datastore> {
        match self {
            Self::Server { datastore, .. } => Some(datastore),
            Self::Worker { .. } => None,
        }
    }

    pub(super) fn etcd_socket(&self) -> Option<&EtcdSocket> {
        match self.datastore()? {
            Datastore::Embedded { socket, .. } => socket.as_ref(),
            Datastore::External(_) => None,
        }
    }

    /// How the daemon reaches the etcd that it runs, if it runs one.
    pub fn embedded_etcd(&self) -> Option<&Access> {
        match self.datastore()? {
            Datastore::Embedded { access, .. } => Some(access),
            Datastore::External(_) => None,
        }
    }
}
