//! Makes a surviving server the whole cluster, by a backup and a restore. A restore gives etcd a new cluster id and a
//! higher revision, so no old member or watcher can mix with the new data.

use crate::backup::{self, Backup, Choice, Progress, restore};
use crate::base::error::Error;
use crate::config::{Config, Sources};
use crate::plan::backups::BackupSettings;
use crate::runner::block_on;
use crate::state::{Layout, Stored, files};
use crate::systemd::manager::{Manager, SERVICE};
use crate::systemd::stopped_service::IgnoredSignals;

/// `service` connects to the manager, if `localkube.service` runs on this state folder.
pub fn recover(
    (sources, config, stored): (&Sources, &Config, &Stored),
    service: impl AsyncFn() -> Option<Manager>,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let (layout, settings) = (Layout::of(&config.base), BackupSettings::of(config));
    // Without a quorum, the pods that the stop ends cannot start again.
    block_on(restore::require_means(config, stored, &settings.reserve))?;
    let _ignored_signals = IgnoredSignals::begin()?;
    block_on(async {
        let Some(service) = service().await else { return Ok(()) };
        progress.step("stopping the service".to_owned());
        service.stop_and_wait(SERVICE).await.map_err(Error::failed)
    })?;
    let again =
        |error: Error| error.with_note("the service is stopped; fix this, and run `localkube recover` again");
    let archive = layout.backups().join(format!("recovery-{}.tar.gz", files::timestamp()?));
    files::create_private_dir(&layout.backups())?;
    let warnings = backup::take_backup(&config.base, &archive, &settings.reserve).map_err(again)?;
    warnings.into_iter().for_each(|warning| progress.warn(warning));
    let backup = Backup::open(&settings, &Choice::File(archive), progress).map_err(again)?;
    block_on(async {
        let options = restore::Options { sources, service: None, keeps_config: true };
        restore::cluster(&backup, options).await.map_err(again)?;
        let Some(service) = service().await else { return Ok(()) };
        match service.start_and_wait(SERVICE).await.map_err(Error::failed)? {
            true => Ok(()),
            false => Err(Error::failed("the service did not start; see `localkube status`")),
        }
    })
}
