//! `localkube recover`

use std::process::ExitCode;

use super::progress::Terminal;
use super::{print, setup};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::commands::recover::recover;
use crate::config::Flags;
use crate::membership::servers::survivor;
use crate::runner::block_on;
use crate::state::{Layout, Stored};
use crate::systemd::stopped_service;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub fn run(flags: &Flags, Options { yes }: Options) -> Result<ExitCode, Error> {
    let sources = setup::sources_of_the_cluster(flags)?;
    let config = sources.load()?.config;
    stopped_service::require_data_in_state_dir(&config)?;
    let layout = Layout::of(&config.base);
    let stored = Stored::read(&layout).map_err(Error::failed)?;
    let Some(others) = stored.other_servers() else {
        let diagnostic =
            Diagnostic::error("this is the cluster's only server, so there is no quorum to recover");
        return Err(Error::Failed(diagnostic.help("see `localkube doctor`")));
    };
    block_on(survivor::require_voter_without_peers(&layout, &stored))?;
    if !yes {
        print::confirm(&format!(
            "This makes this server the whole cluster, and removes {others}. Writes that only they had are lost.\n\
             They must be off, not just cut off from this host, or there will be two clusters.\n"
        ))?;
    }
    recover(
        (&sources, &config, &stored),
        async || setup::service_of(&config.base).await,
        &Terminal::default(),
    )?;
    print::text("this server is now the whole cluster; add others with `localkube token --for server`\n")
}
