//! What the daemon does to the host for the node's sake, and how that is undone.

pub mod cri;
mod firewall;
pub mod images;
pub mod importer;
mod interface;
pub mod mounts;
pub mod pods;
mod remove;
pub mod resolvers;
pub mod tunnel;

use std::io;
use std::path::PathBuf;

pub use remove::remove;

use crate::plan::{Node, Plan};

/// Comes before any child, since some listen on the gateway's address.
pub async fn prepare(plan: &Plan, node: &Node) -> io::Result<()> {
    resolvers::Resolvers::new(&plan.cluster).refresh()?;
    tokio::try_join!(
        interface::prepare(node, &plan.cluster.network.services.value),
        firewall::prepare(plan, node)
    )
    .map(drop)
}

/// For a change of ranges or a restore, while no daemon runs: ends the pods, which hold old addresses, and takes
/// away what `prepare` and kube-proxy have set up for those.
pub async fn vacate(plan: &Plan, bin_dirs: &[PathBuf]) -> io::Result<()> {
    let Some(node) = &plan.cluster.node else { return Ok(()) };
    let _only_node = crate::state::lock_node().map_err(io::Error::other)?;
    // After a start that failed they are still running, and localkube's containerd is not.
    if pods::stop(&node.cri_socket, plan.timeouts.pod_stop).await.is_err() {
        pods::kill_all(&plan.cluster.layout, plan.timeouts.pod_stop).await?;
    }
    interface::remove().await?;
    firewall::remove(bin_dirs, !pods::is_other_kubelet_running()).await
}
