//! The few calls of the Container Runtime Interface that localkube makes itself.

mod messages;

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::num::NonZeroI32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use messages::Container;
use messages::*;
use nix::unistd::Pid;
use prost::Message;
use serde::Deserialize;
use tokio::net::UnixStream;

use crate::clients::grpc::Channel;

impl Container {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn grace_period(&self) -> Option<Duration> {
        self.annotation("io.kubernetes.pod.terminationGracePeriod")?.parse().ok().map(Duration::from_secs)
    }

    /// As `namespace/name`.
    pub fn pod(&self) -> String {
        let label = |key| self.labels.get(key).map_or("", String::as_str);
        format!("{}/{}", label("io.kubernetes.pod.namespace"), label("io.kubernetes.pod.name"))
    }
}

pub struct Runtime {
    channel: Channel,
    socket: PathBuf,
    inode: u64,
}

impl Runtime {
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        let channel = Channel::over(UnixStream::connect(socket).await?).await?;
        Ok(Self { channel, socket: socket.to_owned(), inode: fs_err::metadata(socket)?.ino() })
    }

    /// A connection stays open after the socket file is deleted, but other clients can no longer connect.
    pub fn is_reachable(&self) -> bool {
        self.channel.is_open() && self.socket.metadata().is_ok_and(|now| now.ino() == self.inode)
    }

    pub async fn ping(&self) -> io::Result<()> {
        self.call("RuntimeService/Version", ()).await
    }

    pub async fn version(&self) -> io::Result<Version> {
        self.call("RuntimeService/Version", ()).await
    }

    pub async fn has_image(&self, name: &str) -> io::Result<bool> {
        let wanted = NamedList { items: vec![Named { name: name.to_owned() }] };
        Ok(!self.call::<NamedList>("ImageService/ImageStatus", wanted).await?.items.is_empty())
    }

    pub async fn images(&self) -> io::Result<Vec<Image>> {
        Ok(self.call::<ImageList>("ImageService/ListImages", ()).await?.images)
    }

    pub async fn image_ids(&self) -> io::Result<BTreeSet<String>> {
        Ok(self.images().await?.into_iter().map(|image| image.id).collect())
    }

    /// The snapshotter that containerd uses for pods. The CRI shows it only in the name of its folder.
    pub async fn snapshotter(&self) -> io::Result<String> {
        let all: FilesystemList = self.call("ImageService/ImageFsInfo", ()).await?;
        let name = all.filesystems.first().and_then(|first| first.folder.name.rsplit_once("snapshotter.v1."));
        Ok(name.map_or("overlayfs", |(_, name)| name).to_owned())
    }

    /// Removes all the image's names, and its unpacked files unless something else uses them.
    pub async fn remove_image(&self, name: &str) -> io::Result<()> {
        self.call("ImageService/RemoveImage", NamedList { items: vec![Named { name: name.to_owned() }] })
            .await
    }

    /// The kubelet keeps a pod's last container that has exited.
    pub async fn containers(&self) -> io::Result<Vec<Container>> {
        Ok(self.call::<ContainerList>("RuntimeService/ListContainers", ()).await?.containers)
    }

    pub async fn running_containers(&self) -> io::Result<Vec<Container>> {
        const RUNNING: i32 = 1;
        Ok(self.containers().await?.into_iter().filter(|container| container.state == RUNNING).collect())
    }

    /// Sends the container's stop signal, and SIGKILL after `grace`.
    pub async fn stop_container(&self, container: &Container, grace: Duration) -> io::Result<()> {
        self.call(
            "RuntimeService/StopContainer",
            StopContainer { id: container.id.clone(), timeout_seconds: grace.as_secs() },
        )
        .await
    }

    pub async fn exec(
        &self,
        container: &Container,
        command: Vec<String>,
        timeout: Duration,
    ) -> io::Result<()> {
        let request = ExecSync { id: container.id.clone(), command, timeout_seconds: timeout.as_secs() };
        match self.call::<ExecResult>("RuntimeService/ExecSync", request).await?.exit_code {
            0 => Ok(()),
            code => Err(io::Error::other(format!("the command exited with status {code}"))),
        }
    }

    /// Returns the sandbox's ID. Without `has_network`, the sandbox uses the host's network.
    pub async fn run_sandbox(
        &self,
        name: &str,
        cgroup_parent: &str,
        has_network: bool,
    ) -> io::Result<String> {
        let uid = format!("{name}-{:x}", getrandom::u64().map_err(io::Error::other)?);
        let security =
            SandboxSecurity { namespaces: Namespaces { network: if has_network { 0 } else { 2 } } };
        let config = SandboxConfig {
            metadata: SandboxMetadata { name: name.to_owned(), uid, namespace: "kube-system".to_owned() },
            dns: Named { name: "127.0.0.1".to_owned() },
            linux: LinuxSandbox { cgroup_parent: cgroup_parent.to_owned(), security },
        };
        Ok(self.call::<Named>("RuntimeService/RunPodSandbox", RunSandbox { config }).await?.name)
    }

    /// Fails if the sandbox is not running.
    pub async fn sandbox_address(&self, id: &str) -> io::Result<Option<IpAddr>> {
        Ok(self.running_sandbox(id, false).await?.status.network.name.parse().ok())
    }

    /// Fails if the sandbox is not running. The CRI does not require the pid, but containerd gives it.
    pub async fn sandbox_pid(&self, id: &str) -> io::Result<Option<Pid>> {
        #[derive(Deserialize)]
        struct Info {
            pid: NonZeroI32,
        }
        let report = self.running_sandbox(id, true).await?;
        let info = report.info.get("info").and_then(|json| serde_json::from_str::<Info>(json).ok());
        Ok(info.map(|info| Pid::from_raw(info.pid.get())))
    }

    async fn running_sandbox(&self, id: &str, is_verbose: bool) -> io::Result<SandboxReport> {
        const READY: i32 = 0;
        let query = SandboxQuery { id: id.to_owned(), is_verbose };
        let report: SandboxReport = self.call("RuntimeService/PodSandboxStatus", query).await?;
        if report.status.state == READY {
            Ok(report)
        } else {
            Err(io::Error::other("the sandbox has exited"))
        }
    }

    pub async fn sandboxes(&self) -> io::Result<Vec<String>> {
        let all: NamedList = self.call("RuntimeService/ListPodSandbox", ()).await?;
        Ok(all.items.into_iter().map(|sandbox| sandbox.name).collect())
    }

    /// Also tears down the sandbox's network.
    pub async fn stop_sandbox(&self, id: &str) -> io::Result<()> {
        self.call("RuntimeService/StopPodSandbox", Named { name: id.to_owned() }).await
    }

    pub async fn remove_sandbox(&self, id: &str) -> io::Result<()> {
        self.call("RuntimeService/RemovePodSandbox", Named { name: id.to_owned() }).await
    }

    async fn call<Reply: Message + Default>(&self, method: &str, request: impl Message) -> io::Result<Reply> {
        self.channel.call(&format!("runtime.v1.{method}"), request).await
    }
}
