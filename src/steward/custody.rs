//! What a start owes the data before any component sees it: no damage is written over, no version is
//! let at it that cannot read it, and no other version without a backup.

use crate::backup::{self, upgrade};
use crate::config::Config;
use crate::error::{Error, refuse_errors};
use crate::etcd::damage;
use crate::etcd::shelf::Shelf;
use crate::plan::{self, Plan};
use crate::runtime::logs::Log;
use crate::state::{Layout, StateDir, Stored, Versions, files};
use crate::systemd::notify::Notifier;

pub async fn take(state: &StateDir, config: &Config, plan: &Plan, log: &mut Log) -> Result<(), Error> {
    let layout = state.layout.clone();
    backup::sweep(layout.root());
    let mut stored = Stored::read(&layout).map_err(Error::failed)?;
    if plan.etcd.is_none() {
        stored
            .versions
            .change_to(&plan.to_store.versions)
            .inspect(|change| log.warning(upgrade::without_backup(change)));
        return Ok(());
    }
    if !stored.has_data() {
        if keeps_its_log_here(config) && damage::never_led(&layout) {
            log.info("the first start of etcd was cut short before it stored anything; beginning it again");
            files::remove_if_present(&layout.etcd_member())?;
        }
        return Ok(());
    }
    Notifier::SERVICE.status("starting: looking after the data");
    let work = async {
        stored.versions = judge(&layout, config, plan, stored.versions.clone()).await?;
        if !layout.etcd_database().exists() {
            log.warning(format!(
                "{} is missing, so etcd starts with what its log holds, if anything; {}",
                layout.etcd_database().display(),
                Shelf::of(plan).offer()
            ));
        }
        upgrade::before_start(state, &stored, plan, log).await
    };
    Notifier::SERVICE.extend_timeout_during(work).await
}

/// Refuses data that is damaged, or that the plan's versions must not open. Returns the data's versions.
pub async fn judge(
    layout: &Layout,
    config: &Config,
    plan: &Plan,
    mut recorded: Versions,
) -> Result<Versions, Error> {
    let (layout, with_log) = (layout.clone(), keeps_its_log_here(config));
    let found = tokio::task::spawn_blocking(move || damage::examine(&layout, with_log));
    let contents = found.await.map_err(Error::failed)??.map_err(|damage| damage::refusal(damage, plan))?;
    recorded.learn_etcd(contents.and_then(|contents| contents.version));
    refuse_errors(plan::forbidden_steps(&recorded, &plan.children))?;
    Ok(recorded)
}

fn keeps_its_log_here(config: &Config) -> bool {
    !config.etcd.server.process.args.contains_key("wal-dir")
}
