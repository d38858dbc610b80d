//! Applies random changes to a simulated cluster, between random faults.

use std::time::Duration;

use proptest::prelude::*;

use super::tests::TIMEOUTS;
use super::*;

const COUNT: usize = 4;

/// Processes that exit only when a step says so.
struct Simulation {
    supervisor: Supervisor<usize>,
    now: Instant,
    alive: [bool; COUNT],
    probed: [bool; COUNT],
    signalled: [bool; COUNT],
    /// The children that a change must restart.
    stale: [bool; COUNT],
    is_changing: bool,
}

impl Simulation {
    fn send(&mut self, event: Event<usize>) {
        for action in self.supervisor.handle(event, self.now) {
            match action {
                Action::Spawn(id) => assert!(!std::mem::replace(&mut self.alive[id], true)),
                Action::Probe(id) => {
                    assert!(self.alive[id] && !std::mem::replace(&mut self.probed[id], true))
                }
                Action::Terminate(id) | Action::Kill(id) => {
                    assert!(self.stale[id], "{id} was no part of a change");
                    self.signalled[id] = true;
                }
                Action::Notify(Notification::ChangeEnded(outcome)) => {
                    assert!(std::mem::take(&mut self.is_changing));
                    assert!(
                        outcome.is_err() || self.stale == [false; COUNT] || self.signalled.contains(&true)
                    );
                }
                Action::Notify(Notification::StartFailed(_) | Notification::Stopping) => {
                    panic!("a change has stopped the cluster")
                }
                _ => {}
            }
        }
        assert!(self.supervisor.deadline().is_none_or(|deadline| deadline > self.now), "the loop would spin");
    }

    fn answer(&mut self, id: usize, health: Health) {
        if std::mem::take(&mut self.probed[id]) {
            self.send(Event::Probed(id, health));
        }
    }

    fn exit(&mut self, id: usize) {
        if std::mem::take(&mut self.alive[id]) {
            (self.probed[id], self.signalled[id], self.stale[id]) = (false, false, false);
            self.send(Event::Exited(id));
        }
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.supervisor.deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.send(Event::Tick);
        }
        self.now = end;
    }

    fn run_healthy_for(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.wait(1);
            for id in 0..COUNT {
                if self.signalled[id] { self.exit(id) } else { self.answer(id, Health::Ready) }
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn every_change_ends_and_the_cluster_recovers(masks: [u8; COUNT], steps in prop::collection::vec((0..6, 0..16_usize), 0..60)) {
        let among = |mask: usize, below: usize| (0..below).filter(|id| mask >> id & 1 == 1).collect::<Vec<_>>();
        let spec = |id: usize| Spec { id, first_needs: super::Progress::Ready, needs: among(masks[id].into(), id), is_on_demand: false, stop_timeout: TIMEOUTS.stop, waits_for_clients: id == 0 };
        let (specs, now) = (Vec::from_iter((0..COUNT).map(spec)), Instant::now());
        let (supervisor, no) = (Supervisor::new(specs.clone(), TIMEOUTS, now), [false; COUNT]);
        let mut simulation = Simulation { supervisor, now, alive: no, probed: no, signalled: no, stale: no, is_changing: false };
        simulation.run_healthy_for(2);
        for (kind, number) in steps {
            match kind {
                0 if !std::mem::replace(&mut simulation.is_changing, true) => {
                    among(number, COUNT).into_iter().for_each(|id| simulation.stale[id] = simulation.alive[id]);
                    simulation.send(Event::Change(specs.clone(), among(number, COUNT), TIMEOUTS));
                }
                1 => simulation.exit(number % COUNT),
                2 => simulation.answer(number % COUNT, Health::Unready("no".to_owned())),
                3 => simulation.wait(number as u64 * 8),
                _ => simulation.run_healthy_for(1),
            }
        }
        simulation.run_healthy_for(60);
        prop_assert!(!simulation.is_changing && simulation.stale == no);
        prop_assert!(simulation.supervisor.children().all(|(_, condition, _)| condition == Condition::Ready));
    }
}
