//! `localkube fetch`

use std::path::PathBuf;
use std::process::ExitCode;

use reqwest::Url;

use super::{print, setup};
use crate::config::{Flags, Loaded};
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::fetch::{self, Arch, Release, Source, Wanted, selection};
use crate::host;
use crate::runtime::block_on;
use crate::state::{Layout, Stored};

#[derive(clap::Args)]
pub struct Options {
    /// Such as 1.34.3; or 1.34, for its newest patch release [default: the one installed, or else 1.34.3]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Wanted>,
    /// Get https://HOST/PATH from URL/HOST/PATH instead
    #[arg(long, value_name = "URL", env = "LOCALKUBE_MIRROR", hide_env_values = true)]
    mirror: Option<String>,
    /// Install nothing, and put the programs in this new folder
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// For another kind of machine than this
    #[arg(long, requires = "to")]
    arch: Option<Arch>,
}

pub fn run(
    flags: &Flags,
    Options { kubernetes_version, mirror, to, arch }: Options,
) -> Result<ExitCode, Error> {
    let loaded =
        if to.is_some() { setup::sources(flags) } else { setup::sources_of_the_cluster(flags)? }.load()?;
    let config = &loaded.config;
    let arch = arch
        .or_else(Arch::of_this_host)
        .ok_or_else(|| Error::failed("there are releases for amd64 and arm64 only"))?;
    let source = Source::new(mirror.filter(|text| !text.is_empty()).as_deref().map(mirror_url).transpose()?)?;
    block_on(async {
        let version = match kubernetes_version {
            Some(wanted) => Some(wanted.resolve(&source).await?),
            None => None,
        };
        let releases = selection::releases(config, version, arch, to.is_some()).await;
        if let Some(to) = to {
            let names = names(&releases);
            fetch::export(&source, releases, &std::path::absolute(&to)?).await?;
            return print::text(&format!("put {names} in {}\n", to.display()));
        }
        let releases = selection::without_downgrades(releases, config, print::step).await;
        let bin = host::components_dir()?;
        let names = names(&releases);
        fetch::install(&source, releases, arch, &bin).await?;
        print::step(format!("installed {names} in {}", bin.display()));
        host::programs::remember_all(config).await;
        advise(&loaded, &bin).await;
        Ok(ExitCode::SUCCESS)
    })
}

/// Not by clap, which would repeat a password in its error.
fn mirror_url(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().is_none());
    url.ok_or_else(|| {
        Error::refused(Diagnostic::error("the mirror must be a URL such as https://mirror.example/upstream"))
    })
}

fn names(releases: &[Release]) -> String {
    releases
        .iter()
        .map(|release| format!("{} {}", release.project, release.version))
        .collect::<Vec<_>>()
        .join(", ")
}

/// A version that the cluster refuses is installed all the same, since a restore may be what comes next.
async fn advise(loaded: &Loaded, bin: &std::path::Path) {
    let base = &loaded.config.base;
    if let Some(found) = host::locate(selection::leading(&loaded.config).program(), &base.bin_dirs.value)
        .ok()
        .filter(|found| !found.starts_with(bin))
    {
        print::diagnostics(&[Diagnostic::warning(format!("{} is used instead", found.display()))
            .at(&base.bin_dirs.origin, "this is searched first")]);
    }
    if Stored::read(&Layout::of(base)).is_ok_and(|stored| stored.has_data()) {
        match crate::preflight::plan(loaded).await {
            Ok(_) => print::step("a reload or a restart moves the cluster to them".to_owned()),
            Err(error) => {
                let warning =
                    Diagnostic::warning(format!("the cluster will not start with them: {}", error.summary()));
                print::diagnostics(
                    &[warning.help("fetch the version that it has, or see `localkube check`")],
                );
            }
        }
    }
}
