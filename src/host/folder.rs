//! Notices changes in a folder. Polling needs no inotify, whose limits a busy node runs into, and
//! works for a folder that does not exist yet.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// One version of one file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub path: PathBuf,
    pub bytes: u64,
    pub modified: SystemTime,
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs_err::metadata(path)?;
        Ok(Self { path: path.to_owned(), bytes: metadata.len(), modified: metadata.modified()? })
    }
}

/// The files whose names are `wanted`, in name order and without hidden ones.
pub fn list(folder: &Path, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Stamp>> {
    let entries = match fs_err::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut stamps = Vec::new();
    for entry in entries {
        let (name, path) =
            entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        // A file may go while we look.
        if path.is_file() && !name.starts_with('.') && wanted(&name) {
            stamps.extend(Stamp::of(&path));
        }
    }
    stamps.sort();
    Ok(stamps)
}
