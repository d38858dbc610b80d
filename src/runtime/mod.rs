//! Carries out a plan: spawning, probing, logs, cgroups and the control socket.

pub mod blame;
mod cgroup;
mod children;
mod chores;
pub mod control;
mod etcd_alarm;
mod executor;
mod exit;

pub mod logs;
mod overview;
mod probe;
mod process;
pub mod signals;

use std::time::Instant;

use cgroup::Cgroups;
use children::Children;
use chores::Chores;
use executor::Executor;
use logs::Log;
pub use process::die_with_this_thread;
use time::OffsetDateTime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::plan::Plan;
use crate::state::{self, StateDir, files};
use crate::systemd::notify::Notifier;
use crate::{gateway, node, pki};

/// One thread: children must be spawned from a thread that lasts as long as the daemon.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Wakes when the cluster is first ready.
pub type Started = oneshot::Receiver<()>;

/// Runs the cluster until a signal stops it, its start fails or `companion` ends. `began` is when the daemon did.
pub async fn run(
    plan: &Plan,
    state: &StateDir,
    log: &mut Log,
    signals: &mut signals::Signals,
    began: Instant,
    companion: impl AsyncFnOnce(Started) -> Result<(), Error>,
) -> Result<(), Error> {
    let _only_node = plan.cluster.node.as_ref().map(|_| state::lock_node()).transpose().map_err(|error| {
        Error::Failed(
            Diagnostic::error(error)
                .help("a host has one node; a second cluster needs the role \"control-plane\""),
        )
    })?;
    let cgroups = Cgroups::prepare(plan).await?;
    log.info(format!("cgroups: {}", cgroups.description));

    let pki_began = Instant::now();
    let issued = write_files(plan, state)?;
    if !issued.is_empty() {
        log.info(format!(
            "issued certificates in {} ms: {}",
            pki_began.elapsed().as_millis(),
            issued.join(", ")
        ));
    }

    if let Some(node) = &plan.cluster.node {
        node::prepare(plan, node).await?;
    }
    let _gateway = plan.gateway.as_ref().map(gateway::start).transpose()?;
    let (tell_started, started) = oneshot::channel();
    let (children, chores) = (Children::new(cgroups), Chores::new(plan));
    Executor {
        plan,
        state,
        log,
        children,
        chores,
        notify: Notifier { is_on: !plan.is_throwaway },
        began,
        drain: JoinSet::new(),
        tell_started: Some(tell_started),
    }
    .run(signals, companion(started))
    .await
}

/// All that the components read. Returns the names of the certificates that had to be issued.
pub fn write_files<'a>(plan: &'a Plan, state: &StateDir) -> Result<Vec<&'a str>, Error> {
    let issued = pki::reconcile(plan, state, OffsetDateTime::now_utc())?;
    // containerd reads whatever is in this folder, so a registry that was dropped must go.
    node::mounts::delete_tree(&plan.cluster.layout.registries())?;
    for (path, contents) in &plan.files {
        path.parent().map(files::create_private_dir).transpose()?;
        files::write(path, contents.expose())?;
    }
    Ok(issued)
}
