//! The values that more than one component depends on, each resolved once.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use indexmap::IndexSet;

use super::api::Api;
use super::balancer::Balancer;
use super::listener::Listener;
use super::network::Network;
use super::node::{Node, candidate_addresses, of_family, route_clashes};
use super::overrides::Overrides;
use super::shared;
use super::topology::{Datastore, Purpose, Topology};
use crate::base::diagnostic::Diagnostic;
use crate::config::{Config, San, ServerAddress};
use crate::host::Facts;
use crate::state::{Layout, Reach, ServerMembership, SharedSettings, Stored, TunnelEnd};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Clone, Debug)]
pub struct Cluster {
    pub layout: Layout,
    pub api: Api,
    /// On a worker, and on the node of a server that has peers.
    pub balancer: Option<Balancer>,
    pub network: Network,
    pub topology: Topology,
    pub purpose: Purpose,
    pub shared: SharedSettings,
    /// What this host publishes if the tunnel is WireGuard.
    pub tunnel_end: Option<TunnelEnd>,
    /// The folder that holds this host's volumes.
    pub volumes: PathBuf,
    /// The address that the API tells other hosts and pods to use.
    pub advertise: IpAddr,
    /// The names in the API's certificate.
    pub sans: Vec<San>,
}

impl Cluster {
    /// `None` if an error prevents further planning; `problems` says why.
    pub(super) fn resolve(
        config: &Config,
        facts: &Facts,
        stored: &Stored,
        problems: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let overrides = &mut Overrides { problems };
        let etcd =
            [("listen-client-urls", &config.etcd.server.bind), ("listen-peer-urls", &config.etcd.peers)]
                .map(|(flag, bind)| overrides.url_listener(&config.etcd.server.process, flag, bind));
        let membership = stored.worker.clone().filter(|_| config.is_worker());
        let (api, network) = match &membership {
            Some(member) => (
                Ok(Api::of_server(&member.server, facts)),
                Network::of_server(config, member, stored, overrides),
            ),
            None => (Api::resolve(config, facts, overrides), Network::resolve(config, stored, overrides)),
        };
        let api = api.map_err(|problem| overrides.problems.push(problem));
        let network = network.map_err(|problem| overrides.problems.push(problem));
        let (api, network) = (api.ok()?, network.ok()?);

        let node_name = config.node.name.as_ref().map(|name| name.value.to_string());
        let node_name =
            node_name.or(stored.node_name.clone()).or(facts.hostname.as_ref().map(ToString::to_string));
        let node = facts
            .node
            .as_ref()
            .map(|host| Node::resolve(config, facts, host, node_name.clone(), &network, stored, overrides));
        let node = node.transpose().map_err(|problem| overrides.problems.push(problem)).ok()?;

        if node.as_ref().is_some_and(|node| !node.subnets.is_empty()) {
            overrides.problems.extend(route_clashes(&network, facts, stored));
        }

        let layout = Layout::of(&config.base);
        let purpose = if config.throwaway.is_some() { Purpose::Throwaway } else { Purpose::Service };
        let mut shared =
            shared::resolve(config, stored, membership.as_ref(), node.as_ref(), overrides.problems);
        overrides.problems.extend(shared::dns_problems(config, &network, node.as_ref()));
        let volumes = crate::host::volumes::dir(config);
        let tunnel_end = |own: IpAddr| {
            let is_behind_nat = stored.worker.as_ref().is_some_and(|member| member.reach != Reach::Direct);
            let (port, given) = (config.wireguard.port.value, config.wireguard.endpoint.as_ref());
            let endpoint = given.map(|given| given.value.or_port(port));
            let endpoint = endpoint.or((!is_behind_nat).then(|| ServerAddress { ip: own, port }.into()));
            Some(TunnelEnd { key: facts.wireguard_key.filter(|_| config.may_have_tunnel())?, endpoint })
        };
        if config.is_worker() {
            let Some((membership, node)) = membership.zip(node) else {
                let problem = Diagnostic::error("this worker has not joined a cluster");
                overrides
                    .problems
                    .push(problem.help("run `localkube token` on the server, and set `worker.token` here"));
                return None;
            };
            let tunnel_end = tunnel_end(node.ip);
            let (advertise, topology) = (membership.server_ip(), Topology::Worker { membership, node });
            return Some(Self {
                balancer: Balancer::resolve(&topology, &api.tls, &layout, facts),
                tunnel_end,
                layout,
                api,
                network,
                topology,
                purpose,
                shared,
                volumes,
                advertise,
                sans: Vec::new(),
            });
        }

        overrides.problems.extend(shared::pool_problems(config, &network, node.as_ref()));
        let advertise = match (overrides.get(&config.apiserver.server.process, "advertise-address"), &node) {
            (Some(arg), _) => arg.value,
            _ if api.offers_tls() && !api.tls.is_wildcard() => api.tls.address.value,
            (_, Some(node)) => node.ip,
            // The apiserver requires an address of the service range's first family.
            _ => of_family(network.api_ip, candidate_addresses(config, facts, stored).chain(LOOPBACK))
                .unwrap_or(network.api_ip),
        };

        let mut sans: IndexSet<San> = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
            .into_iter()
            .map(str::to_owned)
            .chain([format!("kubernetes.default.svc.{}", network.dns_domain)])
            .chain(node_name.clone())
            .map(San::Dns)
            .collect();
        sans.extend(
            [network.api_ip, advertise]
                .into_iter()
                .chain(config.node.ip.iter().flat_map(|ip| ip.value.clone()))
                .map(San::Ip),
        );
        sans.extend(names_of(&api.tls, facts));
        sans.extend(config.apiserver.extra_sans.value.iter().cloned());
        sans.extend(config.apiserver.virtual_ip.iter().map(|ip| San::Ip(ip.value)));

        let member = stored.server.clone().map(|member| ServerMembership {
            name: Some(member.name.clone())
                .filter(|name| !name.is_empty())
                .or(node_name)
                .unwrap_or(advertise.to_string()),
            address: member
                .has_peers()
                .then(|| member.address.filter(|_| !member.others.is_empty()).unwrap_or(advertise)),
            ..member
        });
        let tunnel_end = tunnel_end(node.as_ref().map_or(advertise, |node| node.ip));
        shared
            .servers_without_node
            .extend(tunnel_end.clone().filter(|_| node.is_none()).map(|end| (advertise, end)));
        if let Some(member) = &member {
            let own = ServerAddress { ip: advertise, port: api.tls.port.value };
            shared::add_servers(&mut shared, config, member, own, node.as_ref());
        }
        let topology =
            Topology::Server { datastore: Datastore::resolve(config, facts, &layout, etcd), node, member };
        Some(Self {
            balancer: Balancer::resolve(&topology, &api.tls, &layout, facts),
            tunnel_end,
            layout,
            api,
            network,
            topology,
            purpose,
            shared,
            volumes,
            advertise,
            sans: sans.into_iter().collect(),
        })
    }

