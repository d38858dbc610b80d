//! Loads an image archive into localkube's containerd under every name that a pod can use, and syncs it to disk.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use tokio::task::spawn_blocking;

use super::archive;
use super::ctr::{Ctr, Image};
use super::error::{ArchiveError, ImportError, platform_help};
use super::names::Reference;
use super::unsynced::Records;
use crate::base::json::{items, text};
use crate::host::resources::Reserve;
use crate::node::cri::Runtime;
use crate::plan::sandbox_image::{self, ARCHITECTURE};
use crate::state::{Layout, files};

#[derive(Clone)]
pub struct Importer {
    pub ctr: PathBuf,
    pub layout: Layout,
    pub reserve: Reserve,
}

pub struct Imported {
    pub names: Vec<String>,
    pub warnings: Vec<String>,
}

impl Importer {
    /// `path` may be a pipe.
    pub async fn file(&self, runtime: &Runtime, path: &Path) -> Result<Imported, ImportError> {
        let work = async {
            let names = self.durably(runtime, self.load(runtime, path)).await?;
            let mut warnings = Vec::new();
            for image in Ctr(&self.ctr).images(&names).await? {
                self.add_names(&image).await?;
                warnings.extend(platform_warning(&image));
            }
            Ok(Imported { names, warnings })
        };
        work.await.map_err(|source| ImportError { path: path.to_owned(), source })
    }

    /// Imports the sandbox image if it is missing.
    pub async fn sandbox_image(&self, runtime: &Runtime) -> io::Result<()> {
        let (name, ctr) = (sandbox_image::name(), Ctr(&self.ctr));
        if !runtime.has_image(&name).await? {
            let (archive, snapshotter) = (sandbox_image::archive()?, runtime.snapshotter().await?);
            self.durably(runtime, ctr.import(archive.as_slice(), &snapshotter)).await?;
            ctr.set_pinned(&name, true).await?;
        }
        Ok(())
    }

    /// Cleans up after interrupted imports. Returns whether it removed images because of a power cut.
    pub async fn recover(&self, runtime: &Runtime) -> io::Result<bool> {
        let folder = self.layout.unsynced_imports();
        if !Records::exist(&folder) {
            return Ok(false);
        }
        let records = spawn_blocking(|| Records::lock(folder)).await??;
        let mut was_interrupted = false;
        for record in records.abandoned()? {
            if let Some(trusted) = &record.trusted_images {
                was_interrupted = true;
                files::remove_if_present(&self.layout.imported_archives())?;
                // A new import would reuse any layer that something still keeps.
                // Containers run only if a command has found the record in another state folder than containerd's.
                if runtime.running_containers().await?.is_empty() {
                    Ctr(&self.ctr).remove_container_snapshots(&runtime.snapshotter().await?).await?;
                }
                Ctr(&self.ctr).remove_expiring_leases().await?;
                for id in runtime.image_ids().await?.difference(trusted) {
                    runtime.remove_image(id).await?;
                }
            }
            spawn_blocking(|| record.sync_and_remove()).await??;
        }
        Ok(was_interrupted)
    }

    async fn durably<T, E: From<io::Error>>(
        &self,
        runtime: &Runtime,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        // The socket is fixed, so a command can reach containerd without knowing its state folder.
        if !self.layout.containerd_data().is_dir() {
            return work.await;
        }
        self.recover(runtime).await?;
        let (folder, before) = (self.layout.unsynced_imports(), runtime.image_ids().await?);
        let record =
            spawn_blocking(|| Records::lock(folder)?.add(before)).await.map_err(io::Error::from)??;
        let result = work.await;
        spawn_blocking(|| record.sync_and_remove()).await.map_err(io::Error::from)??;
        result
    }

    async fn load(&self, runtime: &Runtime, path: &Path) -> Result<Vec<String>, ArchiveError> {
        let snapshotter = runtime.snapshotter().await?;
        let ((reader, pipe), path, data) = (io::pipe()?, path.to_owned(), self.layout.containerd_data());
        let mut feed =
            LimitedPipe { pipe, reserve: self.reserve.clone(), data: data.clone(), sent: 0, checked: 0 };
        let fed = spawn_blocking(move || archive::decompress(std::fs::File::open(path)?, &mut feed));
        let tar = tokio::net::unix::pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        let names = self.reserve.guard(&data, Ctr(&self.ctr).import(tar, &snapshotter)).await?;
        // ctr may exit before the padding at the end. Any other error of the writer explains ctr's error.
        match fed.await.map_err(io::Error::from)? {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(ArchiveError::Truncated),
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            _ => {}
        }
        match names.map_err(ArchiveError::from_ctr)? {
            names if names.is_empty() => Err(ArchiveError::Unnamed),
            names => Ok(names),
        }
    }

    /// Pins the tag, because the kubelet could not pull the image again after garbage collection. Names with a digest
    /// are not pinned, so an old build can be collected once its tag points to a new one.
    async fn add_names(&self, image: &Image) -> io::Result<()> {
        let (ctr, reference) = (Ctr(&self.ctr), Reference::parse(&image.name));
        let mut digests = vec![image.digest.clone()];
        if image.is_index {
            let index = ctr.index(&image.digest).await?;
            let native = items(&index, "/manifests")
                .filter(|each| text(each, "/platform/architecture") == ARCHITECTURE);
            digests.extend(native.map(|manifest| text(manifest, "/digest").to_owned()));
        }
        let canonical = reference.canonical();
        for name in BTreeSet::from_iter(reference.by_digest(&digests).chain([canonical.clone()])) {
            if name != image.name {
                ctr.tag(&image.name, &name).await?;
            }
            ctr.set_pinned(&name, name == canonical).await?;
        }
        Ok(())
    }
}

fn platform_warning(Image { name, platforms, .. }: &Image) -> Option<String> {
    let is_native = |platform: &String| platform.split('/').take(2).eq(["linux", ARCHITECTURE]);
    (!platforms.is_empty() && !platforms.iter().any(is_native))
        .then(|| format!("{name} is built for {}; {}", platforms.join(", "), platform_help()))
}

/// Fails while there is still room to unpack the data sent so far, which needs at least the same space again.
struct LimitedPipe {
    pipe: io::PipeWriter,
    reserve: Reserve,
    data: PathBuf,
    sent: u64,
    checked: u64,
}

impl Write for LimitedPipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.sent - self.checked >= ByteSize::mib(4).as_u64() {
            self.reserve.require(&self.data, ByteSize(self.sent))?;
            self.checked = self.sent;
        }
        self.pipe.write(bytes).inspect(|written| self.sent += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
