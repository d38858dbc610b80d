//! The kubelet.

use std::net::Ipv4Addr;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::kubernetes;
use crate::base::component::Component;
use crate::base::origin::{Origin, Sourced};
use crate::config::{Bind, San};
use crate::host::resources::DISK_EVICTION_THRESHOLD;
use crate::plan::authorization::SERVER_NODES;
use crate::plan::cluster::names_of;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::{Authority, Leaf, NODE_PREFIX, NODES, OWN_PKI};
use crate::plan::listener::Listener;
use crate::plan::node::Node;
use crate::plan::probe::{Check, Probe};
use crate::plan::rbac::{self, Subject};
use crate::plan::versions::OLDEST_NODE_MINOR;
use crate::supervisor::Progress;

/// The user as whom the apiserver asks kubelets for logs and exec.
pub const API_USER: &str = "kube-apiserver-kubelet-client";
const UNSAFE: &str = "anyone who reaches the kubelet could run commands in every pod";
/// Errors that the kubelet prints at every start, before it has registered and collected stats.
const FALSE_ALARMS: [&str; 9] = [
    "RuntimeConfig from runtime service failed",
    "container runtime status check may not have completed yet",
    "Error getting the current node from lister",
    "Stats initialization may not have completed yet",
    "Failed to get node when trying to set owner ref",
    "checkpoint is not found",
    "failed to check if we have separate container filesystem",
    "failed to get node info",
    "error getting node",
];

pub fn describe(draft: &mut Draft, node: &Node) -> Supervision {
    draft.require_version(1, OLDEST_NODE_MINOR);
    let Draft { config, cluster, .. } = *draft;
    let listener = &node.kubelet;
    if !listener.is_wildcard() && listener.address.value != node.ip {
        let label = format!("the apiserver looks for the kubelet at the node's address, {}", node.ip);
        draft.warn("`kubectl logs` and `exec` will fail", &listener.address.origin, label);
    }
    let [healthz, read_only] = plain_listeners(draft, listener);
    let listeners = [Some(listener.clone()), healthz.clone(), read_only].into_iter().flatten().collect();
    if draft.cluster.topology.is_worker() {
        rotate_certificates(draft)
    } else {
        serving_certificate(draft, node)
    }
    let user = format!("{NODE_PREFIX}{}", node.name);
    let kubeconfig = kubernetes::kubeconfig(draft, &user, &[NODES, SERVER_NODES]);
    let settings = configuration(draft, node, healthz.as_ref());
    let settings = draft.json_file("kubelet.json", &settings);
    draft.wanted.objects.push(api_binding());
    if cluster.is_first_node() {
        draft.wanted.objects.extend(root_ca_rbac(&user));
    }
    kubernetes::feature_gates(draft);

    // Flags override the file, so the user can change any value in the file with an arg.
    let flags = &mut draft.flags;
    flags.fixed_path("config", &settings, "use flags, or put files in a folder and name it in `config-dir`");
    flags.fixed_path("kubeconfig", &kubeconfig, OWN_PKI);
    flags.derived("root-dir", node.kubelet_root.display());
    flags.fixed("hostname-override", &node.name, "set `node.name`");
    flags.fixed(
        "node-ip",
        node.ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
        "set `node.ip`",
    );
    flags.extend(
        "node-labels",
        config.node.labels.iter().map(|(key, value)| format!("{key}={}", value.value.0)),
    );
    // Its built-in cAdvisor would ask the host's containerd, and so label no container's metrics.
    if config.has_own_runtime() && flags.is_supported("containerd") {
        flags.default("containerd", node.cri_socket.display());
    }
    for flag in ["address", "port", "cluster-domain", "pod-cidr"] {
        flags.absorbed(flag);
    }
    for (flag, instead) in [
        ("container-runtime-endpoint", "set `containerd.endpoint`"),
        ("client-ca-file", OWN_PKI),
        ("anonymous-auth", UNSAFE),
        ("authorization-mode", UNSAFE),
    ] {
        flags.forbid(flag, instead);
    }
    let dns_ip = cluster.network.dns_ip;
    if let Some(servers) = config.kubelet.process.args.get("cluster-dns")
        && !servers.value.items().any(|server| server.parse() == Ok(dns_ip))
    {
        let label = format!("the cluster's DNS is at {dns_ip}; to change that address, set `network.dns-ip`");
        draft.warn("pods will not use the cluster's DNS", &servers.origin, label);
    }
    for (key, value) in &config.node.labels {
        draft.record_user_setting(&key.to_string(), Vec::new(), &value.origin);
    }

    // Without localkube's pod network the node is not ready until the user has installed one, through the API.
    let registered = Check::Node {
        api: kubernetes::daemon_access(draft, &cluster.api.tls),
        name: node.name.clone(),
        schedulable: config.has_own_network(),
    };
    let probe = match healthz.filter(|_| draft.cluster.topology.is_worker()) {
        // A node is not authorized to call its own kubelet's TLS listener.
        Some(healthz) => {
            let at_node =
                Listener { address: Sourced::new(node.ip, &Origin::Default), port: listener.port.clone() };
            let serving = if listener.is_wildcard() || listener.address.value == node.ip {
                Some(at_node.endpoint())
            } else {
                None
            };
            Probe {
                awaits: serving
                    .map(|at| Check::Certified(at, draft.authority(Authority::Cluster).certificate)),
                relies_on: Some(registered),
                ..Probe::new(Check::Http(healthz.endpoint(), "/healthz"))
            }
        }
        None => Probe {
            awaits: Some(registered),
            ..Probe::new(Check::Https(kubernetes::daemon_access(draft, listener), "/healthz"))
        },
    };
    let needs = [Component::ApiServer]
        .into_iter()
        .chain(config.has_own_runtime().then_some(Component::Containerd))
        .collect();
    // To start, it needs only the Node authorizer, and no role.
    Supervision {
        needs,
        first_needs: Progress::Serving,
        listeners,
        false_alarms: &FALSE_ALARMS,
        ..draft.supervision(probe)
    }
}

