//! kube-apiserver.

use std::time::Duration;

use super::{kubelet, kubernetes};
use crate::base::component::Component;
use crate::config::ExternalEtcd;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::{self, Authority, Leaf, OWN_PKI};
use crate::plan::probe::{Check, Probe};
use crate::plan::versions::OLDEST_NODE_MINOR;
use crate::plan::{Datastore, Listener, Purpose};
use crate::supervisor::Progress;

pub const PORT_SHARING: &str = "permit-port-sharing";
/// These hooks wait a second, and then create any missing built-in roles and priority classes.
const IDLE_HOOKS: [&str; 2] =
    ["poststarthook/rbac/bootstrap-roles", "poststarthook/scheduling/bootstrap-system-priority-classes"];

pub fn describe(draft: &mut Draft, datastore: &Datastore) -> Supervision {
    let cluster = draft.cluster;
    kubernetes::serve(draft, &cluster.api.tls, cluster.sans.clone());
    kubernetes::service_range(draft);
    advertise(draft);
    storage(draft, datastore);
    authentication(draft);
    authorization(draft);
    if cluster.topology.node().is_some() || draft.config.accepts_workers() {
        kubelet_client(draft);
    }
    if draft.config.fake_nodes().is_some() {
        // Nothing answers at a fake node's own address.
        draft.flags.default("kubelet-preferred-address-types", "InternalDNS,InternalIP");
    }
    if draft.config.accepts_workers() {
        draft.require_version(1, OLDEST_NODE_MINOR);
        draft.flags.default("enable-bootstrap-token-auth", true);
    }

    let flags = &mut draft.flags;
    // The gateway serves these.
    flags.absorbed("insecure-port");
    flags.absorbed("insecure-bind-address");
    flags.default("allow-privileged", true);
    // So that a change can start the next apiserver beside this one.
    if cluster.purpose == Purpose::Service && flags.is_supported(PORT_SHARING) {
        flags.default(PORT_SHARING, true);
    }
    // Open watches delay a shutdown for a minute. A version that cannot close them early is
    // killed instead, which loses nothing: by then it accepts no new requests, and it stores nothing.
    let mut stop_timeout = draft.config.timeouts.stop;
    if flags.is_supported("shutdown-watch-termination-grace-period") {
        flags.default("shutdown-watch-termination-grace-period", "1s");
    } else {
        stop_timeout = stop_timeout.min(Duration::from_secs(2));
    }

    let access = kubernetes::daemon_access(draft, &cluster.api.tls);
    Supervision {
        needs: vec![Component::Etcd],
        listeners: vec![cluster.api.tls.clone()],
        probe: Probe {
            serves_without: &IDLE_HOOKS,
            live: Some(Check::Https(access.clone(), "/livez?exclude=etcd")),
            awaits: cluster.api.plain.as_ref().map(|plain| Check::Http(plain.endpoint(), "/readyz")),
            ..Probe::new(Check::Https(access, "/readyz"))
        },
        // etcd listens long before the apiserver first calls it. But it may wait for its peers longer than the apiserver would.
        first_needs: if cluster.topology.peers().is_some() { Progress::Ready } else { Progress::Spawned },
        unprivileged: None,
        stop_timeout,
        // The first appears at every start; the others while the apiserver fills an empty etcd.
        false_alarms: &[
            "Found stale data, removed previous endpoints",
            "namespaces \"kube-system\" not found",
            r#"namespaces \"kube-system\" not found"#,
        ],
    }
}

fn advertise(draft: &mut Draft) {
    let address = draft.cluster.advertise;
    draft.flags.derived("advertise-address", address);
    if let Some(ip) = draft.config.node.ip.as_ref().filter(|ip| ip.value.contains(&address)) {
        draft.record_user_setting("advertise-address", vec![address.to_string()], &ip.origin);
    }
    if let Some(set) = &draft.config.node.ip
        && let Some(foreign) =
            set.value.iter().find(|ip| !ip.is_loopback() && !draft.facts.network.addresses.contains(ip))
    {
        draft.warn(
            "the node may be unreachable",
            &set.origin,
            format!("{foreign} is not an address of this host"),
        );
    }
    // Endpoints may not be on loopback, and the reconciler would retry forever.
    let api = &draft.cluster.api;
    if address.is_loopback() || !api.offers_tls() {
        draft.flags.default("endpoint-reconciler-type", "none");
    }
    if address.is_loopback() && api.offers_tls() && draft.cluster.topology.node().is_some() {
        draft.warn("pods cannot reach the API", &api.tls.address.origin, "the API listens on loopback only");
    }
}

fn storage(draft: &mut Draft, datastore: &Datastore) {
    match datastore {
        Datastore::Embedded { clients, .. } => embedded_etcd(draft, clients),
        Datastore::External(etcd) => external_etcd(draft, etcd),
    }
    let (path, unreadable) = (
        draft.cluster.layout.encryption_config(),
        "with another file, the apiserver cannot decrypt the stored Secrets",
    );
    draft.flags.fixed_path("encryption-provider-config", &path, unreadable);
}

