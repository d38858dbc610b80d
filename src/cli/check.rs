//! `localkube check`

use std::process::ExitCode;

use super::print::{self, Format};
use super::setup;
use crate::config::Flags;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::plan::Plan;
use crate::runtime::control;

pub fn run(flags: &Flags, format: Format) -> Result<ExitCode, Error> {
    let (result, problems) = check(flags);
    print::problems(&problems, format)?;
    if let (Ok(plan), false) = (&result, format.json) {
        let versions: Vec<_> =
            plan.children.iter().map(|child| format!("{} {}", child.component, child.version)).collect();
        print::text(&format!("ok: {}\n", versions.join(", ")))?;
    }
    Ok(result.map_or_else(|error| error.exit_code(), |_| ExitCode::SUCCESS))
}

/// The verdict, and every warning and error.
pub fn check(flags: &Flags) -> (Result<Plan, Error>, Vec<Diagnostic>) {
    let mut problems = Vec::new();
    let result = examine(flags, &mut problems);
    problems.extend(result.as_ref().err().into_iter().flat_map(Error::diagnostics).cloned());
    (result, problems)
}

fn examine(flags: &Flags, warnings: &mut Vec<Diagnostic>) -> Result<Plan, Error> {
    let loaded = setup::load_config(flags)?;
    warnings.extend(loaded.warnings);
    let plan = setup::block_on(setup::plan(&loaded.config))?;
    warnings.extend(plan.warnings.iter().cloned());
    // A running cluster holds its own ports, and one may be running where we are not allowed to ask.
    let running = control::ask_status(&plan.cluster.layout);
    setup::check_listeners(&plan, |holder| match &running {
        Ok(Some(status)) => status.components.values().any(|component| component.pid == holder),
        Ok(None) => false,
        Err(_) => holder.is_none(),
    })?;
    Ok(plan)
}
