//! Keeps the sandbox image, and those of the images folder, in localkube's containerd.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cri::Runtime;
use super::importer::Importer;
use crate::beat;
use crate::chore::{Failure, Reporter};
use crate::host::folder::{self, Stamp};
use crate::state::{CONTAINERD_SOCKET, files};

/// Also puts the image back if it goes: containerd before 1.6.22 cannot pin.
pub async fn keep_sandbox_image(importer: Importer, reporter: Reporter) -> Failure {
    loop {
        let runtime = await_runtime().await;
        while runtime.is_reachable() {
            importer.sandbox_image(&runtime).await?;
            reporter.set(Vec::new());
            beat::wait(Duration::from_secs(5)).await;
        }
    }
}

async fn await_runtime() -> Runtime {
    let began = Instant::now();
    loop {
        if let Ok(runtime) = Runtime::connect(Path::new(CONTAINERD_SOCKET)).await
            && runtime.ping().await.is_ok()
        {
            return runtime;
        }
        tokio::time::sleep((began.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_secs(1)))
            .await;
    }
}

/// Imports each archive once.
pub async fn keep_folder((importer, folder): (Importer, Option<PathBuf>), reporter: Reporter) -> Failure {
    let ledger = importer.layout.containerd_data().join("localkube-imported.json");
    let mut imported: BTreeSet<Stamp> = files::read_if_present(&ledger)?
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let mut failed: Vec<(Stamp, String)> = Vec::new();
    loop {
        let present =
            folder.as_deref().map(|folder| folder::list(folder, |_| true)).transpose()?.unwrap_or_default();
        imported.retain(|stamp| present.contains(stamp));
        failed.retain(|(stamp, _)| present.contains(stamp));
        for stamp in present {
            if imported.contains(&stamp) || failed.iter().any(|(known, _)| *known == stamp) {
                continue;
            }
            match importer.file(&stamp.path).await {
                Ok(names) => {
                    reporter.info(format!("imported {} from {}", names.join(", "), stamp.path.display()));
                    imported.insert(stamp);
                    files::write(&ledger, serde_json::to_vec(&imported)?)?;
                }
                Err(error) => failed.push((stamp, error.to_string())),
            }
        }
        reporter.set(failed.iter().map(|(_, error)| error.clone()).collect());
        beat::wait(folder::POLL_INTERVAL).await;
    }
}
