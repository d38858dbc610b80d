//! `localkube reset`

use std::process::ExitCode;

use super::{print, setup};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::commands::reset;
use crate::config::{Base, Flags};
use crate::host::volumes;
use crate::runner::block_on;
use crate::state::{Layout, Stored};
use crate::systemd::stopped_service::IgnoredSignals;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// Keep the data; only stop the cluster and remove its pods, mounts and firewall rules
    #[arg(long)]
    keep_data: bool,
}

pub fn run(flags: &Flags, Options { yes, keep_data }: Options) -> Result<ExitCode, Error> {
    let base = setup::find_cluster(flags)?;
    let folder = base.state_dir.value.display();
    if !reset::has_cluster(&Layout::of(&base)).map_err(|error| error.explain(&base.state_dir.origin))? {
        return print::text(&format!("there is no cluster in {folder}\n"));
    }
    let stored = Stored::read(&Layout::of(&base)).unwrap_or_default();
    let volumes = volumes::last_used(&Layout::of(&base));
    let kind = if stored.worker.is_some() { "worker" } else { "cluster" };
    warn_of_quorum(&stored);
    if !yes && !keep_data {
        print::confirm(&format!(
            "This stops the {kind} and deletes {folder}, with the volumes, keys and backups in that folder.\n"
        ))?;
    }
    let _ignored_signals = IgnoredSignals::begin()?;
    remove_cluster(flags, &base, !keep_data)?;
    if keep_data {
        return print::text(&format!(
            "stopped the cluster and removed its pods, mounts and firewall rules; its data stays in {folder}\n"
        ));
    }
    let rest = match stored.node_name.filter(|_| stored.worker.is_some()) {
        Some(name) => {
            format!("; if the cluster still lists this node, run `localkube remove {name}` on a server")
        }
        None if stored.has_external_etcd => "; its objects are still in the external etcd".to_owned(),
        None => String::new(),
    };
    let kept = volumes.exists().then(|| format!("the volumes in {} were kept\n", volumes.display()));
    print::text(&format!("deleted the {kind} in {folder}{rest}\n{}", kept.unwrap_or_default()))
}

pub fn warn_of_quorum(stored: &Stored) {
    if let Some(others) = stored.other_servers() {
        let warning = Diagnostic::warning(format!(
            "the other servers ({others}) may count on this one for their quorum"
        ));
        print::diagnostics(&[warning.help("`localkube leave` takes this server out first")]);
    }
}

pub fn remove_cluster(flags: &Flags, base: &Base, with_data: bool) -> Result<(), Error> {
    // A file with errors is often why someone resets.
    let external_runtime =
        setup::sources(flags).load_leniently().ok().and_then(|loaded| loaded.config.containerd.endpoint);
    let (external_runtime, is_the_service) =
        (external_runtime.as_ref().map(|socket| socket.value.0.as_path()), setup::is_the_service(base));
    match with_data {
        true => block_on(reset::reset(base, external_runtime, is_the_service)),
        false => block_on(reset::clear_host(base, external_runtime, is_the_service)).map(drop),
    }
}
