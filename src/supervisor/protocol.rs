//! What goes into the supervisor and what comes out.

use std::time::Duration;

use crate::config::Timeouts;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec<Id> {
    pub id: Id,
    pub needs: Vec<Id>,
    /// Its first process is spawned as soon as those that it needs are [`Health::Serving`].
    pub is_eager: bool,
    pub stop_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event<Id> {
    /// The one answer to an [`Action::Probe`], unless the child exits first.
    Probed(Id, Health),
    /// Also when it could not be spawned.
    Exited(Id),
    Stop,
    /// A stop in which this child goes first, and the others stay until an [`Action::Drain`] is done.
    DrainAndStop(Id),
    Drained,
    /// New specs for the same children, and those whose process must be replaced. It is for a cluster
    /// that has started, and is answered by [`News::ChangeEnded`] unless a stop comes first.
    Change(Vec<Spec<Id>>, Vec<Id>, Timeouts),
    /// The deadline has come.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    /// Not ready, but it takes requests.
    Serving(String),
    /// Alive and not usable; a restart would not help.
    Unready(String),
    /// No sign of life.
    Silent(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action<Id> {
    Spawn(Id),
    Probe(Id),
    Terminate(Id),
    Kill(Id),
    Drain,
    Tell(News<Id>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum News<Id> {
    /// The start has come further than before, and has earned more time.
    Progress,
    ChildReady {
        id: Id,
        since_spawn: Duration,
        recovered: bool,
    },
    ChildUnready {
        id: Id,
        reason: String,
    },
    ChildHung {
        id: Id,
        silent_for: Duration,
    },
    ChildLost {
        id: Id,
        restart: Restart<Id>,
    },
    ChildSlowToStop(Id),
    ChildStopped(Id),
    /// Every child is ready at once, for the first time.
    Started,
    StartFailed(StartFailure<Id>),
    ChangeEnded(Result<(), StartFailure<Id>>),
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart<Id> {
    After(Duration),
    WhenReady(Id),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StartFailure<Id> {
    /// It had never been ready.
    Exited(Id),
    /// Nothing moved for the start timeout, and this child was the first not to be ready.
    Stalled(Id, Condition<Id>),
}

/// A child as seen from outside.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition<Id> {
    /// Not running until this dependency is ready.
    Waiting(Id),
    /// Running, and not yet ready since it was spawned.
    Starting(String),
    Ready,
    Unready(String),
    /// Running, but not usable until this dependency is.
    Blocked(Id),
    BackingOff,
    Stopping,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Running,
    Stopping,
}
