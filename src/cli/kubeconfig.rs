//! `localkube kubeconfig`

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;

use super::{print, setup};
use crate::config::Flags;
use crate::error::Error;
use crate::pki;
use crate::state::Layout;

#[derive(clap::Args)]
pub struct Options {
    /// Make one for this user instead, who has only what RBAC grants
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long, requires = "user", value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
}

pub fn run(flags: &Flags, Options { user, group }: Options) -> Result<ExitCode, Error> {
    let base = setup::find_nearest_cluster(flags)?;
    let (_, text) = setup::admin_kubeconfig(&base)?;
    match user {
        Some(user) => {
            print::text(&pki::kubeconfig_for(&Layout::new(&base.state_dir.value), &text, &user, &group)?)
        }
        None => print::text(&text),
    }
}
