//! Ends the pods' processes. The kubelet must be down, or it would start them again.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::cri::Runtime;
use crate::state::{CONTAINERD_SOCKET, Layout};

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

/// For when the runtime cannot do it: signals the processes of our pods, and after `grace` kills
/// them and our containerd's shims.
pub async fn kill_all(layout: &Layout, grace: Duration) -> io::Result<()> {
    // A pod's cgroup has its uid in its name, where systemd turns `-` into `_`.
    let folders = layout.kubelet_data().join("pods").read_dir().into_iter().flatten().flatten();
    let marks: Vec<_> =
        folders.map(|folder| format!("pod{}", folder.file_name().to_string_lossy())).collect();
    let in_pod = |process: &Process| {
        let is_marked = |path: String| marks.iter().any(|mark| path.contains(mark));
        process
            .cgroups()
            .is_ok_and(|groups| groups.0.iter().any(|group| is_marked(group.pathname.replace('_', "-"))))
    };
    let is_shim = |process: &Process| {
        let argv = process.cmdline().unwrap_or_default();
        argv.first().is_some_and(|program| program.contains("containerd-shim"))
            && argv.iter().any(|arg| arg == CONTAINERD_SOCKET)
            && is_beside_us(process)
    };
    signal_all(in_pod, Some(Signal::SIGTERM));
    await_none(grace, || signal_all(in_pod, None)).await;
    let is_done = await_none(TEARDOWN, || {
        signal_all(|process| in_pod(process) || is_shim(process), Some(Signal::SIGKILL))
    })
    .await;
    if is_done { Ok(()) } else { Err(io::Error::other("some processes of pods do not die")) }
}

/// Whether some other Kubernetes has this host as its node now.
pub fn is_other_kubelet_running() -> bool {
    let is_kubelet =
        |name: String| name.starts_with("kubelet") || name.starts_with("k3s") || name == "kubelite";
    signal_all(
        |process| process.stat().is_ok_and(|stat| is_kubelet(stat.comm)) && is_beside_us(process),
        None,
    ) > 0
}

/// In our PID namespace, and so not part of a cluster inside some container.
fn is_beside_us(process: &Process) -> bool {
    fs_err::read_link(format!("/proc/{}/ns/pid", process.pid)).ok()
        == fs_err::read_link("/proc/self/ns/pid").ok()
}

/// Returns how many there are. `None` only counts them.
fn signal_all(wanted: impl Fn(&Process) -> bool, signal: Option<Signal>) -> usize {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes
        .filter(|process| {
            process.is_alive() && wanted(process) && kill(Pid::from_raw(process.pid), signal).is_ok()
        })
        .count()
}

async fn await_none(patience: Duration, count: impl Fn() -> usize) -> bool {
    let wait = async {
        while count() > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(patience, wait).await.is_ok()
}
