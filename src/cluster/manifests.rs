//! Applies the files of the manifests folder, at the start and when they change.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bytesize::ByteSize;
use kube::Client;
use serde_json::Value;

use super::{Api, objects};
use crate::beat;
use crate::chore::{BoxError, Failure, Reporter};
use crate::host::folder::{self, POLL_INTERVAL, Stamp};

const MAX_FILE_SIZE: ByteSize = ByteSize::mib(16);

/// A file that fails is tried again at each look, since it may only be waiting for a kind or a
/// namespace from another.
pub async fn keep(api: Api, folder: PathBuf, reporter: Reporter) -> Failure {
    let client = api.client()?;
    let mut applied = BTreeSet::new();
    loop {
        let present = folder::list(&folder, is_manifest)?;
        applied.retain(|stamp| present.contains(stamp));
        let mut problems = Vec::new();
        for stamp in present.into_iter().filter(|stamp| !applied.contains(stamp)).collect::<Vec<_>>() {
            let errors = apply_file(&client, &stamp).await;
            problems.extend(errors.iter().map(|error| format!("{}: {error}", stamp.path.display())));
            if errors.is_empty() {
                reporter.info(format!("applied {}", stamp.path.display()));
                applied.insert(stamp);
            }
        }
        reporter.set(problems);
        beat::wait(POLL_INTERVAL).await;
    }
}

async fn apply_file(client: &Client, stamp: &Stamp) -> Vec<BoxError> {
    let documents = match read(stamp) {
        Ok(documents) => documents,
        Err(error) => return vec![error],
    };
    let mut errors = Vec::new();
    for object in &documents {
        errors.extend(objects::apply(client, object, objects::IfImmutable::Fail).await.err());
    }
    errors
}

pub fn is_manifest(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
}

pub fn read(stamp: &Stamp) -> Result<Vec<Value>, BoxError> {
    if stamp.bytes > MAX_FILE_SIZE.as_u64() {
        return Err(format!("it is larger than {MAX_FILE_SIZE}").into());
    }
    parse(&fs_err::read_to_string(&stamp.path)?)
}

fn parse(text: &str) -> Result<Vec<Value>, BoxError> {
    // No quoted lines in errors: the file may hold Secrets. Octal as kubectl reads it: `defaultMode: 0400`.
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)?;
    let objects =
        |document: Value| match (document.get("kind").and_then(Value::as_str), document.get("items")) {
            (Some(kind), Some(Value::Array(items))) if kind.ends_with("List") => items.clone(),
            _ => vec![document],
        };
    Ok(documents.into_iter().flat_map(objects).filter(|object| !object.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_are_read_as_kubectl_reads_them() {
        let text = "\u{feff}---\r\n# nothing\r\n---\r\nkind: A\r\nmode: 0400\r\n---\r\n{\"kind\": \"List\", \"items\": [{\"kind\": \"B\"}]}";
        assert_eq!(parse(text).unwrap(), [json!({ "kind": "A", "mode": 256 }), json!({ "kind": "B" })]);
    }

    #[test]
    fn an_error_has_the_line_but_not_its_text() {
        let error = parse("kind: Secret\npassword: hunter2: x\n").unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
}
