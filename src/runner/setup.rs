//! A plan, with the cgroups and the listener that were set up for it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::cgroup::Cgroup;
use crate::base::component::Component;
use crate::plan::{Child, Plan};
use crate::supervisor::Spec;

#[derive(Clone)]
pub struct Setup {
    pub plan: Arc<Plan>,
    pub cgroups: Arc<BTreeMap<Component, Cgroup>>,
    pub cgroups_in_use: String,
    pub monitor: Option<SocketAddr>,
}

impl Setup {
    pub fn specs(&self) -> Vec<Spec<Component>> {
        let spec = |child: &Child| Spec {
            id: child.component,
            needs: child.needs.clone(),
            first_needs: child.first_needs,
            is_on_demand: child.component.is_on_demand(),
            stop_timeout: child.stop_timeout,
            waits_for_clients: child.component == Component::Etcd,
        };
        self.plan.children.iter().map(spec).collect()
    }
}
