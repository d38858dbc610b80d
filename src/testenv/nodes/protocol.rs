//! The messages between a test and its helper, each a line of JSON. A connection carries one [`Request`].

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::host::Firewall;
use crate::testenv::plane::NodeAddresses;

pub const SOCKET: &str = "nodes.sock";

/// Counts from 1. The first node is the server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeId(pub u8);

impl NodeId {
    pub const SERVER: Self = Self(1);

    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (1..=count).map(Self)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node-{}", self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The first request. [`Report`]s follow. The cluster ends when the test closes this connection.
    Start(Box<ClusterSpec>),
    /// Runs localkube in a node. The rest of the connection is its input, and the reply is an [`Output`].
    Run { node: NodeId, args: Vec<String> },
    /// The reply is a tar archive.
    Logs { node: NodeId },
    /// The reply is the number of nodes.
    Count,
}

/// The library may be newer than the program, which must not ignore a field.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSpec {
    pub count: u8,
    /// The user's, as TOML.
    pub settings: String,
    /// By name. The test finds them, because root would look in other places.
    pub programs: BTreeMap<String, PathBuf>,
    pub bin_dirs: Vec<PathBuf>,
    pub firewall: Firewall,
    /// The nodes see the file systems that hold these paths.
    pub visible: Vec<PathBuf>,
    /// Variables for the daemons, which sudo would remove.
    pub environment: BTreeMap<String, String>,
    /// Ports on the host's loopback that the nodes and the pods reach.
    pub shared_ports: Vec<NonZeroU16>,
    /// On the host's loopback; 0 for any.
    pub api_port: u16,
    /// In the server; 0 unless the test wants plain HTTP and the settings do not turn it on.
    pub plain_http_port: u16,
    /// The ranges of the pods and the Services.
    pub ranges: Vec<Ipv4Net>,
    /// For HTTP and HTTPS, in the server.
    pub ingress_ports: [NonZeroU16; 2],
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready(Access),
    Failed(Failure),
    /// For the user, while the test runs.
    Warning(String),
    /// The last report, unless the helper is killed.
    Ended,
}

#[derive(Serialize, Deserialize)]
pub struct Access {
    pub api: SocketAddr,
    pub plain_api: Option<SocketAddr>,
    pub addresses: NodeAddresses,
    /// The kubeconfig and the CA, by their paths in a state folder.
    pub files: BTreeMap<PathBuf, String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Whether the settings are at fault.
    pub is_refusal: bool,
    pub summary: String,
    pub details: Option<String>,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { is_refusal: false, summary: format!("cannot start the nodes: {error}"), details: None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
}

/// A socket's address holds about a hundred bytes, and the folder's path can be longer.
pub fn with_socket<T>(folder: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = fs_err::File::open(folder)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}
