//! Everything needed to run and watch one component.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use semver::Version;

use super::identity::Access;
use super::listener::Listener;
use crate::component::Component;
use crate::config::{Identifier, Limits, Secret};
use crate::origin::{Origin, Sourced};

#[derive(Debug)]
pub struct Child {
    pub component: Component,
    pub program: PathBuf,
    pub version: Version,
    pub args: Vec<String>,
    pub env: BTreeMap<Identifier, Sourced<Secret>>,
    pub limits: Limits,
    pub needs: Vec<Component>,
    pub listeners: Vec<Listener>,
    pub probe: Probe,
    /// Between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    pub user_settings: Vec<UserSetting>,
    /// Parts of error lines that it prints when all is well. They are logged as warnings.
    pub false_alarms: &'static [&'static str],
}

impl Child {
    pub fn argv(&self) -> Vec<String> {
        std::iter::once(self.program.to_string_lossy().into_owned())
            .chain(self.args.iter().cloned())
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub access: Access,
    /// Succeeds when the child is usable.
    pub ready_path: &'static str,
    /// Fails when only a restart can help. Without it, any answer is a sign of life.
    pub live_path: Option<&'static str>,
    pub awaits: Option<DefaultServiceAccount>,
}

impl Probe {
    pub fn new(access: Access, ready_path: &'static str) -> Self {
        Self { access, ready_path, live_path: None, awaits: None }
    }

    pub fn url(&self) -> String {
        self.access.server.url() + self.ready_path
    }
}

/// No pod is admitted until this exists.
#[derive(Clone, Debug)]
pub struct DefaultServiceAccount {
    pub api: Access,
    /// Old versions also refuse pods until the account has a token Secret.
    pub with_token: bool,
}

/// Something that the user gave a child, and so a suspect if the child refuses to start.
#[derive(Clone, Debug)]
pub struct UserSetting {
    pub name: String,
    pub values: Vec<String>,
    pub origin: Origin,
}
