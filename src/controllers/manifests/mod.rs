//! Applies the files of the manifests folder, at the start and when they change.

mod file;
mod json;
mod once;
mod retry;
mod scalar;
#[cfg(test)]
mod tests;
mod yaml;
mod yaml_error;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use kube::Client;
use tokio::task::spawn_blocking;

use self::file::Problems;
pub use self::file::{Contents, is_manifest};
use self::retry::Retry;
use super::Api;
use super::objects::{Applier, ApplyError, IfImmutable, Object};
use crate::base::task::{Reporter, TaskResult};
use crate::base::{allocator, tick};
use crate::controllers::ControllerError;
use crate::host::folder::POLL_INTERVAL;
use crate::host::folder::tree::{self, Revision, Tree};

#[derive(Default)]
struct FileState {
    revision: Option<Revision>,
    retry: Option<Retry>,
    /// These last until the file changes.
    read_problems: Problems,
    apply_problems: Problems,
}

struct Folder {
    client: Client,
    reporter: Reporter,
    files: BTreeMap<PathBuf, FileState>,
    scan_problems: Vec<String>,
    reported: Option<Vec<String>>,
}

/// A file is parsed and applied once for each change. After that, only its rejected objects are retried.
pub async fn run(api: Api, root: PathBuf, reporter: Reporter) -> TaskResult<ControllerError> {
    let client = api.client()?;
    let mut folder =
        Folder { client, reporter, files: BTreeMap::new(), scan_problems: Vec::new(), reported: None };
    loop {
        let root = root.clone();
        let Tree { files, problems } = spawn_blocking(move || Tree::scan(&root, is_manifest)).await?;
        folder.scan_problems = problems;
        folder.files.retain(|path, _| files.binary_search_by(|file| file.stamp.path.cmp(path)).is_ok());
        let mut has_worked = false;
        for file in files {
            if folder.update(&file.stamp.path, file.revision).await? {
                has_worked = true;
                folder.report();
            }
        }
        folder.report();
        if has_worked {
            spawn_blocking(allocator::release_free_memory).await?;
        }
        tick::wait(POLL_INTERVAL).await;
    }
}

impl Folder {
    /// Returns whether there was something to do.
    async fn update(&mut self, path: &Path, revision: Revision) -> Result<bool, ControllerError> {
        let mut state = self.files.remove(path).unwrap_or_default();
        let work = state.next_work(path, revision).await?;
        let has_work = work.is_some();
        if let Some((objects, failures)) = work {
            let began = Instant::now();
            let rejected = self.apply(path, &mut state, objects).await;
            if !rejected.is_empty() {
                state.retry = Some(
                    spawn_blocking(move || Retry::new(&rejected, failures + 1, began.elapsed())).await??,
                );
            } else if state.read_problems.is_empty() {
                self.reporter.info(format!("applied {}", path.display()));
            }
        }
        self.files.insert(path.to_owned(), state);
        Ok(has_work)
    }

    /// Returns the objects to retry.
    async fn apply(&mut self, path: &Path, state: &mut FileState, objects: Vec<Object>) -> Vec<Object> {
        let (mut applier, mut rejected) = (Applier::new(&self.client), Vec::new());
        state.apply_problems = Problems::default();
        for object in objects {
            let is_prerequisite = object.is_prerequisite();
            match self.apply_one(path, &mut applier, object).await {
                Ok(()) => {
                    if is_prerequisite {
                        self.files.values_mut().flat_map(|other| &mut other.retry).for_each(Retry::reset);
                    }
                }
                Err((object, error)) => {
                    state.apply_problems.add(error);
                    rejected.push(object);
                }
            }
        }
        rejected
    }

    /// The error includes the object to retry. Once a Job is created, only its record is retried.
    async fn apply_one(
        &self,
        path: &Path,
        applier: &mut Applier,
        object: Object,
    ) -> Result<(), (Object, ApplyError)> {
        let mut record = None;
        if object.runs_to_completion {
            record = match once::missing_record(&self.client, &object).await {
                Ok(None) => return Ok(()),
                Ok(missing) => missing,
                Err(error) => return Err((object.clone(), ApplyError::request(&object, error))),
            };
        }
        for object in [object].into_iter().chain(record) {
            match applier.apply(&object, IfImmutable::Fail).await {
                Ok(warnings) => warnings.iter().for_each(|warning| {
                    self.reporter.info(format!("{}: {object}: warning: {warning}", path.display()))
                }),
                Err(error) => return Err((object, error)),
            }
        }
        Ok(())
    }

    fn report(&mut self) {
        let of_files = self.files.iter().flat_map(|(path, state)| {
            let lines = state.read_problems.lines().chain(state.apply_problems.lines());
            lines.map(|problem| format!("{}: {problem}", path.display()))
        });
        let problems: Vec<_> = self.scan_problems.iter().cloned().chain(of_files).collect();
        if self.reported.as_ref() != Some(&problems) {
            self.reporter.set(self.reported.insert(problems).clone());
        }
    }
}

impl FileState {
    /// The objects to apply now, and how often they have failed.
    async fn next_work(
        &mut self,
        path: &Path,
        revision: Revision,
    ) -> Result<Option<(Vec<Object>, u32)>, ControllerError> {
        if self.revision == Some(revision) {
            let Some(retry) = self.retry.take_if(|retry| retry.is_due()) else { return Ok(None) };
            let failures = retry.failures;
            return Ok(Some((spawn_blocking(|| retry.into_objects()).await??, failures)));
        }
        if !revision.has_settled() {
            return Ok(None);
        }
        let path = path.to_owned();
        let read = spawn_blocking(move || {
            let contents = Contents::read(tree::open(&path));
            // A file that changed while it was read may be truncated.
            let is_complete = path.metadata().is_ok_and(|now| Revision::of(&now) == revision);
            is_complete.then_some(contents)
        });
        let Some(Contents { objects, problems, is_unreadable }) = read.await? else { return Ok(None) };
        // A disk error may be temporary, so an unreadable file is read again even if unchanged.
        *self = Self {
            revision: (!is_unreadable).then_some(revision),
            read_problems: problems,
            ..Self::default()
        };
        Ok(Some((objects, 0)))
    }
}
