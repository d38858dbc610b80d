//! What the daemon does to the host for the node's sake, and how that is undone.

pub mod cri;
mod firewall;
pub mod images;
mod interface;
pub mod mounts;
pub mod pods;
mod remove;
pub mod resolvers;
mod tool;

use std::io;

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
