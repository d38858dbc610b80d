//! Runs the supervisor against simulated processes, on random dependency graphs and random faults.
//! The simulation keeps its own record of what happened, and checks every action against it.

use std::time::Duration;

use proptest::prelude::*;

use super::tests::TIMEOUTS;
use super::*;

#[derive(Clone, Debug)]
enum Step {
    Answer(usize, Health),
    AnswerAllReady,
    Exit(usize),
    Wait(Duration),
    Stop,
    DrainAndStop(usize),
    Drained,
}

#[derive(Clone, Default)]
struct Simulated {
    needs: Vec<usize>,
    alive: bool,
    probed: bool,
    terminated: bool,
    killed: bool,
    /// Its last answer since it was spawned.
    said_ready: bool,
    ever_said_ready: bool,
    /// Counted as the supervisor ought to: from a silent answer, while its dependencies stay ready.
    silent_since: Option<Instant>,
    exits: u32,
}

struct Simulation {
    supervisor: Supervisor<usize>,
    processes: Vec<Simulated>,
    now: Instant,
    started: bool,
    stopping: bool,
    /// The child that may stop before the drain is done.
    first_to_stop: Option<usize>,
    draining: bool,
}

impl Simulation {
    fn new(graph: Vec<Vec<usize>>) -> Self {
        let now = Instant::now();
        let specs = graph.iter().enumerate().map(|(id, needs)| Spec {
            is_on_demand: false,
            first_needs: super::Progress::Ready,
            id,
            needs: needs.clone(),
            stop_timeout: TIMEOUTS.stop,
            waits_for_clients: false,
        });
        let supervisor = Supervisor::new(specs, TIMEOUTS, now);
        let processes = graph.into_iter().map(|needs| Simulated { needs, ..Simulated::default() }).collect();
        let mut simulation = Self {
            supervisor,
            processes,
            now,
            started: false,
            stopping: false,
            first_to_stop: None,
            draining: false,
        };
        simulation.wait(Duration::ZERO);
        simulation
    }

    fn is_usable(&self, id: usize) -> bool {
        self.processes[id].said_ready && self.are_needs_usable(id)
    }

    fn are_needs_usable(&self, id: usize) -> bool {
        self.processes[id].needs.iter().all(|&need| self.is_usable(need))
    }

    fn depends_on(&self, id: usize, other: usize) -> bool {
        self.processes[id].needs.iter().any(|&need| need == other || self.depends_on(need, other))
    }

    fn ids(&self) -> std::ops::Range<usize> {
        0..self.processes.len()
    }

    fn send(&mut self, event: Event<usize>) -> Vec<Action<usize>> {
        for id in self.ids() {
            // A child's answers are ignored while a dependency is down.
            if !self.are_needs_usable(id) {
                (self.processes[id].said_ready, self.processes[id].silent_since) = (false, None);
            }
        }
        let actions = self.supervisor.handle(event, self.now);
        actions.iter().for_each(|action| self.check(action));
        assert!(self.supervisor.deadline().is_none_or(|deadline| deadline > self.now), "the loop would spin");
        assert_eq!(
            self.supervisor.is_finished(),
            self.stopping
                && self.first_to_stop.is_none()
                && self.processes.iter().all(|process| !process.alive)
        );
        if !self.stopping {
            for (id, condition, _) in self.supervisor.children() {
                assert_eq!(condition == Condition::Ready, self.is_usable(id), "{id} is {condition:?}");
                let is_overdue =
                    self.processes[id].exits == 0 && self.are_needs_usable(id) && !self.processes[id].alive;
                assert!(!is_overdue, "{id} could have been started");
            }
            assert!(self.started || !self.ids().all(|id| self.is_usable(id)), "readiness was not announced");
        }
        actions
    }

    fn check(&mut self, action: &Action<usize>) {
        match *action {
            Action::Spawn(id) => {
                assert!(!self.stopping && !self.processes[id].alive && self.are_needs_usable(id));
                self.processes[id].alive = true;
            }
            Action::Probe(id) => {
                assert!(self.processes[id].alive && !self.processes[id].probed);
                self.processes[id].probed = true;
            }
            Action::Terminate(id) => {
                assert!(self.stopping && self.processes[id].alive && !self.processes[id].terminated);
                let is_needed =
                    self.ids().any(|other| self.processes[other].alive && self.depends_on(other, id));
                assert!(self.first_to_stop.map_or(!is_needed, |first| first == id));
                self.processes[id].terminated = true;
            }
            Action::Kill(id) => {
                let process = &mut self.processes[id];
                let has_hung = process.silent_since.is_some_and(|since| self.now - since >= TIMEOUTS.hang);
                assert!(process.alive && (process.terminated || has_hung));
                process.killed = true;
            }
            Action::Drain => {
                assert!(
                    !self.draining && self.first_to_stop.is_some_and(|first| !self.processes[first].alive)
                );
                self.draining = true;
            }
            Action::Notify(Notification::Started) => {
                assert!(!self.started && !self.stopping && self.ids().all(|id| self.is_usable(id)));
                self.started = true;
            }
            Action::Notify(Notification::StartFailed(_) | Notification::Progress) => {
                assert!(!self.started && !self.stopping)
            }
            Action::Notify(Notification::Stopping) => assert!(!std::mem::replace(&mut self.stopping, true)),
            Action::Notify(Notification::ChildLost { id, restart: Restart::After(delay) }) => {
                assert!(delay <= child::MAX_BACKOFF && (self.processes[id].exits > 1 || delay.is_zero()));
            }
            Action::Notify(_) => {}
        }
    }

