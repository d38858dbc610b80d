//! Takes a backup whenever the last is old enough, and deletes the oldest. It goes by the files and the wall
//! clock, so a host that is seldom on gets its backups too.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::EXTENSION;
use super::take::{Source, take_aside};
use crate::chore::{Failure, Reporter};
use crate::digest::Digesting;
use crate::host::folder::{self, Stamp};
use crate::plan::Schedule;
use crate::plan::identity::{Access, service_account_public_key};
use crate::state::{Layout, files};

pub const PREFIX: &str = "scheduled-";
/// A sleep does not count the time that the host is suspended. This is also the pause after a failure.
const LOOK_EVERY: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Scheduled {
    pub layout: Layout,
    pub etcd: Access,
    pub folder: PathBuf,
    pub schedule: Schedule,
}

impl Scheduled {
    pub async fn keep(self, reporter: Reporter) -> Failure {
        let (ending, Schedule { interval, .. }) = (self.ending()?, self.schedule);
        let born = Stamp::of(&self.layout.format())?.modified;
        loop {
            let taken = self.taken(&ending).await?;
            // One from the future says only that the clock has been set back since.
            let last =
                taken.iter().map(|backup| backup.modified).filter(|time| *time <= SystemTime::now()).max();
            last.inspect(|time| reporter.backed_up(*time));
            let mut wait = interval.saturating_sub(last.unwrap_or(born).elapsed().unwrap_or(interval));
            let mut problem = None;
            if wait.is_zero() {
                let to = self.folder.join(format!("{PREFIX}{}{ending}", files::timestamp()?));
                match take_aside(self.layout.clone(), Source::Live(self.etcd.clone()), to.clone()).await {
                    Ok(_) => {
                        reporter.info(format!("backed up to {}", to.display()));
                        reporter.backed_up(SystemTime::now());
                        for backup in taken.iter().rev().skip(self.schedule.keep.get() - 1) {
                            tokio::fs::remove_file(&backup.path).await?;
                        }
                    }
                    Err(error) => problem = Some(error.summary()),
                }
                wait = interval;
            }
            reporter.set(Vec::from_iter(problem));
            tokio::time::sleep(wait.min(LOOK_EVERY)).await;
        }
    }

    /// Tells this cluster's backups from those of another, or of an earlier one, in the same folder.
    fn ending(&self) -> io::Result<String> {
        let key = fs_err::File::open(service_account_public_key(&self.layout.generated()))?;
        let id: String = hex::encode(Digesting::new(key).drain()?).chars().take(8).collect();
        Ok(format!("-{id}{EXTENSION}"))
    }

    /// Oldest first. The folder may be on a network, and must not hold up the daemon.
    async fn taken(&self, ending: &str) -> io::Result<Vec<Stamp>> {
        let (folder, ending) = (self.folder.clone(), ending.to_owned());
        let list = move |folder: &Path| {
            folder::list(folder, |name| name.starts_with(PREFIX) && name.ends_with(&ending))
        };
        tokio::task::spawn_blocking(move || list(&folder)).await?
    }
}
