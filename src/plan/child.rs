//! Everything needed to run and watch one component.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use semver::Version;

use super::identity::Route;
use super::listener::Listener;
use super::probe::Probe;
use crate::base::component::Component;
use crate::base::origin::Origin;
use crate::config::minikube::go_bool;
use crate::config::{Limits, Secret};
use crate::host::PinnedBinary;
use crate::host::inputs::Input;
use crate::supervisor::Progress;

#[derive(Clone, Debug)]
pub struct Child {
    pub component: Component,
    pub program: PathBuf,
    pub pinned: PinnedBinary,
    pub version: Version,
    pub args: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub limits: Limits,
    pub needs: Vec<Component>,
    /// How far the dependencies must have come before the first process starts.
    pub first_needs: Progress,
    pub listeners: Vec<Listener>,
    pub probe: Probe,
    /// Between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    pub user_settings: Vec<UserSetting>,
    pub noise: Noise,
    pub inputs: Inputs,
    pub unprivileged: Option<Unprivileged>,
}

/// A child that runs as a user of its own, whose only capability is to listen on ports below 1024.
#[derive(Clone, Debug)]
pub struct Unprivileged {
    /// Also the group's id.
    pub uid: u32,
    /// That user cannot enter the state folder, so the child gets this file as its standard input.
    pub kubeconfig: PathBuf,
}

/// What a child reads when it starts, besides its command line.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub stamps: Vec<Input>,
    pub files: Vec<(PathBuf, Secret)>,
    pub kubeconfigs: Vec<Route>,
    /// The names of its certificates.
    pub leaves: Vec<String>,
}

/// Substrings of harmless log lines, which are logged at a lower level.
#[derive(Clone, Debug, Default)]
pub struct Noise {
    /// Errors that a healthy child prints. They are logged as warnings.
    pub false_alarms: &'static [&'static str],
    /// Errors about a dependency that is down, which the daemon reports once. They are logged as info.
    pub echoes: Vec<String>,
}

impl Child {
    pub fn argv(&self) -> Vec<String> {
        std::iter::once(self.program.to_string_lossy().into_owned())
            .chain(self.args.iter().cloned())
            .collect()
    }

    /// The items of a flag on its command line.
    pub fn items(&self, flag: &str) -> Vec<&str> {
        let values =
            self.args.iter().filter_map(|arg| arg.strip_prefix("--")?.strip_prefix(flag)?.strip_prefix('='));
        values.flat_map(|value| value.split(',')).filter(|item| !item.is_empty()).collect()
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.items(flag).into_iter().any(|item| go_bool(item) == Some(true))
    }
}

/// A setting that the user gave a child: a possible cause if the child fails to start.
#[derive(Clone, Debug)]
pub struct UserSetting {
    pub name: String,
    pub values: Vec<String>,
    pub origin: Origin,
}
