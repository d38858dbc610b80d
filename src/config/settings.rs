//! The shape of the configuration. Defaults are in `defaults.toml`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use super::net::{DnsName, Ranges, San};
use super::node::{Containerd, Dns, Folder, Node, Proxy, Registry, RegistryHost};
use super::process::{Identifier, Process};
use super::reader::Table;
use super::value::{FromValue, Value};
use crate::component::Component;
use crate::origin::{Origin, Sourced};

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
    pub containerd: Containerd,
    pub registries: BTreeMap<RegistryHost, Registry>,
    pub kubelet: Server,
    pub proxy: Proxy,
    pub dns: Dns,
    pub images: Folder,
    pub manifests: Folder,
    pub storage: bool,
    pub load_balancer: bool,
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
pub struct Network {
    pub service_cidr: Sourced<Ranges>,
    pub pod_cidr: Sourced<Ranges>,
    pub dns_domain: Sourced<DnsName>,
    pub dns_ip: Option<Sourced<IpAddr>>,
    pub cni: Sourced<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a start may go without progress.
    pub start: Duration,
    /// How long a child that was ready may go without answering.
    pub hang: Duration,
    /// How long a child has between SIGTERM and SIGKILL.
    pub stop: Duration,
    /// The longest grace period that a pod gets when the service stops.
    pub pod_stop: Duration,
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
        let switch = |table: &mut Table| Some(table.get::<bool>("enabled")?.value);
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
            containerd: top.table(Component::Containerd.key(), Containerd::read),
            registries: top.tables("registry", Registry::read),
            kubelet: top.table(Component::Kubelet.key(), Server::read)?,
            proxy: top.table(Component::Proxy.key(), Proxy::read)?,
            dns: top.table(Component::Dns.key(), Dns::read)?,
            images: top.table("images", Folder::read)?,
            manifests: top.table("manifests", Folder::read)?,
            storage: top.table("storage", switch)?,
            load_balancer: top.table("load-balancer", switch)?,
        })
    }

    pub fn has_node(&self) -> bool {
        self.base.role.value == Role::All
    }

    /// Those that are to run.
    pub fn components(&self) -> impl Iterator<Item = Component> {
        Component::all().filter(|component| match component {
            Component::Containerd => self.has_own_runtime(),
            other => self.has_node() || Component::CONTROL_PLANE.contains(other),
        })
    }

    pub fn has_own_runtime(&self) -> bool {
        self.has_node() && self.containerd.endpoint.is_none()
    }

    /// A runtime that is already there has its own network configuration.
    pub fn has_own_network(&self) -> bool {
        self.has_own_runtime() && self.network.cni.value
    }

    pub fn process(&self, component: Component) -> &Process {
        match component {
            Component::Etcd => &self.etcd.server.process,
            Component::ApiServer => &self.apiserver.server.process,
            Component::ControllerManager => &self.controller_manager.process,
            Component::Scheduler => &self.scheduler.process,
            Component::Containerd => &self.containerd.process,
            Component::Kubelet => &self.kubelet.process,
            Component::Proxy => &self.proxy.process,
            Component::Dns => &self.dns.process,
        }
    }
}

impl Network {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self {
            service_cidr: table.get("service-cidr")?,
            pod_cidr: table.get("pod-cidr")?,
            dns_domain: table.get("dns-domain")?,
            dns_ip: table.get("dns-ip"),
            cni: table.get("cni")?,
        })
    }
}

impl Timeouts {
    fn read(table: &mut Table) -> Option<Self> {
        Some(Self {
            start: table.get("start-timeout")?.value,
            hang: table.get("hang-timeout")?.value,
            stop: table.get("stop-timeout")?.value,
            pod_stop: table.get("pod-stop-timeout")?.value,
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
            "worker" => Err("this release cannot join another cluster".to_owned()),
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
