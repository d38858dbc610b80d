//! One child's cgroup: its limits, its usage and whether it ran into a limit.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::delegation::{Subtree, Version};
use crate::config::{CpuPercent, Limits};

const CPU_PERIOD_MICROS: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Cgroup(Subtree);

/// A field is `None` where its controller is not delegated.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub memory_bytes: Option<u64>,
    pub cpu: Option<Duration>,
    pub pids: Option<u64>,
}

/// Counters that only grow, for as long as the cgroup exists.
#[derive(Clone, Copy, Debug, Default)]
pub struct Breaches {
    pub oom_kills: u64,
    pub refused_forks: u64,
}

impl Cgroup {
    pub(super) fn create(parent: &Subtree, name: &str, limits: &Limits) -> io::Result<Self> {
        let group = Self(parent.below(name));
        for folder in group.0.folders() {
            // One left by an earlier run would keep its limits. It is empty: systemd saw to that.
            let _ = fs_err::remove_dir(folder);
            fs_err::create_dir(folder)?;
        }
        group.limit(limits)?;
        Ok(group)
    }

    fn limit(&self, limits: &Limits) -> io::Result<()> {
        let is_v2 = self.0.version == Version::V2;
        if let (Some(memory), Some(folder)) = (&limits.memory, self.0.controller("memory")) {
            let bytes = memory.value.as_u64();
            let (max, swap, swap_max) = if is_v2 {
                ("memory.max", "memory.swap.max", 0)
            } else {
                ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes)
            };
            fs_err::write(folder.join(max), bytes.to_string())?;
            // Otherwise a child over its limit swaps for ever. The file is absent where swap is not counted.
            if folder.join(swap).exists() {
                fs_err::write(folder.join(swap), swap_max.to_string())?;
            }
        }
        if let (Some(cpu), Some(folder)) = (&limits.cpu, self.0.controller("cpu")) {
            let CpuPercent(percent) = cpu.value;
            let quota = CPU_PERIOD_MICROS / 100 * u64::from(percent);
            if is_v2 {
                fs_err::write(folder.join("cpu.max"), format!("{quota} {CPU_PERIOD_MICROS}"))?;
            } else {
                fs_err::write(folder.join("cpu.cfs_period_us"), CPU_PERIOD_MICROS.to_string())?;
                fs_err::write(folder.join("cpu.cfs_quota_us"), quota.to_string())?;
            }
        }
        if let (Some(pids), Some(folder)) = (&limits.pids, self.0.controller("pids")) {
            fs_err::write(folder.join("pids.max"), pids.value.to_string())?;
        }
        Ok(())
    }

    /// A process joins the cgroup by writing `0` to each of these.
    pub fn doors(&self) -> io::Result<Vec<File>> {
        self.0
            .folders()
            .map(|folder| {
                Ok(fs_err::OpenOptions::new().write(true).open(folder.join("cgroup.procs"))?.into())
            })
            .collect()
    }

    pub fn usage(&self) -> Usage {
        let memory = if self.0.version == Version::V2 { "memory.current" } else { "memory.usage_in_bytes" };
        // The v2 tree counts CPU time even without the controller.
        let cpu = keyed(self.0.unified(), "cpu.stat", "usage_usec").map(Duration::from_micros);
        Usage { memory_bytes: self.number("memory", memory), cpu, pids: self.number("pids", "pids.current") }
    }

    pub fn breaches(&self) -> Breaches {
        let memory_events =
            if self.0.version == Version::V2 { "memory.events" } else { "memory.oom_control" };
        let count = |controller, file, key| {
            self.0.controller(controller).and_then(|folder| keyed(folder, file, key)).unwrap_or(0)
        };
        Breaches {
            oom_kills: count("memory", memory_events, "oom_kill"),
            refused_forks: count("pids", "pids.events", "max"),
        }
    }

    fn number(&self, controller: &str, file: &str) -> Option<u64> {
        fs_err::read_to_string(self.0.controller(controller)?.join(file)).ok()?.trim().parse().ok()
    }
}

/// A number from a file of `key number` lines.
fn keyed(folder: &Path, file: &str, key: &str) -> Option<u64> {
    let text = fs_err::read_to_string(folder.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}
