//! Images in localkube's containerd: the sandbox image, those of the images folder, and `image import`.

mod archive;
mod ctr;
mod error;
mod folder;
mod importer;
pub mod inventory;
mod names;
mod unsynced;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

pub use self::folder::watch_folder;
pub use self::importer::{Imported, Importer};
use self::unsynced::Records;
use super::cri::Runtime;
use crate::base::task::{Reporter, TaskResult};
use crate::base::tick;
use crate::state::CONTAINERD_SOCKET;

pub const RECOVERING: &str = "the images of an import that a power cut interrupted are not removed yet";

/// Also imports the image again if it is deleted: containerd before 1.6.22 cannot pin images.
pub async fn maintain_sandbox_image(importer: Importer, reporter: Reporter) -> TaskResult<io::Error> {
    loop {
        let runtime = await_runtime().await;
        while runtime.is_reachable() {
            if importer.recover(&runtime).await? {
                reporter.info("removed the images of an import that a power cut interrupted".to_owned());
            }
            importer.sandbox_image(&runtime).await?;
            reporter.set(Vec::new());
            tick::wait(Duration::from_secs(5)).await;
        }
    }
}

/// No container may start while this holds. `records` is the folder of unsynced imports.
pub async fn needs_recovery(records: PathBuf) -> io::Result<bool> {
    spawn_blocking(move || Records::exist_from_earlier_boot(&records)).await?
}

pub async fn await_runtime() -> Runtime {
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
