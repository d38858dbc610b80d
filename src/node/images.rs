//! Loads image archives into localkube's containerd, and keeps the sandbox image there.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::io::AsyncRead;

use super::cri::Runtime;
use super::tool;
use crate::chore::{Failure, Reporter};
use crate::host::folder::{self, Stamp};
use crate::plan::Images;
use crate::sandbox;
use crate::state::{CONTAINERD_SOCKET, files};

/// Returns the names of the images. They are pinned, since the kubelet could not pull them back
/// after collecting them as garbage.
pub async fn import(ctr: &Path, archive: impl AsyncRead + Unpin) -> io::Result<Vec<String>> {
    let images = ["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io", "images"];
    // From 2.0, ctr by default hands the work to the daemon and reports it in another form.
    let has_local =
        tool::run(ctr, &["images", "import", "--help"], tokio::io::empty()).await?.contains("--local");
    let import = if has_local { ["import", "--local", "-"].as_slice() } else { &["import", "-"] };
    let output = tool::run(ctr, &[&images, import].concat(), archive).await?;
    let names: Vec<_> =
        output.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next()).collect();
    if names.is_empty() {
        return Err(io::Error::other("the archive holds no image with a name"));
    }
    for name in &names {
        tool::run(
            ctr,
            &[images.as_slice(), &["label", name, "io.cri-containerd.pinned=pinned"]].concat(),
            tokio::io::empty(),
        )
        .await?;
    }
    Ok(names.into_iter().map(str::to_owned).collect())
}

pub async fn import_file(ctr: &Path, path: &Path) -> io::Result<Vec<String>> {
    let file = tokio::fs::File::from_std(fs_err::File::open(path)?.into());
    import(ctr, file)
        .await
        .map_err(|error| io::Error::other(format!("cannot import {}: {error}", path.display())))
}

/// Also puts the image back if it goes: containerd before 1.6.22 cannot pin.
pub async fn keep_sandbox_image(ctr: PathBuf, reporter: Reporter) -> Failure {
    let name = sandbox::name();
    loop {
        if !await_runtime().await.has_image(&name).await? {
            import(&ctr, sandbox::archive()?.as_slice()).await?;
        }
        reporter.set(Vec::new());
        tokio::time::sleep(Duration::from_secs(5)).await;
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

/// Imports each archive once. `ledger` remembers which across restarts.
pub async fn keep_folder(Images { ctr, folder }: Images, ledger: PathBuf, reporter: Reporter) -> Failure {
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
            match import_file(&ctr, &stamp.path).await {
                Ok(names) => {
                    reporter.info(format!("imported {} from {}", names.join(", "), stamp.path.display()));
                    imported.insert(stamp);
                    files::write(&ledger, serde_json::to_vec(&imported)?)?;
                }
                Err(error) => failed.push((stamp, error.to_string())),
            }
        }
        reporter.set(failed.iter().map(|(_, error)| error.clone()).collect());
        tokio::time::sleep(folder::POLL_INTERVAL).await;
    }
}
