//! etcd: with mutual TLS, and on loopback alone unless there are other servers.

use std::num::NonZeroU16;
use std::path::Path;

use indexmap::IndexSet;

use crate::base::diagnostic::Diagnostic;
use crate::base::origin::{Origin, Sourced};
use crate::config::{BindAddress, FromValue, San};
use crate::plan::Purpose;
use crate::plan::cluster::names_of;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::{Access, Authority, Leaf, OWN_PKI};
use crate::plan::listener::Listener;
use crate::plan::overrides::split_url;
use crate::plan::probe::{Check, Probe};

const METRICS_PORT: NonZeroU16 = NonZeroU16::new(2381).unwrap();
/// etcd rejects an election timeout of fewer heartbeats.
const MIN_ELECTION_HEARTBEATS: u32 = 5;
const MEMBER: &str = "localkube";
const OWN_MEMBERS: &str = "localkube manages etcd's members; set the ports in [etcd]";

pub fn describe(draft: &mut Draft, clients: &Listener, peers: &Listener) -> Supervision {
    draft.require_version(3, 4);
    let Draft { config, cluster, facts, .. } = *draft;

    let is_throwaway = cluster.purpose == Purpose::Throwaway;
    reject_unsafe_settings(draft, [clients, peers]);
    let member = cluster.topology.peers();
    let on_network = |own: &Listener| {
        member.map(|_| Listener {
            address: Sourced::new(cluster.advertise, &Origin::Default),
            port: own.port.clone(),
        })
    };
    let (remote_clients, peers) = (on_network(clients), on_network(peers).unwrap_or(peers.clone()));
    let metrics = metrics_listeners(draft);

    let ca = draft.authority(Authority::Etcd).certificate;
    // etcd also presents its serving certificate when it connects to itself. A peer checks the certificate against the
    // connection's source, which may be any address of this host.
    let server = |name, listener| {
        let mut sans = names_of(listener, facts);
        let others =
            member.into_iter().flat_map(|_| facts.network.addresses.iter().chain([&cluster.advertise]));
        sans.extend(IndexSet::<_>::from_iter(others.map(|ip| San::Ip(*ip)).filter(|ip| !sans.contains(ip))));
        Leaf { is_client: true, ..Leaf::server(name, Authority::Etcd, sans) }
    };
    let certificates =
        [("", draft.leaf(server("etcd", clients))), ("peer-", draft.leaf(server("etcd-peer", &peers)))];
    let listeners = Vec::from_iter([clients.clone()].into_iter().chain(remote_clients));
    let client_urls = Vec::from_iter(listeners.iter().map(|listener| listener.endpoint().url()));
    let (name, peer_url) = (member.map_or(MEMBER, |member| &member.name), peers.endpoint().url());
    let earlier = member.into_iter().flat_map(|member| &member.initial_cluster);
    let mut initial_cluster = Vec::from_iter(earlier.map(|(name, peers)| format!("{name}=https://{peers}")));
    initial_cluster.push(format!("{name}={peer_url}"));

    let flags = &mut draft.flags;
    flags.forbid("config-file", "etcd would ignore every flag; use [etcd.args]");
    flags.fixed("name", name, OWN_MEMBERS);
    flags.fixed_path(
        "data-dir",
        &cluster.layout.etcd_data(),
        "set `state-dir`, or mount a disk on this folder",
    );
    let socket_url = cluster.topology.etcd_socket().map(|socket| socket.url());
    flags.derived("listen-client-urls", [&client_urls, socket_url.as_slice()].concat().join(","));
    flags.derived("listen-peer-urls", &peer_url);
    flags.fixed("advertise-client-urls", client_urls.last().map_or("", String::as_str), OWN_MEMBERS);
    flags.fixed("initial-advertise-peer-urls", &peer_url, OWN_MEMBERS);
    flags.fixed("initial-cluster", initial_cluster.join(","), OWN_MEMBERS);
    if member.is_some() {
        // Without its data, a member must fail instead of starting a second cluster.
        flags.fixed("initial-cluster-state", "existing", OWN_MEMBERS);
        flags.forbid("force-new-cluster", "after a loss of quorum, run `localkube recover`");
        // A member that was cut off must not unseat the leader when it returns.
        flags.default("pre-vote", true);
    }
    flags.forbid("listen-client-http-urls", "the health probe uses the client listener");
    for (prefix, paths) in &certificates {
        flags.fixed_path(&format!("{prefix}cert-file"), &paths.certificate, OWN_PKI);
        flags.fixed_path(&format!("{prefix}key-file"), &paths.key, OWN_PKI);
        flags.fixed_path(&format!("{prefix}trusted-ca-file"), &ca, OWN_PKI);
        flags.fixed(&format!("{prefix}client-cert-auth"), true, "any local user could read every Secret");
    }
    // A single member waits one election timeout before it leads, and a short timeout is safe without peers.
    // But each heartbeat wakes etcd, so a short interval costs CPU.
    let args = &config.etcd.server.process.args;
    if member.is_none() && !args.contains_key("heartbeat-interval") && !args.contains_key("election-timeout")
    {
        let heartbeat_ms = if is_throwaway { 20 } else { 50 };
        flags.default("heartbeat-interval", heartbeat_ms);
        flags.default("election-timeout", MIN_ELECTION_HEARTBEATS * heartbeat_ms);
    }
    if is_throwaway && flags.is_supported("unsafe-no-fsync") {
        flags.default("unsafe-no-fsync", true);
    }
    if flags.is_supported("logger") {
        flags.default("logger", "zap");
    }

    let access = draft.probe_access(clients, Leaf::daemon_at_etcd());
    let probe = Probe {
        // Without a quorum, etcd answers only on the peers' listener.
        waits_for_peers: member
            .map(|_| Check::Https(Access { server: peers.endpoint(), ..access.clone() }, "/version")),
        defragments_in: cluster.layout.etcd_database().parent().map(Path::to_owned),
        ..Probe::new(Check::Https(access, "/health?exclude=NOSPACE"))
    };
    Supervision { listeners: [listeners, vec![peers], metrics].concat(), ..draft.supervision(probe) }
}

