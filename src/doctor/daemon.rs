//! What is wrong with the daemon and its components.

use crate::component::Component;
use crate::diagnostic::Diagnostic;
use crate::plan::{Child, Plan};
use crate::status::{ComponentState, ComponentStatus, State, Status};

pub fn has_api(status: &Status) -> bool {
    status.components.get(Component::ApiServer.key()).is_some_and(|api| api.state == ComponentState::Ready)
}

/// `plan` is what the files give now, unless they are refused.
pub fn examine(status: &Status, plan: Option<&Plan>) -> Vec<Diagnostic> {
    if status.pid.is_none() {
        let help = match status.state {
            State::Failed => {
                "`localkube status` has the whole report; when that is put right, run `systemctl start localkube`"
            }
            _ => "run `systemctl start localkube`",
        };
        // With a configuration that is refused, this is only the effect.
        return Vec::from_iter(plan.map(|_| Diagnostic::error(&status.summary).help(help)));
    }
    let components =
        Component::all().filter_map(|component| Some((component, status.components.get(component.key())?)));
    let mut problems: Vec<_> =
        components.filter_map(|(component, status)| of_component(component, status)).collect();
    if status.state != State::Ready && !problems.iter().any(Diagnostic::is_error) {
        problems.insert(0, Diagnostic::error(&status.summary).help("see `journalctl -u localkube -p err`"));
    }
    // The others are the host's shortages, which have been told.
    let of_chores = status
        .problems
        .iter()
        .filter_map(|problem| problem.split_once(": ").filter(|(chore, _)| !chore.contains(' ')));
    problems.extend(of_chores.map(|(chore, problem)| {
        Diagnostic::warning(format!("{chore}: {problem}"))
            .help("localkube keeps trying, and needs no restart for this")
    }));
    let outdated =
        plan.iter().flat_map(|plan| plan.children.iter().filter(|child| is_outdated(child, plan, status)));
    let gateway = plan.is_some_and(|plan| plan.gateway.as_ref().map(Into::into) != status.gateway);
    let outdated: Vec<_> =
        outdated.map(|child| child.component.program()).chain(gateway.then_some("plain HTTP")).collect();
    if !outdated.is_empty() {
        problems.push(
            Diagnostic::warning(format!(
                "the configuration is not the one that runs, for {}",
                outdated.join(", ")
            ))
            .help("run `systemctl restart localkube`; or, if the unit gives flags, give them here too"),
        );
    }
    problems
}

/// One that only waits for another is no problem of its own.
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
        Some(reason) if reason.starts_with("waiting for ") => return None,
        Some(reason) => Diagnostic::error(format!("{component} is not ready: {reason}{last_exit}")),
        None if status.restarts > 0 => Diagnostic::warning(format!(
            "{component} has been restarted ({} in all){last_exit}",
            status.restarts
        )),
        None => return None,
    };
    Some(diagnostic.help(help))
}

fn is_outdated(child: &Child, plan: &Plan, status: &Status) -> bool {
    let pid = status.components.get(child.component.key()).and_then(|running| running.pid);
    let argv = pid.and_then(|pid| procfs::process::Process::new(pid.cast_signed()).ok()?.cmdline().ok());
    // Each start chooses a private port anew.
    let is_lasting = |arg: &&String| plan.cluster.api.offers_tls() || !arg.starts_with("--secure-port=");
    argv.is_some_and(|argv| {
        !argv.is_empty() && !argv.iter().skip(1).filter(is_lasting).eq(child.args.iter().filter(is_lasting))
    })
}
