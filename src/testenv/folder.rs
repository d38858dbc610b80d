//! The folder of a throwaway control plane. Its owner holds a lock on it, which the kernel drops with the
//! process; so whoever can take the lock knows that the folder is litter.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::state::Layout;

const PREFIX: &str = "localkube-test-";

/// Where things are in it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Paths(pub PathBuf);

/// Deleted when this is dropped.
pub struct Folder {
    pub paths: Paths,
    _lock: File,
}

impl Paths {
    pub fn state(&self) -> Layout {
        Layout::new(&self.0.join("state"))
    }

    /// With the names that controller-runtime's webhook server expects.
    pub fn webhook_certificates(&self) -> PathBuf {
        self.0.join("webhook")
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }
}

impl Folder {
    pub fn create() -> io::Result<Self> {
        loop {
            let private = PermissionsExt::from_mode(0o700);
            let path = std::path::absolute(
                tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?.keep(),
            )?;
            // Until it is locked, another's sweep may take it for litter.
            match File::open(&path).and_then(|lock| lock.lock().map(|()| lock)) {
                Ok(lock) if path.exists() => return Ok(Self { paths: Paths(path), _lock: lock }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.paths.0);
    }
}

/// Deletes this user's folders whose owners have died.
pub fn sweep() {
    let entries = std::env::temp_dir().read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .for_each(|entry| remove_if_litter(&entry.path()));
}

fn remove_if_litter(path: &Path) {
    let is_ours = path
        .symlink_metadata()
        .is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw());
    // Something else of that name, such as a checkout, has other things in it.
    let is_known = |name: &str| ["state", "webhook", "bin", "log", "kubectl-cache"].contains(&name);
    let looks_right = || {
        path.read_dir().is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|entry| is_known(&entry.file_name().to_string_lossy())))
        })
    };
    let has_our_name = path.file_name().is_some_and(|name| name.len() == PREFIX.len() + 6);
    if let Some(lock) = File::open(path).ok().filter(|_| is_ours && has_our_name)
        && lock.try_lock().is_ok()
        && looks_right()
    {
        let _ = std::fs::remove_dir_all(path);
    }
}
