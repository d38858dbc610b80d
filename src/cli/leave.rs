//! `localkube leave` and `localkube remove`

use std::process::ExitCode;
use std::time::Duration;

use super::{print, reset, setup};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::commands::join;
use crate::commands::leave::{self, Departure, Member};
use crate::commands::reset::{has_cluster, reject_user_mounts};
use crate::config::{Base, DnsName, Flags, Sources, parse_duration};
use crate::controllers;
use crate::runner::block_on;
use crate::state::{Layout, Stored, files};
use crate::systemd::manager::SERVICE;
use crate::systemd::stopped_service::IgnoredSignals;

#[derive(clap::Args)]
pub struct DrainOptions {
    /// Do not drain the node; a host that cannot reach its cluster leaves anyway
    #[arg(long)]
    force: bool,
    /// How long the drain may take
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = |text: &str| parse_duration(text).ok_or("expected a duration, such as 10m"))]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask before deleting volumes or backups
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    drain: DrainOptions,
}

#[derive(clap::Args)]
pub struct RemoveOptions {
    /// The worker's or the server's name
    name: DnsName,
    #[command(flatten)]
    drain: DrainOptions,
}

impl DrainOptions {
    fn departure(&self) -> Departure<fn(String)> {
        Departure { drain_timeout: (!self.force).then_some(self.timeout), report: print::step }
    }
}

pub fn run(flags: &Flags, Options { yes, drain }: Options) -> Result<ExitCode, Error> {
    let base = setup::find_cluster(flags)?;
    let (layout, departure) = (Layout::of(&base), drain.departure());
    let stored = Stored::read(&layout).map_err(|error| error.explain(&base.state_dir.origin))?;
    let Some(member) = Member::of(&stored) else {
        // After `reset`, the next start would join again.
        if matches!(has_cluster(&layout), Ok(false)) && join::drop_in(&Sources::read(flags))?.exists() {
            forget_cluster(flags, &base)?;
            return print::text("this host will not join again, and its service is disabled\n");
        }
        let diagnostic = Diagnostic::error("this host is neither a worker nor one of several servers");
        return Err(Error::Failed(diagnostic.help("to delete a cluster, run `localkube reset`")));
    };
    reject_user_mounts(&base)?;
    if !yes && leave::has_volumes_or_backups(&layout) {
        print::confirm(&format!(
            "This deletes {}, with the volumes and backups in that folder.\n",
            layout.root().display()
        ))?;
    }
    let (name, is_server) = (member.name(), matches!(member, Member::Server(_)));
    let rest = match block_on(departure.own(&layout, member)) {
        Ok(()) => String::new(),
        // The cluster answers, and would stop without this server.
        Err(error @ Error::Refused(_)) if is_server => {
            return Err(error.with_note("this host has not left"));
        }
        Err(error) if drain.force && (!is_server || yes) => {
            print::diagnostics(&[Diagnostic::warning(error.summary())]);
            format!("; the cluster may still list it, so run `localkube remove {name}` on a server")
        }
        Err(error) => {
            let flags = if is_server { "--force --yes" } else { "--force" };
            return Err(error.with_note(&format!("this host has not left; {flags} deletes its data anyway")));
        }
    };
    forget_cluster(flags, &base)?;
    print::text(&format!("{name} has left its cluster, and its service is disabled{rest}\n"))
}

/// Deletes this host's part, and the setting that would make it join again.
fn forget_cluster(flags: &Flags, base: &Base) -> Result<(), Error> {
    let _ignored_signals = IgnoredSignals::begin()?;
    // First, or the next boot would create a cluster.
    block_on(async {
        let Some(service) = setup::service_of(base).await else { return Ok(()) };
        service.set_enabled(SERVICE, false).await.map_err(Error::failed)
    })?;
    if has_cluster(&Layout::of(base)).map_err(|error| error.explain(&base.state_dir.origin))? {
        reset::remove_cluster(flags, base, true)?;
    }
    Ok(files::remove_if_present(&join::drop_in(&Sources::read(flags))?)?)
}

pub fn remove(flags: &Flags, RemoveOptions { name, drain }: RemoveOptions) -> Result<ExitCode, Error> {
    let base = setup::find_cluster(flags)?;
    let (kubeconfig, _) = setup::admin_kubeconfig(&base)?;
    block_on(async {
        let client = controllers::client_of(&kubeconfig).await.map_err(Error::failed)?;
        drain.departure().named(&Layout::of(&base), &client, &name.to_string()).await
    })?;
    print::text(&format!("removed {name}; if that host still exists, run `localkube leave` there\n"))
}
