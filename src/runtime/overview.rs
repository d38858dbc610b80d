//! Puts the supervisor's state into words and into a [`Status`].

use super::children::Children;
use super::services::Services;
use crate::component::Component;
use crate::diagnostic::Diagnostic;
use crate::host::resources;
use crate::pki;
use crate::plan::Plan;
use crate::status::{ComponentState, ComponentStatus, State, Status, UsageStatus};
use crate::supervisor::{Condition, Phase, Supervisor};

pub fn state(supervisor: &Supervisor<Component>) -> State {
    match supervisor.phase() {
        Phase::Starting => State::Starting,
        Phase::Running if supervisor.children().all(|(_, condition, _)| condition == Condition::Ready) => {
            State::Ready
        }
        Phase::Running => State::Degraded,
        Phase::Stopping => State::Stopping,
    }
}

/// What the daemon is waiting for. Children that only wait for another are left out.
pub fn summary(supervisor: &Supervisor<Component>, plan: &Plan) -> String {
    let state = state(supervisor);
    let awaited =
        |(component, condition, _): (Component, Condition<Component>, u32)| match (state, &condition) {
            (State::Stopping, Condition::Stopping) => Some(component.to_string()),
            (State::Stopping, _) | (_, Condition::Waiting(_) | Condition::Blocked(_)) => None,
            _ => Some(format!("{component} ({})", reason(&condition)?)),
        };
    let awaited: Vec<_> = supervisor.children().filter_map(awaited).collect();
    match state {
        State::Ready => format!("ready: the API is at {}", plan.cluster.api.url()),
        _ if supervisor.is_finished() => "stopped".to_owned(),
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
        Condition::BackingOff => Some("it keeps exiting; backing off".to_owned()),
        Condition::Stopping => Some("told to exit".to_owned()),
        Condition::Ready | Condition::Stopped => None,
    }
}

pub fn status(
    supervisor: &Supervisor<Component>,
    plan: &Plan,
    children: &Children,
    Services { chores, monitor, .. }: &Services,
) -> Status {
    let components =
        supervisor.children().zip(&plan.children).map(|((component, condition, restarts), child)| {
            let usage = children.cgroups.get(component).map(|cgroup| {
                let (usage, oom_kills) = (cgroup.usage(), Some(cgroup.breaches().oom_kills));
                UsageStatus {
                    memory_bytes: usage.memory_bytes,
                    cpu_seconds: usage.cpu.map(|cpu| cpu.as_secs_f64()),
                    pids: usage.pids,
                    oom_kills,
                }
            });
            let record = children.records.get(&component);
            let status = ComponentStatus {
                state: component_state(&condition),
                pid: children.process(component).map(|process| process.pid),
                restarts,
                version: child.version.to_string(),
                reason: reason(&condition),
                waits_for: match condition {
                    Condition::Waiting(other) | Condition::Blocked(other) => Some(other.key().to_owned()),
                    _ => None,
                },
                last_exit: children.last_exit(component).map(|exit| exit.ending.to_string()),
                last_error: children.last_exit(component).and_then(|exit| exit.last_error(child)),
                probe_seconds: record.and_then(|record| record.last_probe).map(|took| took.as_secs_f64()),
                events: record.iter().flat_map(|record| &record.events).cloned().collect(),
                usage: usage.unwrap_or_default(),
                limits: (&child.limits).into(),
            };
            (component.key().to_owned(), status)
        });
    let replaced = plan.children.iter().filter(|child| child.pinned.has_left(&child.program)).map(|child| {
        format!("{} has been replaced; {} runs until a reload", child.program.display(), child.version)
    });
    Status {
        state: state(supervisor),
        summary: summary(supervisor, plan),
        pid: Some(std::process::id()),
        server: Some(plan.cluster.api.url()),
        etcd: plan.etcd.as_ref().map(|etcd| etcd.server),
        gateway: plan.gateway.as_ref().map(Into::into),
        cgroups: Some(children.cgroups.description.clone()),
        error: None,
        warnings: plan.warnings.iter().map(Diagnostic::summary).chain(replaced).collect(),
        problems: resources::shortages(plan.cluster.layout.root(), plan.cluster.node.is_some())
            .into_iter()
            .map(|shortage| format!("{}; {}", shortage.what, shortage.fix))
            .chain(chores.problems.iter().flat_map(|(chore, problems)| {
                problems.iter().map(move |problem| format!("{chore}: {problem}"))
            }))
            .collect(),
        files_differ: false,
        reload_error: None,
        monitor: monitor.as_ref().map(|monitor| format!("http://{}", monitor.address)),
        certificates: pki::expiries(plan),
        last_backup: chores.last_backup.map(|time| time::OffsetDateTime::from(time).unix_timestamp()),
        components: components.collect(),
        chores: chores
            .problems
            .iter()
            .filter(|(_, all)| !all.is_empty())
            .map(|(chore, all)| ((*chore).to_owned(), all.clone()))
            .collect(),
        timing: None,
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
