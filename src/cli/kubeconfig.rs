//! `localkube kubeconfig`

use std::process::ExitCode;

use super::{print, setup};
use crate::config::Flags;
use crate::error::Error;

pub fn run(flags: &Flags) -> Result<ExitCode, Error> {
    let (_, text) = setup::admin_kubeconfig(&setup::find_cluster(flags)?)?;
    print::text(&text)
}
