//! Traefik, the ingress controller. `controllers/ingress` decides when it runs, and adds the flags that depend on the
//! objects in the cluster.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::{Origin, Sourced};
use crate::config::Config;
use crate::plan::child::{Child, Unprivileged};
use crate::plan::cluster::Cluster;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::{Authority, Kubeconfig, Leaf, Route};
use crate::plan::listener::{self, Listener};
use crate::plan::probe::{Check, Probe};
use crate::plan::rbac::{self, Subject};
use crate::plan::versions::find;

/// The name of the IngressClass and of the GatewayClass.
pub const CLASS: &str = "localkube";
/// From a range that neither systemd nor `useradd` allocates from. The firewall knows Traefik's packets by it.
pub const UID: u32 = 60843;
const USER: &str = "localkube:ingress";
/// The flags that `controllers/ingress` sets.
pub const CLASS_FLAG: &str = "providers.kubernetesingress.ingressclass";
pub const GATEWAY_FLAG: &str = "providers.kubernetesgateway";

/// What Traefik watches of the Gateway API.
pub const GATEWAY_KINDS: [&str; 7] = [
    "gatewayclasses",
    "gateways",
    "httproutes",
    "grpcroutes",
    "tlsroutes",
    "backendtlspolicies",
    "referencegrants",
];

