//! A file for each component: its flags, identities, dependencies and probe.

mod apiserver;
mod controller_manager;
mod etcd;
mod kubernetes;
mod scheduler;

use super::draft::{Draft, Supervision};
use crate::component::Component;

const OWN_PKI: &str = "localkube issues these certificates and keys, and its own clients rely on them";

pub fn describe(draft: &mut Draft) -> Supervision {
    match draft.component {
        Component::Etcd => etcd::describe(draft),
        Component::ApiServer => apiserver::describe(draft),
        Component::ControllerManager => controller_manager::describe(draft),
        Component::Scheduler => scheduler::describe(draft),
    }
}
