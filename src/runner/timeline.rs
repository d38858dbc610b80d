//! Measures the stages of a start, for `status --timing`.

use std::time::Instant;

use super::overview;
use crate::base::component::Component;
use crate::clients::status::{Stage, Timing, Wait};
use crate::plan::Plan;
use crate::supervisor::{Condition, Progress, Supervisor};

/// A component can report any number of different reasons.
const MAX_WAITS: usize = 64;

/// Each reason that a component has waited for, with its start time. `None` means ready.
type Marks = Vec<(f64, Option<String>)>;

pub struct Timeline {
    pub began: Instant,
    /// The daemon's steps, which run in sequence.
    steps: Vec<Stage>,
    components: Vec<(Component, Marks)>,
}

impl Timeline {
    pub fn begin() -> Self {
        Self { began: Instant::now(), steps: Vec::new(), components: Vec::new() }
    }

    pub fn end_stage(&mut self, name: &str) {
        let (began, ended) =
            (self.steps.last().map_or(0.0, |last| last.ended), self.began.elapsed().as_secs_f64());
        self.steps.push(Stage { name: name.to_owned(), began, ended, is_critical: true, waits: Vec::new() });
    }

    pub(super) fn observe(&mut self, supervisor: &Supervisor<Component>) {
        let now = self.began.elapsed().as_secs_f64();
        for (component, condition, _) in overview::required(supervisor) {
            let reason = overview::reason(&condition);
            match self.components.iter_mut().find(|(known, _)| *known == component) {
                Some((_, marks)) if marks.last().is_some_and(|(_, last)| *last == reason) => {}
                Some((_, marks)) if marks.len() < MAX_WAITS || reason.is_none() => marks.push((now, reason)),
                None if !matches!(condition, Condition::Waiting(_)) => {
                    self.components.push((component, vec![(now, reason)]))
                }
                _ => {}
            }
        }
    }

    /// Call this once every component is ready.
    pub(super) fn finish(&self, plan: &Plan) -> Timing {
        let ready_at = |component: &Component| {
            let marks = self.components.iter().find(|(known, _)| known == component);
            marks.and_then(|(_, marks)| marks.last()).map_or(0.0, |(time, _)| *time)
        };
        let last_of =
            |among: Vec<Component>| among.into_iter().max_by(|a, b| ready_at(a).total_cmp(&ready_at(b)));
        let last = last_of(self.components.iter().map(|(component, _)| *component).collect());
        // A child that starts beside its dependencies shows any wait for them among its own.
        let waited_for = |later: &Component| {
            last_of(plan.child(*later).filter(|child| child.first_needs > Progress::Spawned)?.needs.clone())
        };
        let chain: Vec<_> = std::iter::successors(last, waited_for).collect();
        let stage = |(component, marks): &(Component, Marks)| {
            let waits = marks.iter().zip(marks.iter().skip(1));
            Stage {
                name: component.key().to_owned(),
                began: marks.first().map_or(0.0, |(time, _)| *time),
                ended: ready_at(component),
                is_critical: chain.contains(component),
                waits: waits
                    .filter_map(|((from, reason), (until, _))| {
                        Some(Wait { seconds: until - from, reason: reason.clone()? })
                    })
                    .collect(),
            }
        };
        let stages = self.steps.iter().cloned().chain(self.components.iter().map(stage)).collect();
        Timing { seconds: self.began.elapsed().as_secs_f64(), stages }
    }
}
