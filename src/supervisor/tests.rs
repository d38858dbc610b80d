use std::time::Duration;

use super::Action::{Kill, Spawn, Tell, Terminate};
use super::*;

const SECOND: Duration = Duration::from_secs(1);
pub const TIMEOUTS: Timeouts = Timeouts {
    start: Duration::from_secs(90),
    hang: Duration::from_secs(20),
    stop: Duration::from_secs(10),
    pod_stop: Duration::from_secs(30),
    settle: Duration::from_secs(2),
};

/// A store, an API that needs it, and two clients of the API, of which `b` is eager.
struct Scene {
    supervisor: Supervisor<&'static str>,
    now: Instant,
}

impl Scene {
    fn new() -> Self {
        let specs = [("store", vec![]), ("api", vec!["store"]), ("a", vec!["api"]), ("b", vec!["api"])];
        let now = Instant::now();
        Self {
            supervisor: Supervisor::new(
                specs.map(|(id, needs)| Spec { id, is_eager: id == "b", needs, stop_timeout: TIMEOUTS.stop }),
                TIMEOUTS,
                now,
            ),
            now,
        }
    }

    fn running() -> Self {
        let mut scene = Self::new();
        scene.send(Event::Tick);
        for id in ["store", "api", "a", "b"] {
            scene.ready(id);
        }
        assert_eq!(scene.supervisor.phase(), Phase::Running);
        scene
    }

