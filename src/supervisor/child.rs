//! The lifecycle of one child.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::protocol::{Action, Condition, Health, Notification, Progress, Restart, Spec};
use crate::config::Timeouts;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
pub const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The backoff resets once a child has run this long since it became ready.
pub const STABLE_AFTER: Duration = Duration::from_secs(60);
/// A child that is still starting has served nobody, and may not handle SIGTERM yet.
const STARTING_STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// Lets requests that are under way finish. Watches never do.
const CLIENTS_STOP_TIMEOUT: Duration = Duration::from_millis(300);
/// A child that starts beside its dependencies waits at least this long for them. The apiserver waits 20 s for etcd.
const MIN_OWN_WAIT: Duration = Duration::from_secs(10);
/// Limits memory, and how long a child can extend its start by giving new reasons.
pub const MAX_REASONS: usize = 32;

/// The children that need one that is to stop.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependents {
    /// They must exit first.
    Stopping,
    /// They run on through a change.
    Staying,
    Gone,
}

#[derive(Debug)]
pub struct Child<Id> {
    pub spec: Spec<Id>,
    lifecycle: Lifecycle<Id>,
    pub was_ever_ready: bool,
    /// The process must be replaced, and no longer counts as ready.
    pub is_outdated: bool,
    pub is_wanted: bool,
    pub spawns: u32,
    /// Consecutive exits that no dependency caused.
    failures: u32,
    /// When the present or last process first became ready.
    ready_at: Option<Instant>,
    reasons_given: BTreeSet<String>,
}

#[derive(Debug)]
enum Lifecycle<Id> {
    Down { not_before: Instant, waiting_for: Option<Id> },
    Running(Run<Id>),
    Signalled { kill_at: Option<Instant> },
    Stopped,
}

#[derive(Debug)]
struct Run<Id> {
    spawned: Instant,
    condition: Condition<Id>,
    condition_since: Instant,
    silent_since: Option<Instant>,
    is_serving: bool,
    /// `None` while a probe is under way.
    probe_at: Option<Instant>,
}

impl<Id> Run<Id> {
    fn new(condition: Condition<Id>, now: Instant) -> Self {
        Self {
            spawned: now,
            condition,
            condition_since: now,
            silent_since: None,
            is_serving: false,
            probe_at: Some(now),
        }
    }
}

impl<Id: Copy + PartialEq> Child<Id> {
    pub fn new(spec: Spec<Id>, now: Instant) -> Self {
        Self {
            is_wanted: !spec.is_on_demand,
            lifecycle: if spec.is_on_demand {
                Lifecycle::Stopped
            } else {
                Lifecycle::Down { not_before: now, waiting_for: None }
            },
            spec,
            was_ever_ready: false,
            is_outdated: false,
            spawns: 0,
            failures: 0,
            ready_at: None,
            reasons_given: BTreeSet::new(),
        }
    }

    pub fn condition(&self) -> Condition<Id> {
        match &self.lifecycle {
            Lifecycle::Down { waiting_for, .. } => {
                waiting_for.map_or(Condition::BackingOff, Condition::Waiting)
            }
            Lifecycle::Running(_) if self.is_outdated => Condition::Stopping,
            Lifecycle::Running(run) => run.condition.clone(),
            Lifecycle::Signalled { .. } => Condition::Stopping,
            Lifecycle::Stopped => Condition::Stopped,
        }
    }

    pub fn is_ready(&self) -> bool {
        !self.is_outdated
            && matches!(self.lifecycle, Lifecycle::Running(Run { condition: Condition::Ready, .. }))
    }

    pub fn is_serving(&self) -> bool {
        let is_serving_early =
            |run: &Run<Id>| run.is_serving && matches!(run.condition, Condition::Starting(_));
        self.is_ready()
            || (!self.is_outdated
                && matches!(&self.lifecycle, Lifecycle::Running(run) if is_serving_early(run)))
    }

    pub fn progress(&self) -> Option<Progress> {
        match self.lifecycle {
            _ if self.is_ready() => Some(Progress::Ready),
            _ if self.is_serving() => Some(Progress::Serving),
            Lifecycle::Running(_) if !self.is_outdated => Some(Progress::Spawned),
            _ => None,
        }
    }

