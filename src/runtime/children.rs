//! The processes that are running, and how the earlier ones ended.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::cgroup::Cgroups;
use super::exit::{Ending, Exit};
use super::logs::Log;
use super::precautions;
use super::process::{Process, Report};
use crate::component::Component;
use crate::plan::Child;
use crate::state::Layout;
use crate::status;
use crate::supervisor::Event;

pub struct Children {
    pub cgroups: Cgroups,
    running: BTreeMap<Component, Process>,
    last_exits: BTreeMap<Component, Exit>,
    pub records: BTreeMap<Component, Record>,
    report_to: UnboundedSender<Report>,
    /// Short: a process has at most one probe and its exit outstanding.
    reports: UnboundedReceiver<Report>,
}

const MOST_EVENTS: usize = 10;

#[derive(Default)]
pub struct Record {
    pub events: VecDeque<status::Event>,
    pub last_probe: Option<Duration>,
}

impl Children {
    pub fn new(cgroups: Cgroups) -> Self {
        let (report_to, reports) = unbounded_channel();
        Self {
            cgroups,
            running: BTreeMap::new(),
            last_exits: BTreeMap::new(),
            records: BTreeMap::new(),
            report_to,
            reports,
        }
    }

    /// A failure to spawn comes back as an exit, like any other.
    pub fn spawn(&mut self, child: &Child, layout: &Layout, log: &mut Log) {
        let (component, cgroup) = (child.component, self.cgroups.get(child.component));
        if let Some(ending) =
            precautions::objection(component, layout, self.last_exits.contains_key(&component))
        {
            return drop(self.report_to.send(Report::not_spawned(component, ending)));
        }
        match Process::spawn(
            child,
            layout,
            cgroup,
            log.for_child(component.program()),
            self.report_to.clone(),
        ) {
            Ok(process) => {
                log.info(format!("started {component} {} (pid {})", child.version, process.pid));
                self.running.insert(component, process);
                self.note(component, "started".to_owned());
            }
            Err(error) => {
                let ending = Ending::Unknown(format!("could not be run: {error}"));
                drop(self.report_to.send(Report::not_spawned(component, ending)));
            }
        }
    }

    pub fn probe(&self, child: &Child) {
        self.process(child.component).inspect(|process| process.probe(&child.probe));
    }

    pub fn signal(&self, component: Component, signal: Signal) {
        self.process(component).inspect(|process| process.signal(signal));
    }

    pub async fn next_event(&mut self) -> Option<Event<Component>> {
        Some(match self.reports.recv().await? {
            Report::Probed(component, health, took) => {
                self.records.entry(component).or_default().last_probe = Some(took);
                Event::Probed(component, health)
            }
            Report::Exited(component, exit) => {
                self.running.remove(&component);
                self.note(component, exit.ending.to_string());
                self.last_exits.insert(component, exit);
                Event::Exited(component)
            }
        })
    }

    pub fn note(&mut self, component: Component, text: String) {
        let events = &mut self.records.entry(component).or_default().events;
        // As when it is ready again after a fault that was another's.
        if events.back().is_some_and(|last| last.text == text) {
            return;
        }
        events.push_back(status::Event { time: time::OffsetDateTime::now_utc().unix_timestamp(), text });
        events.drain(..events.len().saturating_sub(MOST_EVENTS));
    }

    pub fn process(&self, component: Component) -> Option<&Process> {
        self.running.get(&component)
    }

    /// For an exit that was asked for, and so explains nothing.
    pub fn forget_exit(&mut self, component: Component) {
        self.last_exits.remove(&component);
    }

    pub fn last_exit(&self, component: Component) -> Option<&Exit> {
        self.last_exits.get(&component)
    }
}
