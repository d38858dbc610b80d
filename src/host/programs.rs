//! Runs each component's binary to find its version, flags and feature gates.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use semver::Version;

use super::cache::Cache;
use super::folder::Stamp;
use super::inputs::Input;
use super::{Help, PinnedBinary, inputs, locate, missing_folders, search};
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::config::Config;

#[derive(Debug)]
pub struct Program {
    pub path: PathBuf,
    pub pinned: PinnedBinary,
    pub version: Version,
    pub help: Help,
    /// The user's flags and gates that the program rejects, each with the program's error message.
    pub unknown_flags: BTreeMap<String, String>,
    pub unknown_gates: BTreeMap<String, String>,
    /// The versions of the binary and of the files that the user's args name.
    pub stamps: Vec<Input>,
}

/// The cluster runs without an on-demand program, so a broken one is only a warning.
pub async fn inspect_all(
    config: &Config,
    cache: &Cache,
    problems: &mut Vec<Diagnostic>,
) -> BTreeMap<Component, Program> {
    let bin_dirs = &config.base.bin_dirs;
    problems.extend(missing_folders(bin_dirs));
    let results = join_all(config.components().map(|component| inspect(component, config, cache))).await;
    let mut programs = BTreeMap::new();
    for (component, result) in config.components().zip(results) {
        match result {
            Ok(program) => drop(programs.insert(component, program)),
            Err(problem) if !component.is_on_demand() => problems.push(problem),
            Err(problem) if search::exists(component.program(), &bin_dirs.value) => {
                problems.push(problem.into_warning());
            }
            // The task that needs the component reports that it is missing.
            Err(_) => {}
        }
    }
    programs
}

/// The installer calls this to make the first start half a second faster.
pub async fn warm_cache(config: &Config) {
    inspect_all(config, &Cache::of(&config.base), &mut Vec::new()).await;
}

async fn inspect(component: Component, config: &Config, cache: &Cache) -> Result<Program, Diagnostic> {
    let chosen = config.throwaway.as_ref().and_then(|test| test.programs.get(&component)).cloned();
    let path = chosen.map_or_else(|| locate(component.program(), &config.base.bin_dirs.value), Ok)?;
    let (pinned, timeout) = (PinnedBinary::open(&path), config.timeouts.start);
    // A small file is a script, whose output can change while the file stays the same.
    let stamp = Stamp::of(&path).ok().filter(|stamp| stamp.bytes > 1 << 20);
    // Two patch releases can have one size, and on some systems all files have one date.
    let identity = fs_err::metadata(&path).ok().map(|file| (file.ino(), file.created().ok()));
    let key = stamp.map(|stamp| ("answers", stamp, identity));
    let cached: Option<(String, String)> = key.as_ref().and_then(|key| cache.get(key));
    let is_new = cached.is_none();
    let version_args = [if component == Component::Ingress { "version" } else { "--version" }];
    let outputs = match cached {
        // wireguard-go would take `--help` for the name of an interface to create.
        None if component == Component::WireGuard => {
            (output_of(&path, &version_args, timeout).await?, String::new())
        }
        Some(outputs) => outputs,
        None => tokio::try_join!(
            output_of(&path, &version_args, timeout),
            output_of(&path, &["--help"], timeout)
        )?,
    };
    let (version, help) = (&outputs.0, Help::parse(&outputs.1));
    let version = parse_version(version).ok_or_else(|| {
        let first_line = version.lines().next().unwrap_or("nothing");
        Diagnostic::error(format!("cannot find the version of {}", path.display()))
            .note(format!("`{}` printed: {first_line}", version_args[0]))
            .help(format!("check that this file is really {}", component.program()))
    })?;
    if let Some(key) =
        key.filter(|_| is_new && (help.flags().next().is_some() || component == Component::WireGuard))
    {
        cache.put(&key, &outputs);
    }
    // `--help` omits hidden, deprecated and locked entries, so only the program's parser knows if they exist.
    let flags =
        config.process(component).args.keys().map(|flag| flag.as_str()).filter(|flag| !help.lists(flag));
    let flags = flags
        .filter(|_| component != Component::WireGuard)
        .map(|flag| (flag, [format!("--{flag}="), "--help".to_owned()]));
    let gates = config.gates(component).into_iter().map(|gate| gate.value);
    let gates = gates.filter(|gate| help.gate_default(gate).is_none());
    let gates = gates.map(|gate| (gate, [format!("--feature-gates={gate}=true"), "--version".to_owned()]));
    let (unknown_flags, unknown_gates) = tokio::try_join!(
        find_rejected(&path, flags, &["unknown flag: --", "flag provided but not defined"], timeout),
        find_rejected(&path, gates, &["unrecognized feature gate"], timeout)
    )?;
    let stamps = inputs::stamps(component, config).into_iter().chain(Input::of(&path)).collect();
    Ok(Program { path, pinned, version, help, unknown_flags, unknown_gates, stamps })
}

