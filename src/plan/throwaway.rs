//! How a test control plane differs from a permanent cluster.

use std::time::Duration;

use super::Plan;
use super::probe::Check;
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;

/// These two hooks idle for a second. The caller that runs the plan ensures that their work is done.
const READYZ_WITHOUT_BOOTSTRAP_HOOKS: &str = "/readyz?exclude=poststarthook/rbac/bootstrap-roles\
    &exclude=poststarthook/scheduling/bootstrap-system-priority-classes";

pub fn adapt(plan: &mut Plan) -> Vec<Diagnostic> {
    // Other components wait for those hooks, and back off while they wait.
    let is_alone = plan.children.iter().all(|child| !child.needs.contains(&Component::ApiServer));
    plan.timeouts.settle = Duration::ZERO;
    for child in &mut plan.children {
        child.stop_timeout = Duration::ZERO;
        if child.component == Component::ApiServer {
            // So that the stop kills both at once.
            child.needs.clear();
            if let (Check::Https(_, path), true) = (&mut child.probe.ready, is_alone) {
                *path = READYZ_WITHOUT_BOOTSTRAP_HOOKS;
            }
        }
    }
    let exposed = plan.listeners().filter(|(.., listener)| !listener.address.value.is_loopback());
    let mut problems: Vec<_> = exposed
        .map(|(name, _, listener)| {
            Diagnostic::error("a test control plane listens on loopback only")
                .at(&listener.address.origin, format!("{name} would listen on {}", listener.socket()))
        })
        .collect();
    let settings = plan.children.iter().flat_map(|child| &child.user_settings);
    let permissive = settings.filter(|setting| {
        setting.name == "authorization-mode" && setting.values.concat().contains("AlwaysAllow")
    });
    problems.extend(permissive.map(|setting| {
        Diagnostic::error("a test control plane always has RBAC")
            .at(&setting.origin, "remove this setting; the test command is already an administrator")
    }));
    // This happens with an assets folder that lacks a component and another on PATH.
    let api = plan.child(Component::ApiServer).map(|api| api.version.minor);
    let mismatched = plan
        .children
        .iter()
        .filter(|child| child.component.is_kubernetes() && Some(child.version.minor) != api);
    problems.extend(mismatched.map(|child| {
        Diagnostic::warning(format!(
            "{} {} does not match the apiserver's minor version",
            child.component, child.version
        ))
        .note(format!("the program is {}", child.program.display()))
    }));
    problems
}
