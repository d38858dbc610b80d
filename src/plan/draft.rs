//! A builder for a [`Child`], which the files in `component` fill in.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use semver::Version;
use serde_json::Value;

use super::child::{Child, Inputs, Noise, Unprivileged, UserSetting};
use super::cluster::Cluster;
use super::environment;
use super::flags::Flags;
use super::identity::{Access, Authority, Kubeconfig, Leaf, Route};
use super::listener::Listener;
use super::overrides::Overrides;
use super::probe::Probe;
use super::topology::Topology;
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::Origin;
use crate::config::{Config, Secret};
use crate::host::{Facts, Program};
use crate::state::KeyPairPaths;
use crate::supervisor::Progress;

/// What the plan gathers from all the components.
#[derive(Debug, Default)]
pub struct Wanted {
    pub leaves: Vec<Leaf>,
    pub kubeconfigs: Vec<Kubeconfig>,
    /// Configuration files, which may hold credentials.
    pub files: Vec<(PathBuf, Secret)>,
    /// Objects that the components need in the API.
    pub objects: Vec<Value>,
}

impl Wanted {
    pub fn leaf(&mut self, cluster: &Cluster, leaf: Leaf) -> KeyPairPaths {
        let paths = cluster.layout.leaf(&leaf.name);
        if !self.leaves.contains(&leaf) {
            self.leaves.push(leaf);
        }
        paths
    }

    pub fn access(&mut self, cluster: &Cluster, server: &Listener, client: Leaf) -> Access {
        let access = Access::new(&cluster.layout, server.endpoint(), &client);
        match cluster.topology {
            Topology::Server { .. } => Access { client: self.leaf(cluster, client), ..access },
            // A worker has no CA, so all its components use the node's certificate.
            Topology::Worker { .. } => Access { client: cluster.layout.worker_identity(), ..access },
        }
    }

    pub fn administrators_kubeconfigs(&mut self, config: &Config, cluster: &Cluster) {
        let route = match cluster.api.only_plain() {
            Some(plain) => Route::Plain(plain.endpoint()),
            None => {
                let administrator = Leaf::administrator("admin", "localkube-admin");
                Route::SelfContained(self.access(cluster, &cluster.api.tls, administrator))
            }
        };
        for path in [cluster.layout.admin_kubeconfig(), cluster.layout.original_kubeconfig()] {
            let cluster_name = config.apiserver.cluster_name.0.clone();
            self.kubeconfigs.push(Kubeconfig { path, cluster_name, route: route.clone() });
        }
    }
}

pub struct Draft<'a> {
    pub component: Component,
    pub config: &'a Config,
    pub facts: &'a Facts,
    pub cluster: &'a Cluster,
    pub program: &'a Program,
    /// Whether this version of the API has already created its roles. A denied client backs off for seconds.
    pub roles_exist: bool,
    pub flags: Flags<'a>,
    pub wanted: &'a mut Wanted,
    pub problems: &'a mut Vec<Diagnostic>,
    pub user_settings: Vec<UserSetting>,
    pub inputs: Inputs,
}

/// How a component is started, probed and stopped.
pub struct Supervision {
    pub needs: Vec<Component>,
    pub first_needs: Progress,
    pub listeners: Vec<Listener>,
    pub probe: Probe,
    pub stop_timeout: Duration,
    pub false_alarms: &'static [&'static str],
    pub unprivileged: Option<Unprivileged>,
}

