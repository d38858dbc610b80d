//! containerd: a private instance, which shares no socket, folder or network with another on the host.

mod overlay;
mod registries;
mod runtimes;

use std::path::Path;

use semver::Version;
use serde_json::{Value, json};

use crate::base::json::set;
use crate::host::{Firewall, RuntimeFacts};
use crate::plan::draft::{Draft, Supervision};
use crate::plan::node::Node;
use crate::plan::probe::{Check, Probe};
use crate::plan::sandbox_image;
use crate::state::RUN_DIR;

/// Without this, a power cut soon after a pull leaves an image of empty files.
const SYNC_PULLS: &str = "image_pull_with_sync_fs";
const PRIVATE: &str =
    "localkube runs a private containerd; to use your own containerd, set `containerd.endpoint`";

pub fn describe(draft: &mut Draft, node: &Node, host: &RuntimeFacts) -> Supervision {
    draft.require_version(1, 6);
    let (cni, registry) = (cni(draft, node, host), registries::describe(draft));
    let runtimes = runtimes::describe(draft, node);
    let mut config = configuration(draft, node, host, [cni, registry, runtimes]);
    overlay::apply(draft, host, &mut config);
    let config = draft.toml_file("containerd.toml", &config);

    draft.flags.fixed_path("config", &config, PRIVATE);
    for flag in ["c", "address", "a", "root", "state"] {
        draft.flags.forbid(flag, PRIVATE);
    }
    let socket = &node.cri_socket;
    draft.supervision(Probe {
        awaits: Some(Check::Images {
            socket: socket.clone(),
            unsynced_imports: draft.cluster.layout.unsynced_imports(),
        }),
        ..Probe::new(Check::Cri(socket.clone()))
    })
}

fn configuration(
    draft: &Draft,
    node: &Node,
    host: &RuntimeFacts,
    [cni, registry, runtimes]: [Value; 3],
) -> Value {
    let run = Path::new(RUN_DIR);
    let snapshotter = if host.state_is_on_overlay { "native" } else { "overlayfs" };
    let mut runtime = json!({
        "restrict_oom_score_adj": !host.may_lower_oom_score,
        "netns_mounts_under_state_dir": true,
        "containerd": { "runtimes": runtimes },
        "cni": cni,
    });
    // Version 2.0 split the CRI plugin in two.
    let (version, mut plugins) = if draft.is_at_least(2, 0) {
        let images = json!({ "snapshotter": snapshotter, "pinned_images": { "sandbox": sandbox_image::name() }, "registry": registry, SYNC_PULLS: true });
        (3, json!({ "io.containerd.cri.v1.runtime": runtime, "io.containerd.cri.v1.images": images }))
    } else {
        set(&mut runtime, "sandbox_image", Some(json!(sandbox_image::name())));
        set(&mut runtime, "registry", Some(json!(registry)));
        if draft.is_at_least(1, 7) {
            set(&mut runtime, SYNC_PULLS, Some(json!(true)));
        }
        set(&mut runtime, "containerd", Some(json!({ "runtimes": runtimes, "snapshotter": snapshotter })));
        (2, json!({ "io.containerd.grpc.v1.cri": runtime }))
    };
    // As `SYNC_PULLS`, for imports.
    if draft.program.version >= Version::new(1, 7, 26) {
        set(&mut plugins, "io.containerd.service.v1.diff-service", Some(json!({ "sync_fs": true })));
    }
    json!({
        "version": version,
        "root": draft.cluster.layout.containerd_data(),
        "state": run.join("containerd"),
        "grpc": { "address": node.cri_socket },
        "debug": { "format": "json" },
        // These use fixed paths, which the host's containerd uses too.
        "disabled_plugins": ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"],
        "imports": [],
        "plugins": plugins,
    })
}

/// Routed, one link to each pod: unlike a bridge, this needs no br_netfilter and no hairpin mode.
fn cni(draft: &mut Draft, node: &Node, host: &RuntimeFacts) -> Value {
    // containerd's defaults are the folders that every CNI installs itself into.
    let Some(bin_dir) = &host.cni_dir else { return json!({}) };
    let ranges =
        node.subnets.iter().map(|subnet| json!([{ "subnet": subnet.range, "gateway": subnet.gateway }]));
    let routes = node
        .subnets
        .iter()
        .map(|subnet| json!({ "dst": if subnet.gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" } }));
    // Under /run, so that a power cut leaks no addresses.
    let leases = Path::new(RUN_DIR).join("leases");
    let ipam = json!({ "type": "host-local", "dataDir": leases, "ranges": Value::from_iter(ranges), "routes": Value::from_iter(routes) });
    let plugins = json!([{ "type": "ptp", "ipam": ipam }, portmap(&node.firewall)]);
    draft.json_file(
        "cni/10-localkube.conflist",
        &json!({ "cniVersion": "1.0.0", "name": "localkube", "plugins": plugins }),
    );
    let conf_dir = draft.cluster.layout.generated().join("cni");
    // 2.1 added the list and rejects both keys together. 2.4 ignores the older key.
    if draft.is_at_least(2, 1) {
        json!({ "bin_dirs": [bin_dir], "conf_dir": conf_dir })
    } else {
        json!({ "bin_dir": bin_dir, "conf_dir": conf_dir })
    }
}

fn portmap(firewall: &Firewall) -> Value {
    let mut plugin = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
    // With nftables, plugins 1.6 to 1.8 forward all traffic to a host port's number, whatever its destination.
    if let Firewall::Nftables(_) = firewall {
        set(&mut plugin, "backend", Some(json!("nftables")));
        for key in ["conditionsV4", "conditionsV6"] {
            set(&mut plugin, key, Some(json!(["fib", "daddr", "type", "local"])));
        }
    }
    plugin
}

#[cfg(test)]
mod tests;