    /// Whether `other` is a dependency whose absence explains an exit now.
    pub fn can_blame(&self, other: &Self, now: Instant) -> bool {
        let is_early = self.spec.first_needs == Progress::Spawned && !self.was_ever_ready;
        self.spec.needs.contains(&other.spec.id)
            && match &self.lifecycle {
                // It waits by itself. Its retries back off, so it may give up although `other` is now ready.
                Lifecycle::Running(run) if is_early => {
                    let absent_until = other.ready_at.filter(|_| other.is_ready()).unwrap_or(now);
                    absent_until >= run.spawned + MIN_OWN_WAIT
                }
                _ => !other.is_ready(),
            }
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Running(_) | Lifecycle::Signalled { .. })
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_step(&self) -> Option<Instant> {
        match &self.lifecycle {
            Lifecycle::Down { not_before, waiting_for: None } => Some(*not_before),
            Lifecycle::Running(run)
                if !self.is_outdated && !matches!(run.condition, Condition::Blocked(_)) =>
            {
                run.probe_at
            }
            _ => self.kill_deadline(),
        }
    }

    pub fn kill_deadline(&self) -> Option<Instant> {
        if let Lifecycle::Signalled { kill_at } = self.lifecycle { kill_at } else { None }
    }

    /// Spawns or probes if that is due. `blocker` is a dependency that is not ready. `allows_first` lets the first
    /// process start nevertheless.
    pub fn advance(
        &mut self,
        blocker: Option<Id>,
        allows_first: bool,
        now: Instant,
        actions: &mut Vec<Action<Id>>,
    ) {
        if let Lifecycle::Down { not_before, waiting_for } = &mut self.lifecycle {
            *waiting_for = blocker;
            // Only once. Otherwise a child that exits because of the blocker would be respawned in a tight loop.
            let is_early = allows_first && self.spawns == 0;
            if (blocker.is_none() || is_early) && *not_before <= now {
                let run = Run::new(Condition::Starting("just spawned".to_owned()), now);
                (self.lifecycle, self.ready_at) = (Lifecycle::Running(run), None);
                self.spawns = self.spawns.saturating_add(1);
                actions.push(Action::Spawn(self.spec.id));
            }
        }
        let Lifecycle::Running(run) = &mut self.lifecycle else { return };
        if let Some(dependency) = blocker {
            // Probes mean nothing while a dependency is down, so the child is probed again afterwards.
            (run.condition, run.silent_since) = (Condition::Blocked(dependency), None);
            return;
        }
        if let Condition::Blocked(_) = run.condition {
            let reason = if self.ready_at.is_some() {
                "probing again after a dependency recovered"
            } else {
                "no answer yet"
            };
            run.condition = unready(self.ready_at, reason.to_owned());
            (run.condition_since, run.probe_at) = (now, run.probe_at.map(|_| now));
        }
        if run.probe_at.take_if(|due| *due <= now).is_some() {
            actions.push(Action::Probe(self.spec.id));
        }
    }

    /// Returns whether the process has made progress. A ready process is next probed at `next_probe_round`.
    pub fn probed(
        &mut self,
        health: Health,
        next_probe_round: Instant,
        timeouts: &Timeouts,
        now: Instant,
        actions: &mut Vec<Action<Id>>,
    ) -> bool {
        let (id, Lifecycle::Running(run)) = (self.spec.id, &mut self.lifecycle) else { return false };
        if let Condition::Blocked(_) = run.condition {
            run.probe_at = Some(now);
            return false;
        }
        let was_ready = run.condition == Condition::Ready;
        run.is_serving = matches!(health, Health::Serving(_));
        let (reason, silent) = match health {
            Health::Serving(reason) | Health::Unready(reason) => (reason, false),
            Health::Silent(reason) => (reason, true),
            Health::Ready => {
                if !was_ready {
                    let (since_spawn, recovered) = (now - run.spawned, self.ready_at.is_some());
                    actions.push(Action::Notify(Notification::ChildReady { id, since_spawn, recovered }));
                }
                (run.condition, run.silent_since, run.probe_at) =
                    (Condition::Ready, None, Some(next_probe_round));
                self.was_ever_ready = true;
                return self.ready_at.replace(self.ready_at.unwrap_or(now)).is_none();
            }
        };
        if was_ready {
            run.condition_since = now;
            actions.push(Action::Notify(Notification::ChildUnready { id, reason: reason.clone() }));
        }
        run.condition = unready(self.ready_at, reason.clone());
        run.probe_at = Some(now + unready_probe_interval(now - run.condition_since, silent));
        run.silent_since = silent.then(|| run.silent_since.unwrap_or(now));

        let silent_for = run.silent_since.map(|since| now - since).unwrap_or_default();
        let timeout = if self.ready_at.is_some() { timeouts.hang } else { timeouts.start };
        // A child that was never ready is not restarted: the whole start times out instead.
        if (self.was_ever_ready || self.spec.is_on_demand) && silent_for >= timeout {
            self.lifecycle = Lifecycle::Signalled { kill_at: None };
            actions.extend([Action::Notify(Notification::ChildHung { id, silent_for }), Action::Kill(id)]);
        }
        self.ready_at.is_none() && self.reasons_given.len() < MAX_REASONS && self.reasons_given.insert(reason)
    }

