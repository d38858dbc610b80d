//! The whole configuration. The keys of each table are in `tables/`, and the defaults in `defaults.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;

use super::address::Bind;
use super::join_token::JoinToken;
use super::process::{Identifier, Process};
use super::reader::Table;
use super::tables::apiserver::ApiServer;
use super::tables::backup::Backup;
use super::tables::containerd::Containerd;
use super::tables::controller_manager_scheduler_kubelet::Server;
use super::tables::dns::Dns;
use super::tables::etcd::{Etcd, ExternalEtcd};
use super::tables::images_and_manifests::Folder;
use super::tables::ingress::Ingress;
use super::tables::load_balancer::LoadBalancer;
use super::tables::network::Network;
use super::tables::node::Node;
use super::tables::pki::Pki;
use super::tables::proxy::Proxy;
use super::tables::registry::{Registry, RegistryHost};
use super::tables::storage::Storage;
use super::tables::supervisor::Timeouts;
use super::tables::top_level::{Base, Role};
use super::tables::wireguard::WireGuard;
use super::tables::worker::Worker;
use super::tables::{daemon, server};
use super::value::Value;
use crate::base::component::Component;
use crate::base::origin::Sourced;

#[derive(Debug)]
pub struct Config {
    pub base: Base,
    pub feature_gates: BTreeMap<Identifier, Sourced<bool>>,
    pub worker: Worker,
    pub server_token: Option<Sourced<JoinToken>>,
    pub node: Node,
    pub network: Network,
    pub timeouts: Timeouts,
    /// Port 0 disables the listener.
    pub daemon: Bind<u16>,
    pub pki: Pki,
    pub backup: Backup,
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
    pub storage: Storage,
    pub load_balancer: LoadBalancer,
    pub ingress: Ingress,
    pub wireguard: WireGuard,
    pub metrics: bool,
    /// Every setting as it was written, by its dotted key.
    pub merged: BTreeMap<String, Sourced<Value>>,
    /// The file that the settings were read from, with its drop-ins. It need not exist.
    pub main_file: Option<PathBuf>,
    /// Set for a test's control plane. No file can set it.
    pub throwaway: Option<Throwaway>,
}

#[derive(Debug)]
pub struct Throwaway {
    /// The only components that run, with their binaries.
    pub programs: BTreeMap<Component, PathBuf>,
    pub fake_nodes: Option<FakeNodeSettings>,
}

#[derive(Clone, Copy, Debug)]
pub struct FakeNodeSettings {
    pub count: NonZeroU16,
    pub kubelet_port: NonZeroU16,
}

impl Config {
    pub(super) fn read(top: &mut Table) -> Option<Self> {
        Some(Self {
            base: Base::read(top)?,
            feature_gates: top.map("feature-gates", "Feature gates for every Kubernetes component"),
            worker: top.table("worker", "How a worker joins its cluster", Worker::read),
            server_token: top.table("server", "How a further server joins its cluster", server::read),
            node: top.table("node", "The name, addresses and labels of this host's node", Node::read),
            network: top.table("network", "The cluster's CIDRs and DNS", Network::read)?,
            timeouts: top.table(
                "supervisor",
                "Timeouts for starting, probing and stopping the components",
                Timeouts::read,
            )?,
            daemon: top.table(
                "daemon",
                "The listener for localkube's health checks and metrics",
                daemon::read,
            )?,
            pki: top.table("pki", "Your own CA, and the key that signs service account tokens", Pki::read),
            backup: top.table("backup", "Automatic backups", Backup::read)?,
            etcd: component(top, Component::Etcd, Etcd::read)?,
            apiserver: component(top, Component::ApiServer, ApiServer::read)?,
            controller_manager: component(top, Component::ControllerManager, Server::read)?,
            scheduler: component(top, Component::Scheduler, Server::read)?,
            containerd: component(top, Component::Containerd, Containerd::read),
            registries: top.tables(
                "registry",
                "One table for each image registry, named after the registry's host",
                Registry::read,
            ),
            kubelet: component(top, Component::Kubelet, Server::read)?,
            proxy: component(top, Component::Proxy, Proxy::read)?,
            dns: component(top, Component::Dns, Dns::read)?,
            images: top.table("images", "Imports the image archives in a folder", Folder::read)?,
            manifests: top.table("manifests", "Applies the manifests in a folder", Folder::read)?,
            storage: top.table("storage", "The default StorageClass", Storage::read)?,
            load_balancer: top.table(
                "load-balancer",
                "Gives LoadBalancer Services their addresses",
                LoadBalancer::read,
            )?,
            ingress: top.table("ingress", "Traefik, which serves Ingresses and Gateways", Ingress::read)?,
            wireguard: top.table("wireguard", "This host's end of the encrypted tunnel", WireGuard::read)?,
            metrics: top.table(
                "metrics",
                "The API metrics.k8s.io, for `kubectl top` and autoscalers",
                |table| table.enabled(),
            )?,
            merged: BTreeMap::new(),
            main_file: None,
            throwaway: None,
        })
    }

