//! Configuration, facts and stored state become a [`Plan`]. Nothing here does I/O.

mod addons;
mod child;
mod cluster;
mod component;
mod draft;
mod environment;
mod flags;
pub mod identity;
mod listener;
mod network;
mod node;
mod overrides;
mod probe;
#[cfg(test)]
pub mod tests;

use std::path::PathBuf;

pub use addons::{Addons, Images};
pub use child::{Child, UserSetting};
pub use cluster::Cluster;
use draft::{Draft, Wanted};
use flags::Flags;
use identity::{Access, Kubeconfig, Leaf};
pub use listener::Endpoint;
pub use node::Node;
pub use probe::{Check, Probe};

use crate::component::Component;
use crate::config::{Config, Secret, Timeouts};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::host::Facts;
use crate::state::Stored;

#[derive(Debug)]
pub struct Plan {
    pub cluster: Cluster,
    /// Each comes after those that it needs.
    pub children: Vec<Child>,
    pub leaves: Vec<Leaf>,
    pub kubeconfigs: Vec<Kubeconfig>,
    pub files: Vec<(PathBuf, Secret)>,
    /// What the components need in the API.
    pub objects: Vec<serde_json::Value>,
    /// The daemon's own way to the API.
    pub api: Access,
    pub addons: Addons,
    /// What the state folder must remember once this plan has put data in it.
    pub to_store: Stored,
    pub timeouts: Timeouts,
    pub warnings: Vec<Diagnostic>,
}

impl Plan {
    pub fn new(config: &Config, facts: &Facts, stored: &Stored) -> Result<Self, Error> {
        let mut problems = Vec::new();
        let Some(cluster) = Cluster::resolve(config, facts, stored, &mut problems) else {
            return Err(Error::Refused(problems));
        };

        let mut wanted = Wanted::default();
        let access = wanted.access(&cluster, &cluster.api, Leaf::administrator("admin", "localkube-admin"));
        wanted.kubeconfigs.push(Kubeconfig {
            path: cluster.layout.admin_kubeconfig(),
            access,
            self_contained: true,
        });

        let mut children = Vec::new();
        for (&component, program) in &facts.programs {
            let mut draft = Draft {
                component,
                config,
                facts,
                cluster: &cluster,
                program,
                flags: Flags::new(component, program, &config.process(component).args),
                wanted: &mut wanted,
                problems: &mut problems,
                user_settings: Vec::new(),
            };
            let supervision = component::describe(&mut draft);
            children.extend(supervision.map(|supervision| draft.finish(supervision)));
        }

        let listeners = children
            .iter()
            .flat_map(|child| child.listeners.iter().map(|listener| (child.component, listener)));
        problems.extend(listener::clashes(&listeners.collect::<Vec<_>>()));
        let warnings = refuse_errors(problems)?;
        let api = wanted.access(&cluster, &cluster.api, Leaf::daemon());
        let Wanted { leaves, kubeconfigs, files, objects } = wanted;
        let (addons, to_store) = (Addons::resolve(config, facts, &cluster), cluster.to_store(stored));
        Ok(Self {
            cluster,
            children,
            leaves,
            kubeconfigs,
            files,
            objects,
            api,
            addons,
            to_store,
            timeouts: config.timeouts,
            warnings,
        })
    }

    pub fn child(&self, component: Component) -> Option<&Child> {
        self.children.iter().find(|child| child.component == component)
    }
}
