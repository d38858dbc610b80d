//! What the commands that change a stopped cluster's data have in common.

use crate::component::Component;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::state::{Layout, Stored};
use crate::systemd::manager::{Manager, SERVICE};

/// The time for which the service is stopped.
pub struct Outage<'a> {
    service: Option<&'a Manager>,
    /// Also if it had failed.
    pub is_wanted_running: bool,
}

impl<'a> Outage<'a> {
    /// `service` is the manager, if `localkube.service` runs on the state folder in question.
    pub async fn begin(service: Option<&'a Manager>) -> Result<Self, Error> {
        let mut is_wanted_running = false;
        if let Some(manager) = service {
            is_wanted_running = manager.active_state(SERVICE).await.is_some_and(|state| state != "inactive");
            manager.stop_and_wait(SERVICE).await.map_err(Error::failed)?;
        }
        Ok(Self { service, is_wanted_running })
    }

    /// Returns whether it has started the service. The state folder's lock must be free.
    pub async fn end(self) -> Result<bool, Error> {
        let Some(manager) = self.service.filter(|_| self.is_wanted_running) else { return Ok(false) };
        if manager.start_and_wait(SERVICE).await.map_err(Error::failed)? {
            return Ok(true);
        }
        Err(Error::Failed(Diagnostic::error("the service did not start").help("run `localkube doctor`")))
    }
}

pub fn refuse_data_elsewhere(config: &Config) -> Result<(), Error> {
    let refusal = Diagnostic::error("etcd's data cannot be kept aside and replaced as a whole");
    Stored::read(&Layout::of(&config.base)).unwrap_or_default().refuse_worker()?;
    if config.is_worker() {
        return Err(Error::refused(refusal.at(&config.base.role.origin, "a worker has none")));
    }
    if let Some(etcd) = config.external_etcd() {
        return Err(Error::refused(refusal.at(&etcd.endpoints.origin, "this etcd is not localkube's")));
    }
    for (component, flag) in [(Component::Etcd, "wal-dir"), (Component::ApiServer, "etcd-servers-overrides")]
    {
        if let Some(arg) = config.process(component).args.get(flag) {
            return Err(Error::refused(refusal.at(&arg.origin, "this keeps data outside the state folder")));
        }
    }
    Ok(())
}
