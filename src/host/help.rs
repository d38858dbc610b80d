//! What a program's `--help` says that it supports.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct Help {
    /// Each flag, and whether several values are given by repeating it rather than with commas.
    flags: BTreeMap<String, bool>,
    gates_on_by_default: BTreeSet<String>,
}

impl Help {
    pub fn parse(text: &str) -> Self {
        Self {
            flags: text.lines().filter_map(flag).collect(),
            gates_on_by_default: text.lines().filter_map(gate_on_by_default).collect(),
        }
    }

    pub fn lists(&self, flag: &str) -> bool {
        self.flags.contains_key(flag)
    }

    pub fn repeats(&self, flag: &str) -> bool {
        self.flags.get(flag) == Some(&true)
    }

    pub fn is_on_by_default(&self, gate: &str) -> bool {
        self.gates_on_by_default.contains(gate)
    }

    pub fn flags(&self) -> impl Iterator<Item = &str> {
        self.flags.keys().map(String::as_str)
    }
}

/// Reads `      --name type   Text`, `  -v, --v Level   Text` or etcd's `  --name 'default'`.
fn flag(line: &str) -> Option<(String, bool)> {
    // A description that wraps can begin with a flag too, but is indented further.
    const DEEPEST_FLAG: usize = 6;
    let (lead, rest) = line.split_once("--")?;
    if !(1..=DEEPEST_FLAG).contains(&lead.len()) || !(lead.trim().is_empty() || lead.trim().ends_with(',')) {
        return None;
    }
    let mut words = rest.split(' ');
    let name = words.next().filter(|name| !name.is_empty())?;
    Some((
        name.trim_end_matches(',').replace('_', "-"),
        matches!(words.next(), Some("stringArray" | "namedCertKey")),
    ))
}

/// Reads `kube:Name=true|false (BETA - default=true)`, where old versions have no `kube:`.
fn gate_on_by_default(line: &str) -> Option<String> {
    let (name, stage) = line.trim().split_once("=true|false (")?;
    stage.contains("default=true").then(|| name.trim_start_matches("kube:").to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_layouts_and_skips_prose() {
        let help = Help::parse(
            "Use --prose freely.\n      --key-file stringArray   Files. See\n                               --wrapped too.\n  \
             -v, --v Level   Verbosity\n      --profiling     stringArray is not its type\n  --name 'default'\n",
        );
        assert_eq!(help.flags().collect::<Vec<_>>(), ["key-file", "name", "profiling", "v"]);
        assert!(help.repeats("key-file"));
        assert!(!help.repeats("profiling"));
    }
}
