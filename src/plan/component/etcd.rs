//! etcd: one member, on loopback, with mutual TLS.

use super::OWN_PKI;
use crate::diagnostic::Diagnostic;
use crate::plan::cluster::names_of;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::{Authority, Leaf};
use crate::plan::listener::Listener;
use crate::plan::probe::{Check, Probe};

const MEMBER: &str = "localkube";
const ONE_MEMBER: &str = "etcd runs as a single member, whose addresses follow from its listeners";

pub fn describe(draft: &mut Draft) -> Supervision {
    draft.require_version(3, 4);
    let Draft { config, cluster, facts, .. } = *draft;
    let clients = &cluster.etcd;
    let peers = Listener::of_etcd(
        &config.etcd.server,
        &config.etcd.peer_port,
        "listen-peer-urls",
        &mut draft.overrides(),
    );
    refuse_exposure(draft, [clients, &peers]);

    let ca = draft.authority(Authority::Etcd).certificate;
    // etcd also presents its serving certificate when it connects to itself.
    let server = |name, listener| Leaf {
        is_client: true,
        ..Leaf::server(name, Authority::Etcd, names_of(listener, facts))
    };
    let certificates =
        [("", draft.leaf(server("etcd", clients))), ("peer-", draft.leaf(server("etcd-peer", &peers)))];
    let (client_url, peer_url) = (clients.endpoint().url(), peers.endpoint().url());

    let flags = &mut draft.flags;
    flags.forbid("config-file", "etcd would ignore every flag; use [etcd.args]");
    flags.fixed("name", MEMBER, ONE_MEMBER);
    flags.fixed_path(
        "data-dir",
        &cluster.layout.etcd_data(),
        "set `state-dir`, or mount a disk on this folder",
    );
    flags.derived("listen-client-urls", &client_url);
    flags.derived("listen-peer-urls", &peer_url);
    flags.fixed("advertise-client-urls", &client_url, ONE_MEMBER);
    flags.fixed("initial-advertise-peer-urls", &peer_url, ONE_MEMBER);
    flags.fixed("initial-cluster", format!("{MEMBER}={peer_url}"), ONE_MEMBER);
    flags.forbid("listen-client-http-urls", "the health probe uses the client listener");
    for (prefix, paths) in &certificates {
        flags.fixed_path(&format!("{prefix}cert-file"), &paths.certificate, OWN_PKI);
        flags.fixed_path(&format!("{prefix}key-file"), &paths.key, OWN_PKI);
        flags.fixed_path(&format!("{prefix}trusted-ca-file"), &ca, OWN_PKI);
        flags.fixed(&format!("{prefix}client-cert-auth"), true, "any local user could read every Secret");
    }
    // A lone member still waits out an election timeout before it leads, and has no peer to lose it to.
    let args = &config.etcd.server.process.args;
    if !args.contains_key("heartbeat-interval") && !args.contains_key("election-timeout") {
        flags.default("heartbeat-interval", 20);
        flags.default("election-timeout", 100);
    }
    if flags.is_supported("logger") {
        flags.default("logger", "zap");
    }

    let access = draft.access(clients, Leaf::client("localkube-etcd-client", Authority::Etcd, "localkube"));
    Supervision {
        listeners: vec![clients.clone(), peers],
        ..draft.supervision(Probe::new(Check::Https(access, "/health?exclude=NOSPACE")))
    }
}

fn refuse_exposure(draft: &mut Draft, listeners: [&Listener; 2]) {
    if let Some(exposed) = listeners.iter().find(|listener| !listener.address.value.is_loopback()) {
        let problem = Diagnostic::error("etcd listens on loopback only");
        draft.problems.push(problem.at(&exposed.address.origin, "expected an address such as 127.0.0.1"));
    }
    if let Some(urls) = draft.config.etcd.server.process.args.get("listen-metrics-urls")
        && urls
            .value
            .0
            .join(",")
            .split(',')
            .any(|url| !["//127.", "//localhost:", "//[::1]"].iter().any(|local| url.contains(local)))
    {
        let warning = Diagnostic::warning("etcd's metrics are offered beyond loopback");
        draft.problems.push(warning.at(&urls.origin, "over http://, anyone can read them"));
    }
    // These are flags by another route, around every check on flags.
    for (name, variable) in &draft.config.etcd.server.process.env {
        if let Some(flag) = name.0.strip_prefix("ETCD_").filter(|flag| *flag != "UNSUPPORTED_ARCH") {
            let label = format!("set `{}` in [etcd.args] instead", flag.to_lowercase().replace('_', "-"));
            draft.problems.push(
                Diagnostic::error(format!("{name} cannot be set for etcd")).at(&variable.origin, label),
            );
        }
    }
}
