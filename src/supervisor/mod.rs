//! Decides when children start, are probed, restart and stop. It does no I/O and reads no clock:
//! an event and the time go in, actions come out.

mod change;
#[cfg(test)]
mod change_properties;
mod child;
#[cfg(test)]
mod properties;
mod protocol;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use change::Change;
pub use child::MAX_REASONS;
use child::{Child, Dependents};
pub use protocol::{
    Action, Adopted, Condition, Event, Health, Notification, Phase, Progress, Restart, Spec, StartFailure,
};

use crate::config::Timeouts;

const READY_PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Supervisor<Id> {
    children: Vec<Child<Id>>,
    phase: Phase,
    timeouts: Timeouts,
    last_progress: Instant,
    /// When the ready children are next probed. Probing them together saves wake-ups on an idle host.
    next_probe_round: Instant,
    stop_stage: Option<StopStage<Id>>,
    change: Option<Change<Id>>,
}

/// Why a stop does not touch the other children yet.
#[derive(Clone, Copy, Debug, PartialEq)]
enum StopStage<Id> {
    FirstToStop(Id),
    Draining,
}

impl<Id: Copy + PartialEq> Supervisor<Id> {
    /// Each spec must come after its dependencies. The first deadline is `now`.
    pub fn new(specs: impl IntoIterator<Item = Spec<Id>>, timeouts: Timeouts, now: Instant) -> Self {
        let children = specs.into_iter().map(|spec| Child::new(spec, now)).collect();
        Self {
            children,
            phase: Phase::Starting,
            timeouts,
            last_progress: now,
            next_probe_round: now,
            stop_stage: None,
            change: None,
        }
    }

    /// For a cluster that has started before. Call it first.
    pub fn adopt(&mut self, find: impl Fn(Id) -> Option<Adopted>, now: Instant) {
        self.phase = Phase::Running;
        for child in &mut self.children {
            child.was_ever_ready = true;
            let Some(Adopted { is_ready, is_wanted, restarts }) = find(child.spec.id) else { continue };
            child.set_wanted(is_wanted, now);
            is_ready.inspect(|is_ready| child.adopt(*is_ready, now));
            child.spawns = restarts.saturating_add(1);
        }
    }

    pub fn handle(&mut self, event: Event<Id>, now: Instant) -> Vec<Action<Id>> {
        let mut actions = Vec::new();
        match event {
            Event::Probed(id, health) => self.probed(id, health, now, &mut actions),
            Event::Exited(id) => self.exited(id, now, &mut actions),
            Event::Replaced(id) => {
                for child in self.children.iter_mut().filter(|child| child.spec.id == id) {
                    child.adopt(true, now);
                    child.spawns = child.spawns.saturating_add(1);
                }
            }
            Event::Stop => self.begin_stop(&mut actions),
            Event::DrainAndStop(first) if self.phase != Phase::Stopping => {
                self.stop_stage = Some(StopStage::FirstToStop(first));
                self.begin_stop(&mut actions);
            }
            Event::Drained => self.stop_stage = None,
            Event::Change(specs, replace, timeouts) if self.phase == Phase::Running => {
                self.begin_change(specs, &replace, timeouts, now)
            }
            Event::Demand(id, is_wanted) if self.phase != Phase::Stopping => {
                let child =
                    self.children.iter_mut().find(|child| child.spec.id == id && child.spec.is_on_demand);
                child.into_iter().for_each(|child| child.set_wanted(is_wanted, now));
            }
            Event::Tick | Event::DrainAndStop(_) | Event::Demand(..) | Event::Change(..) => {}
        }
        if self.phase == Phase::Starting {
            self.check_start(now, &mut actions);
        }
        if self.phase == Phase::Stopping {
            self.advance_stop(now, &mut actions);
        } else {
            self.stop_outdated(now, &mut actions);
            self.advance(now, &mut actions);
            self.check_change(now, &mut actions);
        }
        actions
    }

    /// When to send [`Event::Tick`], if nothing else happens first.
    pub fn deadline(&self) -> Option<Instant> {
        let step = if self.phase == Phase::Stopping { Child::kill_deadline } else { Child::next_step };
        let stall = self.last_progress + self.timeouts.start;
        let outcome = self.change.as_ref().map(|change| change.deadline(stall, self.timeouts.settle));
        self.children
            .iter()
            .filter_map(step)
            .chain((self.phase == Phase::Starting).then_some(stall))
            .chain(outcome)
            .min()
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Stopping
            && self.stop_stage.is_none()
            && !self.children.iter().any(Child::is_alive)
    }

