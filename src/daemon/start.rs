//! Starts the daemon: reads the configuration, makes a plan and runs it.

use std::rc::Rc;

use futures_util::FutureExt;

use super::handover::give::OwnBinary;
use super::handover::record::Record;
use super::handover::take;
use super::{PlanWithInputs, Reader, data_check, seeding};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::config::{Config, Loaded, Sources};
use crate::daemon::task_registry;
use crate::host::{Facts, user};
use crate::membership;
use crate::network::announce;
use crate::plan::Plan;
use crate::preflight::{self, listeners, trial};
use crate::runner::handle::RunnerHandle;
use crate::runner::logs::Log;
use crate::runner::signals::{self, Signals};
use crate::runner::timeline::Timeline;
use crate::runner::{self, Beginning, control, parent};
use crate::state::{Layout, PrivateKey, StateDir};
use crate::systemd::notify::Notifier;

/// What the daemon before this one has handed over, with the configuration in it.
pub type Inherited = (Record, Sources);

/// Runs until a signal arrives. Calls `if_unreadable` if the configuration does not load, since the state
/// folder is then unknown.
pub async fn run(
    read: Reader,
    inherited: Option<Inherited>,
    log: &mut Log,
    if_unreadable: impl FnOnce(&Error),
) -> Result<(), Error> {
    let (mut timeline, mut signals, binary) = (Timeline::begin(), Signals::catch()?, OwnBinary::find()?);
    let (record, sources) = match inherited {
        Some((record, sources)) => {
            signals::unblock().and(parent::run(signals::unblock).await?)?;
            (Some(record), sources)
        }
        None => {
            Notifier::SERVICE.status("starting: reading the configuration");
            (None, finish_restore(read(), &read))
        }
    };
    let loaded = sources.load().inspect_err(if_unreadable)?;
    Notifier::SERVICE.extend_timeout(loaded.config.timeouts.start);
    let state = &open_state(&loaded.config)?;
    if record.is_none() {
        log.info(format!(
            "localkube {} is starting in {}",
            env!("CARGO_PKG_VERSION"),
            state.layout.root().display()
        ));
    }

    state.record_failure(None);
    let run_cluster = async {
        let ((mut plan, facts), beginning) = match &record {
            Some(record) => {
                announce::set_ranks(record.announced.clone()).await;
                (
                    take::plan_with_retries(record, &sources, log).await?,
                    Beginning::Handover(record.inventory.clone()),
                )
            }
            None => tokio::select! {
                biased;
                prepared = prepare(&loaded, state, log, &mut timeline) => (prepared?, Beginning::Start(timeline)),
                Err(error) = control::serve_while_preparing(state, loaded.config.base.is_system_cluster(), Notifier::last_status) => return Err(error.into()),
                () = signals.stop() => return Ok(()),
            },
        };
        let seeds = seeding::prepare(&loaded.config, &mut plan);
        let (plan, mut reconciler_log) = (Rc::new(plan), log.new_handle());
        let caller_task = async |mut handle: RunnerHandle| {
            let trial = async {
                let seeding = seeding::write(seeds, &plan, &mut reconciler_log).map(Ok);
                tokio::try_join!(seeding, trial::try_api_clients(&sources, &facts, &plan))?;
                std::future::pending().await
            };
            tokio::select! {
                result = trial, if record.is_none() => return result,
                _ = &mut handle.started => {}
            }
            let current = PlanWithInputs { sources, facts, plan: plan.clone() };
            super::reconcile((read, binary), state, reconciler_log, current, record, handle).await
        };
        runner::run(&plan, state, log, &mut signals, beginning, task_registry::all, caller_task).await
    };
    let result = run_cluster.await;
    state.record_failure(result.as_ref().err());
    result
}

/// An interrupted restore may not have written the configuration yet. [`open_state`] reports any error.
fn finish_restore(sources: Sources, read: &Reader) -> Sources {
    let base = sources.clone().load_base().ok().filter(|base| Layout::of(base).restoration().exists());
    if base.is_some_and(|base| StateDir::of(&base).is_ok()) { read() } else { sources }
}

/// The steps before the runner starts.
async fn prepare(
    loaded: &Loaded,
    state: &StateDir,
    log: &mut Log,
    timeline: &mut Timeline,
) -> Result<(Plan, Facts), Error> {
    let config = &loaded.config;
    if config.may_have_tunnel() && user::is_root() {
        PrivateKey::create_if_missing(&state.layout)?;
    }
    if config.is_worker() {
        membership::await_server(config, state, log).await?;
        timeline.end_stage("the server");
    }
    Notifier::SERVICE.status("starting: asking the components what they support");
    let (plan, facts) = preflight::plan(loaded).await?;
    plan.warnings.iter().for_each(|warning| log.diagnostic(warning));
    refuse_errors(listeners::obstacles(&plan, |_, _| false))?;
    timeline.end_stage("the plan");
    data_check::before_start(state, config, &plan, log).await?;
    let plan = membership::join(config, &facts, state, plan, log).await?;
    let plan = membership::servers::join(config, &facts, state, plan, log).await?;
    timeline.end_stage(if config.is_worker() { "joining" } else { "checking the data" });
    Ok((plan, facts))
}

fn open_state(config: &Config) -> Result<StateDir, Error> {
    if config.has_node() && !user::is_root() {
        let diagnostic = match config.is_worker() {
            true => Diagnostic::error("the role \"worker\" needs root").help("use sudo"),
            false => {
                Diagnostic::error("the role \"all\" needs root").help("use sudo, or `--role control-plane`")
            }
        };
        return Err(Error::refused(diagnostic));
    }
    StateDir::of(&config.base)
}
