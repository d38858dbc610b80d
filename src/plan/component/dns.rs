//! CoreDNS. It runs on the host, behind the `kube-dns` Service, so it reaches the host's own resolver
//! even where that is on loopback.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::corefile::Corefile;
use super::kubernetes;
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::{Origin, Sourced};

use crate::plan::draft::{Draft, Supervision};
use crate::plan::listener::Listener;
use crate::plan::network::Network;
use crate::plan::node::Node;
use crate::plan::probe::{Check, PodPaths, Probe};
use crate::plan::rbac::{self, Subject};

const USER: &str = "system:coredns";

pub fn describe(draft: &mut Draft, node: &Node) -> Supervision {
    draft.require_version(1, 8);
    let Draft { config, cluster, .. } = *draft;
    let for_pods = Sourced::new(node.address_for_pods(cluster.network.dns_ip), &Origin::Default);
    let listener = Listener {
        address: config.dns.address.clone().unwrap_or(for_pods.clone()),
        port: config.dns.port.clone(),
    };
    let backend = node.for_pods(&listener, cluster.network.dns_ip);
    let origin = &listener.address.origin;
    if backend.ip().is_loopback() || backend.is_ipv4() != cluster.network.dns_ip.is_ipv4() {
        let label = format!(
            "expected an address that is not loopback, in the same IP family as {}",
            cluster.network.dns_ip
        );
        draft
            .problems
            .push(Diagnostic::error("pods cannot reach the cluster's DNS at this address").at(origin, label));
    } else if !origin.is_default() && backend.ip() != for_pods.value || listener.is_wildcard() {
        draft.warn(
            "the cluster's DNS is open to the network",
            origin,
            "anyone who reaches this address can look up any name",
        );
    }
    let kubeconfig = kubernetes::kubeconfig(draft, USER, &[]);
    let can_exempt_zones = draft.is_at_least(1, 11);
    let corefile =
        Corefile { cluster, listener: listener.socket(), kubeconfig: &kubeconfig, can_exempt_zones };
    let corefile = draft.file("Corefile", corefile.text());
    draft.wanted.objects.extend(rbac_objects());
    // The other nodes publish their address on their Node.
    draft.wanted.objects.extend(cluster.is_first_node().then(|| slice("kube-dns", &node.name, backend)));
    draft.wanted.objects.push(service(&cluster.network));

    draft.flags.fixed_path(
        "conf",
        &corefile,
        "localkube generates the Corefile from the cluster's addresses",
    );
    for flag in ["dns.port", "p"] {
        draft.flags.forbid(flag, "set `dns.port`");
    }

    let name = format!("kubernetes.default.svc.{}", cluster.network.dns_domain);
    // An answer through the Service also shows that kube-proxy's rules work.
    let through_service = Check::PodNetwork(Box::new(PodPaths {
        node: node.clone(),
        pods: cluster.network.pods.value,
        dns: SocketAddr::new(cluster.network.dns_ip, 53),
        api_name: name.clone(),
        api: (cluster.api.offers_tls() && !cluster.advertise.is_loopback())
            .then_some(SocketAddr::new(cluster.network.api_ip, 443)),
        api_is_local: !cluster.topology.is_worker(),
    }));
    let probe = Probe {
        awaits: config.has_own_network().then_some(through_service),
        ..Probe::new(Check::Dns(backend, name))
    };
    Supervision {
        needs: vec![Component::ApiServer],
        first_needs: draft.api_with_roles(),
        listeners: vec![listener],
        ..draft.supervision(probe)
    }
}

fn rbac_objects() -> [Value; 2] {
    let read = ["list", "watch"];
    let rules = [
        rbac::rule("", &["endpoints", "services", "pods", "namespaces"], &read),
        rbac::rule("discovery.k8s.io", &["endpointslices"], &read),
    ];
    [
        rbac::role("localkube:dns", &rules),
        rbac::binding("localkube:dns", "localkube:dns", &[Subject::User(USER)]),
    ]
}

/// Each node answers its own pods, so a failed node does not break DNS on other nodes.
pub fn service(Network { dns_ip, .. }: &Network) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": { "name": "kube-dns", "namespace": "kube-system", "labels": { "k8s-app": "kube-dns", "kubernetes.io/name": "CoreDNS" } },
        "spec": { "clusterIP": dns_ip, "ipFamilies": [family(*dns_ip)], "ports": ports(53), "internalTrafficPolicy": "Local" },
    })
}

pub fn slice(name: &str, node: &str, backend: SocketAddr) -> Value {
    let labels = json!({ "kubernetes.io/service-name": "kube-dns", "endpointslice.kubernetes.io/managed-by": "localkube" });
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": { "name": name, "namespace": "kube-system", "labels": labels },
        "addressType": family(backend.ip()),
        "endpoints": [{ "addresses": [backend.ip()], "nodeName": node, "conditions": { "ready": true } }],
        "ports": ports(backend.port()),
    })
}

fn ports(port: u16) -> Value {
    json!([{ "name": "dns", "protocol": "UDP", "port": port }, { "name": "dns-tcp", "protocol": "TCP", "port": port }])
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}
