//! `localkube backup` and `localkube restore`

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{print, setup};
use crate::backup;
use crate::config::Flags;
use crate::error::Error;
use crate::host::user;
use crate::runtime::block_on;

#[derive(clap::Args)]
pub struct Options {
    /// The archive, such as cluster.tar.gz
    #[arg(value_parser = PathBufValueParser::new().try_map(not_a_stream))]
    file: PathBuf,
}

fn not_a_stream(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.as_os_str() == "-" { Err("an archive is read twice, so it must be a file") } else { Ok(path) }
}

pub fn take(flags: &Flags, Options { file }: Options) -> Result<ExitCode, Error> {
    print::diagnostics(&backup::take_as_found(&setup::find_cluster(flags)?, &std::path::absolute(&file)?)?);
    print::text(&format!(
        "wrote and verified {} ({}); it holds the cluster's keys, and not the data in its volumes\n",
        file.display(),
        ByteSize(fs_err::metadata(&file)?.len())
    ))
}

pub fn restore(flags: &Flags, Options { file }: Options) -> Result<ExitCode, Error> {
    // The same cluster as `backup` means. One in a user's own folder can only be a control plane.
    let (found, mut sources) = (setup::find_cluster(flags)?.state_dir.value, setup::sources(flags));
    if sources.load()?.config.base.state_dir.value != found && user::state_dir().as_ref() == Some(&found) {
        sources = sources.with([("", "role", "control-plane".into())]).with_default_state_dir(&found);
    }
    block_on(async {
        let service = setup::service_of(&sources.load()?.config.base).await;
        backup::restore(&sources, &file, service.as_ref(), print::step).await
    })?;
    Ok(ExitCode::SUCCESS)
}
