//! Records each import until its files are on disk. All of this blocks.
//!
//! containerd before 1.7.26 marks an image as unpacked before its files are on disk, and after a power cut it would
//! run empty programs for ever. A record from an earlier boot tells which images cannot be trusted.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::folder;
use crate::state::files;

#[derive(Serialize, Deserialize)]
struct Contents {
    boot: String,
    /// The IDs of the images that were there before.
    images: BTreeSet<String>,
}

/// The file is locked while its import runs.
pub struct Record {
    path: PathBuf,
    file: File,
    /// Set if the host has lost power since the import began.
    pub trusted_images: Option<BTreeSet<String>>,
}

impl Record {
    pub fn sync_and_remove(self) -> io::Result<()> {
        nix::unistd::syncfs(&self.file)?;
        files::remove_if_present(&self.path)
    }
}

/// The folder of the records, locked.
pub struct Records {
    folder: PathBuf,
    _lock: File,
}

impl Records {
    pub fn exist(folder: &Path) -> bool {
        folder.read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    pub fn exist_from_earlier_boot(folder: &Path) -> io::Result<bool> {
        let now = boot()?;
        let mut files =
            folder::list(folder, |_| true)?.into_iter().filter_map(|stamp| File::open(stamp.path).ok());
        Ok(files.any(|file| trusted_images(&file, &now).is_some()))
    }

    pub fn lock(folder: PathBuf) -> io::Result<Self> {
        if !folder.exists() {
            files::create_private_dir(&folder)?;
            files::sync_folder_of(&folder)?;
        }
        let lock: File = fs_err::File::open(&folder)?.into();
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn add(&self, images: BTreeSet<String>) -> io::Result<Record> {
        let (mut file, path) =
            tempfile::Builder::new().prefix("import-").tempfile_in(&self.folder)?.keep()?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(&Contents { boot: boot()?, images })?)?;
        file.sync_all()?;
        files::sync_folder_of(&path)?;
        Ok(Record { path, file, trusted_images: None })
    }

    /// The records of imports that were interrupted.
    pub fn abandoned(&self) -> io::Result<Vec<Record>> {
        let (now, mut records) = (boot()?, Vec::new());
        for path in folder::list(&self.folder, |_| true)?.into_iter().map(|stamp| stamp.path) {
            // The import may have just finished.
            let Ok(file) = File::open(&path) else { continue };
            if file.try_lock().is_ok() {
                let trusted_images = trusted_images(&file, &now);
                records.push(Record { path, file, trusted_images });
            }
        }
        Ok(records)
    }
}

/// An incomplete record means that the import never began.
fn trusted_images(record: &File, boot: &str) -> Option<BTreeSet<String>> {
    let then: Contents = serde_json::from_reader(io::BufReader::new(record)).ok()?;
    (then.boot != boot).then_some(then.images)
}

fn boot() -> io::Result<String> {
    fs_err::read_to_string("/proc/sys/kernel/random/boot_id")
}
