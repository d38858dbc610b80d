//! What the host is running short of.

use std::path::Path;

use bytesize::ByteSize;

/// The kubelet evicts pods at half of this.
pub const LOW_DISK: ByteSize = ByteSize::gib(1);

/// A line for each shortage, with its fix.
pub fn shortages(state_dir: &Path, has_node: bool) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(disk) = state_dir.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())
        && let free = ByteSize(disk.blocks_available().saturating_mul(disk.fragment_size()))
        && free < LOW_DISK
    {
        found.push(format!(
            "the disk of {} is nearly full, with {free} left; free some space",
            state_dir.display()
        ));
    }
    // Below these, containers fail with "too many open files".
    for (name, least, advised) in [("max_user_instances", 128, 1024), ("max_user_watches", 16_384, 524_288)] {
        let limit = fs_err::read_to_string(format!("/proc/sys/fs/inotify/{name}"))
            .ok()
            .and_then(|text| text.trim().parse::<u64>().ok());
        if let Some(limit) = limit.filter(|limit| has_node && *limit < least) {
            found.push(format!(
                "the inotify limit {name} is only {limit}; run `sysctl fs.inotify.{name}={advised}`"
            ));
        }
    }
    found
}
