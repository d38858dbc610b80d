//! containerd: a private one, which shares no socket, folder or network with another on the host.

use std::path::Path;

use serde_json::{Value, json};

use crate::config::{Registry, RegistryHost};
use crate::diagnostic::Diagnostic;
use crate::host::RuntimeFacts;
use crate::json::set;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::node::Node;
use crate::plan::probe::{Check, Probe};
use crate::sandbox;
use crate::state::RUN_DIR;

/// Or a power cut soon after a pull leaves an image of empty files.
const SYNC_PULLS: &str = "image_pull_with_sync_fs";
const PRIVATE: &str = "localkube keeps this containerd apart; to use your own, set `containerd.endpoint`";

pub fn describe(draft: &mut Draft, node: &Node, host: &RuntimeFacts) -> Supervision {
    draft.require_version(1, 6);
    let (cni, registry) = (cni(draft, node, host), registries(draft));
    let config = configuration(draft, node, host, cni, registry);
    let config = draft.toml_file("containerd.toml", &config);

    draft.flags.fixed_path("config", &config, PRIVATE);
    for flag in ["c", "address", "a", "root", "state"] {
        draft.flags.forbid(flag, PRIVATE);
    }
    let socket = &node.cri_socket;
    draft.supervision(Probe {
        awaits: Some(Check::Image(socket.clone(), sandbox::name())),
        ..Probe::new(Check::Cri(socket.clone()))
    })
}

fn configuration(draft: &Draft, node: &Node, host: &RuntimeFacts, cni: Value, registry: Value) -> Value {
    let run = Path::new(RUN_DIR);
    let snapshotter = if host.state_is_on_overlay { "native" } else { "overlayfs" };
    let runc = json!({
        "runtime_type": "io.containerd.runc.v2",
        "options": { "SystemdCgroup": node.systemd_cgroups, "Root": run.join("runc") },
    });
    let runtimes = json!({ "runc": runc });
    let mut runtime = json!({
        "restrict_oom_score_adj": !host.may_lower_oom_score,
        "netns_mounts_under_state_dir": true,
        "containerd": { "runtimes": runtimes },
        "cni": cni,
    });
    // Version 2.0 split the CRI plugin in two.
    let (version, plugins) = if draft.is_at_least(2, 0) {
        let images = json!({ "snapshotter": snapshotter, "pinned_images": { "sandbox": sandbox::name() }, "registry": registry, SYNC_PULLS: true });
        (3, json!({ "io.containerd.cri.v1.runtime": runtime, "io.containerd.cri.v1.images": images }))
    } else {
        set(&mut runtime, "sandbox_image", Some(json!(sandbox::name())));
        set(&mut runtime, "registry", Some(json!(registry)));
        if draft.is_at_least(1, 7) {
            set(&mut runtime, SYNC_PULLS, Some(json!(true)));
        }
        set(&mut runtime, "containerd", Some(json!({ "runtimes": runtimes, "snapshotter": snapshotter })));
        (2, json!({ "io.containerd.grpc.v1.cri": runtime }))
    };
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
    let plugins = json!([{ "type": "ptp", "ipam": ipam }, { "type": "portmap", "capabilities": { "portMappings": true } }]);
    draft.json_file(
        "cni/10-localkube.conflist",
        &json!({ "cniVersion": "1.0.0", "name": "localkube", "plugins": plugins }),
    );
    json!({ "bin_dir": bin_dir, "conf_dir": draft.cluster.layout.generated().join("cni") })
}

fn registries(draft: &mut Draft) -> Value {
    let mut credentials = serde_json::Map::new();
    for (RegistryHost(name), registry) in &draft.config.registries {
        draft.toml_file(&format!("registries/{name}/hosts.toml"), &hosts(registry));
        match (&registry.username, &registry.password) {
            (Some(username), Some(password)) => {
                let auth = json!({ "auth": { "username": username.value.expose(), "password": password.value.expose() } });
                // Credentials go by the host that is contacted, and Docker Hub's is not its name in images.
                credentials
                    .insert(if name == "docker.io" { "registry-1.docker.io" } else { name }.to_owned(), auth);
            }
            (Some(half), None) | (None, Some(half)) => draft.problems.push(
                Diagnostic::error(format!("incomplete credentials for {name}"))
                    .at(&half.origin, "set both `username` and `password`"),
            ),
            (None, None) => {}
        }
    }
    json!({ "config_path": draft.cluster.layout.registries(), "configs": credentials })
}

fn hosts(registry: &Registry) -> Value {
    let trusting = |mut table: Value| {
        if let Some(ca) = &registry.ca_file {
            set(&mut table, "ca", Some(json!(ca)));
        }
        table
    };
    let mirror = |url: &hyper::Uri| {
        (
            url.to_string().trim_end_matches('/').to_owned(),
            trusting(json!({ "capabilities": ["pull", "resolve"] })),
        )
    };
    trusting(json!({ "host": registry.mirrors.iter().map(mirror).collect::<serde_json::Map<_, _>>() }))
}
