//! `localkube doctor`

use std::process::ExitCode;

use super::print::{self, Format};
use super::{check, setup, status};
use crate::config::{Flags, Role};
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::host::resources;
use crate::state::Layout;
use crate::status::State;

/// What `check` finds comes first, because it is the usual cause of the rest.
pub fn run(flags: &Flags, format: Format) -> Result<ExitCode, Error> {
    let (result, mut problems) = check::check(flags);
    if let Ok(base) = setup::find_cluster(flags) {
        let layout = Layout::new(&base.state_dir.value);
        match status::find(&layout) {
            Ok(status) if status.pid.is_some() => {
                problems.extend((status.state != State::Ready).then(|| {
                    Diagnostic::error(&status.summary).help("see `journalctl -u localkube -p err`")
                }));
                problems.extend(status.problems.iter().map(Diagnostic::warning));
            }
            Ok(status) => {
                problems.extend(
                    result
                        .is_ok()
                        .then(|| Diagnostic::error(&status.summary).help("run `systemctl start localkube`")),
                );
                problems.extend(
                    resources::shortages(layout.root(), base.role.value == Role::All)
                        .iter()
                        .map(Diagnostic::warning),
                );
            }
            Err(error) => {
                problems.push(Diagnostic::error(format!("cannot ask the cluster: {error}")).help("use sudo"))
            }
        }
    }
    let is_well = !problems.iter().any(Diagnostic::is_error);
    print::problems(&problems, format)?;
    if is_well && !format.json {
        print::text("the cluster is ready\n")?;
    }
    Ok(match result {
        Err(error) => error.exit_code(),
        Ok(_) if is_well => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
    })
}
