//! `localkube run`

use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use super::setup;
use crate::base::allocator;
use crate::base::error::Error;
use crate::config::{Flags, Sources};
use crate::daemon::handover::give::CHECK_FLAG;
use crate::daemon::handover::record::Record;
use crate::daemon::handover::take;
use crate::daemon::{self, Inherited, Reader};
use crate::runner::logs::Log;
use crate::runner::{block_on, parent};
use crate::state::{Layout, StateDir};
use crate::systemd::notify::Notifier;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Options {
    /// Log only errors from the components
    #[arg(long, global = true)]
    quiet: bool,
    /// Only check that this program can take over from the daemon whose record is on standard input
    #[arg(long = CHECK_FLAG, global = true, hide = true)]
    check_handover: bool,
}

pub fn run(flags: &Flags, options: &Options) -> Result<ExitCode, Error> {
    if options.check_handover {
        return Ok(check_handover(flags).map_or_else(
            |error| {
                let _ = writeln!(std::io::stderr(), "{}", error.summary());
                error.exit_code()
            },
            |()| ExitCode::SUCCESS,
        ));
    }
    allocator::limit_retained_memory();
    let inherited = take::receive()?.map(|record| with_sources(record, flags)).transpose()?;
    let (mut log, read) = (Log::start(options.quiet)?, reader(flags, inherited.as_ref()));
    let daemon =
        || block_on(daemon::run(read, inherited, &mut log, |error| record_config_error(flags, error)));
    let result = parent::serve_during(daemon)?;
    if let Err(error) = &result {
        error.diagnostics().iter().for_each(|diagnostic| log.diagnostic(diagnostic));
        Notifier::SERVICE.status(&format!("failed: {}", error.summary()));
    }
    log.flush();
    Ok(result.map_or_else(|error| error.exit_code(), |()| ExitCode::SUCCESS))
}

fn check_handover(flags: &Flags) -> Result<(), Error> {
    let (record, sources) = with_sources(Record::read(std::io::stdin())?, flags)?;
    block_on(take::plan(&record, &sources)).map(drop)
}

fn with_sources(record: Record, flags: &Flags) -> Result<Inherited, Error> {
    let sources = setup::with_users_state_dir(Sources::of_files(&record.files, flags)?);
    Ok((record, sources))
}

/// A pipe, as from `--config <(...)`, can be read only once.
fn reader(flags: &Flags, inherited: Option<&Inherited>) -> Reader {
    let (flags, first) =
        (flags.clone(), inherited.map_or_else(OnceLock::new, |(_, sources)| sources.clone().into()));
    if flags.config.as_ref().is_some_and(|path| !path.is_file()) {
        Arc::new(move || first.get_or_init(|| setup::sources(&flags)).clone())
    } else {
        Arc::new(move || setup::sources(&flags))
    }
}

/// Replaces the older failure that `status` shows. Does nothing if there is no state folder.
fn record_config_error(flags: &Flags, error: &Error) {
    let layout = setup::find_cluster(flags).ok().map(|base| Layout::of(&base));
    if let Some(Ok(state)) = layout.filter(|layout| layout.format().exists()).map(StateDir::open) {
        state.record_failure(Some(error));
    }
}
