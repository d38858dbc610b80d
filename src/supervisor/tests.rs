use std::time::Duration;

use super::Action::{Kill, Notify, Spawn, Terminate};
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
struct Fixture {
    supervisor: Supervisor<&'static str>,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let specs = [("store", vec![]), ("api", vec!["store"]), ("a", vec!["api"]), ("b", vec!["api"])];
        let now = Instant::now();
        Self {
            supervisor: Supervisor::new(
                specs.map(|(id, needs)| Spec {
                    id,
                    first_needs: if id == "b" { Progress::Serving } else { Progress::Ready },
                    needs,
                    is_on_demand: false,
                    stop_timeout: TIMEOUTS.stop,
                    waits_for_clients: false,
                }),
                TIMEOUTS,
                now,
            ),
            now,
        }
    }

    fn running() -> Self {
        let mut fixture = Self::new();
        fixture.send(Event::Tick);
        for id in ["store", "api", "a", "b"] {
            fixture.ready(id);
        }
        assert_eq!(fixture.supervisor.phase(), Phase::Running);
        fixture
    }

    fn send(&mut self, event: Event<&'static str>) -> Vec<Action<&'static str>> {
        self.supervisor.handle(event, self.now)
    }

    /// Returns only the actions that spawn or signal a process.
    fn process_actions(&mut self, event: Event<&'static str>) -> Vec<Action<&'static str>> {
        self.send(event)
            .into_iter()
            .filter(|action| matches!(action, Spawn(_) | Terminate(_) | Kill(_)))
            .collect()
    }

    fn ready(&mut self, id: &'static str) -> Vec<Action<&'static str>> {
        self.process_actions(Event::Probed(id, Health::Ready))
    }

    fn silent(&mut self, id: &'static str) -> Vec<Action<&'static str>> {
        self.process_actions(Event::Probed(id, Health::Silent("no answer".to_owned())))
    }

    fn crash(&mut self, id: &'static str) -> Restart<&'static str> {
        match self.send(Event::Exited(id)).first() {
            Some(Notify(Notification::ChildLost { restart, .. })) => *restart,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_eager_child_gets_one_early_start_and_is_not_ready_before_its_dependency() {
    let mut fixture = Fixture::new();
    fixture.send(Event::Tick);
    fixture.ready("store");
    assert_eq!(fixture.process_actions(Event::Probed("api", Health::Unready("caches".to_owned()))), []);
    let serving = Event::Probed("api", Health::Serving("hooks".to_owned()));
    assert_eq!(fixture.process_actions(serving.clone()), [Spawn("b")]);
    fixture.ready("b");
    assert!(!fixture.supervisor.is_ready("b"));
    assert_eq!(fixture.crash("b"), Restart::WhenReady("api"));
    assert_eq!(fixture.process_actions(serving), []);
    assert_eq!(fixture.ready("api"), [Spawn("a"), Spawn("b")]);
}

#[test]
fn a_child_can_start_beside_its_dependency_but_only_once() {
    let mut fixture = Fixture::new();
    fixture.supervisor.children[1].spec.first_needs = Progress::Spawned;
    assert_eq!(fixture.process_actions(Event::Tick), [Spawn("store"), Spawn("api")]);
    assert_eq!(fixture.process_actions(Event::Probed("api", Health::Serving("hooks".to_owned()))), []);
    fixture.now += 20 * SECOND;
    assert_eq!(fixture.crash("api"), Restart::WhenReady("store"));
    assert_eq!(fixture.silent("store"), []);
    assert_eq!(fixture.ready("store"), [Spawn("api")]);
}

#[test]
fn a_child_that_gives_up_just_after_its_late_dependency_is_ready_gets_one_more_start() {
    let mut fixture = Fixture::new();
    fixture.supervisor.children[1].spec.first_needs = Progress::Spawned;
    fixture.send(Event::Tick);
    fixture.now += 19 * SECOND;
    fixture.ready("store");
    fixture.now += SECOND;
    let lost = Notification::ChildLost { id: "api", restart: Restart::After(Duration::ZERO) };
    assert_eq!(fixture.send(Event::Exited("api"))[..2], [Notify(lost), Spawn("api")]);
    fixture.now += 20 * SECOND;
    assert_eq!(
        fixture.send(Event::Exited("api"))[0],
        Notify(Notification::StartFailed(StartFailure::Exited("api")))
    );
}

#[test]
fn a_child_that_exits_at_once_beside_its_dependency_fails_the_start() {
    let mut fixture = Fixture::new();
    fixture.supervisor.children[1].spec.first_needs = Progress::Spawned;
    fixture.send(Event::Tick);
    assert_eq!(
        fixture.send(Event::Exited("api"))[0],
        Notify(Notification::StartFailed(StartFailure::Exited("api")))
    );
}

#[test]
fn children_start_in_dependency_order_and_in_parallel() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.process_actions(Event::Tick), [Spawn("store")]);
    assert_eq!(fixture.ready("store"), [Spawn("api")]);
    assert_eq!(fixture.ready("api"), [Spawn("a"), Spawn("b")]);
    assert!(!fixture.send(Event::Probed("b", Health::Ready)).contains(&Notify(Notification::Started)));
    assert!(fixture.send(Event::Probed("a", Health::Ready)).contains(&Notify(Notification::Started)));
}

#[test]
fn ready_children_are_probed_together_and_none_later_than_in_two_seconds() {
    let mut fixture = Fixture::new();
    fixture.send(Event::Tick);
    let (began, all) = (fixture.now, ["store", "api", "a", "b"]);
    for id in all {
        fixture.ready(id);
        fixture.now += SECOND / 3;
    }
    for round in 1..=2 {
        fixture.now = began + round * 2 * SECOND;
        assert_eq!(fixture.supervisor.deadline(), Some(fixture.now));
        assert_eq!(fixture.send(Event::Tick), all.map(Action::Probe));
        for id in all {
            fixture.ready(id);
        }
    }
}

#[test]
fn a_starting_child_is_probed_less_often_once_it_answers_and_as_it_takes_longer() {
    let mut fixture = Fixture::new();
    fixture.send(Event::Tick);
    let (silent, unready) = (Health::Silent("not listening".to_owned()), Health::Unready("busy".to_owned()));
    for (passed, health, pause) in [(0, silent, 20), (0, unready.clone(), 50), (10, unready, 100)] {
        fixture.now += passed * SECOND;
        fixture.send(Event::Tick);
        fixture.send(Event::Probed("store", health));
        assert_eq!(fixture.supervisor.deadline(), Some(fixture.now + Duration::from_millis(pause)));
    }
}

impl Fixture {
    fn change(&mut self, replace: &[&'static str]) -> Vec<Action<&'static str>> {
        let specs = self.supervisor.children.iter().map(|child| child.spec.clone()).collect();
        self.process_actions(Event::Change(specs, replace.to_vec(), TIMEOUTS))
    }

    fn outcome_after(&mut self, wait: Duration) -> Option<Result<(), StartFailure<&'static str>>> {
        self.now += wait;
        let outcome = |action| {
            if let Notify(Notification::ChangeEnded(outcome)) = action { Some(outcome) } else { None }
        };
        self.send(Event::Tick).into_iter().find_map(outcome)
    }
}

#[test]
fn a_change_replaces_only_what_it_names_and_in_order() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.change(&["api", "b"]), [Terminate("b")]);
    assert_eq!(fixture.process_actions(Event::Exited("b")), [Terminate("api")]);
    fixture.now += TIMEOUTS.stop;
    assert_eq!(fixture.process_actions(Event::Tick), [Kill("api")]);
    assert_eq!(fixture.process_actions(Event::Exited("api")), [Spawn("api")]);
    assert_eq!(fixture.ready("api"), [Spawn("b")]);
    fixture.ready("b");
    assert_eq!(
        fixture.outcome_after(TIMEOUTS.settle),
        None,
        "`a` was ready before, and has not answered since"
    );
    fixture.ready("a");
    assert_eq!((fixture.outcome_after(SECOND), fixture.outcome_after(TIMEOUTS.settle)), (None, Some(Ok(()))));
}

#[test]
fn a_change_fails_when_a_child_exits_or_stalls_and_can_then_be_undone() {
    let mut fixture = Fixture::running();
    fixture.change(&["a"]);
    fixture.send(Event::Exited("a"));
    fixture.ready("a");
    assert_eq!(
        fixture.send(Event::Exited("a"))[0],
        Notify(Notification::ChangeEnded(Err(StartFailure::Exited("a"))))
    );
    assert_eq!(fixture.change(&["a"]), [Terminate("a")]);
    assert_eq!(fixture.process_actions(Event::Exited("a")), [Spawn("a")]);
    assert!(matches!(fixture.outcome_after(TIMEOUTS.start), Some(Err(StartFailure::Stalled("a", _)))));
    assert_eq!(fixture.supervisor.phase(), Phase::Running);
}

#[test]
fn an_exit_before_readiness_fails_the_start_at_once() {
    let mut fixture = Fixture::new();
    fixture.send(Event::Tick);
    fixture.ready("store");
    let expected = [
        Notify(Notification::StartFailed(StartFailure::Exited("api"))),
        Notify(Notification::Stopping),
        Terminate("store"),
    ];
    assert_eq!(fixture.send(Event::Exited("api")), expected);
}

#[test]
fn only_new_reasons_extend_the_start_timeout() {
    let mut fixture = Fixture::new();
    fixture.send(Event::Tick);
    let mut after_a_minute = |reason: &str| {
        fixture.now += 60 * SECOND;
        fixture.send(Event::Probed("store", Health::Unready(reason.to_owned())))
    };
    assert!(after_a_minute("one").contains(&Notify(Notification::Progress)));
    assert!(after_a_minute("two").contains(&Notify(Notification::Progress)));
    assert!(after_a_minute("one").is_empty());
    let stalled = StartFailure::Stalled("store", Condition::Starting("two".to_owned()));
    assert!(after_a_minute("two").contains(&Notify(Notification::StartFailed(stalled))));
}

#[test]
fn backoff_starts_at_zero_is_capped_and_resets() {
    let mut fixture = Fixture::running();
    for millis in [0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
        let delay = Duration::from_millis(millis);
        assert_eq!(fixture.crash("a"), Restart::After(delay));
        fixture.now += delay;
        assert_eq!(fixture.process_actions(Event::Tick), if millis == 0 { vec![] } else { vec![Spawn("a")] });
    }
    fixture.ready("a");
    fixture.now += child::STABLE_AFTER;
    assert_eq!(fixture.crash("a"), Restart::After(Duration::ZERO));
}

#[test]
fn a_silent_child_is_killed_and_restarted_but_one_that_answers_is_left() {
    let mut fixture = Fixture::running();
    let unready = || Event::Probed("b", Health::Unready("busy".to_owned()));
    fixture.silent("a");
    fixture.send(unready());
    fixture.now += TIMEOUTS.hang - SECOND;
    assert_eq!(fixture.silent("a"), []);
    fixture.now += SECOND;
    assert_eq!(fixture.silent("a"), [Kill("a")]);
    assert_eq!(fixture.process_actions(Event::Exited("a")), [Spawn("a")]);
    assert_eq!(fixture.process_actions(unready()), []);
}

#[test]
fn a_failed_dependency_does_not_count_against_its_dependents() {
    let mut fixture = Fixture::running();
    fixture.silent("api");
    fixture.send(Event::Probed("store", Health::Unready("no leader".to_owned())));
    fixture.now += 10 * TIMEOUTS.hang;
    assert_eq!(fixture.silent("api"), []);
    assert_eq!(fixture.crash("a"), Restart::WhenReady("api"));

    assert_eq!(fixture.ready("store"), []);
    assert_eq!(fixture.silent("api"), []);
    assert_eq!(fixture.ready("api"), [Spawn("a")]);
    assert_eq!(fixture.crash("a"), Restart::After(Duration::ZERO));
}

#[test]
fn children_stop_in_reverse_order_and_a_slow_child_is_killed() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.process_actions(Event::Stop), [Terminate("b"), Terminate("a")]);
    assert_eq!(fixture.process_actions(Event::Exited("a")), []);
    assert_eq!(fixture.supervisor.deadline(), Some(fixture.now + TIMEOUTS.stop));
    fixture.now += TIMEOUTS.stop;
    assert_eq!(fixture.process_actions(Event::Tick), [Kill("b")]);
    assert_eq!(fixture.process_actions(Event::Exited("b")), [Terminate("api")]);
    assert_eq!(fixture.process_actions(Event::Exited("api")), [Terminate("store")]);
    assert!(!fixture.supervisor.is_finished());
    fixture.send(Event::Exited("store"));
    assert!(fixture.supervisor.is_finished());
}

#[test]
fn a_drain_comes_after_its_child_and_before_all_others() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.process_actions(Event::DrainAndStop("a")), [Terminate("a")]);
    assert_eq!(fixture.send(Event::Exited("a")), [Notify(Notification::ChildStopped("a")), Action::Drain]);
    assert_eq!(fixture.send(Event::DrainAndStop("a")), []);
    assert_eq!(fixture.process_actions(Event::Drained), [Terminate("b")]);
}