    fn answer(&mut self, id: usize, health: Health) {
        let (counts, now) = (self.are_needs_usable(id), self.now);
        let process = &mut self.processes[id];
        if !std::mem::take(&mut process.probed) || process.killed {
            return;
        }
        process.said_ready = health == Health::Ready;
        process.ever_said_ready |= process.said_ready && counts;
        process.silent_since =
            matches!(health, Health::Silent(_)).then(|| process.silent_since.unwrap_or(now));
        let must_kill = counts
            && process.ever_said_ready
            && process.silent_since.is_some_and(|since| now - since >= TIMEOUTS.start);
        self.send(Event::Probed(id, health));
        assert!(!must_kill || self.stopping || self.processes[id].killed, "{id} was left hanging");
    }

    fn exit(&mut self, id: usize) {
        let Simulated { needs, alive: true, ever_said_ready, exits, .. } = self.processes[id].clone() else {
            return;
        };
        self.processes[id] = Simulated { needs, ever_said_ready, exits: exits + 1, ..Simulated::default() };
        let is_fatal = !self.stopping && !ever_said_ready && self.are_needs_usable(id);
        let actions = self.send(Event::Exited(id));
        assert_eq!(
            actions.contains(&Action::Notify(Notification::StartFailed(StartFailure::Exited(id)))),
            is_fatal
        );
    }

    fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(deadline) = self.supervisor.deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.send(Event::Tick);
        }
        self.now = end;
    }

    fn answer_all_ready(&mut self) {
        self.ids().for_each(|id| self.answer(id, Health::Ready));
    }

    fn reap_killed(&mut self) {
        for id in self.ids() {
            if self.processes[id].killed {
                self.exit(id);
            }
        }
    }

    fn finish_drain(&mut self) {
        if std::mem::take(&mut self.draining) {
            self.first_to_stop = None;
            self.send(Event::Drained);
        }
    }

    fn play(&mut self, steps: Vec<Step>) {
        let count = self.processes.len();
        for step in steps {
            match step {
                Step::Answer(id, health) => self.answer(id % count, health),
                Step::AnswerAllReady => self.answer_all_ready(),
                Step::Exit(id) => self.exit(id % count),
                Step::Wait(duration) => self.wait(duration),
                Step::Stop => drop(self.send(Event::Stop)),
                Step::DrainAndStop(id) => {
                    self.first_to_stop = self.first_to_stop.or((!self.stopping).then_some(id % count));
                    self.send(Event::DrainAndStop(id % count));
                }
                Step::Drained => self.finish_drain(),
            }
        }
    }
}

fn graph() -> impl Strategy<Value = Vec<Vec<usize>>> {
    prop::collection::vec(any::<u8>(), 1..7).prop_map(|masks| {
        masks
            .iter()
            .enumerate()
            .map(|(id, mask)| (0..id).filter(|need| mask >> need & 1 == 1).collect())
            .collect()
    })
}

/// Two times in three the faults begin only once everything is ready, or few runs would get that far.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let health = prop_oneof![1 => Just(Health::Ready), 1 => "[ab]".prop_map(Health::Unready), 3 => "[ab]".prop_map(Health::Silent)];
    let step = prop_oneof![
        200 => (0..6_usize, health).prop_map(|(id, health)| Step::Answer(id, health)),
        25 => Just(Step::AnswerAllReady),
        30 => (0..6_usize).prop_map(Step::Exit),
        40 => (0..300_u64).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        60 => (0..50_u64).prop_map(|seconds| Step::Wait(Duration::from_secs(seconds))),
        1 => Just(Step::Stop),
        1 => (0..6_usize).prop_map(Step::DrainAndStop),
        5 => Just(Step::Drained),
    ];
    (0..3, prop::collection::vec(step, 0..200))
        .prop_map(|(lead, steps)| [vec![Step::AnswerAllReady; usize::from(lead > 0)], steps].concat())
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn once_the_faults_end_everything_becomes_ready(graph in graph(), steps in steps()) {
        let mut simulation = Simulation::new(graph);
        simulation.play(steps);
        let timeout = simulation.now + child::MAX_BACKOFF + Duration::from_secs(3);
        while simulation.now < timeout {
            simulation.reap_killed();
            simulation.wait(Duration::from_secs(1));
            simulation.answer_all_ready();
        }
        prop_assert!(simulation.stopping || (simulation.started && simulation.ids().all(|id| simulation.is_usable(id))));
    }

    #[test]
    fn a_stop_ends_even_if_only_sigkill_works(graph in graph(), steps in steps()) {
        let mut simulation = Simulation::new(graph);
        simulation.play(steps);
        simulation.send(Event::Stop);
        for _ in simulation.ids() {
            simulation.wait(TIMEOUTS.stop);
            simulation.reap_killed();
            simulation.finish_drain();
        }
        prop_assert!(simulation.supervisor.is_finished());
    }
}
