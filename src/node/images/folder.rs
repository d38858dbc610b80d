//! Imports each archive of the images folder once.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{Imported, Importer};
use crate::base::task::{Reporter, TaskResult};
use crate::base::tick;
use crate::host::folder::tree::{File, Revision, Tree};
use crate::host::folder::{POLL_INTERVAL, Stamp};
use crate::node::cri::Runtime;
use crate::state::{CONTAINERD_SOCKET, files};

/// The disk may have been full. Each further failure doubles this.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct ImportedArchive {
    #[serde(flatten)]
    stamp: Stamp,
    /// `None` in records of the first release. Those archives are imported again to add their other names.
    revision: Option<Revision>,
    #[serde(default)]
    warnings: Vec<String>,
}

impl ImportedArchive {
    fn is_of(&self, file: &File) -> bool {
        self.stamp == file.stamp && self.revision == Some(file.revision)
    }
}

struct FailedImport {
    error: String,
    at: Instant,
    delay: Duration,
}

pub async fn watch_folder(
    (importer, folder): (Importer, Option<PathBuf>),
    reporter: Reporter,
) -> TaskResult<io::Error> {
    let Some(folder) = folder else {
        reporter.set(Vec::new());
        return std::future::pending().await;
    };
    let record_file = importer.layout.imported_archives();
    let mut done: Vec<ImportedArchive> = files::read_if_present(&record_file)?
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let mut failed = BTreeMap::<(PathBuf, Revision), FailedImport>::new();
    loop {
        let root = folder.clone();
        let Tree { files, problems } = spawn_blocking(move || Tree::scan(&root, |_| true)).await?;
        done.retain(|done| files.iter().any(|file| done.is_of(file)));
        failed.retain(|(path, revision), _| {
            files.iter().any(|file| (&file.stamp.path, &file.revision) == (path, revision))
        });
        for file in files.into_iter().filter(|file| file.revision.has_settled()) {
            let key = (file.stamp.path.clone(), file.revision);
            let last = failed.get(&key);
            if done.iter().any(|done| done.is_of(&file))
                || last.is_some_and(|last| last.at.elapsed() < last.delay)
            {
                continue;
            }
            let runtime = Runtime::connect(Path::new(CONTAINERD_SOCKET)).await?;
            match importer.file(&runtime, &file.stamp.path).await {
                Ok(Imported { names, warnings }) => {
                    reporter.info(format!(
                        "imported {} from {}",
                        names.join(", "),
                        file.stamp.path.display()
                    ));
                    failed.remove(&key);
                    done.push(ImportedArchive { stamp: file.stamp, revision: Some(file.revision), warnings });
                    files::write(&record_file, serde_json::to_vec(&done)?)?;
                }
                Err(error) => {
                    let delay = last.map_or(FIRST_RETRY_DELAY, |last| (last.delay * 2).min(MAX_RETRY_DELAY));
                    failed.insert(key, FailedImport { error: error.to_string(), at: Instant::now(), delay });
                }
            }
        }
        let errors = failed.values().map(|failed| &failed.error);
        let warnings = done.iter().flat_map(|done| &done.warnings);
        reporter.set(problems.iter().chain(errors).chain(warnings).cloned().collect());
        tick::wait(POLL_INTERVAL).await;
    }
}