#[test]
fn an_on_demand_child_runs_only_while_wanted_and_fails_nothing() {
    let mut fixture = Fixture::running();
    let without: Vec<_> = fixture.supervisor.children.iter().map(|child| child.spec.clone()).collect();
    let extra = Spec {
        id: "extra",
        needs: vec!["api"],
        first_needs: Progress::Ready,
        is_on_demand: true,
        stop_timeout: TIMEOUTS.stop,
        waits_for_clients: false,
    };
    assert_eq!(
        fixture.process_actions(Event::Change([without.clone(), vec![extra]].concat(), vec![], TIMEOUTS)),
        []
    );
    assert_eq!(fixture.supervisor.children().count(), 4);
    assert_eq!(fixture.process_actions(Event::Demand("extra", true)), [Spawn("extra")]);
    assert_eq!(fixture.crash("extra"), Restart::After(Duration::ZERO));
    assert_eq!(fixture.outcome_after(TIMEOUTS.settle), Some(Ok(())));

    assert_eq!(fixture.process_actions(Event::Demand("extra", false)), [Terminate("extra")]);
    assert_eq!(
        fixture.process_actions(Event::Demand("extra", true)),
        [],
        "the old process still has the ports"
    );
    assert_eq!(fixture.process_actions(Event::Exited("extra")), [Spawn("extra")]);

    assert_eq!(fixture.process_actions(Event::Change(without, vec![], TIMEOUTS)), [Terminate("extra")]);
    assert_eq!(fixture.process_actions(Event::Exited("extra")), []);
    assert_eq!((fixture.supervisor.children().count(), fixture.supervisor.phase()), (4, Phase::Running));
}

