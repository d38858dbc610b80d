//! `localkube uninstall`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{print, reset, setup};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::commands::install::{service, uninstall};
use crate::commands::reset::has_cluster;
use crate::config::Flags;
use crate::host::user;
use crate::pki::GROUP;
use crate::runner::block_on;
use crate::state::{Layout, Stored};
use crate::systemd::stopped_service::IgnoredSignals;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// Also delete the cluster, its volumes and the configuration
    #[arg(long)]
    purge: bool,
}

pub fn run(flags: &Flags, Options { yes, purge }: Options) -> Result<ExitCode, Error> {
    let refuse = |title: &str, help: &str| Err(Error::Failed(Diagnostic::error(title).help(help)));
    if flags.selects_a_cluster() {
        let help = "remove --config and --state-dir; to delete another cluster, use `localkube reset`";
        return refuse("`uninstall` removes the system's service, and no other cluster", help);
    }
    if !sd_notify::booted().unwrap_or(false) {
        return refuse(
            "systemd is not running here, so there is no service to uninstall",
            "run `localkube reset`, then delete the program",
        );
    }
    if !user::is_root() {
        return refuse("uninstalling needs root", "run `sudo localkube uninstall`");
    }
    block_on(uninstall::reject_deb_install())?;
    let base = setup::find_cluster(flags)?;
    let folder = base.state_dir.value.display();
    let has_cluster = match has_cluster(&Layout::of(&base)) {
        // A folder that this version cannot open is no obstacle, since the folder stays.
        Err(_) if !purge => false,
        found => found.map_err(|error| error.explain(&base.state_dir.origin))?,
    };
    let paths = uninstall::paths(purge)?;
    reset::warn_of_quorum(&Stored::read(&Layout::of(&base)).unwrap_or_default());
    if !yes {
        let list = as_lines(paths.iter().map(PathBuf::as_path));
        let data = match (has_cluster, purge) {
            (true, true) => {
                format!("It also deletes {folder}, with the cluster's volumes, keys and backups.\n")
            }
            (true, false) => format!("The cluster's data stays in {folder}.\n"),
            (false, _) => String::new(),
        };
        print::confirm(&format!("This stops the service and its pods, and deletes:\n{list}{data}"))?;
    }
    let _ignored_signals = IgnoredSignals::begin()?;
    if has_cluster {
        reset::remove_cluster(flags, &base, purge)?;
    }
    block_on(async {
        service::disable().await?;
        uninstall::remove(&paths).await
    })?;
    let deleted = if has_cluster && purge { " and deleted the cluster" } else { "" };
    let kept = [
        base.state_dir.value.as_path(),
        "/etc/localkube.toml".as_ref(),
        "/etc/localkube.toml.d".as_ref(),
        "/etc/localkube".as_ref(),
        "/usr/local/share/localkube".as_ref(),
        "/usr/local/lib/localkube".as_ref(),
    ];
    let kept = as_lines(kept.into_iter().filter(|path| path.exists()));
    print::text(&format!(
        "uninstalled localkube{deleted}; these stay:\n{kept}  the group {GROUP}, whose members get access again after a new install\n"
    ))
}

fn as_lines<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    paths.map(|path| format!("  {}\n", path.display())).collect()
}
