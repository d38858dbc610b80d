//! Detects low disk space, low memory and low inotify limits.

mod reserve;

use std::path::Path;

use bytesize::ByteSize;
use procfs::{Current, Meminfo};
pub use reserve::Reserve;

/// The kubelet evicts pods below this, unless the user sets other thresholds.
pub const DISK_EVICTION_THRESHOLD: ByteSize = ByteSize::mib(512);
pub const LOW_DISK: ByteSize = ByteSize(2 * DISK_EVICTION_THRESHOLD.0);
/// The space that etcd allocates for its write-ahead log at start.
const ETCD_WAL_SIZE: ByteSize = ByteSize::mib(128);
pub const LOW_MEMORY: ByteSize = ByteSize::mib(200);

pub struct Shortage {
    pub what: String,
    pub fix: String,
}

#[derive(Clone, Copy)]
struct Disk {
    free: ByteSize,
    size: ByteSize,
}

impl Disk {
    /// The file system that contains `path`, which need not exist yet.
    fn of(path: &Path) -> Option<Self> {
        let found = path.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
        let bytes = |blocks: u64| ByteSize(blocks.saturating_mul(found.fragment_size()));
        Some(Self { free: bytes(found.blocks_available()), size: bytes(found.blocks()) })
    }

    /// Compares sizes, because subvolumes and overlays on one disk have different device numbers.
    fn contains(self, path: &Path) -> bool {
        Self::of(path).is_some_and(|other| other.size == self.size)
    }
}

pub fn available_memory() -> Option<ByteSize> {
    Meminfo::current().ok()?.mem_available.map(ByteSize)
}

pub fn shortages(state_dir: &Path, has_node: bool) -> Vec<Shortage> {
    let mut found = Vec::new();
    if let Some(free) = Disk::of(state_dir).map(|disk| disk.free).filter(|free| *free < LOW_DISK) {
        let what = format!("the disk of {} is nearly full, with {free} left", state_dir.display());
        found.push(Shortage { what, fix: "free some space".to_owned() });
    }
    if let Some(free) = available_memory().filter(|free| *free < LOW_MEMORY) {
        let what = format!("only {free} of memory is available");
        found
            .push(Shortage { what, fix: "stop some programs or pods, or add memory to the host".to_owned() });
    }
    // Below these, containers fail with "too many open files".
    for (name, minimum, recommended) in
        [("max_user_instances", 128, 1024), ("max_user_watches", 16_384, 524_288)]
    {
        let limit = fs_err::read_to_string(format!("/proc/sys/fs/inotify/{name}"))
            .ok()
            .and_then(|text| text.trim().parse::<u64>().ok());
        if let Some(limit) = limit.filter(|limit| has_node && *limit < minimum) {
            let what = format!("the inotify limit {name} is only {limit}");
            found.push(Shortage { what, fix: format!("run `sysctl fs.inotify.{name}={recommended}`") });
        }
    }
    found
}
