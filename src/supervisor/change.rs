//! A change to a running cluster: some children are replaced, and it stands only if all that worked before works after.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::child::Child;
use super::protocol::{Action, News, Spec, StartFailure};
use crate::config::Timeouts;

#[derive(Debug)]
pub struct Change<Id> {
    awaited: Vec<Id>,
    all_ready_since: Option<Instant>,
}

impl<Id: Copy + PartialEq> Change<Id> {
    pub fn awaits(&self, id: Id) -> bool {
        self.awaited.contains(&id)
    }

    pub fn deadline(&self, stall: Instant, settle: Duration) -> Instant {
        self.all_ready_since.map_or(stall, |since| since + settle)
    }
}

impl<Id: Copy + PartialEq> Supervisor<Id> {
    pub(super) fn begin_change(
        &mut self,
        specs: Vec<Spec<Id>>,
        replace: &[Id],
        timeouts: Timeouts,
        now: Instant,
    ) {
        let is_awaited = |child: &&Child<Id>| child.is_ready() || replace.contains(&child.spec.id);
        let awaited = self.children.iter().filter(is_awaited).map(|child| child.spec.id).collect();
        for (child, spec) in self.children.iter_mut().zip(specs) {
            child.spec = spec;
            if replace.contains(&child.spec.id) {
                child.mark_outdated(now);
            }
        }
        (self.change, self.timeouts, self.last_progress) =
            (Some(Change { awaited, all_ready_since: None }), timeouts, now);
    }

    pub(super) fn judge_change(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        let Some(change) = &mut self.change else { return };
        let verdict =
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
        self.end_change(verdict, actions);
    }

    pub(super) fn end_change(
        &mut self,
        verdict: Result<(), StartFailure<Id>>,
        actions: &mut Vec<Action<Id>>,
    ) {
        self.change = None;
        actions.push(Action::Tell(News::ChangeEnded(verdict)));
    }

    /// Ends outdated processes, each after those that use it.
    pub(super) fn retire(&mut self, now: Instant, actions: &mut Vec<Action<Id>>) {
        let mut needed = Vec::new();
        for child in self.children.iter_mut().rev().filter(|child| child.is_outdated) {
            child.wind_down(needed.contains(&child.spec.id), now, actions);
            needed.extend(&child.spec.needs);
        }
    }
}
