//! Applies the files to the running cluster, or leaves it as it was.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::oneshot;

use super::{Basis, Steward};
use crate::component::Component;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::pki::Occasion;
use crate::preflight::{self, Running};
use crate::runtime::control::Reloaded;

impl Steward<'_> {
    pub(super) async fn reload(&mut self, reply: Option<oneshot::Sender<Reloaded>>) {
        self.log.info("reloading");
        let result = self.apply_files().await;
        match &result {
            Ok(restarts) if restarts.is_empty() => self.log.info("reloaded, with no restart"),
            Ok(restarts) => self.log.info(format!("reloaded, and restarted {}", Component::list(restarts))),
            Err(error) => error.diagnostics().iter().for_each(|diagnostic| self.log.diagnostic(diagnostic)),
        }
        self.refusal = result.as_ref().err().map(Error::summary);
        // Before the answer, which whoever asked may follow with `status`.
        self.annotate();
        reply.map(|reply| reply.send(Reloaded::of(result)));
    }

    pub(super) async fn preview(&self) -> Reloaded {
        Reloaded::of(self.examine(false).await.map(|next| self.current.plan.restarts_for(&next.plan)))
    }

    async fn examine(&self, with_trials: bool) -> Result<Basis, Error> {
        let (sources, Basis { facts, plan, .. }) = ((self.read)(), &self.current);
        let running = Running { facts, plan, with_trials };
        let (next, facts) = preflight::examine(&sources, preflight::stored, Some(running)).await?;
        match plan.barrier_to(&next) {
            Some(barrier) => Err(Error::refused(barrier)),
            None => Ok(Basis { sources, facts, plan: Rc::new(next) }),
        }
    }

    async fn apply_files(&mut self) -> Result<BTreeSet<Component>, Error> {
        let next = self.examine(true).await.map_err(|error| with_note(error, "nothing was changed"))?;
        next.plan.warnings.iter().for_each(|warning| self.log.diagnostic(warning));
        let cause = match self.switch(&next.plan, Occasion::Reload).await {
            Ok(restarts) => {
                self.current = next;
                return Ok(restarts);
            }
            Err(cause) => cause,
        };
        self.log.warning("the new configuration does not work; going back to the last one that did");
        Err(match self.enforce().await {
            Ok(_) => with_note(cause, "the cluster is back on the last configuration that worked"),
            Err(error) => with_note(cause, &format!("going back has failed too: {}", error.summary())),
        })
    }
}

fn with_note(error: Error, note: &str) -> Error {
    match error {
        Error::Failed(diagnostic) => Error::Failed(diagnostic.note(note)),
        Error::Refused(mut diagnostics) => {
            let last =
                diagnostics.iter().rposition(Diagnostic::is_error).map(|last| diagnostics.remove(last));
            diagnostics.extend(last.map(|last| last.note(note)));
            Error::Refused(diagnostics)
        }
    }
}
