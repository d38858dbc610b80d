//! The disk space that localkube's writes must leave free: the kubelet's eviction threshold, plus room for etcd's
//! write-ahead log.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{DISK_EVICTION_THRESHOLD, Disk, ETCD_WAL_SIZE};
use crate::base::quantity;
use crate::config::{Config, Sources};
use crate::state::Layout;

/// Both intervals are small compared with `ETCD_WAL_SIZE`, the margin above the threshold.
const CHECK_INTERVAL_BYTES: u64 = 4 << 20;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The default suits a host with no kubelet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reserve {
    /// Each threshold with a folder on the disk that it applies to.
    thresholds: Vec<(PathBuf, Threshold)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Threshold {
    Bytes(u64),
    Percent(f64),
}

impl Reserve {
    /// The kubelet's args that set thresholds.
    const FLAGS: [&str; 2] = ["eviction-hard", "eviction-soft"];

    /// The values of `FLAGS`, where they are set. The first replaces localkube's own thresholds.
    fn for_kubelet(layout: &Layout, [hard, soft]: [Option<String>; 2]) -> Self {
        let own = format!("nodefs.available<{0},imagefs.available<{0}", DISK_EVICTION_THRESHOLD.as_u64());
        let rules = [hard.unwrap_or(own), soft.unwrap_or_default()].join(",");
        let threshold = |rule: &str| {
            let (signal, level) = rule.split_once('<')?;
            let folder = match signal.trim() {
                "nodefs.available" => layout.kubelet_data(),
                "imagefs.available" | "containerfs.available" => layout.containerd_data(),
                _ => return None,
            };
            Some((folder, Threshold::parse(level.trim())?))
        };
        Self { thresholds: rules.split(',').filter_map(threshold).collect() }
    }

    pub fn of(config: &Config) -> Self {
        if !config.has_node() {
            return Self::default();
        }
        let arg = |flag| config.kubelet.process.args.get(flag).map(|arg| arg.value.0.join(","));
        Self::for_kubelet(&Layout::of(&config.base), Self::FLAGS.map(arg))
    }

    /// For commands that must work even if the config files have errors.
    pub fn of_sources(sources: &Sources) -> Self {
        match sources.load_leniently() {
            Ok(loaded) => Self::of(&loaded.config),
            Err(_) => match sources.clone().load_base() {
                Ok(base) => Self::for_kubelet(&Layout::of(&base), [None, None]),
                Err(_) => Self::default(),
            },
        }
    }

    /// Fails unless `wanted` can be written to `folder`, which need not exist yet.
    pub fn require(&self, folder: &Path, wanted: ByteSize) -> io::Result<()> {
        let Some(disk) = Disk::of(folder) else { return Ok(()) };
        let on_this_disk = self.thresholds.iter().filter(|(watched, _)| disk.contains(watched));
        let eviction = on_this_disk.map(|(_, threshold)| threshold.on(disk.size)).max().unwrap_or_default();
        let kept = ByteSize(eviction.as_u64().saturating_add(ETCD_WAL_SIZE.as_u64()));
        if disk.free.as_u64() >= wanted.as_u64().saturating_add(kept.as_u64()) {
            return Ok(());
        }
        let needs =
            if wanted.as_u64() == 0 { String::new() } else { format!("the operation needs {wanted}, and ") };
        let why = if eviction.as_u64() == 0 {
            "for etcd's write-ahead log"
        } else {
            "so that the kubelet does not evict pods"
        };
        // Omits the free amount: it varies, so each repeat would be logged as a new problem.
        let message = format!(
            "the disk of {} has too little free space: {needs}{kept} must stay free {why}; free some space",
            folder.display()
        );
        Err(io::Error::new(ErrorKind::StorageFull, message))
    }

    /// Wraps a file in `folder`. Writes fail at the reserve, even if other programs fill the disk.
    pub fn writer<W: Write>(&self, file: W, folder: &Path) -> GuardedWriter<W> {
        GuardedWriter {
            file,
            reserve: self.clone(),
            folder: folder.to_owned(),
            unchecked: CHECK_INTERVAL_BYTES,
        }
    }

    /// Runs `work`, in which another program writes to `folder`. Cancels `work` when the reserve is reached.
    pub async fn guard<T>(&self, folder: &Path, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.require(folder, ByteSize(0))?;
            if let Ok(result) = tokio::time::timeout(CHECK_INTERVAL, &mut work).await {
                return Ok(result);
            }
        }
    }
}

impl Threshold {
    /// The kubelet rejects other text.
    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            // To the kubelet, 100% means no threshold.
            Some(percent) => percent.parse().ok().filter(|percent| *percent < 100.0).map(Self::Percent),
            None => quantity::bytes(text).map(Self::Bytes),
        }
    }

    fn on(self, disk: ByteSize) -> ByteSize {
        match self {
            Self::Bytes(bytes) => ByteSize(bytes),
            Self::Percent(percent) => ByteSize((disk.as_u64() as f64 * percent / 100.0) as u64),
        }
    }
}

pub struct GuardedWriter<W> {
    file: W,
    reserve: Reserve,
    folder: PathBuf,
    unchecked: u64,
}

impl<W> GuardedWriter<W> {
    pub fn into_inner(self) -> W {
        self.file
    }
}

impl<W: Write> Write for GuardedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unchecked >= CHECK_INTERVAL_BYTES {
            self.reserve.require(&self.folder, ByteSize(0))?;
            self.unchecked = 0;
        }
        let written = self.file.write(bytes.get(..CHECK_INTERVAL_BYTES as usize).unwrap_or(bytes))?;
        self.unchecked += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::Threshold::{Bytes, Percent};
    use super::*;

    fn reserve(settings: &str) -> Reserve {
        Reserve::of_sources(&crate::config::tests::sources(&[settings]))
    }

    #[test]
    fn thresholds_come_from_the_kubelet_eviction_args() {
        let own = Bytes(512 << 20);
        for (settings, expected) in [
            ("", vec![own, own]),
            ("not TOML", vec![own, own]),
            ("role = 'control-plane'", vec![]),
            ("kubelet.args.eviction-hard = 'memory.available<1Gi,nodefs.available<10%'", vec![Percent(10.0)]),
            ("kubelet.args.eviction-hard = ['nodefs.available<100%']", vec![]),
            ("kubelet.args.eviction-soft = 'imagefs.available<1.5Gi'", vec![own, own, Bytes(1536 << 20)]),
        ] {
            let found = Vec::from_iter(reserve(settings).thresholds.into_iter().map(|(_, level)| level));
            assert_eq!(found, expected, "{settings}");
        }
    }

    #[tokio::test]
    async fn writes_fail_below_an_eviction_threshold_of_the_same_disk() {
        let folder = tempfile::tempdir().unwrap();
        let (here, rule) = (folder.path(), "kubelet.args.eviction-hard = 'nodefs.available<1000Ti'");
        let reached = reserve(&format!("state-dir = {here:?}\n{rule}"));
        assert!(reached.require(here, ByteSize(1)).unwrap_err().to_string().contains("does not evict pods"));
        assert_eq!(reached.writer(Vec::new(), here).write(b"a").unwrap_err().kind(), ErrorKind::StorageFull);
        assert!(reached.guard(here, std::future::pending::<()>()).await.is_err());
        reserve(&format!("state-dir = '/proc/elsewhere'\n{rule}")).require(here, ByteSize(1)).unwrap();
    }
}