/// Returns the names for which the output contains one of the `markers`, each with the message from the marker on.
async fn find_rejected<'a>(
    path: &Path,
    trials: impl Iterator<Item = (&'a str, [String; 2])>,
    markers: &[&str],
    timeout: Duration,
) -> Result<BTreeMap<String, String>, Diagnostic> {
    /// Each trial is a process of 100 MB.
    const MAX_CONCURRENT: usize = 4;
    let (trials, mut found) = (Vec::from_iter(trials), BTreeMap::new());
    for batch in trials.chunks(MAX_CONCURRENT) {
        // The configuration is already invalid, and hundreds of trials would take a minute.
        if found.len() >= MAX_CONCURRENT {
            found.extend(
                batch.iter().map(|(name, _)| ((*name).to_owned(), "not listed in --help".to_owned())),
            );
            continue;
        }
        let checks = batch.iter().map(async |(name, [first, second])| {
            let output = output_of(path, &[first, second], timeout).await?;
            let message = markers
                .iter()
                .find_map(|marker| output.get(output.find(marker)?..)?.split(['\n', '"']).next());
            Ok(message.map(|message| ((*name).to_owned(), message.to_owned())))
        });
        found.extend(try_join_all(checks).await?.into_iter().flatten());
    }
    Ok(found)
}

/// Everything that the program prints, standard output first.
async fn output_of(path: &Path, args: &[&str], timeout: Duration) -> Result<String, Diagnostic> {
    let mut command = tokio::process::Command::new(path);
    // The process runs for 0.1 s, and Go would spend a quarter of that on garbage collection.
    command.args(args).env_clear().env("GOGC", "off").stdin(Stdio::null()).kill_on_drop(true);
    match tokio::time::timeout(timeout, command.output()).await {
        Ok(Ok(Output { stdout, stderr, .. })) => {
            Ok(String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
        }
        Ok(Err(error)) => Err(Diagnostic::error(format!("cannot run {}: {error}", path.display())).help(
            "the file may be corrupt or built for another CPU architecture; install the program again",
        )),
        Err(_) => Err(Diagnostic::error(format!(
            "`{} {}` timed out after {timeout:?}",
            path.display(),
            args.join(" ")
        ))),
    }
}

/// Finds the first `x.y.z`. Drops a vendor or pre-release suffix, so that 1.31.0-rc.1 compares as 1.31.
pub fn parse_version(text: &str) -> Option<Version> {
    text.lines().next()?.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_with_any_suffix() {
        assert_eq!(parse_version("Kubernetes v1.31.0-rc.1+abc\n"), Some(Version::new(1, 31, 0)));
        assert_eq!(
            parse_version("etcd Version: 3.5.16\nGo Version: go1.24.0\n"),
            Some(Version::new(3, 5, 16))
        );
        assert_eq!(
            parse_version("containerd example.com/containerd/v2 1.6.20~ds1 1.6.20"),
            Some(Version::new(1, 6, 20))
        );
        assert_eq!(parse_version("CoreDNS-1.8.4"), Some(Version::new(1, 8, 4)));
        assert_eq!(parse_version("usage: true"), None);
    }
}
