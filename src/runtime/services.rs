//! What the daemon itself serves and does under a plan, beside the components.

use tokio::sync::mpsc;

use super::chores::{Chores, Roster};
use super::control::StatusRequest;
use super::logs::Log;
use super::monitor::Monitor;
use crate::error::Error;
use crate::gateway;
use crate::plan::Plan;

pub struct Services {
    pub chores: Chores,
    pub monitor: Option<Monitor>,
    gateway: Option<gateway::Running>,
    statuses: mpsc::Sender<StatusRequest>,
}

impl Services {
    pub async fn start(
        plan: &Plan,
        roster: Roster,
        statuses: mpsc::Sender<StatusRequest>,
        log: &mut Log,
    ) -> Result<Self, Error> {
        let mut services = Self { chores: Chores::new(roster), monitor: None, gateway: None, statuses };
        services.follow(plan, log).await?;
        Ok(services)
    }

    /// A listener that stays the same keeps its connections.
    pub async fn follow(&mut self, plan: &Plan, log: &mut Log) -> Result<(), Error> {
        self.chores.replace(plan);
        let wanted = plan.monitor.as_ref().map(|listener| listener.socket());
        if let Some(monitor) = self.monitor.take_if(|monitor| Some(monitor.address) != wanted) {
            monitor.stop().await;
        }
        self.gateway
            .take_if(|running| !plan.gateway.as_ref().is_some_and(|gateway| running.turn_into(gateway)));
        if self.gateway.is_none() {
            self.gateway = plan.gateway.as_ref().map(gateway::start).transpose()?;
        }
        if let (None, Some(listener)) = (&self.monitor, &plan.monitor) {
            match Monitor::start(listener.socket(), self.statuses.clone()) {
                Ok(monitor) => self.monitor = Some(monitor),
                // As on a host with a second cluster, which has never needed a setting for this.
                Err(error) if listener.is_default() => {
                    log.info(format!("no /metrics: {error}; set `daemon.port`"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