pub fn api_binding() -> Value {
    rbac::binding("localkube:kubelet-api", "system:kubelet-api-admin", &[Subject::User(API_USER)])
}

/// Pods mount this ConfigMap, which holds only the CA's certificate. The Node authorizer may learn of a pod
/// later than the kubelet does, and the denied request then delays the pod by nearly two seconds.
fn root_ca_rbac(user: &str) -> [Value; 2] {
    const NAME: &str = "localkube:root-ca";
    let rule = json!({
        "apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["kube-root-ca.crt"],
        "verbs": ["get", "list", "watch"],
    });
    [rbac::role(NAME, &[rule]), rbac::binding(NAME, NAME, &[Subject::User(user)])]
}

fn serving_certificate(draft: &mut Draft, node: &Node) {
    // Not every version reads its certificate again, and a new interface must not cause a restart.
    let addresses: IndexSet<_> =
        node.ips.iter().copied().chain([node.kubelet.endpoint().socket().ip()]).collect();
    let sans: Vec<_> = addresses.into_iter().map(San::Ip).chain([San::Dns(node.name.clone())]).collect();
    let incidental_sans =
        names_of(&node.kubelet, draft.facts).into_iter().filter(|name| !sans.contains(name)).collect();
    let serving = draft.leaf(Leaf { incidental_sans, ..Leaf::server("kubelet", Authority::Cluster, sans) });
    draft.flags.fixed_path("tls-cert-file", &serving.certificate, OWN_PKI);
    draft.flags.fixed_path("tls-private-key-file", &serving.key, OWN_PKI);
}

