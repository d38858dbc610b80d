//! Carries out a plan: spawning, probing, logs, cgroups and the control socket.

mod cgroup;
mod children;
pub mod control;
mod executor;
mod exit;
mod https;
pub mod logs;
mod overview;
mod probe;
mod process;

use std::time::Instant;

use cgroup::Cgroups;
use children::Children;
use executor::Executor;
use logs::Log;
use time::OffsetDateTime;

use crate::error::Error;
use crate::pki;
use crate::plan::Plan;
use crate::state::StateDir;

/// Runs the cluster until a signal stops it or its start fails. `began` is when the daemon did.
pub async fn run(plan: &Plan, state: &StateDir, log: &mut Log, began: Instant) -> Result<(), Error> {
    let cgroups = Cgroups::prepare(&plan.children)?;
    log.info(format!("cgroups: {}", cgroups.description));

    let pki_began = Instant::now();
    let issued = pki::reconcile(plan, state, OffsetDateTime::now_utc())?;
    if !issued.is_empty() {
        log.info(format!(
            "issued certificates in {} ms: {}",
            pki_began.elapsed().as_millis(),
            issued.join(", ")
        ));
    }
    Executor { plan, state, log, children: Children::new(cgroups), began }.run().await
}