fn metrics_listeners(draft: &mut Draft) -> Vec<Listener> {
    const FLAG: &str = "listen-metrics-urls";
    let Some(Sourced { value: arg, origin }) = draft.config.etcd.server.process.args.get(FLAG) else {
        return Vec::new();
    };
    let (mut listeners, mut urls) = (Vec::new(), Vec::new());
    for url in arg.items() {
        let (scheme, address) = split_url(url);
        // Other values, such as a socket path, go to etcd unchanged.
        let Ok(address) = BindAddress::from_value(&address.into(), origin) else {
            urls.push(url.to_owned());
            continue;
        };
        let listener = Listener::at(&Sourced::new(address, origin), METRICS_PORT);
        if !address.ip.is_loopback() {
            draft.warn(
                "etcd's metrics are open to the network",
                origin,
                "with http://, anyone who reaches this address can read the metrics",
            );
        }
        urls.push(format!("{}://{}", scheme.unwrap_or("http"), listener.socket()));
        listeners.push(listener);
    }
    draft.flags.derived(FLAG, urls.join(","));
    listeners
}

fn reject_unsafe_settings(draft: &mut Draft, listeners: [&Listener; 2]) {
    if let Some(exposed) = listeners.iter().find(|listener| !listener.address.value.is_loopback()) {
        let problem = Diagnostic::error("etcd listens on loopback only");
        draft.problems.push(problem.at(&exposed.address.origin, "expected an address such as 127.0.0.1"));
    }
    // etcd reads these variables as flags, which would bypass the checks on flags.
    for (name, variable) in &draft.config.etcd.server.process.env {
        if let Some(flag) = name.0.strip_prefix("ETCD_").filter(|flag| *flag != "UNSUPPORTED_ARCH") {
            let label = format!("set `{}` in [etcd.args] instead", flag.to_lowercase().replace('_', "-"));
            draft.problems.push(
                Diagnostic::error(format!("{name} cannot be set for etcd")).at(&variable.origin, label),
            );
        }
    }
}