    /// Where the node's components reach the API.
    pub fn api_for_node(&self) -> Listener {
        self.balancer.as_ref().map_or_else(|| self.api.tls.clone(), Balancer::listener)
    }

    /// Whether this host has the node of the server that created the cluster.
    pub fn is_first_node(&self) -> bool {
        match &self.topology {
            Topology::Server { node: Some(node), member: Some(member), .. } => {
                member.first_node.as_ref().is_some_and(|first| first.name == node.name)
            }
            Topology::Server { node, .. } => node.is_some(),
            Topology::Worker { .. } => false,
        }
    }

    pub(super) fn to_store(&self, config: &Config, before: &Stored) -> Stored {
        let service_cidr = self.network.services.value.iter().collect();
        let server = self.topology.server_membership().cloned();
        let tunnel = (!self.topology.is_worker()).then_some(self.shared.tunnel);
        let (pod_cidr, node_prefixes) =
            (self.network.pods.value.iter().collect(), self.network.pod_cidr_sizes.to_record.clone());
        match self.topology.node() {
            Some(node) => Stored {
                service_cidr,
                pod_cidr,
                node_prefixes,
                node_name: Some(node.name.clone()),
                worker: self.topology.membership().cloned(),
                server,
                tunnel,
                ..Stored::default()
            },
            None if config.divides_pod_range() => {
                Stored { service_cidr, pod_cidr, node_prefixes, server, tunnel, ..before.clone() }
            }
            None => Stored { service_cidr, server, tunnel, ..before.clone() },
        }
    }
}

/// The names under which clients reach a listener. Loopback is always among them, for tunnels.
pub fn names_of(listener: &Listener, facts: &Facts) -> Vec<San> {
    let bound = if listener.is_wildcard() {
        facts.network.addresses.as_slice()
    } else {
        std::slice::from_ref(&listener.address.value)
    };
    let addresses: IndexSet<IpAddr> = LOOPBACK.into_iter().chain(bound.iter().copied()).collect();
    std::iter::once(San::Dns("localhost".to_owned())).chain(addresses.into_iter().map(San::Ip)).collect()
}
