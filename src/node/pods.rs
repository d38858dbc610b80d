//! Ends the pods' processes. The kubelet must be down, or it would start them again.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::cri::Runtime;
use crate::state::CONTAINERD_SOCKET;

/// What tearing the sandboxes down may take on top of the pods' grace.
pub const TEARDOWN: Duration = Duration::from_secs(15);

/// Stops all pods side by side, each within its own grace period or `limit`. Returns how many
/// containers were running.
pub async fn stop(socket: &Path, limit: Duration) -> io::Result<usize> {
    let work = async {
        let runtime = Runtime::connect(socket).await?;
        let containers = runtime.running_containers().await?;
        let stops = containers.iter().map(|container| {
            runtime.stop_container(container, container.grace_period().unwrap_or(limit).min(limit))
        });
        // One that fails here is killed with its sandbox.
        join_all(stops).await;
        let sandboxes = runtime.sandboxes().await?;
        join_all(sandboxes.iter().map(|id| runtime.stop_sandbox(id)))
            .await
            .into_iter()
            .collect::<io::Result<()>>()?;
        Ok(containers.len())
    };
    tokio::time::timeout(limit + TEARDOWN, work).await?
}

/// For when the runtime cannot do it: kills every process of a pod, and our containerd's shims.
pub async fn kill_all() -> io::Result<()> {
    let sweep = async {
        loop {
            let processes = procfs::process::all_processes().map_err(io::Error::other)?;
            let found: Vec<_> = processes
                .flatten()
                .filter(|process| process.is_alive() && is_ours(process))
                .map(|process| process.pid)
                .collect();
            if found.is_empty() {
                return Ok(());
            }
            for pid in found {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TEARDOWN, sweep)
        .await
        .map_err(|_| io::Error::other("some processes of pods do not die"))?
}

fn is_ours(process: &Process) -> bool {
    // At the top of the tree only: further down it would be a cluster inside some container.
    let in_pod = |group: &procfs::ProcessCGroup| group.pathname.starts_with("/kubepods");
    let is_shim = |argv: Vec<String>| {
        argv.first().is_some_and(|program| program.contains("containerd-shim"))
            && argv.iter().any(|arg| arg == CONTAINERD_SOCKET)
    };
    process.cgroups().is_ok_and(|groups| groups.0.iter().any(in_pod)) || process.cmdline().is_ok_and(is_shim)
}
