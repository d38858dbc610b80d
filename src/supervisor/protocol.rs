//! What goes into the supervisor and what comes out.

use std::time::Duration;

use crate::config::Timeouts;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec<Id> {
    pub id: Id,
    pub needs: Vec<Id>,
    /// The first process is spawned once the dependencies have come this far. Later ones wait until they are ready.
    pub first_needs: Progress,
    /// It runs only between two [`Event::Demand`]s. No start or change waits for it, or fails because of it.
    pub is_on_demand: bool,
    pub stop_timeout: Duration,
    /// After SIGTERM it takes no new request, but stays until its clients have gone. A change that leaves them running
    /// kills it early.
    pub waits_for_clients: bool,
}

/// How far a child's process has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Spawned,
    /// See [`Health::Serving`].
    Serving,
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event<Id> {
    /// The one answer to an [`Action::Probe`], unless the child exits first.
    Probed(Id, Health),
    /// Also sent if the child could not be spawned.
    Exited(Id),
    /// A process that is ready has taken the place of the child's. An [`Action::Probe`] that is under way gets no answer.
    Replaced(Id),
    Stop,
    /// Stops this child first. The other children keep running until [`Action::Drain`] is done.
    DrainAndStop(Id),
    Drained,
    /// Whether an on-demand child is wanted.
    Demand(Id, bool),
    /// New specs, and the children to restart. Valid only after the start. Only on-demand children may come and go.
    /// [`Notification::ChangeEnded`] answers it, unless a stop comes first.
    Change(Vec<Spec<Id>>, Vec<Id>, Timeouts),
    /// The deadline has come.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    /// Not ready, but accepts requests.
    Serving(String),
    /// Alive and not usable; a restart would not help.
    Unready(String),
    /// The probe got no answer.
    Silent(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action<Id> {
    Spawn(Id),
    Probe(Id),
    Terminate(Id),
    Kill(Id),
    Drain,
    Notify(Notification<Id>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Notification<Id> {
    /// The start has made progress, which resets the start timeout.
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
    /// The child exited before it was ever ready.
    Exited(Id),
    /// The start timed out without progress. This child was the first that was not ready.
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

/// A child as an earlier supervisor has left it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adopted {
    /// `None` if it has no process.
    pub is_ready: Option<bool>,
    pub is_wanted: bool,
    pub restarts: u32,
}
