//! The processes that are running, and how the earlier ones ended.

use std::collections::BTreeMap;
use std::path::Path;

use nix::sys::signal::Signal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::cgroup::Cgroups;
use super::exit::Exit;
use super::logs::Log;
use super::process::{Process, Report};
use crate::component::Component;
use crate::plan::Child;
use crate::supervisor::Event;

pub struct Children {
    pub cgroups: Cgroups,
    running: BTreeMap<Component, Process>,
    last_exits: BTreeMap<Component, Exit>,
    report_to: UnboundedSender<Report>,
    /// Short: a process has at most one probe and its exit outstanding.
    reports: UnboundedReceiver<Report>,
}

impl Children {
    pub fn new(cgroups: Cgroups) -> Self {
        let (report_to, reports) = unbounded_channel();
        Self { cgroups, running: BTreeMap::new(), last_exits: BTreeMap::new(), report_to, reports }
    }

    /// A failure to spawn comes back as an exit, like any other.
    pub fn spawn(&mut self, child: &Child, folder: &Path, log: &mut Log) {
        let (component, cgroup) = (child.component, self.cgroups.get(child.component));
        match Process::spawn(
            child,
            folder,
            cgroup,
            log.for_child(component.program()),
            self.report_to.clone(),
        ) {
            Ok(process) => {
                log.info(format!("started {component} {} (pid {})", child.version, process.pid));
                self.running.insert(component, process);
            }
            Err(error) => drop(self.report_to.send(Report::not_spawned(component, &error))),
        }
    }

    pub fn probe(&self, component: Component) {
        self.process(component).inspect(|process| process.probe());
    }

    pub fn signal(&self, component: Component, signal: Signal) {
        self.process(component).inspect(|process| process.signal(signal));
    }

    pub async fn next_event(&mut self) -> Option<Event<Component>> {
        Some(match self.reports.recv().await? {
            Report::Probed(component, health) => Event::Probed(component, health),
            Report::Exited(component, exit) => {
                self.running.remove(&component);
                self.last_exits.insert(component, exit);
                Event::Exited(component)
            }
        })
    }

    pub fn process(&self, component: Component) -> Option<&Process> {
        self.running.get(&component)
    }

    pub fn last_exit(&self, component: Component) -> Option<&Exit> {
        self.last_exits.get(&component)
    }
}