    /// For a process that this supervisor has not spawned.
    pub fn adopt(&mut self, is_ready: bool, now: Instant) {
        let condition =
            if is_ready { Condition::Ready } else { Condition::Unready("probing again".to_owned()) };
        self.lifecycle = Lifecycle::Running(Run::new(condition, now));
        (self.ready_at, self.failures, self.is_outdated) = (Some(now), 0, false);
    }

    /// For a child that has exited unexpectedly.
    pub fn schedule_restart(&mut self, blocker: Option<Id>, now: Instant) -> Restart<Id> {
        if self.ready_at.is_some_and(|since| now - since >= STABLE_AFTER) {
            self.failures = 0;
        }
        let mut delay = Duration::ZERO;
        if blocker.is_none() {
            if let Some(doublings) = self.failures.checked_sub(1) {
                delay = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_BACKOFF);
            }
            self.failures = self.failures.saturating_add(1);
        }
        self.lifecycle = Lifecycle::Down { not_before: now + delay, waiting_for: blocker };
        blocker.map_or(Restart::After(delay), Restart::WhenReady)
    }

    /// The next process starts without backoff, as at the first start.
    pub fn mark_outdated(&mut self, now: Instant) {
        (self.is_outdated, self.failures) = (self.is_alive(), 0);
        self.reasons_given.clear();
        if !self.is_outdated {
            self.lifecycle = if self.is_wanted {
                Lifecycle::Down { not_before: now, waiting_for: None }
            } else {
                Lifecycle::Stopped
            };
        }
    }

    pub fn set_wanted(&mut self, is_wanted: bool, now: Instant) {
        if std::mem::replace(&mut self.is_wanted, is_wanted) != is_wanted {
            // Its next process is a first one, and not a restart.
            self.spawns = 0;
            self.mark_outdated(now);
        }
    }

    pub fn is_down(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Down { .. })
    }

    pub fn mark_stopped(&mut self) {
        self.lifecycle = Lifecycle::Stopped;
    }

    /// Takes the next step of a stop.
    pub fn advance_stop(&mut self, dependents: Dependents, now: Instant, actions: &mut Vec<Action<Id>>) {
        let id = self.spec.id;
        let is_held_by_clients = dependents == Dependents::Staying && self.spec.waits_for_clients;
        match &mut self.lifecycle {
            Lifecycle::Down { .. } => self.lifecycle = Lifecycle::Stopped,
            Lifecycle::Running(_) if dependents != Dependents::Stopping => {
                let limit = match self.ready_at {
                    _ if is_held_by_clients => CLIENTS_STOP_TIMEOUT,
                    Some(_) => Duration::MAX,
                    None => STARTING_STOP_TIMEOUT,
                };
                self.lifecycle =
                    Lifecycle::Signalled { kill_at: Some(now + self.spec.stop_timeout.min(limit)) };
                actions.push(Action::Terminate(id));
            }
            Lifecycle::Signalled { kill_at } => {
                if kill_at.take_if(|due| *due <= now).is_some() {
                    actions.extend(
                        (!is_held_by_clients).then_some(Action::Notify(Notification::ChildSlowToStop(id))),
                    );
                    actions.push(Action::Kill(id));
                }
            }
            Lifecycle::Running(_) | Lifecycle::Stopped => {}
        }
    }
}

fn unready<Id>(ready_at: Option<Instant>, reason: String) -> Condition<Id> {
    if ready_at.is_some() { Condition::Unready(reason) } else { Condition::Starting(reason) }
}

/// Adds about 1% to a child's start time, and costs little CPU in a long wait. A refused connection costs the child
/// nothing, but each answer slows its start.
fn unready_probe_interval(waited: Duration, is_silent: bool) -> Duration {
    let min = Duration::from_millis(if is_silent { 20 } else { 50 });
    (waited / 100).clamp(min, Duration::from_secs(1))
}