fn embedded_etcd(draft: &mut Draft, clients: &Listener) {
    let identity = Leaf::client("apiserver-etcd-client", Authority::Etcd, "kube-apiserver");
    // A learner serves no client. So a joining server proves that it works on the others' etcd, before it gets a vote.
    let joining = draft.cluster.topology.peers().filter(|member| member.is_joining());
    let voters = joining.into_iter().flat_map(|member| member.full_members()).flat_map(|other| &other.etcd);
    let voters = Vec::from_iter(voters.map(|member| format!("https://{}", member.clients)));
    if let Some(socket) = draft.cluster.topology.etcd_socket().filter(|_| voters.is_empty()) {
        // For etcdctl.
        draft.wanted.leaf(draft.cluster, identity);
        return draft.flags.derived("etcd-servers", socket.url());
    }
    let etcd = draft.access(clients, identity);
    let flags = &mut draft.flags;
    flags.fixed(
        "etcd-servers",
        if voters.is_empty() { etcd.server.url() } else { voters.join(",") },
        "set etcd's address in [etcd]; for an external etcd, set `etcd.endpoints`",
    );
    flags.fixed_path("etcd-cafile", &etcd.ca, OWN_PKI);
    flags.fixed_path("etcd-certfile", &etcd.client.certificate, OWN_PKI);
    flags.fixed_path("etcd-keyfile", &etcd.client.key, OWN_PKI);
}

fn external_etcd(draft: &mut Draft, etcd: &ExternalEtcd) {
    draft.flags.fixed("etcd-servers", etcd.urls(), "set `etcd.endpoints`");
    for (flag, key, file) in [
        ("etcd-cafile", "ca-file", &etcd.ca_file),
        ("etcd-certfile", "cert-file", &etcd.cert_file),
        ("etcd-keyfile", "key-file", &etcd.key_file),
    ] {
        let instead = format!("set `etcd.{key}`");
        match file {
            Some(file) => draft.flags.fixed_path(flag, &file.value, &instead),
            None => draft.flags.forbid(flag, &instead),
        }
    }
}

fn authentication(draft: &mut Draft) {
    let cluster = draft.cluster;
    let proxy =
        draft.leaf(Leaf::client("front-proxy-client", Authority::FrontProxy, identity::FRONT_PROXY_USER));
    let flags = &mut draft.flags;
    flags.fixed_path("proxy-client-cert-file", &proxy.certificate, OWN_PKI);
    flags.fixed_path("proxy-client-key-file", &proxy.key, OWN_PKI);
    draft.inputs.leaves.push(identity::SIGNING_KEY.to_owned());
    // Without the DNS domain, since a change of issuer would invalidate every token.
    flags.default("service-account-issuer", "https://kubernetes.default.svc");
    flags.extend(
        "service-account-key-file",
        [identity::service_account_public_key(&cluster.layout.generated()).display()],
    );
    flags.fixed_path(
        "service-account-signing-key-file",
        &identity::service_account_key(&cluster.layout.pki()),
        OWN_PKI,
    );
}

fn kubelet_client(draft: &mut Draft) {
    let client = draft.leaf(Leaf::client("apiserver-kubelet-client", Authority::Cluster, kubelet::API_USER));
    let ca = draft.authority(Authority::Cluster).certificate;
    let flags = &mut draft.flags;
    flags.fixed_path("kubelet-client-certificate", &client.certificate, OWN_PKI);
    flags.fixed_path("kubelet-client-key", &client.key, OWN_PKI);
    flags.fixed_path("kubelet-certificate-authority", &ca, OWN_PKI);
    // The node's name need not resolve.
    flags.default("kubelet-preferred-address-types", "InternalIP");
}

fn authorization(draft: &mut Draft) {
    // The apiserver rejects `authorization-mode` together with `authorization-config`.
    if crate::plan::authorization::is_in_own_file(draft.config) {
        draft.flags.default("authorization-config", draft.cluster.layout.authorization_config().display());
    } else if !draft.config.apiserver.server.process.args.contains_key("authorization-config") {
        draft.flags.extend("authorization-mode", ["Node", "RBAC"]);
    }
    draft.flags.extend("enable-admission-plugins", ["NodeRestriction"]);
    // Without a controller-manager, no namespace gets a default account, so this plugin rejects every pod.
    let enabled = draft.config.apiserver.server.process.args.get("enable-admission-plugins");
    if !draft.facts.programs.contains_key(&Component::ControllerManager)
        && !enabled.is_some_and(|plugins| plugins.value.items().any(|plugin| plugin == "ServiceAccount"))
    {
        draft.flags.extend("disable-admission-plugins", ["ServiceAccount"]);
    }
}
