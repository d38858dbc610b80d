//! Removes what an earlier test left in containerd's data, which a node keeps for the images in it.

use std::io;

use futures_util::future::join_all;

use crate::base::error::Error;
use crate::config::{Flags, Sources};
use crate::host;
use crate::node::images::{await_runtime, inventory};

/// Waits for containerd.
pub async fn remove_pods() -> io::Result<()> {
    let runtime = &await_runtime().await;
    let remove_if_dead = async |id: String| {
        if runtime.sandbox_address(&id).await.is_err() {
            // The daemon may be removing the same sandbox, and the kubelet collects any that is left.
            let _ = runtime.remove_sandbox(&id).await;
        }
    };
    let unlisted = |error| io::Error::other(format!("containerd did not list its pods: {error}"));
    join_all(runtime.sandboxes().await.map_err(unlisted)?.into_iter().map(remove_if_dead)).await;
    Ok(())
}

/// Otherwise a test that forgets `--image` would pass here, and fail on a fresh machine.
pub async fn remove_imports(current: &[String]) -> Result<(), Error> {
    let bin_dirs = Sources::read(&Flags::default()).load_base()?.bin_dirs.value;
    let ctr = host::locate("ctr", &bin_dirs).map_err(Error::Failed)?;
    inventory::remove_imports_except(&await_runtime().await, &ctr, current).await.map_err(Error::failed)
}
