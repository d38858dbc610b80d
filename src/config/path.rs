//! Paths in settings and on the command line.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::value::{FromValue, Value};
use crate::base::origin::Origin;

const NOT_LOCAL: &str = "expected a path on this host, not a URL; mount the remote storage and give its path, or put ./ before a local name that contains a colon";

/// Whether `text` is a URL, or a location in scp, NFS, restic or Windows syntax. A file name with a time of day is
/// local.
pub fn is_remote(text: &str) -> bool {
    text.split_once(':').is_some_and(|(head, rest)| {
        let is_time = rest.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['/', '@']);
        !head.contains('/') && !is_time
    })
}

/// For clap. The path stays as it was typed.
pub fn path_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .try_map(|path| if is_remote(&path.to_string_lossy()) { Err(NOT_LOCAL) } else { Ok(path) })
}

/// Always absolute: relative to the folder of the file that names it, or to the working folder for a flag.
impl FromValue for PathBuf {
    fn from_value(value: &Value, origin: &Origin) -> Result<Self, String> {
        let text = value.string("a path")?;
        if text.is_empty() || text.contains('\0') {
            return Err("expected a path".to_owned());
        }
        if text.starts_with(['~', '$']) {
            return Err("`~` and variables are not expanded; write the path in full".to_owned());
        }
        // A leading space would turn an absolute path into a relative path.
        if text.starts_with(char::is_whitespace) {
            return Err("the path begins with a space".to_owned());
        }
        if is_remote(text) {
            return Err(NOT_LOCAL.to_owned());
        }
        let base = match origin {
            Origin::File(span) => span.file.path.parent(),
            _ => None,
        };
        std::path::absolute(base.unwrap_or(Path::new("")).join(text)).map_err(|error| error.to_string())
    }

    /// So that the value means the same in another file, such as that of a test's node or pool.
    fn canonical(&self) -> Option<Value> {
        self.to_str().map(Value::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remote_locations_are_detected_and_local_names_are_not() {
        for remote in ["s3://b/x", "s3:b", "sftp:me@h:/x", "me@h:1", "192.0.2.1:/export", "[::1]:/x", r"C:\x"]
        {
            assert!(is_remote(remote), "{remote}");
        }
        for local in ["-", "a/b", "/a:b", "./s3://b", "cluster-2026-01-02T03:04:05+00:00.tar.gz"] {
            assert!(!is_remote(local), "{local}");
        }
    }
}
