//! A server among several: what it publishes about itself, and how it must match the others.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use semver::Version;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::topology::Datastore;
use super::{Child, versions};
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::Origin;
use crate::config::{Config, ServerAddress};
use crate::state::{EtcdMember, Server, ServerMembership, ServerStage};

/// A setting that all servers must agree on.
pub struct Agreed {
    /// The dotted config key.
    pub key: String,
    /// `Null` if it is not set.
    pub value: Value,
    pub origin: Origin,
    /// Whether servers may differ while it is changed on one after the other.
    is_changeable: bool,
}

/// Args that would make one server reject what another has issued, or store it elsewhere.
const FIXED_ARGS: [(Component, &str); 3] = [
    (Component::ApiServer, "etcd-prefix"),
    (Component::ApiServer, "service-account-issuer"),
    (Component::ApiServer, "api-audiences"),
];
const CHANGEABLE_ARGS: [(Component, &str); 3] = [
    (Component::ApiServer, "service-node-port-range"),
    (Component::Etcd, "quota-backend-bytes"),
    (Component::ControllerManager, "allocate-node-cidrs"),
];
const FIXED_KEYS: [&str; 3] = ["network.cni", "network.dns-ip", "pki.service-account-algorithm"];
/// Each stands for itself and for the keys below it.
const CHANGEABLE_KEYS: [&str; 13] = [
    "network.policy",
    "apiserver.virtual-ip",
    "storage.enabled",
    "metrics.enabled",
    "load-balancer",
    "ingress.enabled",
    "ingress.http-port",
    "ingress.https-port",
    "dns.upstreams",
    "dns.cache",
    "dns.hosts",
    "dns.forward",
    "feature-gates",
];

/// The ranges are taken after every override.
pub fn agreed(config: &Config, cluster: &Cluster) -> Vec<Agreed> {
    let fixed = |key: String, value, origin: &Origin| Agreed {
        key,
        value,
        origin: origin.clone(),
        is_changeable: false,
    };
    let network = &cluster.network;
    let mut all = vec![
        fixed(
            "network.service-cidr".into(),
            json!(network.services.value.to_string()),
            &network.services.origin,
        ),
        fixed("network.pod-cidr".into(), json!(network.pods.value.to_string()), &network.pods.origin),
        fixed("network.dns-domain".into(), json!(network.dns_domain), &config.network.dns_domain.origin),
    ];
    let origin = config.network.tunnel.as_ref().map_or(&Origin::Default, |set| &set.origin);
    all.push(Agreed {
        is_changeable: true,
        ..fixed("network.tunnel".into(), json!(cluster.shared.tunnel), origin)
    });
    for (args, is_changeable) in [(FIXED_ARGS, false), (CHANGEABLE_ARGS, true)] {
        all.extend(args.into_iter().filter_map(|(component, flag)| {
            let (key, arg) =
                (format!("{}.args.{flag}", component.key()), config.process(component).args.get(flag)?);
            Some(Agreed { is_changeable, ..fixed(key, json!(arg.value.0.join(",")), &arg.origin) })
        }));
    }
    for (key, set) in &config.merged {
        let is_changeable = is_changeable(key);
        if FIXED_KEYS.contains(&key.as_str()) || (is_changeable && !key.contains(".args.")) {
            all.push(Agreed { is_changeable, ..fixed(key.clone(), set.value.to_json(), &set.origin) });
        }
    }
    all
}

fn is_changeable(key: &str) -> bool {
    CHANGEABLE_KEYS.iter().any(|table| format!("{key}.").starts_with(&format!("{table}.")))
        || CHANGEABLE_ARGS.iter().any(|(component, flag)| key == format!("{}.args.{flag}", component.key()))
}

