//! What a node consists of: its folders, its files and its daemon's configuration.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::slot::Slot;
use super::{cgroup, lan};
use crate::base::digest;
use crate::config::SYSTEM_STATE_DIR;
use crate::host::cache::SYSTEM_CACHE_DIR;
use crate::state::{Layout, StateDir};
use crate::testenv::nodes::inside::spec::{BIN_DIR, EMPTY_DIR, NodeSpec};
use crate::testenv::nodes::protocol::{ClusterSpec, NodeId};

/// The name under which pods reach the shared ports.
const HOST_NAME: &str = "host.localkube.internal";

/// Creates the node's cgroup and state folder. A worker has a `join_token`.
pub fn prepare(
    (cluster, node, slot): (&ClusterSpec, NodeId, &Slot),
    resolv_conf: &str,
    join_token: Option<&str>,
) -> io::Result<NodeSpec> {
    // The daemon would refuse a folder that already has containerd's data, but no format.
    StateDir::open(slot.state()).map_err(io::Error::other)?;
    let state = Layout::new(Path::new(SYSTEM_STATE_DIR));
    let folders = BTreeMap::from([
        (state.root().to_owned(), slot.state().root().to_owned()),
        (state.containerd_data(), slot.containerd()),
        (SYSTEM_CACHE_DIR.into(), Slot::daemon_cache()?),
        ("/var/log".into(), slot.logs()),
    ]);
    let machine_id = String::from_iter(digest::of_bytes(&slot.cgroup).chars().take(32));
    let hosts = fs_err::read_to_string("/etc/hosts").unwrap_or_else(|_| "127.0.0.1 localhost\n".to_owned());
    let defaults = toml::to_string(&defaults(cluster, join_token)).map_err(io::Error::other)?;
    let settings =
        [("/etc/localkube.toml", defaults), ("/etc/localkube.toml.d/test.toml", cluster.settings.clone())];
    let files = [
        ("/etc/resolv.conf", resolv_conf.to_owned()),
        ("/etc/hosts", format!("{hosts}\n{} {node}\n{} {HOST_NAME}\n", lan::address_of(node), lan::GATEWAY)),
        ("/etc/hostname", format!("{node}\n")),
        ("/etc/machine-id", format!("{machine_id}\n")),
    ];
    let mut programs = cluster.programs.clone();
    programs.insert("localkube".to_owned(), std::env::current_exe()?);
    Ok(NodeSpec {
        hostname: node.to_string(),
        cgroups: cgroup::create(&slot.cgroup)?,
        scratch: slot.temporary("root"),
        visible: [cluster.visible.as_slice(), &cluster.bin_dirs].concat(),
        folders,
        files: files.into_iter().map(|(path, text)| (path.into(), text)).collect(),
        private_files: settings.into_iter().map(|(path, text)| (path.into(), text)).collect(),
        programs,
        environment: cluster.environment.clone(),
    })
}

/// The user's settings override these.
fn defaults(cluster: &ClusterSpec, join_token: Option<&str>) -> Value {
    let bin_dirs = [&[PathBuf::from(BIN_DIR)], cluster.bin_dirs.as_slice()].concat();
    match join_token {
        Some(token) => json!({
            "role": "worker",
            "bin-dirs": bin_dirs,
            "worker": { "token": token, "behind-nat": false },
            "images": { "dir": EMPTY_DIR },
        }),
        None => json!({
            "bin-dirs": bin_dirs,
            "images": { "dir": EMPTY_DIR },
            "manifests": { "dir": EMPTY_DIR },
            "apiserver": { "insecure-port": cluster.plain_http_port },
            "backup": { "enabled": false },
            // The packets never leave this host.
            "network": { "tunnel": "vxlan" },
            "dns": { "hosts": { HOST_NAME: lan::GATEWAY } },
        }),
    }
}
