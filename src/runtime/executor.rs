//! The daemon's loop: feeds events to the supervisor and carries out what it decides.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::children::Children;
use super::chores::Need;
use super::control::{Errand, StatusRequest};
use super::logs::{Level, Log};
use super::overview;
use super::remote::{Switch, Tether, Verdict};
use super::services::Services;
use super::signals::{Request, Signals};
use super::timeline::Timeline;
use crate::beat;
use crate::component::Component;
use crate::error::Error;
use crate::node::pods;
use crate::plan::{Child, Plan};
use crate::state::{Layout, StateDir};
use crate::status::Timing;
use crate::supervisor::{Action, Event, News, Phase, Spec, Supervisor};
use crate::systemd::manager::Manager;
use crate::systemd::notify::Notifier;

pub struct Executor<'a> {
    pub plan: Rc<Plan>,
    pub state: &'a StateDir,
    pub log: &'a mut Log,
    pub children: Children,
    pub services: Services,
    pub notify: Notifier,
    pub timeline: Timeline,
    /// Once the start is over.
    pub timing: Option<Timing>,
    pub drain: JoinSet<()>,
    pub tether: Tether,
    /// Whoever waits for the change that is under way.
    pub verdict: Option<(oneshot::Sender<Verdict>, BTreeSet<Component>)>,
}

impl Executor<'_> {
    /// Returns when every child has stopped.
    pub async fn run(
        mut self,
        signals: &mut Signals,
        mut status_requests: mpsc::Receiver<StatusRequest>,
        companion: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let mut companion = std::pin::pin!(companion);
        let mut supervisor = Supervisor::new(specs(&self.plan), self.plan.timeouts, Instant::now());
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
                Some(switch) = self.tether.switches.recv() => self.switch(switch).await,
                Some(report) = self.services.chores.next_report() => {
                    self.services.chores.record(report, self.log);
                    continue;
                }
                request = signals.next() => match request {
                    Request::Stop => self.stop_event().await,
                    Request::Reload => {
                        // If the queue is full, a reload is coming anyway.
                        let _ = self.tether.errands.try_send(Errand::Reload(None));
                        continue;
                    }
                },
                // From here and no other thread, so that systemd notices if this loop is stuck.
                () = sleep_until(feed_at) => {
                    self.notify.feed_watchdog();
                    feed_at = watchdog.map(|interval| beat::next(interval).into_std());
                    continue;
                }
                Some(reply) = status_requests.recv() => {
                    let mut status = overview::status(&supervisor, &self.plan, &self.children, &self.services);
                    status.timing = self.timing.clone();
                    self.tether.annotation.borrow()(&mut status);
                    let _ = reply.send(status);
                    continue;
                }
            };
            let actions = supervisor.handle(event, Instant::now());
            if self.timing.is_none() {
                self.timeline.observe(&supervisor);
            }
            // Ahead of READY=1, so that whoever wakes on it reads the line that goes with it.
            let summary = overview::summary(&supervisor, &self.plan);
            if summary != published {
                self.notify.status(&summary);
                published = summary;
            }
            for action in actions {
                outcome = outcome.and(self.perform(action));
            }
            let is_met = |need| match need {
                Need::Nothing => true,
                Need::Serving(component) => supervisor.is_serving(component),
                Need::Ready(component) => supervisor.is_ready(component),
            };
            self.services.chores.follow(|need| supervisor.phase() != Phase::Stopping && is_met(need));
        }
        outcome
    }

    async fn switch(&mut self, Switch { plan, mut restarts, verdict }: Switch) -> Event<Component> {
        let prepared = async {
            self.children.cgroups.follow(&plan)?;
            self.services.follow(&plan, self.log).await
        };
        if let Err(error) = prepared.await {
            let _ = verdict.send(Err(error));
            return Event::Tick;
        }
        self.notify.extend_timeout(plan.timeouts.start);
        restarts.extend(self.plan.restarts_for(&plan));
        if !restarts.is_empty() {
            self.log.info(format!("restarting {}", Component::list(&restarts)));
        }
        (self.plan, self.verdict) = (plan, Some((verdict, restarts.clone())));
        Event::Change(specs(&self.plan), Vec::from_iter(restarts), self.plan.timeouts)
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
                    self.children.spawn(child, &self.state.layout, self.log);
                }
            }
            Action::Probe(component) => {
                self.plan.child(component).into_iter().for_each(|child| self.children.probe(child))
            }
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
            Action::Tell(news) => {
                match news {
                    News::ChildReady { id, recovered: false, .. } => self.record(id),
                    News::Started => self.timing = Some(self.timeline.finish(&self.plan)),
                    _ => {}
                }
                return self.tell(news);
            }
        }
        Ok(())
    }

    /// Only when it is ready, so that a range or a version which does not work can still be corrected.
    fn record(&mut self, ready: Component) {
        let recorded = match ready {
            Component::Etcd => self.state.store_etcd_version(self.plan.to_store.versions.etcd.as_ref()),
            Component::ApiServer => self.state.store(&self.plan.to_store),
            _ => Ok(()),
        };
        if let Err(error) = recorded {
            self.log.write(Level::Error, format!("cannot record the cluster's ranges and versions: {error}"));
        }
    }
}

fn specs(plan: &Plan) -> Vec<Spec<Component>> {
    let spec = |child: &Child| Spec {
        id: child.component,
        needs: child.needs.clone(),
        is_eager: child.is_eager,
        stop_timeout: child.stop_timeout,
    };
    plan.children.iter().map(spec).collect()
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