/// A worker's kubelet asks the API for its certificates.
fn rotate_certificates(draft: &mut Draft) {
    const RENEWED: &str = "a worker's certificates are renewed through the API";
    let flags = &mut draft.flags;
    flags.fixed_path("cert-dir", &draft.cluster.layout.kubelet_pki(), RENEWED);
    for flag in [
        "rotate-certificates",
        "rotate-server-certificates",
        "tls-cert-file",
        "tls-private-key-file",
        "bootstrap-kubeconfig",
    ] {
        flags.forbid(flag, RENEWED);
    }
    flags.forbid(
        "register-node",
        "localkube registers a worker only once, so that a deleted node does not come back",
    );
}

/// For /healthz and the read-only port. They are off unless an arg or a worker's probe needs them.
fn plain_listeners(draft: &mut Draft, main: &Listener) -> [Option<Listener>; 2] {
    const HEALTHZ: [&str; 2] = ["healthz-bind-address", "healthz-port"];
    let process = &draft.config.kubelet.process;
    let is_worker = draft.cluster.topology.is_worker();
    let default_port = if is_worker || process.args.contains_key("healthz-bind-address") { 10248 } else { 0 };
    let usual = Bind {
        address: Sourced::new(Ipv4Addr::LOCALHOST.into(), &Origin::Default),
        port: Sourced::new(default_port, &Origin::Default),
    };
    let healthz = Listener::if_enabled(draft.overrides().listener(process, HEALTHZ, &usual));
    if is_worker && healthz.is_none() {
        draft.flags.forbid("healthz-port", "on a worker, localkube's health probe needs this port");
    }
    HEALTHZ.iter().for_each(|flag| draft.flags.absorbed(flag));
    let read_only = draft.overrides().get(process, "read-only-port");
    let read_only =
        read_only.and_then(|port| Listener::if_enabled(Bind { address: main.address.clone(), port }));
    [healthz, read_only]
}

fn configuration(draft: &Draft, node: &Node, healthz: Option<&Listener>) -> Value {
    let (layout, network, listener) = (&draft.cluster.layout, &draft.cluster.network, &node.kubelet);
    // Absolute sizes, since the usual 10% and 15% would evict everything from a large disk with plenty left.
    let disk = DISK_EVICTION_THRESHOLD.as_u64().to_string();
    let mut settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": listener.address.value,
        "port": listener.port.value,
        "healthzPort": 0,
        "readOnlyPort": 0,
        "authentication": {
            "anonymous": { "enabled": false },
            "webhook": { "enabled": true },
            "x509": { "clientCAFile": draft.authority(Authority::Cluster).certificate },
        },
        "authorization": { "mode": "Webhook" },
        "containerRuntimeEndpoint": format!("unix://{}", node.cri_socket.display()),
        "cgroupDriver": if node.systemd_cgroups { "systemd" } else { "cgroupfs" },
        "clusterDNS": [network.dns_ip],
        "clusterDomain": network.dns_domain.to_string(),
        "resolvConf": layout.pod_resolv_conf(),
        "volumePluginDir": layout.generated().join("flex-volume"),
        "failSwapOn": false,
        // kube-proxy makes the one rule that matters, and with nft alone there is no iptables to call.
        "makeIPTablesUtilChains": false,
        "evictionHard": { "memory.available": "100Mi", "nodefs.available": disk, "imagefs.available": disk, "nodefs.inodesFree": "5%" },
    });
    let mut set = |key: &str, value: Value| crate::base::json::set(&mut settings, key, Some(value));
    if let Some(healthz) = healthz {
        set("healthzBindAddress", json!(healthz.address.value));
        set("healthzPort", json!(healthz.port.value));
    }
    if draft.cluster.topology.is_worker() {
        set("rotateCertificates", true.into());
        set("serverTLSBootstrap", true.into());
        set("registerNode", false.into());
    }
    if draft.is_at_least(1, 31) {
        set("failCgroupV1", false.into());
    }
    settings
}
