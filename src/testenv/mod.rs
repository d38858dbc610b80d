//! Throwaway control planes for tests: a real etcd and kube-apiserver, private to one test.
//!
//! ```no_run
//! # async fn test() -> Result<(), Box<dyn std::error::Error>> {
//! let plane = localkube::testenv::Builder::new().controllers().apply("deploy/crds").start().await?;
//! let kubeconfig = kube::config::Kubeconfig::read_from(plane.kubeconfig())?;
//! # Ok(()) }
//! ```
//!
//! This is what `localkube test` does. It finds the binaries in the same places and uses the same pool.

mod apply;
mod bootstrap;
pub(crate) mod command;
mod folder;
mod json_lines;
mod lease;
pub(crate) mod nodes;
mod options;
mod plane;
pub(crate) mod pool;
mod public;
pub(crate) mod reaper;
pub(crate) mod socket;
mod start_slots;

pub(crate) use apply::Manifests;
pub(crate) use lease::{Lease, Wanted};
pub(crate) use options::{Download, Features, PlaneOptions};
pub(crate) use plane::cache_seeds;
pub use public::{Builder, ControlPlane, Error};

/// Tells the test command, and any `localkube` that it runs, the control plane's folder.
const FOLDER_VARIABLE: &str = "LOCALKUBE_TEST_DIR";

/// The control plane's folder, if this process runs under `localkube test`.
pub(crate) fn current_test_folder() -> Option<folder::Paths> {
    std::env::var_os(FOLDER_VARIABLE).filter(|path| !path.is_empty()).map(|path| folder::Paths(path.into()))
}