    pub fn has_node(&self) -> bool {
        self.base.role.value != Role::ControlPlane
    }

    pub fn fake_nodes(&self) -> Option<FakeNodeSettings> {
        self.throwaway.as_ref()?.fake_nodes
    }

    /// The folder whose manifests this host applies.
    pub fn manifests_dir(&self) -> Option<PathBuf> {
        let folder = &self.manifests;
        // The default folder is the host's; a bare control plane, which anyone may run, must be pointed at it.
        let applies = !self.is_worker() && (self.has_node() || !folder.dir.is_default());
        (folder.enabled && applies).then(|| folder.dir.value.clone())
    }

    pub fn is_worker(&self) -> bool {
        self.base.role.value == Role::Worker
    }

    /// Off by default without a node: the user may run kubelets, which the apiserver would no longer trust.
    pub fn accepts_workers(&self) -> bool {
        self.throwaway.is_none()
            && self.apiserver.accept_workers.as_ref().map_or(self.has_node(), |set| set.value)
    }

    pub fn external_etcd(&self) -> Option<&ExternalEtcd> {
        self.etcd.external.as_ref().filter(|_| !self.is_worker() && self.throwaway.is_none())
    }

    /// The components that run on this host.
    pub fn components(&self) -> impl Iterator<Item = Component> {
        Component::all().filter(|component| match component {
            _ if self.throwaway.as_ref().is_some_and(|test| !test.programs.contains_key(component)) => false,
            Component::Containerd => self.has_own_runtime(),
            // It reads every Secret, which a worker may not.
            Component::Ingress => self.has_node() && !self.is_worker() && self.ingress.enabled,
            Component::WireGuard => self.may_have_tunnel(),
            Component::Etcd if self.external_etcd().is_some() => false,
            other if Component::CONTROL_PLANE.contains(other) => !self.is_worker(),
            _ => self.has_node(),
        })
    }

    pub fn has_own_runtime(&self) -> bool {
        self.has_node() && self.containerd.endpoint.is_none()
    }

    /// An external runtime has its own network configuration.
    pub fn has_own_network(&self) -> bool {
        self.has_own_runtime() && self.network.cni.value
    }

    /// Whether localkube's settings decide the size of the nodes' pod CIDRs.
    pub fn divides_pod_range(&self) -> bool {
        self.has_own_network() || (!self.has_node() && self.accepts_workers())
    }

    /// A host has one tunnel, so a server without a node gets it only if it is the system's own.
    pub fn may_have_tunnel(&self) -> bool {
        self.has_own_network()
            || (!self.has_node() && self.accepts_workers() && self.base.is_system_cluster())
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
            Component::Ingress => &self.ingress.process,
            Component::WireGuard => &self.wireguard.process,
        }
    }

    /// The feature gates that the user sets for this component, in `[feature-gates]` or in its `args`.
    pub fn gates(&self, component: Component) -> Vec<Sourced<&str>> {
        let shared = self.feature_gates.iter().map(|(name, on)| Sourced::new(name.0.as_str(), &on.origin));
        let own = self.process(component).args.get("feature-gates").into_iter().flat_map(|arg| {
            arg.value
                .items()
                .filter_map(|gate| Some(Sourced::new(gate.split_once('=')?.0.trim(), &arg.origin)))
        });
        shared.chain(own).filter(|_| component.is_kubernetes()).collect()
    }
}

fn component<T>(top: &mut Table, component: Component, read: impl FnOnce(&mut Table) -> T) -> T {
    top.table(component.key(), component.program(), read)
}