    pub fn is_ready(&self, id: Id) -> bool {
        self.children.iter().any(|child| child.spec.id == id && child.is_ready())
    }

    pub fn is_serving(&self, id: Id) -> bool {
        self.children.iter().any(|child| child.spec.id == id && child.is_serving())
    }

    /// Each child that is wanted or alive, its condition and how often it has been restarted.
    pub fn children(&self) -> impl Iterator<Item = (Id, Condition<Id>, u32)> {
        self.children
            .iter()
            .filter(|child| child.is_wanted || child.is_alive())
            .map(|child| (child.spec.id, child.condition(), child.spawns.saturating_sub(1)))
    }

    fn probed(&mut self, id: Id, health: Health, now: Instant, actions: &mut Vec<Action<Id>>) {
        let Some(child) = self.children.iter_mut().find(|child| child.spec.id == id) else { return };
        if self.next_probe_round <= now {
            self.next_probe_round = now + READY_PROBE_INTERVAL;
        }
        let was_ever_ready = child.was_ever_ready;
        let has_progressed = self.phase != Phase::Stopping
            && !child.is_outdated
            && child.probed(health, self.next_probe_round, &self.timeouts, now, actions);
        // A child in a crash loop must not extend the timeout forever.
        if has_progressed
            && !child.spec.is_on_demand
            && (!was_ever_ready || self.change.as_ref().is_some_and(|change| change.awaits(id)))
        {
            self.last_progress = now;
            actions.push(Action::Notify(Notification::Progress));
        }
    }

    fn exited(&mut self, id: Id, now: Instant, actions: &mut Vec<Action<Id>>) {
        let blocker = self.blocker(id, now);
        let awaited = blocker.filter(|blocker| !self.is_ready(*blocker));
        let Some(child) = self.children.iter_mut().find(|child| child.spec.id == id) else { return };
        if self.phase == Phase::Stopping {
            child.mark_stopped();
            actions.push(Action::Notify(Notification::ChildStopped(id)));
        } else if child.is_outdated {
            child.mark_stopped();
            child.mark_outdated(now);
            actions.push(Action::Notify(Notification::ChildStopped(id)));
        } else if blocker.is_none() && self.change.as_ref().is_some_and(|change| change.awaits(id)) {
            child.schedule_restart(None, now);
            self.end_change(Err(StartFailure::Exited(id)), actions);
        } else if child.was_ever_ready || child.spec.is_on_demand || blocker.is_some() {
            actions.push(Action::Notify(Notification::ChildLost {
                id,
                restart: child.schedule_restart(awaited, now),
            }));
        } else {
            child.mark_stopped();
            self.fail_start(StartFailure::Exited(id), actions);
        }
    }

    fn check_start(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        match self.children.iter().find(|child| !child.is_ready() && !child.spec.is_on_demand) {
            None => {
                self.phase = Phase::Running;
                actions.push(Action::Notify(Notification::Started));
            }
            Some(child) if now >= self.last_progress + self.timeouts.start => {
                self.fail_start(StartFailure::Stalled(child.spec.id, child.condition()), actions);
            }
            Some(_) => {}
        }
    }

    fn fail_start(&mut self, failure: StartFailure<Id>, actions: &mut Vec<Action<Id>>) {
        actions.push(Action::Notify(Notification::StartFailed(failure)));
        self.begin_stop(actions);
    }

    fn begin_stop(&mut self, actions: &mut Vec<Action<Id>>) {
        self.change = None;
        if std::mem::replace(&mut self.phase, Phase::Stopping) != Phase::Stopping {
            actions.push(Action::Notify(Notification::Stopping));
        }
    }

