//! The shape of the configuration. Defaults are in `defaults.toml`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use super::net::{DnsName, Ranges, San};
use super::process::{Identifier, Process};
use super::reader::Table;
use super::value::{FromValue, Value};
use crate::component::Component;
use crate::origin::{Origin, Sourced};

const NO_NODE: &str = "this release runs the control plane only, with no node";

#[derive(Debug)]
pub struct Config {
    pub base: Base,
    pub feature_gates: BTreeMap<Identifier, Sourced<bool>>,
    pub node: Node,
    pub network: Network,
    pub timeouts: Timeouts,
    pub etcd: Etcd,
    pub apiserver: ApiServer,
    pub controller_manager: Server,
    pub scheduler: Server,
}

/// The top-level keys, which say what runs and where it is.
#[derive(Debug)]
pub struct Base {
    pub role: Sourced<Role>,
    pub state_dir: Sourced<PathBuf>,
    pub bin_dirs: Sourced<Vec<PathBuf>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    All,
    ControlPlane,
}

#[derive(Debug)]
pub struct Node {
    pub name: Option<Sourced<DnsName>>,
    pub ip: Option<Sourced<IpAddr>>,
}

#[derive(Debug)]
pub struct Network {
    pub service_cidr: Sourced<Ranges>,
    pub pod_cidr: Sourced<Ranges>,
    pub dns_domain: Sourced<DnsName>,
    pub dns_ip: Option<Sourced<IpAddr>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a start may go without progress.
    pub start: Duration,
    /// How long a child that was ready may go without answering.
    pub hang: Duration,
    /// How long a child has between SIGTERM and SIGKILL.
    pub stop: Duration,
}

/// A component that listens on one address.
#[derive(Debug)]
pub struct Server<Port = NonZeroU16> {
    pub address: Sourced<IpAddr>,
    pub port: Sourced<Port>,
    pub process: Process,
}

#[derive(Debug)]
pub struct Etcd {
    pub server: Server,
    pub peer_port: Sourced<NonZeroU16>,
}

#[derive(Debug)]
pub struct ApiServer {
    /// Port 0 means that TLS is not offered.
    pub server: Server<u16>,
    pub insecure_port: Sourced<u16>,
    pub extra_sans: Sourced<Vec<San>>,
}

// A reader returns `None` only if `defaults.toml` lacks a key.

impl Config {
    pub(super) fn read(top: &mut Table) -> Option<Self> {
        for table in ["containerd", "kubelet", "proxy", "dns"] {
            top.refuse(table, NO_NODE);
        }
        Some(Self {
            base: Base {
                role: top.get("role")?,
                state_dir: top.get("state-dir")?,
                bin_dirs: top.get("bin-dirs")?,
            },
            feature_gates: top.map("feature-gates"),
            node: top.table("node", Node::read),
            network: top.table("network", Network::read)?,
            timeouts: top.table("supervisor", Timeouts::read)?,
            etcd: top.table(Component::Etcd.key(), Etcd::read)?,
            apiserver: top.table(Component::ApiServer.key(), ApiServer::read)?,
            controller_manager: top.table(Component::ControllerManager.key(), Server::read)?,
            scheduler: top.table(Component::Scheduler.key(), Server::read)?,
        })
    }

    pub fn process(&self, component: Component) -> &Process {
        match component {
            Component::Etcd => &self.etcd.server.process,
            Component::ApiServer => &self.apiserver.server.process,
            Component::ControllerManager => &self.controller_manager.process,
            Component::Scheduler => &self.scheduler.process,
        }
    }
}

impl Node {
    fn read(table: &mut Table) -> Self {
        table.refuse("labels", NO_NODE);
        Self { name: table.get("name"), ip: table.get("ip") }
    }
}

impl Network {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self {
            service_cidr: table.get("service-cidr")?,
            pod_cidr: table.get("pod-cidr")?,
            dns_domain: table.get("dns-domain")?,
            dns_ip: table.get("dns-ip"),
        })
    }
}

impl Timeouts {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self {
            start: table.get("start-timeout")?.value,
            hang: table.get("hang-timeout")?.value,
            stop: table.get("stop-timeout")?.value,
        })
    }
}

impl<Port: FromValue> Server<Port> {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self { address: table.get("address")?, port: table.get("port")?, process: Process::read(table) })
    }
}

impl Etcd {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self { server: Server::read(table)?, peer_port: table.get("peer-port")? })
    }
}

impl ApiServer {
    fn read(table: &mut Table) -> Option<Self> {
        let server = Server::read(table)?;
        // Checked, though it has no effect while `insecure-port` can only be 0.
        table.get::<IpAddr>("insecure-address");
        Some(Self {
            server,
            insecure_port: table.get("insecure-port")?,
            extra_sans: table.get("extra-sans")?,
        })
    }
}

impl FromValue for Role {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        let expected = "\"all\" or \"control-plane\"";
        match value.string(expected)? {
            "all" => Ok(Self::All),
            "control-plane" => Ok(Self::ControlPlane),
            "worker" => Err(NO_NODE.to_owned()),
            _ => Err(format!("expected {expected}")),
        }
    }
}

impl FromValue for Duration {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        let duration = value.text().and_then(|text| humantime::parse_duration(&text).ok());
        duration
            .filter(|duration| (Duration::from_secs(1)..=Duration::from_secs(30 * 60)).contains(duration))
            .ok_or_else(|| "expected a duration from \"1s\" to \"30m\", with its unit".to_owned())
    }
}
