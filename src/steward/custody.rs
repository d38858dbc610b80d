//! What a start owes the data before any component sees it: no damage is written over, no version is
//! let at it that cannot read it, and no other version without a backup.

use crate::backup::{self, Shelf, upgrade};
use crate::config::Config;
use crate::error::{Error, refuse_errors};
use crate::etcd::damage;
use crate::plan::{self, Plan};
use crate::runtime::logs::Log;
use crate::state::{StateDir, Stored, files};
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
    let keeps_its_log_here = !config.etcd.server.process.args.contains_key("wal-dir");
    if !stored.has_data() {
        if keeps_its_log_here && damage::never_led(&layout) {
            log.info("the first start of etcd was cut short before it stored anything; beginning it again");
            files::remove_if_present(&layout.etcd_member())?;
        }
        return Ok(());
    }
    Notifier::SERVICE.status("starting: looking after the data");
    let work = async {
        let found = tokio::task::spawn_blocking(move || damage::examine(&layout, keeps_its_log_here));
        match found.await.map_err(Error::failed)??.map_err(|damage| damage::refusal(damage, plan))? {
            Some(contents) => stored.versions.learn_etcd(contents.version),
            None => log.warning(format!(
                "{} is missing, so etcd starts with what its log holds, if anything; {}",
                state.layout.etcd_database().display(),
                Shelf::of(plan).offer()
            )),
        }
        refuse_errors(plan::forbidden_steps(&stored.versions, &plan.children))?;
        upgrade::before_start(state, &stored, plan, log).await
    };
    Notifier::SERVICE.extend_timeout_during(work).await
}
