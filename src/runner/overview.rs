//! Converts the supervisor's state into a summary line and a [`Status`].

use super::children::Children;
use super::setup::Setup;
use super::tasks::Tasks;
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::task::ServersStatus;
use crate::clients::status::{ComponentState, ComponentStatus, State, Status, Timing};
use crate::plan::Plan;
use crate::supervisor::{Condition, Phase, Supervisor};

/// The children that the cluster's state depends on.
pub fn required(
    supervisor: &Supervisor<Component>,
) -> impl Iterator<Item = (Component, Condition<Component>, u32)> {
    let is_stopping = supervisor.phase() == Phase::Stopping;
    supervisor.children().filter(move |(component, ..)| is_stopping || !component.is_on_demand())
}

fn state(supervisor: &Supervisor<Component>, tasks: &Tasks) -> State {
    let are_all_ready = required(supervisor).all(|(_, condition, _)| condition == Condition::Ready);
    match supervisor.phase() {
        Phase::Starting => State::Starting,
        Phase::Running if are_all_ready && tasks.first_fault().is_none() => State::Ready,
        Phase::Running => State::Degraded,
        Phase::Stopping => State::Stopping,
    }
}

/// Says what the daemon is waiting for. Omits children that only wait for another child.
pub fn summary(supervisor: &Supervisor<Component>, plan: &Plan, tasks: &Tasks) -> String {
    let state = state(supervisor, tasks);
    let awaited =
        |(component, condition, _): (Component, Condition<Component>, u32)| match (state, &condition) {
            (State::Stopping, Condition::Stopping) => Some(component.to_string()),
            (State::Stopping, _) | (_, Condition::Waiting(_) | Condition::Blocked(_)) => None,
            _ => Some(format!("{component} ({})", reason(&condition)?)),
        };
    let awaited: Vec<_> = required(supervisor).filter_map(awaited).collect();
    match state {
        State::Ready => format!("ready: the API is at {}", plan.cluster.api.url()),
        _ if supervisor.is_finished() => "stopped".to_owned(),
        State::Degraded if awaited.is_empty() => {
            format!("{state}: {}", tasks.first_fault().unwrap_or("waiting for a component"))
        }
        _ if awaited.is_empty() => format!("{state}: waiting for the pods"),
        _ => format!("{state}: waiting for {}", awaited.join(", ")),
    }
}

pub fn reason(condition: &Condition<Component>) -> Option<String> {
    match condition {
        Condition::Waiting(dependency) | Condition::Blocked(dependency) => {
            Some(format!("waiting for {dependency}"))
        }
        Condition::Starting(reason) | Condition::Unready(reason) => Some(reason.clone()),
        Condition::BackingOff => Some("keeps crashing; waiting to restart".to_owned()),
        Condition::Stopping => Some("shutting down".to_owned()),
        Condition::Ready | Condition::Stopped => None,
    }
}

/// Omits the fields that need I/O.
pub fn status(
    supervisor: &Supervisor<Component>,
    setup: &Setup,
    children: &Children,
    tasks: &Tasks,
    timing: Option<&Timing>,
) -> Status {
    let plan = &setup.plan;
    let components = supervisor.children().filter_map(|(component, condition, restarts)| {
        let child = plan.child(component)?;
        let record = children.records.get(&component);
        let status = ComponentStatus {
            state: component_state(&condition),
            pid: children.pid(component),
            restarts,
            version: child.version.to_string(),
            reason: reason(&condition),
            waits_for: match condition {
                Condition::Waiting(other) | Condition::Blocked(other) => Some(other.key().to_owned()),
                _ => None,
            },
            last_exit: children.last_exit(component).map(|exit| exit.reason.to_string()),
            last_error: children.last_exit(component).and_then(|exit| exit.last_error(child)),
            probe_seconds: children.probe_seconds(component),
            events: record.iter().flat_map(|record| &record.events).cloned().collect(),
            usage: Default::default(),
            limits: (&child.limits).into(),
        };
        Some((component.key().to_owned(), status))
    });
    let of_tasks = tasks.problems.iter().filter(|(_, all)| !all.is_empty());
    let warnings =
        tasks.warnings.iter().flat_map(|(task, all)| all.iter().map(move |text| format!("{task}: {text}")));
    let task_warnings = Vec::from_iter(tasks.panics.values().cloned().chain(warnings));
    Status {
        state: state(supervisor, tasks),
        summary: summary(supervisor, plan, tasks),
        pid: Some(std::process::id()),
        server: Some(plan.cluster.api.url()),
        etcd: plan.cluster.topology.embedded_etcd().map(|etcd| etcd.server),
        gateway: plan.gateway.as_ref().map(Into::into),
        cgroups: Some(setup.cgroups_in_use.clone()),
        warnings: plan
            .warnings
            .iter()
            .map(Diagnostic::summary)
            .chain(task_warnings.iter().cloned())
            .collect(),
        task_warnings,
        problems: of_tasks
            .clone()
            .flat_map(|(task, all)| all.iter().map(move |problem| format!("{task}: {problem}")))
            .collect(),
        monitor: setup.monitor.map(|address| format!("http://{address}")),
        backups: tasks.backups,
        components: components.collect(),
        tasks: of_tasks.map(|(task, all)| ((*task).to_owned(), all.clone())).collect(),
        volumes: tasks.volumes.clone(),
        servers: (plan.cluster.topology.peers())
            .map(|member| ServersStatus { is_joining: member.is_joining(), ..tasks.servers.clone() }),
        timing: timing.cloned(),
        ..Status::default()
    }
}

fn component_state(condition: &Condition<Component>) -> ComponentState {
    match condition {
        Condition::Waiting(_) => ComponentState::Waiting,
        Condition::Starting(_) => ComponentState::Starting,
        Condition::Ready => ComponentState::Ready,
        Condition::Unready(_) | Condition::Blocked(_) => ComponentState::Unready,
        Condition::BackingOff => ComponentState::Backoff,
        Condition::Stopping => ComponentState::Stopping,
        Condition::Stopped => ComponentState::Stopped,
    }
}
