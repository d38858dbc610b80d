//! What a background job of the daemon looks like. Its problems show in `status` and stop nothing.

use std::convert::Infallible;
use std::error::Error;
use std::time::SystemTime;

use tokio::sync::mpsc::UnboundedSender;

pub type BoxError = Box<dyn Error + Send + Sync>;

/// The innermost error says what happened; those around it, only which library saw it.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| Some(error.get_ref()? as _));
    wrapped.or(error.source()).map_or(error, root_cause)
}

/// A chore runs for ever. If it fails, it is started again.
pub type Failure = Result<Infallible, BoxError>;

pub enum Report {
    Info(String),
    /// All that is wrong with this chore now.
    Problems(&'static str, Vec<String>),
    /// When the last scheduled backup was taken.
    BackedUp(SystemTime),
}

#[derive(Clone)]
pub struct Reporter {
    pub chore: &'static str,
    pub reports: UnboundedSender<Report>,
}

impl Reporter {
    pub fn info(&self, text: String) {
        let _ = self.reports.send(Report::Info(text));
    }

    pub fn backed_up(&self, time: SystemTime) {
        let _ = self.reports.send(Report::BackedUp(time));
    }

    pub fn set(&self, problems: Vec<String>) {
        let _ = self.reports.send(Report::Problems(self.chore, problems));
    }
}
