//! Backups: taking one, on demand, on a schedule or before an upgrade, and restoring from one.

mod archive;
mod replay;
mod restore;
pub mod schedule;
mod scratch;
mod take;
#[cfg(test)]
mod tests;
pub mod upgrade;

use std::path::Path;

pub use restore::restore;
pub use scratch::sweep;
pub use take::take_as_found;

use crate::chore::BoxError;
use crate::error::Error;
use crate::etcd::database::{self, Contents};
use crate::host::folder;
use crate::pki;
use crate::plan::Plan;
use crate::state::Layout;

const EXTENSION: &str = ".tar.gz";

/// The command that brings back the newest of the daemon's own backups.
pub fn offer(plan: &Plan) -> String {
    let folder = &plan.addons.backups.folder;
    let is_own =
        |name: &str| [schedule::PREFIX, upgrade::PREFIX].iter().any(|prefix| name.starts_with(prefix));
    let backups = folder::list(folder, |name| is_own(name) && name.ends_with(EXTENSION)).unwrap_or_default();
    match backups.iter().max_by_key(|backup| backup.modified) {
        Some(newest) => format!("to go back to the newest backup, run {}", restore_command(&newest.path)),
        None => format!("run `localkube restore FILE` with a backup; there is none in {}", folder.display()),
    }
}

pub fn restore_command(archive: &Path) -> String {
    format!("`localkube restore {}`", archive.display())
}

/// Whether the files of an archive make a cluster. Checksums show only that they are what was put in.
fn verify(contents: &Layout) -> Result<Contents, String> {
    let within = format!("{}/", contents.root().display());
    pki::check_roots(contents).map_err(|error| error.to_string().replace(&within, ""))?;
    match database::inspect(&archive::snapshot(contents)) {
        Ok(Contents { records: 0, .. }) => Err("etcd's database holds nothing".to_owned()),
        result => result.map_err(|fault| format!("etcd's database is damaged: {fault}")),
    }
}

fn no_snapshot(error: BoxError) -> Error {
    Error::failed(format!("cannot take a snapshot of etcd: {error}"))
}