/// This server's entry in the cluster's record, unless it has never had or expected another server.
pub fn own_entry(config: &Config, cluster: &Cluster, children: &[Child]) -> Option<Server> {
    let (member, versions) = (cluster.topology.server_membership()?, versions::of(children));
    let (ip, node) = (cluster.advertise, cluster.topology.node());
    let etcd = match cluster.topology.datastore()? {
        Datastore::Embedded { clients, peers, .. } => Some(EtcdMember {
            version: versions.etcd?,
            clients: ServerAddress { ip, port: clients.port.value },
            peers: SocketAddr::new(ip, peers.port.value.get()),
        }),
        Datastore::External(_) => None,
    };
    Some(Server {
        id: member.id.clone(),
        name: member.name.clone(),
        api: ServerAddress { ip, port: cluster.api.tls.port.value },
        is_joining: member.is_joining(),
        kubernetes: versions.kubernetes?,
        etcd,
        node_ips: node.map(|node| node.ips.clone()).unwrap_or_default(),
        // Until a joining server has got its own, the plan has the first server's.
        pod_cidrs: node
            .filter(|_| !member.is_joining() || !member.pod_cidrs.is_empty())
            .map(|node| node.pod_cidrs())
            .unwrap_or_default(),
        tunnel_end: cluster.tunnel_end.clone().filter(|_| node.is_none()),
        api_names: cluster.sans.iter().map(ToString::to_string).collect(),
        settings: agreed(config, cluster).into_iter().map(|each| (each.key, each.value)).collect(),
    })
}

/// Why this host cannot be a server beside the others.
pub fn mismatches(config: &Config, cluster: &Cluster, children: &[Child]) -> Vec<Diagnostic> {
    let Some((member, own)) = cluster.topology.peers().zip(own_entry(config, cluster, children)) else {
        return Vec::new();
    };
    let mut problems = Vec::from_iter(unfit_address(config, cluster, member));
    if let Some(name) = config.node.name.as_ref().filter(|name| name.value.to_string() != member.name) {
        problems.push(
            Diagnostic::error(format!("this server is known to the others as {}", member.name))
                .at(&name.origin, "a server of several cannot be renamed")
                .help("run `localkube leave`, and join again under the new name"),
        );
    }
    let settings = agreed(config, cluster);
    for other in member.full_members() {
        for problem in differences(&settings, other, member).chain(version_skew(&own, other, member)) {
            // One report for each setting, whichever servers differ.
            let is_known =
                |known: &Diagnostic| known.origin().is_some() && known.origin() == problem.origin();
            problems.extend((!problems.iter().any(is_known)).then_some(problem));
        }
        if other.etcd.is_some() != own.etcd.is_some() {
            let (kind, help) = match other.etcd {
                Some(_) => ("runs its own etcd", "remove `etcd.endpoints`"),
                None => ("uses an external etcd", "copy the table [etcd] and its files from that server"),
            };
            problems.push(Diagnostic::error(format!("the server {} {kind}", other.name)).help(help));
        }
        if member.stage == ServerStage::Candidate && (other.name == own.name || other.api.ip == own.api.ip) {
            let title = format!("the cluster already has the server {} at {}", other.name, other.api.ip);
            let help = format!(
                "set `node.name` and `node.ip`; if that server was this host, run `localkube remove {}` on another server",
                other.name
            );
            problems.push(Diagnostic::error(title).help(help));
        }
    }
    problems
}

fn unfit_address(config: &Config, cluster: &Cluster, member: &ServerMembership) -> Option<Diagnostic> {
    let (own, api) = (cluster.advertise, &cluster.api);
    if !api.offers_tls() || own.is_loopback() || !config.accepts_workers() {
        let help =
            "the API needs TLS on an address other than loopback, and `apiserver.accept-workers` must be on";
        return Some(Diagnostic::error("the other servers cannot reach this server's API").help(help));
    }
    let known: IpAddr = member.address.filter(|known| *known != own && !member.others.is_empty())?;
    let diagnostic =
        Diagnostic::error(format!("the other servers expect this server at {known}, not at {own}"));
    let diagnostic = match &config.node.ip {
        Some(ip) => diagnostic.at(&ip.origin, format!("expected {known}")),
        None => diagnostic,
    };
    Some(diagnostic.help("keep the old address; or run `localkube leave`, and join again"))
}

