//! The plan for changing a stopped cluster's objects: only etcd and the apiserver, on a private port.

use super::{Plan, Purpose};
use crate::base::component::Component;
use crate::base::error::Error;
use crate::config::{Sources, Value};
use crate::host::Facts;
use crate::state::Stored;

impl Plan {
    pub fn for_maintenance(sources: &Sources, mut facts: Facts, stored: &Stored) -> Result<Self, Error> {
        facts.node = None;
        facts.programs.retain(|component, _| [Component::Etcd, Component::ApiServer].contains(component));
        // These depend on pods and controllers, which are not running.
        let mut admission = vec!["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook", "ResourceQuota"];
        let is_since =
            |minor| facts.programs.get(&Component::ApiServer).is_some_and(|api| api.version.minor >= minor);
        admission.extend(is_since(26).then_some("ValidatingAdmissionPolicy"));
        admission.extend(is_since(32).then_some("MutatingAdmissionPolicy"));
        let mut sources = sources.with([
            ("", "role", "control-plane".into()),
            ("daemon", "port", Value::Integer(0)),
            ("backup", "enabled", Value::Boolean(false)),
            ("manifests", "enabled", Value::Boolean(false)),
            ("apiserver.args", "bind-address", "127.0.0.1".into()),
            ("apiserver.args", "secure-port", Value::Integer(facts.spare_port.port.get().into())),
            ("apiserver.args", "insecure-bind-address", "127.0.0.1".into()),
            ("apiserver.args", "insecure-port", Value::Integer(0)),
            ("apiserver.args", "endpoint-reconciler-type", "none".into()),
            ("apiserver.args", "enable-admission-plugins", "".into()),
            ("apiserver.args", "disable-admission-plugins", admission.join(",").as_str().into()),
        ]);
        let virtual_ip = sources.load()?.config.apiserver.virtual_ip;
        sources.remove(virtual_ip.iter().map(|set| &set.origin));
        let mut plan = Self::new(&sources.load()?.config, &facts, stored)?;
        // The user's kubeconfig keeps the real listener, and a shell has no cgroup to limit anything with.
        plan.kubeconfigs.clear();
        plan.children.iter_mut().for_each(|child| child.limits = Default::default());
        plan.cluster.purpose = Purpose::Maintenance;
        Ok(plan)
    }
}
