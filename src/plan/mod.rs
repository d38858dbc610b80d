//! Configuration, facts and stored state become a [`Plan`]. Nothing here does I/O.

mod child;
mod cluster;
mod component;
mod draft;
mod flags;
pub mod identity;
mod listener;
mod network;
mod overrides;
#[cfg(test)]
pub mod tests;

pub use child::{Child, DefaultServiceAccount, Probe, UserSetting};
pub use cluster::Cluster;
use draft::{Draft, Wanted};
use flags::Flags;
use identity::{Kubeconfig, Leaf};

use crate::component::Component;
use crate::config::{Config, Timeouts};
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
            children.push(draft.finish(supervision));
        }

        let listeners = children
            .iter()
            .flat_map(|child| child.listeners.iter().map(|listener| (child.component, listener)));
        problems.extend(listener::clashes(&listeners.collect::<Vec<_>>()));
        let warnings = refuse_errors(problems)?;
        let Wanted { leaves, kubeconfigs } = wanted;
        Ok(Self { cluster, children, leaves, kubeconfigs, timeouts: config.timeouts, warnings })
    }

    pub fn child(&self, component: Component) -> Option<&Child> {
        self.children.iter().find(|child| child.component == component)
    }

    /// What the state folder must remember once this plan has put data in it.
    pub fn to_store(&self) -> Stored {
        Stored { service_cidr: self.cluster.network.services.value.iter().collect() }
    }
}