    /// Goes in dependency order, so that one pass carries a fault to every dependent.
    fn advance(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        // A new process may need a port that another child's outdated process still holds.
        let outdated = self
            .children
            .iter()
            .find(|child| child.is_outdated && !child.spec.is_on_demand)
            .map(|child| child.spec.id);
        let (mut unready, mut progress) = (Vec::new(), Vec::new());
        for child in &mut self.children {
            let blocker = child.spec.needs.iter().copied().find(|need| unready.contains(need));
            if !child.is_outdated {
                let is_far_enough = |need: &Id| {
                    progress.iter().any(|(id, reached)| id == need && *reached >= child.spec.first_needs)
                };
                let allows_first =
                    child.spec.first_needs < Progress::Ready && child.spec.needs.iter().all(is_far_enough);
                child.advance(blocker.or(outdated.filter(|_| child.is_down())), allows_first, now, actions);
            }
            progress.extend(child.progress().map(|reached| (child.spec.id, reached)));
            if !child.is_ready() {
                unready.push(child.spec.id);
            }
        }
    }

    fn advance_stop(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        let mut needed = Vec::new();
        for child in self.children.iter_mut().rev() {
            let is_needed = match self.stop_stage {
                Some(stop_stage) => stop_stage != StopStage::FirstToStop(child.spec.id),
                None => needed.contains(&child.spec.id),
            };
            child.advance_stop(if is_needed { Dependents::Stopping } else { Dependents::Gone }, now, actions);
            if is_needed || child.is_alive() {
                needed.extend(&child.spec.needs);
            }
        }
        if let Some(StopStage::FirstToStop(first)) = self.stop_stage
            && !self.children.iter().any(|child| child.spec.id == first && child.is_alive())
        {
            self.stop_stage = Some(StopStage::Draining);
            actions.push(Action::Drain);
        }
    }

    fn begin_change(&mut self, specs: Vec<Spec<Id>>, replace: &[Id], timeouts: Timeouts, now: Instant) {
        let is_awaited = |child: &&Child<Id>| {
            !child.spec.is_on_demand && (child.is_ready() || replace.contains(&child.spec.id))
        };
        let awaited = self.children.iter().filter(is_awaited).map(|child| child.spec.id).collect();
        for child in
            self.children.iter_mut().filter(|child| specs.iter().all(|spec| spec.id != child.spec.id))
        {
            child.set_wanted(false, now);
        }
        for spec in specs {
            let Some(child) = self.children.iter_mut().find(|child| child.spec.id == spec.id) else {
                self.children.push(Child::new(spec, now));
                continue;
            };
            child.spec = spec;
            if replace.contains(&child.spec.id) {
                child.mark_outdated(now);
            }
        }
        (self.change, self.timeouts, self.last_progress) = (Some(Change::new(awaited)), timeouts, now);
    }

    fn check_change(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        let Some(change) = &mut self.change else { return };
        let outcome =
            match self.children.iter().find(|child| change.awaits(child.spec.id) && !child.is_ready()) {
                None if now >= *change.all_ready_since.get_or_insert(now) + self.timeouts.settle => Ok(()),
                None => return,
                Some(child) if now >= self.last_progress + self.timeouts.start => {
                    Err(StartFailure::Stalled(child.spec.id, child.condition()))
                }
                Some(_) => {
                    change.all_ready_since = None;
                    return;
                }
            };
        self.end_change(outcome, actions);
    }

    fn end_change(&mut self, outcome: Result<(), StartFailure<Id>>, actions: &mut Vec<Action<Id>>) {
        self.change = None;
        actions.push(Action::Notify(Notification::ChangeEnded(outcome)));
    }

    /// Stops outdated processes, each after its dependents.
    fn stop_outdated(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        let (mut needed, mut in_use) = (Vec::new(), Vec::new());
        for child in self.children.iter_mut().rev() {
            if child.is_outdated {
                let dependents = match &child.spec.id {
                    id if needed.contains(id) => Dependents::Stopping,
                    id if in_use.contains(id) => Dependents::Staying,
                    _ => Dependents::Gone,
                };
                child.advance_stop(dependents, now, actions);
                needed.extend(&child.spec.needs);
            } else if child.is_alive() {
                in_use.extend(&child.spec.needs);
            }
        }
    }

    fn blocker(&self, id: Id, now: Instant) -> Option<Id> {
        let child = self.children.iter().find(|child| child.spec.id == id)?;
        self.children.iter().find(|other| child.can_blame(other, now)).map(|other| other.spec.id)
    }
}
