//! `localkube install`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::print;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::commands::install;
use crate::config::{Flags, Sources};
use crate::host::{self, user};
use crate::runner::block_on;
use crate::testenv;

#[derive(clap::Args)]
pub struct Options {
    /// Only put the files below this folder, as for a package
    #[arg(long, value_name = "DIR")]
    destdir: Option<PathBuf>,
    /// Also spend a few seconds now to make a later first start faster
    #[arg(long, conflicts_with = "destdir")]
    for_image: bool,
}

pub fn run(Options { destdir, for_image }: Options, command: clap::Command) -> Result<ExitCode, Error> {
    if let Some(root) = destdir {
        install::write_files(&std::path::absolute(root)?, command)?;
        return Ok(ExitCode::SUCCESS);
    }
    let refuse = |title: &str, help: String| Err(Error::Failed(Diagnostic::error(title).help(help)));
    if !sd_notify::booted().unwrap_or(false) {
        return refuse(
            "systemd is not running here",
            "to run a control plane without systemd, use `localkube run --role control-plane`".to_owned(),
        );
    }
    if !user::is_root() {
        // sudo's PATH does not have cargo's folder.
        return refuse(
            "installing the service needs root",
            format!("run `sudo {} install`", std::env::current_exe()?.display()),
        );
    }
    install::write_files(Path::new("/"), command)?;
    install::kubectl_wrapper::write_if_missing()?;
    block_on(async {
        if let Ok(loaded) = Sources::read(&Flags::default()).load() {
            host::programs::warm_cache(&loaded.config).await;
            if for_image && let Err(error) = testenv::cache_seeds(&loaded.config.base).await {
                let warning = Diagnostic::warning(
                    "cannot cache the built-in roles, so the first start takes a moment longer",
                );
                print::diagnostics(&[warning.note(error.summary())]);
            }
        }
        install::service::enable().await
    })?;
    let fetch = if host::locate("kube-apiserver", &[]).is_ok() { "" } else { "`localkube fetch`, then " };
    print::text(&format!(
        "installed /usr/bin/localkube and its service; as root, run {fetch}`systemctl restart localkube`\n"
    ))
}
