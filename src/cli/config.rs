//! `localkube config`

use std::process::ExitCode;

use serde_json::json;

use super::print::{self, Format};
use super::setup;
use crate::config::{Flags, Value};
use crate::error::Error;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the merged configuration as TOML, with the origin of each value
    Show(Format),
}

pub fn run(flags: &Flags, Command::Show(format): Command) -> Result<ExitCode, Error> {
    let loaded = setup::load_config(flags)?;
    print::diagnostics(&loaded.warnings);
    if !format.json {
        return print::text(&loaded.merged.to_string());
    }
    let settings = loaded.merged.settings();
    let settings = settings.map(|(name, setting)| {
        (name, json!({ "value": as_json(&setting.value), "origin": setting.origin.to_string() }))
    });
    print::json(&settings.collect::<serde_json::Value>())
}

fn as_json(value: &Value) -> serde_json::Value {
    match value {
        Value::String(text) | Value::Verbatim(text) => json!(text),
        Value::Integer(number) => json!(number),
        Value::Boolean(boolean) => json!(boolean),
        Value::Array(items) => items.iter().map(as_json).collect(),
        Value::Table(entries) => {
            entries.iter().map(|entry| (entry.key.clone(), as_json(&entry.value))).collect()
        }
    }
}
