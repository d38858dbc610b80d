//! `localkube run`

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Instant;

use super::setup;
use crate::config::{Config, Flags, Loaded, Sources};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::host::{Facts, user};
use crate::plan::Plan;
use crate::preflight::{listeners, trial};
use crate::runtime::block_on;
use crate::runtime::{self, logs::Log, remote::Remote, signals::Signals};
use crate::state::{Layout, StateDir};
use crate::steward::{self, Basis, custody};
use crate::systemd::notify::Notifier;
use crate::worker;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Options {
    /// Of the components' log lines, pass on only errors
    #[arg(long, global = true)]
    quiet: bool,
}

pub fn run(flags: &Flags, options: &Options) -> Result<ExitCode, Error> {
    let mut log = Log::start(options.quiet)?;
    let result = block_on(daemon(flags, &mut log));
    if let Err(error) = &result {
        error.diagnostics().iter().for_each(|diagnostic| log.diagnostic(diagnostic));
        Notifier::SERVICE.status(&format!("failed: {}", error.summary()));
    }
    log.flush();
    Ok(result.map_or_else(|error| error.exit_code(), |()| ExitCode::SUCCESS))
}

async fn daemon(flags: &Flags, log: &mut Log) -> Result<(), Error> {
    let (began, mut signals) = (Instant::now(), Signals::catch()?);
    Notifier::SERVICE.status("starting: reading the configuration");
    let sources = setup::sources(flags);
    let loaded = sources.load().inspect_err(|error| record_refusal(flags, error))?;
    Notifier::SERVICE.extend_timeout(loaded.config.timeouts.start);
    let state = open_state(&loaded.config)?;
    log.info(format!(
        "localkube {} is starting in {}",
        env!("CARGO_PKG_VERSION"),
        state.layout.root().display()
    ));

    state.record_failure(None);
    let result = start(flags, sources, &loaded, &state, log, &mut signals, began).await;
    state.record_failure(result.as_ref().err());
    result
}

async fn start(
    flags: &Flags,
    sources: Sources,
    loaded: &Loaded,
    state: &StateDir,
    log: &mut Log,
    signals: &mut Signals,
    began: Instant,
) -> Result<(), Error> {
    let (plan, facts) = tokio::select! {
        biased;
        prepared = prepare(loaded, state, log) => prepared?,
        () = signals.stop() => return Ok(()),
    };
    let (plan, stewards_log) = (Rc::new(plan), log.another());
    let companion = async |mut remote: Remote| {
        let trial = async {
            trial::judge_latecomers(&sources, &facts, &plan).await?;
            std::future::pending().await
        };
        tokio::select! {
            refusal = trial => return refusal,
            _ = &mut remote.started => {}
        }
        let read = reader(flags, &sources);
        let basis = Basis { sources, facts, plan: plan.clone() };
        steward::keep(read, state, stewards_log, basis, remote).await
    };
    runtime::run(&plan, state, log, signals, began, companion).await
}

/// All that comes before the first process.
async fn prepare(loaded: &Loaded, state: &StateDir, log: &mut Log) -> Result<(Plan, Facts), Error> {
    worker::await_server(&loaded.config, state, log).await?;
    Notifier::SERVICE.status("starting: asking the components what they support");
    let (plan, facts) = setup::plan(loaded).await?;
    plan.warnings.iter().for_each(|warning| log.diagnostic(warning));
    refuse_errors(listeners::obstacles(&plan, |_, _| false))?;
    custody::take(state, &loaded.config, &plan, log).await?;
    Ok((worker::enlist(&loaded.config, &facts, state, plan, log).await?, facts))
}

/// A pipe, as from `--config <(...)`, can be read only once.
fn reader(flags: &Flags, first: &Sources) -> Rc<dyn Fn() -> Sources> {
    let (flags, first) = (flags.clone(), first.clone());
    if flags.config.as_ref().is_some_and(|path| !path.is_file()) {
        Rc::new(move || first.clone())
    } else {
        Rc::new(move || setup::sources(&flags))
    }
}

/// So that `status` does not go on showing an older failure. A folder is not made just for this.
fn record_refusal(flags: &Flags, error: &Error) {
    let layout = setup::find_cluster(flags).ok().map(|base| Layout::new(&base.state_dir.value));
    if let Some(Ok(state)) = layout.filter(|layout| layout.format().exists()).map(StateDir::open) {
        state.record_failure(Some(error));
    }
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
