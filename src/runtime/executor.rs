//! The daemon's loop: feeds events to the supervisor and carries out what it decides.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::children::Children;
use super::chores::Chores;
use super::exit::{seconds, with_last_lines};
use super::logs::{Level, Log};
use super::signals::{Request, Signals};
use super::{control, overview};
use crate::component::Component;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::node::pods;
use crate::plan::Plan;
use crate::state::{Layout, StateDir};
use crate::supervisor::{Action, Condition, Event, News, Phase, Restart, Spec, StartFailure, Supervisor};
use crate::systemd::manager::Manager;
use crate::systemd::notify::Notifier;

pub struct Executor<'a> {
    pub plan: &'a Plan,
    pub state: &'a StateDir,
    pub log: &'a mut Log,
    pub children: Children,
    pub chores: Chores,
    pub notify: Notifier,
    pub began: Instant,
    pub drain: JoinSet<()>,
    pub tell_started: Option<oneshot::Sender<()>>,
}

impl Executor<'_> {
    /// Returns when every child has stopped.
    pub async fn run(
        mut self,
        signals: &mut Signals,
        companion: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let mut companion = std::pin::pin!(companion);
        let specs = self.plan.children.iter().map(|child| Spec {
            id: child.component,
            needs: child.needs.clone(),
            stop_timeout: child.stop_timeout,
        });
        let mut supervisor = Supervisor::new(specs, self.plan.timeouts, Instant::now());
        let mut status_requests = control::serve(self.state)?;
        let watchdog = self.notify.watchdog_interval();
        let mut feed_at = watchdog.map(|_| Instant::now());
        let (mut outcome, mut published) = (Ok(()), String::new());
        self.notify.extend_timeout(self.plan.timeouts.start);

        while !supervisor.is_finished() {
            let event = tokio::select! {
                Some(event) = self.children.next_event() => event,
                () = sleep_until(supervisor.deadline()) => Event::Tick,
                Some(_) = self.drain.join_next() => Event::Drained,
                result = &mut companion, if supervisor.phase() != Phase::Stopping => {
                    outcome = result;
                    Event::Stop
                }
                Some(report) = self.chores.next_report() => {
                    self.chores.record(report, self.log);
                    continue;
                }
                request = signals.next() => match request {
                    Request::Stop => self.stop_event().await,
                    Request::Reload => {
                        self.log.warning("SIGHUP changes nothing; restart localkube to apply its configuration");
                        continue;
                    }
                },
                // From here and no other thread, so that systemd notices if this loop is stuck.
                () = sleep_until(feed_at) => {
                    self.notify.feed_watchdog();
                    feed_at = watchdog.map(|interval| Instant::now() + interval);
                    continue;
                }
                Some(reply) = status_requests.recv() => {
                    let _ = reply.send(overview::status(&supervisor, self.plan, &self.children, &self.chores));
                    continue;
                }
            };
            let actions = supervisor.handle(event, Instant::now());
            // Ahead of READY=1, so that whoever wakes on it reads the line that goes with it.
            let summary = overview::summary(&supervisor, self.plan);
            if summary != published {
                self.notify.status(&summary);
                published = summary;
            }
            for action in actions {
                outcome = outcome.and(self.perform(action));
            }
            let is_ready = |needed| {
                supervisor.children().any(|(id, condition, _)| id == needed && condition == Condition::Ready)
            };
            self.chores.follow(|needs| supervisor.phase() != Phase::Stopping && needs.is_none_or(is_ready));
        }
        outcome
    }

    /// Pods stop with the service, but not when it is only being restarted.
    async fn stop_event(&mut self) -> Event<Component> {
        let Some(node) = &self.plan.cluster.node else { return Event::Stop };
        let is_restart = async { Manager::connect().await?.is_restarting_us().await };
        if node.has_systemd
            && matches!(tokio::time::timeout(Duration::from_secs(5), is_restart).await, Ok(Ok(true)))
        {
            self.log.info("this is a restart, so the pods keep running");
            return Event::Stop;
        }
        Event::DrainAndStop(Component::Kubelet)
    }

    /// The error is that of a failed start. The supervisor is already stopping the rest.
    fn perform(&mut self, action: Action<Component>) -> Result<(), Error> {
        match action {
            Action::Spawn(component) => {
                if let Some(child) = self.plan.child(component) {
                    self.children.spawn(child, self.state.layout.root(), self.log);
                }
            }
            Action::Probe(component) => self.children.probe(component),
            Action::Terminate(component) => {
                self.children.signal(component, Signal::SIGTERM);
                // A suspended process would never see it otherwise.
                self.children.signal(component, Signal::SIGCONT);
            }
            Action::Kill(component) => self.children.signal(component, Signal::SIGKILL),
            Action::Drain => {
                let socket =
                    self.plan.cluster.node.as_ref().map(|node| node.cri_socket.clone()).unwrap_or_default();
                self.drain.spawn(drain(
                    socket,
                    self.state.layout.clone(),
                    self.plan.timeouts.pod_stop,
                    self.log.another(),
                ));
            }
            Action::Tell(news) => return self.tell(news),
        }
        Ok(())
    }

    fn tell(&mut self, news: News<Component>) -> Result<(), Error> {
        match news {
            News::Progress => self.notify.extend_timeout(self.plan.timeouts.start),
            News::ChildReady { id, recovered: true, .. } => self.log.info(format!("{id} is ready again")),
            News::ChildReady { id, since_spawn, .. } => {
                self.log.info(format!("{id} is ready after {}", seconds(since_spawn)));
                // Only now, so that a range which the API refused can still be corrected.
                if id == Component::ApiServer
                    && let Err(error) = self.state.store(&self.plan.to_store)
                {
                    self.log.write(Level::Error, format!("cannot record the cluster's ranges: {error}"));
                }
            }
            News::ChildUnready { id, reason } => self.log.warning(format!("{id} is not ready: {reason}")),
            News::ChildHung { id, silent_for } => {
                self.log.write(
                    Level::Error,
                    format!("{id} hangs: no sign of life for {}; killing it", seconds(silent_for)),
                );
            }
            News::ChildLost { id, restart } => self.tell_crash(id, restart),
            News::ChildSlowToStop(_) if self.plan.is_throwaway => {}
            News::ChildSlowToStop(id) => self.log.warning(format!("{id} has not exited in time; killing it")),
            News::ChildStopped(id) => self.log.info(format!("stopped {id}")),
            News::Started => {
                let (url, took) = (self.plan.cluster.api.url(), seconds(self.began.elapsed()));
                self.log.info(format!("the cluster is ready after {took}; the API is at {url}"));
                self.tell_started.take().map(|started| started.send(()));
                if let Err(error) = self.notify.ready() {
                    self.log.write(
                        Level::Error,
                        format!("cannot tell systemd that the cluster is ready: {error}"),
                    );
                }
            }
            News::StartFailed(failure) => return Err(self.explain(failure)),
            News::Stopping => {
                self.log.info("stopping");
                self.notify.stopping();
                let children: Duration = self.plan.children.iter().map(|child| child.stop_timeout).sum();
                self.notify.extend_timeout(children + 2 * (self.plan.timeouts.pod_stop + pods::TEARDOWN));
            }
        }
        Ok(())
    }

    fn tell_crash(&mut self, component: Component, restart: Restart<Component>) {
        let outlook = match restart {
            Restart::After(Duration::ZERO) => "restarting it".to_owned(),
            Restart::After(delay) => format!("restarting it in {}", humantime::format_duration(delay)),
            Restart::WhenReady(dependency) => format!("restarting it when {dependency} is ready"),
        };
        if let (Some(child), Some(exit)) = (self.plan.child(component), self.children.last_exit(component)) {
            self.log.diagnostic(&exit.as_crash(child, &outlook));
        }
    }

    fn explain(&self, failure: StartFailure<Component>) -> Error {
        match failure {
            StartFailure::Exited(component) => {
                match (self.plan.child(component), self.children.last_exit(component)) {
                    (Some(child), Some(exit)) => exit.as_failed_start(child),
                    _ => Error::failed(format!("{component} exited before it was ready")),
                }
            }
            StartFailure::Stalled(component, condition) => {
                let (patience, reason) =
                    (seconds(self.plan.timeouts.start), overview::reason(&condition).unwrap_or_default());
                let diagnostic =
                    Diagnostic::error(format!("{component} made no progress for {patience}: {reason}"))
                        .help("if it is only slow, raise `supervisor.start-timeout`");
                let running = self.children.process(component).map(|process| process.tail());
                let tail = running.or_else(|| Some(self.children.last_exit(component)?.tail.clone()));
                Error::Failed(with_last_lines(diagnostic, &tail.unwrap_or_default()))
            }
        }
    }
}

async fn drain(socket: PathBuf, layout: Layout, grace: Duration, mut log: Log) {
    match pods::stop(&socket, grace).await {
        Ok(containers) => log.info(format!("stopped the pods; containers that were running: {containers}")),
        Err(error) => {
            log.warning(format!("the runtime could not stop the pods ({error}); signalling their processes"));
            pods::kill_all(&layout, grace)
                .await
                .unwrap_or_else(|error| log.write(Level::Error, error.to_string()));
        }
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
