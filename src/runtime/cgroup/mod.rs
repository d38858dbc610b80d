//! A cgroup for each child, under the subtree that systemd delegates to the unit.

mod delegation;
mod group;

use std::collections::BTreeMap;
use std::io;

use delegation::Subtree;
pub use group::{Breaches, Cgroup};

use crate::component::Component;
use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::plan::Child;

#[derive(Debug)]
pub struct Cgroups {
    /// One line on what is in use, or on why nothing is.
    pub description: String,
    groups: BTreeMap<Component, Cgroup>,
}

impl Cgroups {
    /// Without delegation the children run in the daemon's own cgroup, unless they have limits.
    pub fn prepare(children: &[Child]) -> Result<Self, Error> {
        let subtree = Subtree::claim().map_err(|reason| reason.to_string());
        refuse_errors(children.iter().flat_map(|child| unenforceable(child, &subtree)).collect())?;
        match subtree {
            Ok(subtree) => {
                let create = |child: &Child| {
                    Ok((child.component, Cgroup::create(&subtree, child.component.key(), &child.limits)?))
                };
                let groups = children.iter().map(create).collect::<io::Result<_>>()?;
                Ok(Self { description: subtree.to_string(), groups })
            }
            Err(reason) => Ok(Self { description: format!("none ({reason})"), groups: BTreeMap::new() }),
        }
    }

    pub fn get(&self, component: Component) -> Option<&Cgroup> {
        self.groups.get(&component)
    }
}

fn unenforceable(child: &Child, subtree: &Result<Subtree, String>) -> Vec<Diagnostic> {
    let problem = |(controller, origin)| {
        let reason = match subtree {
            Ok(subtree) if subtree.controller(controller).is_some() => return None,
            Ok(_) => format!("the {controller} controller is not delegated"),
            Err(reason) => reason.clone(),
        };
        Some(
            Diagnostic::error(format!("the {controller} limit of {} cannot be enforced", child.component))
                .at(origin, reason)
                .help(
                    "run localkube in a unit with Delegate=yes, as localkube.service is, or remove the limit",
                ),
        )
    };
    child.limits.origins().filter_map(problem).collect()
}
