//! Deletes a cluster and everything that it has put on the host.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::config::Base;
use crate::host::user;
use crate::node::{self, mounts};
use crate::state::{self, Layout, SHARED_KUBECONFIG, SHARED_STATUS_SOCKET, StateDir, StateError, files};
use crate::systemd::manager::{Manager, SERVICE};

const STOP_TIMEOUT: Duration = Duration::from_secs(180);

/// Fails if the folder is not a state folder that this release may delete.
pub fn has_cluster(layout: &Layout) -> Result<bool, StateError> {
    state::check_format(layout)?;
    Ok(layout.format().try_exists()?)
}

/// Stops the cluster and removes its pods, mounts and firewall rules. The state folder stays.
pub async fn clear_host(
    base: &Base,
    external_runtime: Option<&Path>,
    is_the_service: bool,
) -> Result<StateDir, Error> {
    let explain = |error: StateError| error.explain(&base.state_dir.origin);
    let layout = resolved_layout(base)?;
    // A unit that keeps failing holds no lock between its attempts, and would make a new cluster.
    if is_the_service && let Ok(manager) = Manager::connect().await {
        manager.stop_and_wait(SERVICE).await.map_err(Error::failed)?;
    }
    let state = stop_daemon(&layout).await.map_err(explain)?;
    if layout.kubelet_data().exists()
        || layout.containerd_data().exists()
        || layout.pod_resolv_conf().exists()
    {
        let _node_lock = state::lock_node().map_err(explain)?;
        node::remove(&layout, &base.bin_dirs.value, external_runtime).await?;
    } else if layout.wireguard_key().exists() && state::lock_node().is_ok() {
        crate::network::tunnel::remove().await?;
    }
    if base.is_system_cluster() && user::is_root() {
        files::remove_if_present(Path::new(SHARED_KUBECONFIG))?;
        files::remove_if_present(Path::new(SHARED_STATUS_SOCKET))?;
    }
    Ok(state)
}

/// Can be run again after a failure, because the `format` file and the lock are deleted last.
pub async fn reset(base: &Base, external_runtime: Option<&Path>, is_the_service: bool) -> Result<(), Error> {
    let layout = resolved_layout(base)?;
    reject_user_mounts(base)?;
    let state = clear_host(base, external_runtime, is_the_service).await?;
    for entry in fs_err::read_dir(layout.root())? {
        let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
        if kind.is_dir() && !path.ends_with("lost+found") {
            mounts::delete_tree(&path)?;
        } else if !kind.is_dir() && path != layout.format() && path != layout.lock() {
            fs_err::remove_file(path)?;
        }
    }
    fs_err::remove_file(layout.format())?;
    fs_err::remove_file(layout.lock())?;
    drop(state);
    // This fails if the folder is a mount point.
    let _ = fs_err::remove_dir(&base.state_dir.value);
    Ok(())
}

/// A reset must not empty the user's mounts, and their data would be unreadable without the keys.
pub fn reject_user_mounts(base: &Base) -> Result<(), Error> {
    let layout = resolved_layout(base)?;
    let is_ours = |point: &Path| {
        [layout.kubelet_data(), layout.containerd_data()]
            .iter()
            .any(|folder| point.starts_with(folder) && point != folder)
    };
    match mounts::below(layout.root())?.iter().find(|point| !is_ours(point)) {
        Some(point) => Err(Error::Failed(
            Diagnostic::error(format!("a file system is mounted on {}", point.display()))
                .help("nothing was changed; unmount the file system, then run this command again"),
        )),
        None => Ok(()),
    }
}

/// The mount table has no symbolic links.
fn resolved_layout(base: &Base) -> std::io::Result<Layout> {
    Ok(Layout::new(&fs_err::canonicalize(&base.state_dir.value)?))
}

/// A daemon that is asked to stop exits with success, so systemd does not start it again.
async fn stop_daemon(layout: &Layout) -> Result<StateDir, StateError> {
    let (began, mut signalled) = (Instant::now(), None);
    loop {
        match StateDir::open(layout.clone()) {
            Err(StateError::Locked { pid, .. }) if began.elapsed() < STOP_TIMEOUT => {
                if let Some(pid) = pid.filter(|pid| *pid > 1 && signalled.replace(*pid) != Some(*pid)) {
                    let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            result => return result,
        }
    }
}
