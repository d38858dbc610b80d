//! The folder of one node. Its images stay for the next test that gets the folder, and everything else is deleted.

use std::io;
use std::path::{Path, PathBuf};

use super::cgroup;
use crate::base::digest;
use crate::host::cache::SYSTEM_CACHE_DIR;
use crate::host::folder::Stamp;
use crate::state::{Layout, files};

/// The folder is locked for as long as the helper lives.
pub struct Slot {
    folder: PathBuf,
    /// The name of the node's cgroup.
    pub cgroup: String,
    _lock: fs_err::File,
}

impl Slot {
    /// Also cleans up after every helper that was killed. This blocks.
    pub fn claim(count: usize, containerd: &Stamp) -> io::Result<Vec<Self>> {
        files::create_private_dir(&root())?;
        files::create_private_dir(&Self::daemon_cache()?)?;
        let mut slots = Vec::new();
        for number in 0_u32.. {
            let folder = root().canonicalize()?.join(number.to_string());
            if slots.len() >= count && !folder.exists() {
                break;
            }
            files::create_private_dir(&folder)?;
            let lock = fs_err::File::open(&folder)?;
            if lock.file().try_lock().is_ok() {
                let cgroup = format!("localkube-test-{:016x}", getrandom::u64().map_err(io::Error::other)?);
                let slot = Self { folder, cgroup, _lock: lock };
                // A slot that cannot be cleared must not stop every later test. The test that left it was warned.
                slots.extend((slot.clear().is_ok() && slots.len() < count).then_some(slot));
            }
        }
        slots.iter().try_for_each(|slot| slot.prepare(containerd))?;
        Ok(slots)
    }

    /// What the daemons of all tests have learned about the components.
    pub fn daemon_cache() -> io::Result<PathBuf> {
        Ok(root().canonicalize()?.join("daemon"))
    }

    pub fn containerd(&self) -> PathBuf {
        self.folder.join("containerd")
    }

    pub fn state(&self) -> Layout {
        Layout::new(&self.temporary("state"))
    }

    pub fn logs(&self) -> PathBuf {
        self.temporary("logs")
    }

    pub fn temporary(&self, name: &str) -> PathBuf {
        self.folder.join("test").join(name)
    }

    /// The node's processes must have been killed. This blocks.
    pub fn clear(&self) -> io::Result<()> {
        let record = self.folder.join("cgroup");
        // The name is empty if the helper died before it had made the cgroup.
        if let Some(name) = files::read_if_present(&record)?.filter(|name| !name.is_empty()) {
            cgroup::remove(&name)?;
        }
        remove_tree(&self.folder.join("test"))?;
        files::remove_if_present(&record)
    }

    fn prepare(&self, containerd: &Stamp) -> io::Result<()> {
        // An older containerd may not read the data of a newer one.
        let (record, id) = (self.folder.join("containerd-id"), digest::of_bytes(format!("{containerd:?}")));
        if files::read_if_present(&record)?.as_ref() != Some(&id) {
            remove_tree(&self.containerd())?;
            fs_err::write(record, id)?;
        }
        fs_err::write(self.folder.join("cgroup"), &self.cgroup)?;
        [self.containerd(), self.logs(), self.temporary("root")].iter().try_for_each(fs_err::create_dir_all)
    }
}

fn root() -> PathBuf {
    Path::new(SYSTEM_CACHE_DIR).join("test-nodes")
}

fn remove_tree(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs_err::remove_dir_all(folder) } else { Ok(()) }
}
