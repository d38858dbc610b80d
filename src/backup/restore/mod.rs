//! Restores a whole cluster, or only volumes.

mod cluster;
mod data;
mod host_files;
mod volumes;

pub use cluster::{Options, cluster, require_means};
pub use volumes::volumes;
