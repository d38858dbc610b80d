//! Files, drop-ins and flags become one [`Config`], whose values remember where they were set.

mod files;
mod fragment;
mod merged;
mod net;
mod node;
mod process;
mod reader;
mod settings;
#[cfg(test)]
pub mod tests;
mod unknown;
mod value;

use std::path::{Path, PathBuf};

use fragment::Fragment;
pub use merged::Merged;
pub use net::{BindAddress, DnsName, Ranges, San};
pub use node::{Registry, RegistryHost};
pub use process::{Arg, FlagName, Limits, Process, Secret};
use reader::{Findings, Table};
pub use settings::{Base, Config, Role, Server, Timeouts};
use value::Entry;
pub use value::{FromValue, Value};

use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::origin::Origin;

const SYSTEM_STATE_DIR: &str = "/var/lib/localkube";

/// The flags that say which configuration to use. They outrank the files.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct Flags {
    /// Read PATH and PATH.d/*.toml [default: /etc/localkube.toml]
    #[arg(long, global = true, value_name = "PATH")]
    config: Option<PathBuf>,
    /// What to run: "all", or "control-plane", which needs no root
    #[arg(long, global = true)]
    role: Option<String>,
    /// Where certificates and etcd's data are kept
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<String>,
    /// Look for the components here first; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    bin_dir: Vec<String>,
}

impl Flags {
    fn fragment(&self) -> Fragment {
        let bin_dirs = self.bin_dir.iter().cloned().map(Value::String).collect();
        let given = [
            ("--role", "role", self.role.clone().map(Value::String)),
            ("--state-dir", "state-dir", self.state_dir.clone().map(Value::String)),
            ("--bin-dir", "bin-dirs", (!self.bin_dir.is_empty()).then_some(Value::Array(bin_dirs))),
        ];
        let entries = given
            .into_iter()
            .filter_map(|(flag, key, value)| Some(Entry::new(key, value?, Origin::Flag(flag))));
        Fragment { entries: entries.collect() }
    }
}

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    pub merged: Merged,
    pub warnings: Vec<Diagnostic>,
}

/// Reads the whole configuration. `user_state_dir`, where given, replaces the system's as the default.
pub fn load(flags: &Flags, user_state_dir: Option<&Path>) -> Result<Loaded, Error> {
    let (layers, problems) = layers(flags);
    interpret(layers, user_state_dir, problems)
}

/// Reads only where the cluster and its binaries are. A slip that cannot have been meant for
/// `state-dir` does not cut users off from a running cluster.
pub fn load_base(flags: &Flags, user_state_dir: Option<&Path>) -> Result<Base, Error> {
    let is_about_state = |key: &str| key.trim_start().to_lowercase().starts_with("state");
    let (mut layers, mut problems) = layers(flags);
    problems.retain(|problem| problem.place().is_none_or(|span| span.file.text.lines().any(is_about_state)));
    for layer in &mut layers {
        layer.entries.retain(|entry| entry.key == "bin-dirs" || is_about_state(&entry.key));
    }
    Ok(interpret(layers, user_state_dir, problems)?.config.base)
}

fn layers(flags: &Flags) -> (Vec<Fragment>, Vec<Diagnostic>) {
    let mut problems = Vec::new();
    let mut layers = files::read(flags.config.as_deref(), &mut problems);
    layers.push(flags.fragment());
    (layers, problems)
}

fn interpret(
    mut layers: Vec<Fragment>,
    user_state_dir: Option<&Path>,
    problems: Vec<Diagnostic>,
) -> Result<Loaded, Error> {
    layers.insert(0, defaults(user_state_dir)?);
    let mut findings = Findings { problems, ..Findings::default() };
    let config = Table::read(&layers, &mut findings, Config::read);
    findings.problems.extend(findings.keys.diagnostics());
    findings.problems.sort_by_cached_key(|problem| {
        problem.place().map(|span| (span.file.path.as_os_str().to_owned(), span.bytes.start))
    });
    findings.problems.extend(config.iter().flat_map(|config| without_effect(config, &findings.merged)));
    let warnings = refuse_errors(findings.problems)?;
    let config = config.ok_or_else(|| Error::failed("a built-in default is missing"))?;
    Ok(Loaded { config, merged: findings.merged, warnings })
}

/// Warns, since one file may well serve for both roles.
fn without_effect(config: &Config, merged: &Merged) -> Vec<Diagnostic> {
    let (tables, reason) = match (config.has_node(), config.has_own_runtime()) {
        (false, _) => (node::NODE_ONLY.as_slice(), "the role \"control-plane\" has no node"),
        (true, false) => (
            node::OWN_RUNTIME_ONLY.as_slice(),
            "the runtime at `containerd.endpoint` has its own configuration",
        ),
        (true, true) => return Vec::new(),
    };
    let is_within =
        |name: &str| tables.iter().any(|table| format!("{name}.").starts_with(&format!("{table}.")));
    let unused = merged.settings().filter(|(name, setting)| !setting.is_default() && is_within(name));
    unused
        .map(|(name, setting)| {
            Diagnostic::warning(format!("`{name}` has no effect")).at(&setting.origin, reason)
        })
        .collect()
}

fn defaults(user_state_dir: Option<&Path>) -> Result<Fragment, Error> {
    let mut defaults = Fragment::built_in(include_str!("defaults.toml")).map_err(Error::Failed)?;
    let state_dir = user_state_dir.unwrap_or(Path::new(SYSTEM_STATE_DIR)).to_string_lossy().into_owned();
    defaults.entries.push(Entry::new("state-dir", Value::String(state_dir), Origin::Default));
    Ok(defaults)
}
