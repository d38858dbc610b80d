//! The values that more than one component depends on, each resolved once.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use indexmap::IndexSet;

use super::listener::Listener;
use super::network::Network;
use super::overrides::Overrides;
use crate::config::{Config, San};
use crate::diagnostic::Diagnostic;
use crate::host::Facts;
use crate::state::{Layout, Stored};

#[derive(Debug)]
pub struct Cluster {
    pub layout: Layout,
    pub api: Listener,
    pub etcd: Listener,
    pub network: Network,
    /// The address that the API tells other hosts and pods to use.
    pub advertise: IpAddr,
    /// The names in the API's certificate.
    pub sans: Vec<San>,
}

impl Cluster {
    /// `None` if there is too little to go on with; `problems` says why.
    pub(super) fn resolve(
        config: &Config,
        facts: &Facts,
        stored: &Stored,
        problems: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let overrides = &mut Overrides { problems };
        let etcd =
            Listener::of_etcd(&config.etcd.server, &config.etcd.server.port, "listen-client-urls", overrides);
        let api =
            Listener::of_apiserver(config, overrides).map_err(|problem| overrides.problems.push(problem));
        let network =
            Network::resolve(config, stored, overrides).map_err(|problem| overrides.problems.push(problem));
        let (api, network) = (api.ok()?, network.ok()?);

        let advertise = match overrides.get(&config.apiserver.server.process, "advertise-address") {
            Some(arg) => arg.value,
            None if !api.is_wildcard() => api.address.value,
            None => {
                config.node.ip.as_ref().map_or_else(|| host_address(facts, network.api_ip), |ip| ip.value)
            }
        };
        let node_name = config.node.name.as_ref().map(|name| &name.value).or(facts.hostname.as_ref());

        let mut sans: IndexSet<San> = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
            .into_iter()
            .map(str::to_owned)
            .chain([format!("kubernetes.default.svc.{}", network.dns_domain)])
            .chain(node_name.map(ToString::to_string))
            .map(San::Dns)
            .collect();
        sans.extend(
            [network.api_ip, advertise]
                .into_iter()
                .chain(config.node.ip.as_ref().map(|ip| ip.value))
                .map(San::Ip),
        );
        sans.extend(names_of(&api, facts));
        sans.extend(config.apiserver.extra_sans.value.iter().cloned());

        let layout = Layout::new(&config.base.state_dir.value);
        Some(Self { layout, api, etcd, network, advertise, sans: sans.into_iter().collect() })
    }
}

/// The API insists on advertising an address of the service range's first family.
fn host_address(facts: &Facts, api_ip: IpAddr) -> IpAddr {
    let loopback = if api_ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    facts.addresses.iter().copied().find(|address| address.is_ipv4() == api_ip.is_ipv4()).unwrap_or(loopback)
}

/// The names under which clients reach a listener. Loopback is always among them, for tunnels.
pub fn names_of(listener: &Listener, facts: &Facts) -> Vec<San> {
    let bound = if listener.is_wildcard() {
        facts.addresses.as_slice()
    } else {
        std::slice::from_ref(&listener.address.value)
    };
    let addresses: IndexSet<IpAddr> = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        .into_iter()
        .chain(bound.iter().copied())
        .collect();
    std::iter::once(San::Dns("localhost".to_owned())).chain(addresses.into_iter().map(San::Ip)).collect()
}
