//! The files that the user's args tell a component to read. A reload restarts the component if any has changed.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::Stamp;
use crate::base::component::Component;
use crate::base::digest;
use crate::config::Config;
use crate::state::Layout;

/// Kubernetes ignores other files in a config folder, so an editor's backup file must not cause a restart.
const CONFIG_EXTENSIONS: [&str; 4] = ["conf", "json", "yaml", "yml"];
/// Ends the walk of a folder that was named by mistake, such as `/`.
const MAX_ENTRIES: usize = 4096;
/// Larger files are binaries, which are too slow to hash at each reload.
const MAX_DIGEST_BYTES: u64 = 1 << 20;

/// One version of a file that a component reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    #[serde(flatten)]
    pub stamp: Stamp,
    /// `cp -p`, rsync and Nix can change a file and keep its size and date.
    pub digest: Option<String>,
}

impl Input {
    pub fn of(path: &Path) -> Option<Self> {
        let stamp = Stamp::of(path).ok()?;
        let digest = (stamp.bytes <= MAX_DIGEST_BYTES).then(|| digest::of_file(path).ok()).flatten();
        Some(Self { stamp, digest })
    }
}

/// Whether this flag may name a file or a folder that the component reads.
pub fn is_input(flag: &str) -> bool {
    ["file", "config", "config-dir"].iter().any(|end| flag.ends_with(end))
        && !["log-file", "lock-file"].contains(&flag)
}

pub fn stamps(component: Component, config: &Config) -> Vec<Input> {
    let (state_dir, layout) = (&config.base.state_dir.value, Layout::of(&config.base));
    let args = config.process(component).args.iter().filter(|(flag, _)| is_input(flag.as_str()));
    let values = args.flat_map(|(_, arg)| &arg.value.0).filter(|value| !value.is_empty());
    let etcd_ca = config
        .external_etcd()
        .filter(|_| component == Component::ApiServer)
        .and_then(|etcd| etcd.ca_file.as_ref());
    values
        .map(|value| state_dir.join(value))
        .chain(etcd_ca.map(|file| file.value.clone()))
        .flat_map(|path| if path.is_dir() { config_files_below(&path) } else { vec![path] })
        .filter(|file| {
            file.is_file() && !file.starts_with(layout.generated()) && !file.starts_with(layout.pki())
        })
        .filter_map(|file| Input::of(&file))
        .collect()
}

/// Like the kubelet, enters subfolders but does not follow links to folders.
fn config_files_below(folder: &Path) -> Vec<PathBuf> {
    let (mut folders, mut files, mut budget) = (vec![folder.to_owned()], Vec::new(), MAX_ENTRIES);
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(folder).into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if path
                .extension()
                .is_some_and(|found| CONFIG_EXTENSIONS.iter().any(|wanted| found == *wanted))
            {
                files.push(path);
            }
        }
    }
    files.sort();
    files
}
