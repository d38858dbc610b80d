//! The few calls of the Container Runtime Interface that localkube makes itself.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;
use tokio::net::UnixStream;

use crate::grpc::Channel;

/// Several messages of the protocol are just one string: an id, or an image's name.
#[derive(Clone, PartialEq, Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

/// And several are just those: a list of sandboxes, or an image that may be absent.
#[derive(Clone, PartialEq, Message)]
struct NamedList {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Named>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(btree_map = "string, string", tag = "9")]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
struct ContainerList {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
struct StopContainer {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(uint64, tag = "2")]
    timeout_seconds: u64,
}

impl Container {
    pub fn grace_period(&self) -> Option<Duration> {
        self.annotations
            .get("io.kubernetes.pod.terminationGracePeriod")?
            .parse()
            .ok()
            .map(Duration::from_secs)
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

    /// A connection outlives its socket's name, without which no other client gets through.
    pub fn is_reachable(&self) -> bool {
        self.channel.is_open() && self.socket.metadata().is_ok_and(|now| now.ino() == self.inode)
    }

    pub async fn ping(&self) -> io::Result<()> {
        self.call("RuntimeService/Version", ()).await
    }

    pub async fn has_image(&self, name: &str) -> io::Result<bool> {
        let wanted = NamedList { items: vec![Named { name: name.to_owned() }] };
        Ok(!self.call::<NamedList>("ImageService/ImageStatus", wanted).await?.items.is_empty())
    }

    /// Under all its names, and with its unpacked files unless something else uses them.
    pub async fn remove_image(&self, name: &str) -> io::Result<()> {
        self.call("ImageService/RemoveImage", NamedList { items: vec![Named { name: name.to_owned() }] })
            .await
    }

    pub async fn running_containers(&self) -> io::Result<Vec<Container>> {
        const RUNNING: i32 = 1;
        let all: ContainerList = self.call("RuntimeService/ListContainers", ()).await?;
        Ok(all.containers.into_iter().filter(|container| container.state == RUNNING).collect())
    }

    /// Sends its stop signal, and SIGKILL after `grace`.
    pub async fn stop_container(&self, container: &Container, grace: Duration) -> io::Result<()> {
        self.call(
            "RuntimeService/StopContainer",
            StopContainer { id: container.id.clone(), timeout_seconds: grace.as_secs() },
        )
        .await
    }

    pub async fn sandboxes(&self) -> io::Result<Vec<String>> {
        let all: NamedList = self.call("RuntimeService/ListPodSandbox", ()).await?;
        Ok(all.items.into_iter().map(|sandbox| sandbox.name).collect())
    }

    /// Also takes its network down.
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