#[test]
fn a_child_that_waits_for_its_clients_is_killed_early_only_if_they_stay() {
    for (replaced, is_killed) in [(vec!["store"], true), (vec!["store", "api"], false)] {
        let mut fixture = Fixture::running();
        let spec = |child: &Child<_>| Spec { waits_for_clients: true, ..child.spec.clone() };
        let specs = fixture.supervisor.children.iter().map(spec).collect();
        let mut actions = fixture.process_actions(Event::Change(specs, replaced, TIMEOUTS));
        if !is_killed {
            actions = fixture.process_actions(Event::Exited("api"));
        }
        assert_eq!(actions, [Terminate("store")]);
        fixture.now += Duration::from_millis(500);
        assert_eq!(fixture.process_actions(Event::Tick).contains(&Kill("store")), is_killed);
    }
}

#[test]
fn a_replaced_process_blocks_no_dependent_and_is_probed_at_once() {
    let mut fixture = Fixture::running();
    assert!(fixture.supervisor.handle(Event::Replaced("api"), fixture.now).contains(&Action::Probe("api")));
    let children =
        Vec::from_iter(fixture.supervisor.children().map(|(_, state, restarts)| (state, restarts)));
    assert_eq!(children, [0, 1, 0, 0].map(|restarts| (Condition::Ready, restarts)));
}

#[test]
fn after_a_handover_only_the_missing_process_is_spawned_and_an_exit_is_no_failed_start() {
    let Fixture { mut supervisor, now } = Fixture::new();
    supervisor.adopt(
        |id| Some(Adopted { is_ready: (id != "a").then_some(true), is_wanted: true, restarts: 3 }),
        now,
    );
    let mut actions = supervisor.handle(Event::Tick, now);
    actions.retain(|action| !matches!(action, Action::Probe(_)));
    assert_eq!(actions, [Spawn("a")]);
    assert!(supervisor.handle(Event::Exited("b"), now).contains(&Spawn("b")));
    assert_eq!(Vec::from_iter(supervisor.children().map(|(.., restarts)| restarts)), [3, 3, 4, 4]);
    assert_eq!(supervisor.phase(), Phase::Running);
}
