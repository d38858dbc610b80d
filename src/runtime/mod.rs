//! Carries out a plan: spawning, probing, logs, cgroups and the control socket.

pub mod blame;
mod cgroup;
mod children;
pub mod chores;
pub mod control;
mod executor;
mod exit;
pub mod logs;
mod metrics;
mod monitor;
mod narration;
mod overview;
mod precautions;
mod probe;
mod process;
pub mod remote;
mod services;
pub mod signals;
pub mod timeline;

use std::rc::Rc;
use std::time::Instant;

use cgroup::Cgroups;
use children::Children;
use chores::Roster;
use executor::Executor;
use logs::Log;
pub use process::die_with_this_thread;
use remote::Remote;
use services::Services;
use time::OffsetDateTime;
use timeline::Timeline;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::node;
use crate::pki::{self, Issued, Occasion};
use crate::plan::Plan;
use crate::state::{self, StateDir, files};
use crate::systemd::notify::Notifier;

/// One thread: children must be spawned from a thread that lasts as long as the daemon.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Runs the cluster until a signal stops it, its start fails or `companion` ends.
pub async fn run(
    plan: &Rc<Plan>,
    state: &StateDir,
    log: &mut Log,
    signals: &mut signals::Signals,
    mut timeline: Timeline,
    roster: Roster,
    companion: impl AsyncFnOnce(Remote) -> Result<(), Error>,
) -> Result<(), Error> {
    let _only_node = plan.cluster.node.as_ref().map(|_| state::lock_node()).transpose().map_err(|error| {
        Error::Failed(
            Diagnostic::error(error)
                .help("a host has one node; a second cluster needs the role \"control-plane\""),
        )
    })?;
    let cgroups = Cgroups::prepare(plan).await?;
    log.info(format!("cgroups: {}", cgroups.description));
    timeline.lap("cgroups");

    let pki_began = Instant::now();
    let issued = write_files(plan, state, Occasion::Start)?;
    if !issued.is_empty() {
        log.info(format!("issued certificates in {} ms: {issued}", pki_began.elapsed().as_millis()));
    }
    timeline.lap("keys and files");

    if let Some(node) = &plan.cluster.node {
        node::prepare(plan, node).await?;
        timeline.lap("the host's network");
    }
    let ((remote, tether), (statuses, status_requests)) = (remote::pair(), mpsc::channel(16));
    control::serve(state, statuses.clone(), tether.errands.clone())?;
    let executor = Executor {
        plan: plan.clone(),
        state,
        services: Services::start(plan, roster, statuses, log).await?,
        log,
        children: Children::new(cgroups),
        notify: Notifier { is_on: plan.speaks_to_systemd },
        timeline,
        timing: None,
        drain: JoinSet::new(),
        tether,
        verdict: None,
    };
    executor.run(signals, status_requests, companion(remote)).await
}

/// All that the components read.
pub fn write_files(plan: &Plan, state: &StateDir, occasion: Occasion) -> Result<Issued, Error> {
    let issued = pki::reconcile(plan, state, OffsetDateTime::now_utc(), occasion)?;
    // containerd reads whatever is in this folder, so a registry that was dropped must go.
    for registry in plan.cluster.layout.registries().read_dir().into_iter().flatten() {
        let folder = registry?.path();
        if !plan.files.iter().any(|(path, _)| path.starts_with(&folder)) {
            node::mounts::delete_tree(&folder)?;
        }
    }
    for (path, contents) in &plan.files {
        path.parent().map(files::create_private_dir).transpose()?;
        files::write(path, contents.expose())?;
    }
    Ok(issued)
}
