//! Tells whether etcd's data is damaged: from its files before a start, and from its last words after one.

use super::database::{self, Contents, Fault};
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::plan::Plan;
use crate::state::Layout;

/// What etcd says of a log, a snapshot or a value that it cannot read, and what bbolt says of a page.
const SIGNS: [&str; 12] = [
    "crc mismatch",
    "walpb:",
    "wal: file not found",
    "wal: max entry size",
    "wal: snapshot not found",
    "failed to read WAL",
    "failed to recover v3 backend",
    "failed to unmarshal",
    "unmarshal should never fail",
    "invalid database",
    "failed to get all reachable pages",
    "Page expected to be",
];

pub fn is_sign(last_words: &str) -> bool {
    SIGNS.iter().any(|sign| last_words.contains(sign))
}

/// For a cluster that has had data, while etcd is not running. `None` if there is no database, which etcd
/// builds again if its log still goes back to the beginning.
pub fn examine(layout: &Layout, keeps_its_log_here: bool) -> Result<Option<Contents>, Diagnostic> {
    let (path, log) = (layout.etcd_database(), layout.etcd_log());
    if !path.exists() {
        return Ok(None);
    }
    let has_log = log
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|file| file.path().extension() == Some("wal".as_ref()));
    // etcd would take itself for new, and pass over writes as ones that it has applied already.
    if keeps_its_log_here && !has_log {
        return Err(Diagnostic::error(format!(
            "etcd's data is damaged: its log is missing from {}",
            log.display()
        )));
    }
    database::inspect(&path).map(Some).map_err(|fault| match fault {
        Fault::Damaged(how) => {
            Diagnostic::error(format!("etcd's database {} is damaged: {how}", path.display()))
        }
        Fault::Io(error) => Diagnostic::error(format!("etcd's database cannot be read: {error}")),
    })
}

/// A first start that is cut short can leave a log that names no member. etcd would wait for ever for
/// a leader, and has never had one, so has stored nothing.
pub fn never_led(layout: &Layout) -> bool {
    matches!(database::inspect(&layout.etcd_database()), Ok(Contents { version: None, records: 0 }))
}

/// Trying again cannot help, so this has the exit status that ends systemd's retries.
pub fn refusal(damage: Diagnostic, plan: &Plan) -> Error {
    Error::refused(
        damage.note("it is left as it is, and a restore keeps it aside").help(crate::backup::offer(plan)),
    )
}