fn differences<'a>(
    own: &'a [Agreed],
    other: &'a Server,
    member: &'a ServerMembership,
) -> impl Iterator<Item = Diagnostic> + 'a {
    let mut all: BTreeMap<&str, Option<&Agreed>> =
        other.settings.keys().map(|key| (key.as_str(), None)).collect();
    all.extend(own.iter().map(|each| (each.key.as_str(), Some(each))));
    all.into_iter().filter_map(move |(key, own)| {
        let theirs = other.settings.get(key);
        if theirs == own.map(|own| &own.value) {
            return None;
        }
        let title = format!("`{key}` differs from the server {}", other.name);
        let is_tolerated =
            member.stage != ServerStage::Candidate && own.map_or(is_changeable(key), |own| own.is_changeable);
        let diagnostic = if is_tolerated { Diagnostic::warning(title) } else { Diagnostic::error(title) };
        let label = theirs
            .map_or("that server does not set this".to_owned(), |value| format!("that server has {value}"));
        let diagnostic = match own.filter(|own| !own.origin.is_default()) {
            Some(own) => diagnostic.at(&own.origin, label),
            None => diagnostic.note(label),
        };
        Some(diagnostic.help(match is_tolerated || member.stage == ServerStage::Candidate {
            true => "give it the same value on every server",
            false => "set it back; this setting cannot change while there are other servers",
        }))
    })
}

/// Kubernetes and etcd both allow one minor version between servers. A new etcd member cannot be the older one.
fn version_skew(own: &Server, other: &Server, member: &ServerMembership) -> Vec<Diagnostic> {
    let etcd =
        own.etcd.as_ref().zip(other.etcd.as_ref()).map(|(own, other)| ("etcd", &own.version, &other.version));
    let check = |(name, own, theirs): (&str, &Version, &Version)| {
        let (allowed, help) = match member.is_joining() {
            true => (0, format!("install {name} {}.{} on this host", theirs.major, theirs.minor)),
            false => (1, "upgrade every server to one minor version before the next".to_owned()),
        };
        (own.minor.abs_diff(theirs.minor) > allowed).then(|| {
            Diagnostic::error(format!("{name} {own} cannot run beside {theirs} on the server {}", other.name))
                .help(help)
        })
    };
    etcd.into_iter().chain([("Kubernetes", &own.kubernetes, &other.kubernetes)]).filter_map(check).collect()
}

/// An address for the API that one server holds at a time.
pub fn virtual_ip_problem(config: &Config, cluster: &Cluster) -> Option<Diagnostic> {
    let set = config.apiserver.virtual_ip.as_ref()?;
    let (ip, network) = (set.value, &cluster.network);
    let servers = cluster.topology.server_membership().into_iter().flat_map(|member| &member.others);
    let label = if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() {
        "expected a free address of the servers' LAN"
    } else if servers.map(|other| other.api.ip).chain([cluster.advertise]).any(|own| own == ip) {
        "this is a server's own address"
    } else if network.pods.value.iter().chain(network.services.value.iter()).any(|range| range.contains(&ip))
    {
        "this is in the pod or service range"
    } else if config.load_balancer.addresses.value.iter().any(|range| range.contains(ip)) {
        "this is in `load-balancer.addresses`"
    } else if !cluster.api.offers_tls() || !cluster.api.tls.is_wildcard() {
        "this needs `apiserver.address` to be \"0.0.0.0\" or \"::\", with TLS on"
    } else {
        return None;
    };
    Some(Diagnostic::error("invalid value for `apiserver.virtual-ip`").at(&set.origin, label))
}
