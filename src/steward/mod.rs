//! Keeps a running cluster in step with its files, its host's addresses and the clock. Each of these
//! leads to the same thing: a plan, and a switch to it that restarts only what differs.

mod reload;
mod watch;

use std::collections::BTreeSet;
use std::rc::Rc;

use time::OffsetDateTime;
use watch::{Addresses, Certificates};

use crate::component::Component;
use crate::config::{Flags, Sources};
use crate::error::Error;
use crate::host::Facts;
use crate::host::network::HostNetwork;
use crate::pki::{self, Occasion};
use crate::plan::Plan;
use crate::runtime::control::Errand;
use crate::runtime::logs::{Level, Log};
use crate::runtime::remote::{Annotation, Remote, Switches};
use crate::state::{StateDir, Stored};
use crate::{node, runtime};

/// A plan with what it was made from.
pub struct Basis {
    pub sources: Sources,
    pub facts: Facts,
    pub plan: Rc<Plan>,
}

pub struct Steward<'a> {
    /// Reads the files again, under the daemon's own flags.
    read: Rc<dyn Fn() -> Sources>,
    state: &'a StateDir,
    log: Log,
    /// The last that was good.
    current: Basis,
    switches: Switches,
    annotation: Annotation,
    /// Why the last reload failed.
    refusal: Option<String>,
    /// Why the certificates cannot be renewed.
    pki_fault: Option<String>,
}

/// Begins when the cluster is ready, and never ends.
pub async fn keep(
    (flags, read): (Flags, fn(&Flags) -> Sources),
    state: &StateDir,
    log: Log,
    current: Basis,
    Remote { mut errands, annotation, switches, .. }: Remote,
) -> Result<(), Error> {
    let mut steward = Steward {
        read: Rc::new(move || read(&flags)),
        state,
        log,
        current,
        switches,
        annotation,
        refusal: None,
        pki_fault: None,
    };
    let (mut addresses, mut certificates) = (Addresses::watch(), Certificates::watch(&state.layout));
    loop {
        steward.annotate();
        let outcome = tokio::select! {
            Some(errand) = errands.recv() => {
                match errand {
                    Errand::Reload(reply) => steward.reload(reply).await,
                    Errand::Preview(reply) => drop(reply.send(steward.preview().await)),
                }
                Ok(())
            }
            () = addresses.changed() => steward.follow_addresses().await,
            () = certificates.due() => steward.renew().await,
        };
        if let Err(error) = outcome {
            steward.log.write(Level::Error, error.summary());
        }
    }
}

impl Steward<'_> {
    /// Returns what was restarted. If a step fails, the plan may be in force in part.
    async fn switch(&mut self, to: &Rc<Plan>) -> Result<BTreeSet<Component>, Error> {
        let issued = runtime::write_files(to, self.state, Occasion::Running)?;
        if let Some(node) = &to.cluster.node {
            node::prepare(to, node).await?;
        }

        if !issued.is_empty() {
            self.log.info(format!("issued certificates: {issued}"));
        }
        self.switches.to(to.clone(), to.holders_of(&issued.replaced).collect()).await
    }

    /// From the settings that run, and not from files that may be half edited. There is no way back,
    /// since the old address is gone.
    async fn follow_addresses(&mut self) -> Result<(), Error> {
        let network = HostNetwork::read().await?.preferring(self.current.plan.own_addresses());
        if network.addresses == self.current.facts.network.addresses {
            return Ok(());
        }
        let addresses: Vec<_> = network.addresses.iter().map(ToString::to_string).collect();
        self.log.info(format!("this host's addresses are now [{}]", addresses.join(", ")));
        self.current.facts.network = network;
        let stored = Stored::read(&self.state.layout).map_err(Error::failed)?;
        let loaded = self.current.sources.load()?;
        let mut plan = Plan::new(&loaded.config, &self.current.facts, &stored)?;
        plan.warnings.extend(loaded.problems);
        self.current.plan = Rc::new(plan);
        self.switch(&self.current.plan.clone()).await.map(drop)
    }

    async fn renew(&mut self) -> Result<(), Error> {
        let plan = self.current.plan.clone();
        let is_current = || pki::is_current(&plan, OffsetDateTime::now_utc());
        let result = if is_current() { Ok(()) } else { self.switch(&plan).await.map(drop) };
        self.pki_fault = result.as_ref().err().filter(|_| !is_current()).map(Error::summary);
        result
    }

    fn annotate(&self) {
        let (read, running, refusal) =
            (self.read.clone(), self.current.sources.settings(), self.refusal.clone());
        let pki_fault = self.pki_fault.as_ref().map(|fault| format!("certificates: {fault}"));
        *self.annotation.borrow_mut() = Box::new(move |status| {
            status.problems.extend(pki_fault.clone());
            status.files_differ = read().settings() != running;
            status.reload_error = refusal.clone().filter(|_| status.files_differ);
        });
    }
}
