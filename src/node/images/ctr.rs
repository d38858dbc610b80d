//! containerd's own client, for what the Container Runtime Interface cannot do.

use std::io;
use std::path::Path;

use serde_json::Value;
use tokio::io::{AsyncRead, empty};

use crate::host::tool;
use crate::state::CONTAINERD_SOCKET;

const GLOBAL: [&str; 4] = ["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io"];
const PINNED: &str = "io.cri-containerd.pinned";

#[derive(Clone, Copy)]
pub struct Ctr<'a>(pub &'a Path);

pub struct Image {
    pub name: String,
    /// The digest of the image's manifest or index.
    pub digest: String,
    pub is_index: bool,
    /// As in `linux/arm64/v8`.
    pub platforms: Vec<String>,
}

impl Ctr<'_> {
    /// Returns the names of the images.
    pub async fn import(self, tar: impl AsyncRead + Unpin, snapshotter: &str) -> io::Result<Vec<String>> {
        // From 2.0, ctr by default hands the work to the daemon and reports it in another form.
        let has_local = self.run(&["images", "import", "--help"]).await?.contains("--local");
        let rest = if has_local { ["--local", "-"].as_slice() } else { &["-"] };
        let command = ["images", "import", "--snapshotter", snapshotter];
        let output = tool::run(self.0, &[&GLOBAL, &command, rest].concat(), tar).await?;
        let names = output.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Writes one archive with this host's platform of each image.
    pub async fn export(self, names: &[String], to: &Path) -> io::Result<()> {
        let to = to.to_string_lossy();
        let args = ["images", "export", "--", &to].into_iter().chain(names.iter().map(String::as_str));
        self.run(&Vec::from_iter(args)).await.map(drop)
    }

    pub async fn images(self, names: &[String]) -> io::Result<Vec<Image>> {
        let filters = Vec::from_iter(names.iter().map(|name| format!("name=={name:?}")));
        let args = Vec::from_iter(["images", "ls"].into_iter().chain(filters.iter().map(String::as_str)));
        let image = |row: &str| match row.split_whitespace().collect::<Vec<_>>().as_slice() {
            [name, media_type, digest, _size, _unit, platforms, ..] => Some(Image {
                name: (*name).to_owned(),
                digest: (*digest).to_owned(),
                is_index: media_type.contains("index") || media_type.contains("list"),
                platforms: platforms.split(',').filter(|each| *each != "-").map(str::to_owned).collect(),
            }),
            _ => None,
        };
        Ok(self.run(&args).await?.lines().skip(1).filter_map(image).collect())
    }

    pub async fn index(self, digest: &str) -> io::Result<Value> {
        Ok(serde_json::from_str(&self.run(&["content", "get", digest]).await?)?)
    }

    pub async fn tag(self, image: &str, alias: &str) -> io::Result<()> {
        self.run(&["images", "tag", "--force", "--", image, alias]).await.map(drop)
    }

    pub async fn untag(self, name: &str) -> io::Result<()> {
        self.run(&["images", "rm", "--", name]).await.map(drop)
    }

    /// The kubelet does not garbage-collect an image that is pinned under any of its names.
    pub async fn set_pinned(self, name: &str, is_pinned: bool) -> io::Result<()> {
        let label = format!("{PINNED}={}", if is_pinned { "pinned" } else { "" });
        self.run(&["images", "label", "--", name, &label]).await.map(drop)
    }

    /// Removes the leases of imports and pulls. The lease of a crashed client keeps its layers for a day.
    pub async fn remove_expiring_leases(self) -> io::Result<()> {
        let leases = self.run(&["leases", "ls", "--quiet", "labels.\"containerd.io/gc.expire\""]).await?;
        for lease in leases.lines() {
            self.run(&["leases", "rm", "--sync", "--", lease]).await?;
        }
        Ok(())
    }

    /// Removes each container's writable layer, which keeps its image's layers. Only for when none runs.
    pub async fn remove_container_snapshots(self, snapshotter: &str) -> io::Result<()> {
        for row in self.run(&["snapshots", "--snapshotter", snapshotter, "ls"]).await?.lines() {
            // The key is the container's ID. Other active snapshots belong to a lease.
            if let [key, _parent, "Active"] = Vec::from_iter(row.split_whitespace())[..]
                && key.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                self.run(&["snapshots", "--snapshotter", snapshotter, "rm", "--", key]).await?;
            }
        }
        Ok(())
    }

    async fn run(self, args: &[&str]) -> io::Result<String> {
        tool::run(self.0, &[&GLOBAL, args].concat(), empty()).await
    }
}
