//! Loads an image archive into localkube's containerd so that it outlasts a power cut.
//!
//! containerd records an image as unpacked before its files are on disk, and after a cut would run
//! empty programs for ever. So an import has a marker until it is synced, and one that finds its marker
//! from an earlier boot removes the images and loads them again.

use std::io;
use std::path::{Path, PathBuf};

use tokio::io::AsyncRead;

use super::cri::Runtime;
use crate::host::tool;
use crate::sandbox;
use crate::state::{CONTAINERD_SOCKET, Layout, files};

#[derive(Clone)]
pub struct Importer {
    pub ctr: PathBuf,
    pub layout: Layout,
}

impl Importer {
    /// Returns the names of the images.
    pub async fn file(&self, path: &Path) -> io::Result<Vec<String>> {
        let open = || Ok(tokio::fs::File::from_std(fs_err::File::open(path)?.into()));
        let result = async {
            // The socket is fixed, so a command can reach containerd without knowing its state folder.
            if !self.layout.containerd_data().is_dir() {
                return self.load(open()?).await;
            }
            // A pipe cannot be read twice.
            self.durably(path.is_file().then(|| self.marker(&path.to_string_lossy())), open).await
        };
        result.await.map_err(|error| io::Error::other(format!("cannot import {}: {error}", path.display())))
    }

    /// Unless it is there, and known to be whole.
    pub async fn sandbox_image(&self, runtime: &Runtime) -> io::Result<()> {
        let (name, marker) = (sandbox::name(), self.marker("sandbox"));
        if !marker.exists() && runtime.has_image(&name).await? {
            return Ok(());
        }
        self.durably(Some(marker), || sandbox::archive().map(io::Cursor::new)).await.map(drop)
    }

    fn marker(&self, source: &str) -> PathBuf {
        let id = crate::digest::of_bytes(source);
        self.layout.containerd_data().join(format!("localkube-importing-{id}"))
    }

    async fn durably<Archive: AsyncRead + Unpin>(
        &self,
        marker: Option<PathBuf>,
        open: impl Fn() -> io::Result<Archive>,
    ) -> io::Result<Vec<String>> {
        if let Some(marker) = &marker {
            let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
            if files::read_if_present(marker)?.is_some_and(|then| then != boot) {
                let runtime = Runtime::connect(Path::new(CONTAINERD_SOCKET)).await?;
                for name in self.load(open()?).await? {
                    runtime.remove_image(&name).await?;
                }
            }
            files::write(marker, boot)?;
        }
        let names = self.load(open()?).await?;
        let folder = fs_err::File::open(self.layout.containerd_data())?;
        tokio::task::spawn_blocking(move || nix::unistd::syncfs(folder)).await??;
        marker.as_deref().map(files::remove_if_present).transpose()?;
        Ok(names)
    }

    /// The images are pinned, since the kubelet could not pull them back after collecting them as garbage.
    async fn load(&self, archive: impl AsyncRead + Unpin) -> io::Result<Vec<String>> {
        let (ctr, images) = (&self.ctr, ["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io", "images"]);
        // From 2.0, ctr by default hands the work to the daemon and reports it in another form.
        let has_local =
            tool::run(ctr, &["images", "import", "--help"], tokio::io::empty()).await?.contains("--local");
        let import = if has_local { ["import", "--local", "-"].as_slice() } else { &["import", "-"] };
        let output = tool::run(ctr, &[&images, import].concat(), archive).await?;
        let names: Vec<_> =
            output.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next()).collect();
        if names.is_empty() {
            return Err(io::Error::other("the archive holds no image with a name"));
        }
        for name in &names {
            let pin = [images.as_slice(), &["label", name, "io.cri-containerd.pinned=pinned"]].concat();
            tool::run(ctr, &pin, tokio::io::empty()).await?;
        }
        Ok(names.into_iter().map(str::to_owned).collect())
    }
}
