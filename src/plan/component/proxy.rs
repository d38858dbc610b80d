//! kube-proxy. It gets flags and no file, because a file would silently override the user's args.

use std::num::NonZeroU16;

use super::kubernetes;
use crate::base::component::Component;
use crate::base::origin::Sourced;
use crate::config::BindAddress;
use crate::host::Firewall;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::identity::OWN_PKI;
use crate::plan::listener::Listener;
use crate::plan::node::Node;
use crate::plan::probe::{Check, Probe};
use crate::plan::versions::OLDEST_NODE_MINOR;

// For an address that is given without a port.
const HEALTHZ_PORT: NonZeroU16 = NonZeroU16::new(10256).unwrap();
const METRICS_PORT: NonZeroU16 = NonZeroU16::new(10249).unwrap();

pub fn describe(draft: &mut Draft, node: &Node) -> Supervision {
    draft.require_version(1, OLDEST_NODE_MINOR);
    let Draft { config, cluster, .. } = *draft;
    let healthz = listener(draft, "healthz", &config.proxy.healthz, HEALTHZ_PORT);
    let metrics = listener(draft, "metrics", &config.proxy.metrics, METRICS_PORT);
    let kubeconfig = kubernetes::kubeconfig(draft, "system:kube-proxy", &[]);
    kubernetes::feature_gates(draft);

    let flags = &mut draft.flags;
    flags.forbid("config", "kube-proxy would ignore every flag; use [proxy.args]");
    flags.forbid("master", "set the API's address in [apiserver]");
    flags.forbid("cleanup", "to remove kube-proxy's rules, run `localkube reset`");
    flags.fixed_path("kubeconfig", &kubeconfig, OWN_PKI);
    flags.fixed("hostname-override", &node.name, "set `node.name`");
    flags.fixed("bind-address-hard-fail", true, "kube-proxy must exit if it cannot listen on a port");
    flags.derived("cluster-cidr", cluster.network.pods.value);
    flags.default("bind-address", node.ip);
    flags.default(
        "proxy-mode",
        if let Firewall::Nftables(_) = node.firewall { "nftables" } else { "iptables" },
    );
    // 0 leaves the host's connection tracking as it is, which in a container cannot be changed at all.
    for flag in
        ["conntrack-max-per-core", "conntrack-tcp-timeout-established", "conntrack-tcp-timeout-close-wait"]
    {
        flags.default(flag, 0);
    }

    let server = healthz.endpoint();
    let probe = Probe::new(Check::Http(server, "/healthz"));
    Supervision {
        needs: vec![Component::ApiServer],
        first_needs: draft.api_with_roles(),
        listeners: vec![healthz, metrics],
        false_alarms: &["nodePortAddresses is unset", "Failed to retrieve node info"],
        ..draft.supervision(probe)
    }
}

fn listener(
    draft: &mut Draft,
    name: &str,
    setting: &Sourced<BindAddress>,
    default_port: NonZeroU16,
) -> Listener {
    let (flag, process) = (format!("{name}-bind-address"), &draft.config.proxy.process);
    let mut listener = Listener::at(&draft.overrides().apply(process, &flag, setting.clone()), default_port);
    // Older versions also have a flag for the port alone.
    let port_flag = format!("{name}-port");
    listener.port = draft.overrides().apply(process, &port_flag, listener.port);
    draft.flags.absorbed(&port_flag);
    draft.flags.derived(&flag, listener.socket());
    listener
}