impl Draft<'_> {
    pub fn is_at_least(&self, major: u64, minor: u64) -> bool {
        self.program.version >= Version::new(major, minor, 0)
    }

    /// For a client of the API that needs its role to start.
    pub fn api_with_roles(&self) -> Progress {
        if self.roles_exist { Progress::Serving } else { Progress::Ready }
    }

    pub fn require_version(&mut self, major: u64, minor: u64) {
        if !self.is_at_least(major, minor) {
            let Program { path, version, .. } = self.program;
            self.problems.push(
                Diagnostic::error(format!(
                    "{} {version} is too old; {major}.{minor} or later is required",
                    self.component
                ))
                .note(format!("the program is {}", path.display())),
            );
        }
    }

    pub fn warn(&mut self, title: impl Display, origin: &Origin, label: impl Display) {
        self.problems.push(Diagnostic::warning(title).at(origin, label));
    }

    pub fn overrides(&mut self) -> Overrides<'_> {
        Overrides { problems: self.problems }
    }

    pub fn authority(&self, authority: Authority) -> KeyPairPaths {
        authority.paths(&self.cluster.layout.pki())
    }

    pub fn leaf(&mut self, leaf: Leaf) -> KeyPairPaths {
        self.inputs.leaves.push(leaf.name.clone());
        self.wanted.leaf(self.cluster, leaf)
    }

    pub fn access(&mut self, server: &Listener, client: Leaf) -> Access {
        self.inputs.leaves.push(client.name.clone());
        self.probe_access(server, client)
    }

    /// For the daemon, and not the component itself.
    pub fn probe_access(&mut self, server: &Listener, client: Leaf) -> Access {
        self.wanted.access(self.cluster, server, client)
    }

    /// Returns the path that the file will have.
    pub fn file(&mut self, name: &str, contents: String) -> PathBuf {
        let path = self.cluster.layout.generated().join(name);
        let file = (path.clone(), Secret::new(contents));
        self.inputs.files.push(file.clone());
        self.wanted.files.push(file);
        path
    }

    pub fn json_file(&mut self, name: &str, document: &Value) -> PathBuf {
        self.file(name, format!("{document:#}\n"))
    }

    pub fn toml_file(&mut self, name: &str, document: &Value) -> PathBuf {
        let text = toml::to_string(document)
            .map_err(|error| self.problems.push(Diagnostic::error(format!("cannot write {name}: {error}"))));
        self.file(name, text.unwrap_or_default())
    }

    /// For a child that needs nothing and listens nowhere; the base that each component adds to.
    pub fn supervision(&self, probe: Probe) -> Supervision {
        Supervision {
            needs: Vec::new(),
            first_needs: Progress::Ready,
            listeners: Vec::new(),
            probe,
            stop_timeout: self.config.timeouts.stop,
            false_alarms: &[],
            unprivileged: None,
        }
    }

    /// Records that a setting outside the component's own table reaches it, under the name that
    /// the component knows it by.
    pub fn record_user_setting(&mut self, name: &str, values: Vec<String>, origin: &Origin) {
        if !origin.is_default() && !self.user_settings.iter().any(|setting| setting.origin == *origin) {
            self.user_settings.push(UserSetting { name: name.to_owned(), values, origin: origin.clone() });
        }
    }

    pub fn finish(mut self, supervision: Supervision) -> Child {
        let Supervision {
            mut needs,
            first_needs,
            listeners,
            probe,
            stop_timeout,
            false_alarms,
            unprivileged,
        } = supervision;
        needs.retain(|needed| self.facts.programs.contains_key(needed));
        let process = self.config.process(self.component);
        for (name, arg) in &process.args {
            self.record_user_setting(name.as_str(), arg.value.0.clone(), &arg.origin);
        }
        for (name, variable) in &process.env {
            self.record_user_setting(&name.0, Vec::new(), &variable.origin);
        }
        Child {
            component: self.component,
            program: self.program.path.clone(),
            pinned: self.program.pinned.clone(),
            version: self.program.version.clone(),
            args: self.flags.finish(self.problems),
            env: environment::of(self.component, process, self.cluster, self.facts),
            limits: process.limits.clone(),
            needs,
            first_needs,
            listeners,
            probe,
            stop_timeout,
            user_settings: self.user_settings,
            inputs: Inputs { stamps: self.program.stamps.clone(), ..self.inputs },
            noise: Noise { false_alarms, echoes: Vec::new() },
            unprivileged,
        }
    }
}
