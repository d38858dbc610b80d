//! What is wrong with the daemon and its components.

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::clients::status::{ComponentState, ComponentStatus, State, Status};

pub fn has_api(status: &Status) -> bool {
    status.components.get(Component::ApiServer.key()).is_some_and(|api| api.state == ComponentState::Ready)
}

pub fn examine(status: &Status, is_config_valid: bool) -> Vec<Diagnostic> {
    if status.pid.is_none() {
        let help = match status.state {
            State::Failed => {
                "`localkube status` shows the full error; fix the cause, then run `systemctl start localkube`"
            }
            _ => "run `systemctl start localkube`",
        };
        // An invalid configuration is the cause, and is already reported.
        return Vec::from_iter(is_config_valid.then(|| Diagnostic::error(&status.summary).help(help)));
    }
    let components =
        Component::all().filter_map(|component| Some((component, status.components.get(component.key())?)));
    let mut problems: Vec<_> =
        components.filter_map(|(component, status)| of_component(component, status)).collect();
    if status.state != State::Ready && !problems.iter().any(Diagnostic::is_error) {
        problems.insert(0, Diagnostic::error(&status.summary).help("see `journalctl -u localkube -p err`"));
    }
    let of_tasks = status.tasks.iter().flat_map(|(task, all)| all.iter().map(move |problem| (task, problem)));
    problems.extend(of_tasks.filter(|(_, problem)| !status.summary.ends_with(*problem)).map(
        |(task, problem)| {
            Diagnostic::warning(format!("{task}: {problem}"))
                .help("fix the cause that the message names; localkube then retries by itself")
        },
    ));
    // The other warnings are about the configuration, which `doctor` checks by itself.
    problems.extend(status.task_warnings.iter().map(Diagnostic::warning));
    if status.files_differ {
        problems.push(match &status.reload_error {
            Some(error) => Diagnostic::warning(format!(
                "the configuration has changes that are not applied, because a reload failed: {error}"
            ))
            .help("fix the error, then run `systemctl reload localkube`"),
            None => Diagnostic::warning("the configuration has changes that are not applied")
                .help("run `systemctl reload localkube`"),
        });
    }
    problems
}

/// `None` for a component that is healthy, or only waits for another component.
fn of_component(component: Component, status: &ComponentStatus) -> Option<Diagnostic> {
    let last_exit =
        status.last_exit.as_ref().map(|exit| format!("; its last process {exit}")).unwrap_or_default();
    let last_exit =
        last_exit + &status.last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let help = match status.usage.oom_kills {
        Some(1..) if status.limits.memory_bytes.is_some() => {
            format!("raise `memory` in [{}.limits]", component.key())
        }
        Some(1..) => "free some of the host's memory".to_owned(),
        _ => format!("see `journalctl -t {component} -p warning -n 20`"),
    };
    let diagnostic = match &status.reason {
        Some(_) if status.waits_for.is_some() => return None,
        Some(reason) if component.is_on_demand() => {
            Diagnostic::warning(format!("{component} is not ready: {reason}{last_exit}"))
        }
        Some(reason) => Diagnostic::error(format!("{component} is not ready: {reason}{last_exit}")),
        None if status.last_exit.is_some() => Diagnostic::warning(format!(
            "{component} has been restarted (restarts: {}){last_exit}",
            status.restarts
        )),
        None => return None,
    };
    Some(diagnostic.help(help))
}
