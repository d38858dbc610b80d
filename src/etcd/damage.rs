//! Tells whether etcd's data is damaged: from its files before a start, and from its last words after one.

use std::io;

use super::database::{self, Contents, Fault};
use super::log;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::etcd::shelf::Shelf;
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
pub fn examine(layout: &Layout, with_its_log: bool) -> io::Result<Result<Option<Contents>, Diagnostic>> {
    if !layout.etcd_database().try_exists()? {
        return Ok(Ok(None));
    }
    let verdict = database::inspect(&layout.etcd_database()).map(|contents| {
        let fault = if with_its_log { fault_of_log(layout, contents.applied_index)? } else { None };
        Ok(fault.map_or(Ok(Some(contents)), |fault| Err(Diagnostic::error(fault))))
    });
    verdict.unwrap_or_else(|fault| Ok(Err(Diagnostic::error(describe(layout, fault)?))))
}

/// The part of that which is quick enough for a restart of etcd alone.
pub fn glance(layout: &Layout) -> Option<String> {
    match database::applied_index(&layout.etcd_database()) {
        Ok(applied) if layout.etcd_log().exists() => fault_of_log(layout, applied).ok()?,
        Ok(_) => None,
        Err(fault) => describe(layout, fault).ok(),
    }
}

fn describe(layout: &Layout, fault: Fault) -> io::Result<String> {
    match fault {
        Fault::Damaged(how) => {
            Ok(format!("etcd's database {} is damaged: {how}", layout.etcd_database().display()))
        }
        Fault::Io(error) => Err(error),
    }
}

/// etcd would cut the log off at the damage and call itself healthy, but pass over every write as one that
/// it has applied already.
fn fault_of_log(layout: &Layout, applied: u64) -> io::Result<Option<String>> {
    let how = match log::last_index(&layout.etcd_log())? {
        None => "it is missing".to_owned(),
        Some(last) if last < applied => format!("it breaks off at entry {last} of at least {applied}"),
        Some(_) => return Ok(None),
    };
    Ok(Some(format!("etcd's log in {} is damaged: {how}", layout.etcd_log().display())))
}

/// A first start that is cut short can leave a log that names no member. etcd would wait for ever for
/// a leader, and has never had one, so has stored nothing.
pub fn never_led(layout: &Layout) -> bool {
    matches!(database::inspect(&layout.etcd_database()), Ok(Contents { version: None, records: 0, .. }))
}

/// Trying again cannot help, so this has the exit status that ends systemd's retries.
pub fn refusal(damage: Diagnostic, plan: &Plan) -> Error {
    Error::refused(
        damage.note("it is left as it is, and a restore keeps it aside").help(Shelf::of(plan).offer()),
    )
}
