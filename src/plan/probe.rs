//! Readiness and liveness probes for a child.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::identity::Access;
use super::listener::Endpoint;
use super::node::Node;
use crate::config::Ranges;

#[derive(Clone, Debug)]
pub struct Probe {
    pub ready: Check,
    /// The readiness checks that may still fail when the child already accepts requests.
    pub serves_without: &'static [&'static str],
    /// Fails when only a restart can help. Without it, any response counts as alive.
    pub live: Option<Check>,
    /// Must also pass, once in the life of each process, before it is ready.
    pub awaits: Option<Check>,
    /// Must keep passing too, though its failure is no fault of the child's: a worker's server.
    pub relies_on: Option<Check>,
    /// If this passes, a silent child is not hung, and a restart would not help.
    pub waits_for_peers: Option<Check>,
    /// etcd answers nothing while it defragments, but a copy of its database grows in this folder.
    pub defragments_in: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum Check {
    Https(Access, &'static str),
    /// For a listener without TLS.
    Http(Endpoint, &'static str),
    /// This listener has a certificate from this CA.
    Certified(Endpoint, PathBuf),
    /// The container runtime on this socket answers.
    Cri(PathBuf),
    /// This Unix socket accepts a connection.
    Socket(PathBuf),
    /// This server resolves this name.
    Dns(SocketAddr, String),
    /// No pod is admitted until it exists. Old versions also need it to have a token Secret.
    DefaultServiceAccount {
        api: Access,
        with_token: bool,
    },
    /// The kubelet has reported to the API, and if `schedulable`, pods can be placed on its node.
    Node {
        api: Access,
        name: String,
        schedulable: bool,
    },
    /// The runtime has the sandbox image, and no image that a power cut may have damaged.
    Images {
        socket: PathBuf,
        unsynced_imports: PathBuf,
    },
    /// A pod reaches DNS through its Service, and another pod.
    PodNetwork(Box<PodPaths>),
}

/// What every pod on a node must be able to reach.
#[derive(Clone, Debug)]
pub struct PodPaths {
    pub node: Node,
    pub pods: Ranges,
    pub dns: SocketAddr,
    pub api_name: String,
    /// The Service `kubernetes`, if the API has an address that pods can use.
    pub api: Option<SocketAddr>,
    pub api_is_local: bool,
}

impl Probe {
    pub fn new(ready: Check) -> Self {
        Self {
            ready,
            serves_without: &[],
            live: None,
            awaits: None,
            relies_on: None,
            waits_for_peers: None,
            defragments_in: None,
        }
    }

    /// The error that a Go client prints when this child is down.
    pub fn connection_error_text(&self) -> Option<String> {
        match &self.ready {
            Check::Https(access, _) => {
                Some(format!("{}: connect: connection refused", access.server.socket()))
            }
            Check::Cri(socket) => Some(format!("{}: connect: ", socket.display())),
            _ => None,
        }
    }

    pub fn url(&self) -> String {
        match &self.ready {
            Check::Https(access, path) => access.server.url() + path,
            Check::Http(server, path) => server.plain_url() + path,
            Check::Certified(server, _) => server.url(),
            Check::Cri(socket) | Check::Socket(socket) | Check::Images { socket, .. } => {
                format!("unix://{}", socket.display())
            }
            Check::Dns(server, name) => format!("dns://{server}/{name}"),
            Check::PodNetwork(paths) => format!("dns://{}/{}", paths.dns, paths.api_name),
            Check::DefaultServiceAccount { api, .. } | Check::Node { api, .. } => api.server.url(),
        }
    }
}