#[derive(Clone, Debug)]
pub struct Settings {
    pub is_enabled: bool,
    pub is_installed: bool,
    /// HTTP, HTTPS and the health check, each with its config key.
    pub listeners: [(&'static str, SocketAddr); 3],
    /// What an Ingress shows as its address.
    pub addresses: Vec<IpAddr>,
    pub node_ips: Vec<IpAddr>,
    /// Other servers may then serve an Ingress that this one cannot.
    pub is_one_of_several: bool,
}

impl Settings {
    pub(in crate::plan) fn resolve(config: &Config, cluster: &Cluster, children: &[Child]) -> Option<Self> {
        let node = cluster.topology.node().filter(|_| !cluster.topology.is_worker())?;
        Some(Self {
            is_enabled: config.ingress.enabled,
            is_installed: find(children, Component::Ingress).is_some(),
            listeners: listeners(config).map(|(key, listener)| (key, listener.socket())),
            addresses: match (cluster.topology.server_membership(), &config.apiserver.virtual_ip) {
                (None, _) => node.ips.clone(),
                (_, Some(shared)) => vec![shared.value],
                // The same on every server, or they would overwrite each other.
                (Some(_), None) => {
                    IndexSet::<_>::from_iter(cluster.shared.ingress.iter().map(SocketAddr::ip))
                        .into_iter()
                        .collect()
                }
            },
            node_ips: node.ips.clone(),
            is_one_of_several: cluster.topology.peers().is_some(),
        })
    }
}

fn listeners(Config { ingress, .. }: &Config) -> [(&'static str, Listener); 3] {
    let at = |ip: Ipv4Addr, port: &Sourced<NonZeroU16>| Listener {
        address: Sourced::new(ip.into(), &Origin::Default),
        port: port.clone(),
    };
    [
        ("http-port", at(Ipv4Addr::UNSPECIFIED, &ingress.http_port)),
        ("https-port", at(Ipv4Addr::UNSPECIFIED, &ingress.https_port)),
        ("health-port", at(Ipv4Addr::LOCALHOST, &ingress.health_port)),
    ]
}

/// A default port gives way, as it does to any other program: an existing cluster may have its API on 443.
pub(in crate::plan) fn port_clashes(config: &Config, others: &[(&str, &str, &Listener)]) -> Vec<Diagnostic> {
    let own = listeners(config);
    let own = own.iter().map(|(_, listener)| (Component::Ingress.program(), listener));
    let mut problems = listener::clashes(&Vec::from_iter(own.clone()));
    for chosen in own.filter(|(_, listener)| !listener.is_default()) {
        problems
            .extend(others.iter().flat_map(|(name, _, other)| listener::clashes(&[(*name, *other), chosen])));
    }
    problems
}

pub(super) fn describe(draft: &mut Draft) -> Supervision {
    let Draft { config, cluster, .. } = *draft;
    let access = draft.access(&cluster.api.tls, Leaf::client("ingress-client", Authority::Cluster, USER));
    let (kubeconfig, route) =
        (cluster.layout.kubeconfig(Component::Ingress.key()), Route::SelfContained(access));
    draft.inputs.kubeconfigs.push(route.clone());
    draft.wanted.kubeconfigs.push(Kubeconfig {
        path: kubeconfig.clone(),
        cluster_name: "localkube".to_owned(),
        route,
    });

    // Traefik ignores the case of a flag, so another spelling would slip past the rules below.
    for (name, arg) in &config.ingress.process.args {
        let lower = name.as_str().to_lowercase();
        if lower != name.as_str() {
            let problem = Diagnostic::error("Traefik's flags must be in lower case");
            draft.problems.push(problem.at(&arg.origin, format!("write `{lower}`")));
        } else if lower == CLASS_FLAG || lower.starts_with(GATEWAY_FLAG) {
            draft
                .flags
                .forbid(&lower, "localkube derives this from the cluster's IngressClasses and Gateways");
        }
    }
    for (name, variable) in
        config.ingress.process.env.iter().filter(|(name, _)| name.0.starts_with("TRAEFIK_"))
    {
        let problem = Diagnostic::error(format!("Traefik ignores {} when it has flags", name.0));
        draft.problems.push(problem.at(&variable.origin, "set the flag in [ingress.args] instead"));
    }
    let [(_, http), (_, https), (_, health)] = listeners(config);
    let flags = &mut draft.flags;
    // Without a host, Go listens on both IP families.
    flags.fixed("entrypoints.web.address", format!(":{}", http.port.value), "set `ingress.http-port`");
    flags.fixed(
        "entrypoints.websecure.address",
        format!(":{}", https.port.value),
        "set `ingress.https-port`",
    );
    // Traefik attaches no route to the entry point of this name.
    flags.fixed("entrypoints.traefik.address", health.socket(), "set `ingress.health-port`");
    for flag in ["ping", "providers.kubernetesingress"] {
        flags.fixed(flag, true, "localkube needs this to probe Traefik and to serve Ingresses");
    }
    flags.forbid("configfile", "Traefik would ignore every flag; use [ingress.args]");
    flags.default("entrypoints.websecure.http.tls", true);
    for entry_point in ["web", "websecure", "traefik"] {
        flags.default(&format!("entrypoints.{entry_point}.transport.lifecycle.gracetimeout"), "3s");
    }
    // As the Ingress specification says: the prefix /a does not match /ab.
    if flags.is_supported("providers.kubernetesingress.strictprefixmatching") {
        flags.default("providers.kubernetesingress.strictprefixmatching", true);
    }
    // 503 for a Service with no ready pod, and not 404.
    flags.default("providers.kubernetesingress.allowemptyservices", true);
    // Traefik would otherwise apply changes only every two seconds.
    flags.default("providers.providersthrottleduration", "100ms");
    flags.default("global.checknewversion", false);
    flags.default("global.sendanonymoususage", false);
    flags.default("log.format", "json");
    flags.default("log.level", "warn");
    Supervision {
        needs: vec![Component::ApiServer],
        stop_timeout: config.timeouts.stop.min(Duration::from_secs(5)),
        unprivileged: Some(Unprivileged { uid: UID, kubeconfig }),
        ..draft.supervision(Probe::new(Check::Http(health.endpoint(), "/ping")))
    }
}

/// Traefik can change nothing but the status of the Gateway API's objects.
pub fn rbac_objects() -> [Value; 2] {
    const GATEWAY: &str = "gateway.networking.k8s.io";
    let read = ["get", "list", "watch"];
    let statuses = GATEWAY_KINDS.map(|kind| format!("{kind}/status"));
    let rules = [
        rbac::rule("", &["services", "secrets", "configmaps", "namespaces", "nodes"], &read),
        rbac::rule("discovery.k8s.io", &["endpointslices"], &read),
        rbac::rule("networking.k8s.io", &["ingresses", "ingressclasses"], &read),
        rbac::rule(GATEWAY, &GATEWAY_KINDS, &read),
        rbac::rule(GATEWAY, &statuses.each_ref().map(String::as_str), &["update"]),
    ];
    [rbac::role(USER, &rules), rbac::binding(USER, USER, &[Subject::User(USER)])]
}