    fn send(&mut self, event: Event<&'static str>) -> Vec<Action<&'static str>> {
        self.supervisor.handle(event, self.now)
    }

    /// Only what is done to processes.
    fn deeds(&mut self, event: Event<&'static str>) -> Vec<Action<&'static str>> {
        self.send(event)
            .into_iter()
            .filter(|action| matches!(action, Spawn(_) | Terminate(_) | Kill(_)))
            .collect()
    }

    fn ready(&mut self, id: &'static str) -> Vec<Action<&'static str>> {
        self.deeds(Event::Probed(id, Health::Ready))
    }

    fn silent(&mut self, id: &'static str) -> Vec<Action<&'static str>> {
        self.deeds(Event::Probed(id, Health::Silent("no answer".to_owned())))
    }

    fn crash(&mut self, id: &'static str) -> Restart<&'static str> {
        match self.send(Event::Exited(id)).first() {
            Some(Tell(News::ChildLost { restart, .. })) => *restart,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_eager_child_gets_one_early_start_and_is_not_ready_before_its_dependency() {
    let mut scene = Scene::new();
    scene.send(Event::Tick);
    scene.ready("store");
    assert_eq!(scene.deeds(Event::Probed("api", Health::Unready("caches".to_owned()))), []);
    let serving = Event::Probed("api", Health::Serving("hooks".to_owned()));
    assert_eq!(scene.deeds(serving.clone()), [Spawn("b")]);
    scene.ready("b");
    assert!(!scene.supervisor.is_ready("b"));
    assert_eq!(scene.crash("b"), Restart::WhenReady("api"));
    assert_eq!(scene.deeds(serving), []);
    assert_eq!(scene.ready("api"), [Spawn("a"), Spawn("b")]);
}

#[test]
fn starts_in_order_and_side_by_side() {
    let mut scene = Scene::new();
    assert_eq!(scene.deeds(Event::Tick), [Spawn("store")]);
    assert_eq!(scene.ready("store"), [Spawn("api")]);
    assert_eq!(scene.ready("api"), [Spawn("a"), Spawn("b")]);
    assert!(!scene.send(Event::Probed("b", Health::Ready)).contains(&Tell(News::Started)));
    assert!(scene.send(Event::Probed("a", Health::Ready)).contains(&Tell(News::Started)));
}

#[test]
fn ready_children_are_probed_together_and_none_later_than_in_two_seconds() {
    let mut scene = Scene::new();
    scene.send(Event::Tick);
    let (began, all) = (scene.now, ["store", "api", "a", "b"]);
    for id in all {
        scene.ready(id);
        scene.now += SECOND / 3;
    }
    for round in 1..=2 {
        scene.now = began + round * 2 * SECOND;
        assert_eq!(scene.supervisor.deadline(), Some(scene.now));
        assert_eq!(scene.send(Event::Tick), all.map(Action::Probe));
        for id in all {
            scene.ready(id);
        }
    }
}

#[test]
fn a_starting_child_is_asked_less_often_once_it_answers_and_as_it_takes_longer() {
    let mut scene = Scene::new();
    scene.send(Event::Tick);
    let (silent, unready) = (Health::Silent("not listening".to_owned()), Health::Unready("busy".to_owned()));
    for (passed, health, pause) in [(0, silent, 20), (0, unready.clone(), 50), (10, unready, 100)] {
        scene.now += passed * SECOND;
        scene.send(Event::Tick);
        scene.send(Event::Probed("store", health));
        assert_eq!(scene.supervisor.deadline(), Some(scene.now + Duration::from_millis(pause)));
    }
}

impl Scene {
    fn change(&mut self, replace: &[&'static str]) -> Vec<Action<&'static str>> {
        let specs = self.supervisor.children.iter().map(|child| child.spec.clone()).collect();
        self.deeds(Event::Change(specs, replace.to_vec(), TIMEOUTS))
    }

    fn verdict_after(&mut self, wait: Duration) -> Option<Result<(), StartFailure<&'static str>>> {
        self.now += wait;
        let verdict =
            |action| if let Tell(News::ChangeEnded(verdict)) = action { Some(verdict) } else { None };
        self.send(Event::Tick).into_iter().find_map(verdict)
    }
}

#[test]
fn a_change_replaces_only_what_it_names_and_in_order() {
    let mut scene = Scene::running();
    assert_eq!(scene.change(&["api", "b"]), [Terminate("b")]);
    assert_eq!(scene.deeds(Event::Exited("b")), [Terminate("api")]);
    scene.now += TIMEOUTS.stop;
    assert_eq!(scene.deeds(Event::Tick), [Kill("api")]);
    assert_eq!(scene.deeds(Event::Exited("api")), [Spawn("api")]);
    assert_eq!(scene.ready("api"), [Spawn("b")]);
    scene.ready("b");
    assert_eq!(
        scene.verdict_after(TIMEOUTS.settle),
        None,
        "`a` was ready before, and has not answered since"
    );
    scene.ready("a");
    assert_eq!((scene.verdict_after(SECOND), scene.verdict_after(TIMEOUTS.settle)), (None, Some(Ok(()))));
}

#[test]
fn a_change_fails_when_a_child_gives_up_or_stalls_and_can_then_be_undone() {
    let mut scene = Scene::running();
    scene.change(&["a"]);
    scene.send(Event::Exited("a"));
    scene.ready("a");
    assert_eq!(scene.send(Event::Exited("a"))[0], Tell(News::ChangeEnded(Err(StartFailure::Exited("a")))));
    assert_eq!(scene.change(&["a"]), [Terminate("a")]);
    assert_eq!(scene.deeds(Event::Exited("a")), [Spawn("a")]);
    assert!(matches!(scene.verdict_after(TIMEOUTS.start), Some(Err(StartFailure::Stalled("a", _)))));
    assert_eq!(scene.supervisor.phase(), Phase::Running);
}

#[test]
fn an_exit_before_readiness_fails_the_start_at_once() {
    let mut scene = Scene::new();
    scene.send(Event::Tick);
    scene.ready("store");
    let expected =
        [Tell(News::StartFailed(StartFailure::Exited("api"))), Tell(News::Stopping), Terminate("store")];
    assert_eq!(scene.send(Event::Exited("api")), expected);
}

#[test]
fn only_new_reasons_win_a_start_more_time() {
    let mut scene = Scene::new();
    scene.send(Event::Tick);
    let mut after_a_minute = |reason: &str| {
        scene.now += 60 * SECOND;
        scene.send(Event::Probed("store", Health::Unready(reason.to_owned())))
    };
    assert!(after_a_minute("one").contains(&Tell(News::Progress)));
    assert!(after_a_minute("two").contains(&Tell(News::Progress)));
    assert!(after_a_minute("one").is_empty());
    let stalled = StartFailure::Stalled("store", Condition::Starting("two".to_owned()));
    assert!(after_a_minute("two").contains(&Tell(News::StartFailed(stalled))));
}

#[test]
fn backoff_begins_at_nothing_is_capped_and_is_forgotten() {
    let mut scene = Scene::running();
    for millis in [0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
        let delay = Duration::from_millis(millis);
        assert_eq!(scene.crash("a"), Restart::After(delay));
        scene.now += delay;
        assert_eq!(scene.deeds(Event::Tick), if millis == 0 { vec![] } else { vec![Spawn("a")] });
    }
    scene.ready("a");
    scene.now += child::STABLE_AFTER;
    assert_eq!(scene.crash("a"), Restart::After(Duration::ZERO));
}

#[test]
fn a_silent_child_is_killed_and_restarted_but_one_that_answers_is_left() {
    let mut scene = Scene::running();
    let unready = || Event::Probed("b", Health::Unready("busy".to_owned()));
    scene.silent("a");
    scene.send(unready());
    scene.now += TIMEOUTS.hang - SECOND;
    assert_eq!(scene.silent("a"), []);
    scene.now += SECOND;
    assert_eq!(scene.silent("a"), [Kill("a")]);
    assert_eq!(scene.deeds(Event::Exited("a")), [Spawn("a")]);
    assert_eq!(scene.deeds(unready()), []);
}

#[test]
fn a_dependencys_fault_is_not_held_against_those_above_it() {
    let mut scene = Scene::running();
    scene.silent("api");
    scene.send(Event::Probed("store", Health::Unready("no leader".to_owned())));
    scene.now += 10 * TIMEOUTS.hang;
    assert_eq!(scene.silent("api"), []);
    assert_eq!(scene.crash("a"), Restart::WhenReady("api"));

    assert_eq!(scene.ready("store"), []);
    assert_eq!(scene.silent("api"), []);
    assert_eq!(scene.ready("api"), [Spawn("a")]);
    assert_eq!(scene.crash("a"), Restart::After(Duration::ZERO));
}

#[test]
fn stops_in_reverse_order_and_kills_a_straggler() {
    let mut scene = Scene::running();
    assert_eq!(scene.deeds(Event::Stop), [Terminate("b"), Terminate("a")]);
    assert_eq!(scene.deeds(Event::Exited("a")), []);
    assert_eq!(scene.supervisor.deadline(), Some(scene.now + TIMEOUTS.stop));
    scene.now += TIMEOUTS.stop;
    assert_eq!(scene.deeds(Event::Tick), [Kill("b")]);
    assert_eq!(scene.deeds(Event::Exited("b")), [Terminate("api")]);
    assert_eq!(scene.deeds(Event::Exited("api")), [Terminate("store")]);
    assert!(!scene.supervisor.is_finished());
    scene.send(Event::Exited("store"));
    assert!(scene.supervisor.is_finished());
}

#[test]
fn a_drain_comes_after_its_child_and_before_all_others() {
    let mut scene = Scene::running();
    assert_eq!(scene.deeds(Event::DrainAndStop("a")), [Terminate("a")]);
    assert_eq!(scene.send(Event::Exited("a")), [Tell(News::ChildStopped("a")), Action::Drain]);
    assert_eq!(scene.send(Event::DrainAndStop("a")), []);
    assert_eq!(scene.deeds(Event::Drained), [Terminate("b")]);
}
