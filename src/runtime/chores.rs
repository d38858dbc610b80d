//! Runs the daemon's background jobs, each while the component that it works through is ready.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::logs::{Level, Log};
use crate::chore::{Failure, Report, Reporter};
use crate::component::Component;
use crate::plan::Plan;

/// Adds those of a plan.
pub type Roster = fn(&mut Chores, &Plan);

/// What a chore runs for as long as.
#[derive(Clone, Copy)]
pub enum Need {
    Nothing,
    /// It takes requests, though it may not be ready yet.
    Serving(Component),
    Ready(Component),
}

type Start = Arc<dyn Fn(Reporter) -> BoxFuture<'static, Failure> + Send + Sync>;

struct Chore {
    name: &'static str,
    needs: Need,
    start: Start,
    task: Option<JoinHandle<()>>,
}

pub struct Chores {
    roster: Roster,
    chores: Vec<Chore>,
    pub problems: BTreeMap<&'static str, Vec<String>>,
    pub last_backup: Option<SystemTime>,
    report_to: UnboundedSender<Report>,
    reports: UnboundedReceiver<Report>,
}

impl Chores {
    pub(super) fn new(roster: Roster) -> Self {
        let (report_to, reports) = unbounded_channel();
        Self { roster, chores: Vec::new(), problems: BTreeMap::new(), last_backup: None, report_to, reports }
    }

    /// With those of this plan. A problem stays known until its chore reports again.
    pub fn replace(&mut self, plan: &Plan) {
        self.follow(|_| false);
        self.chores.clear();
        (self.roster)(self, plan);
        self.problems.retain(|name, _| self.chores.iter().any(|chore| chore.name == *name));
    }

    pub fn add<Input, Work>(
        &mut self,
        name: &'static str,
        needs: Need,
        input: Input,
        work: impl Fn(Input, Reporter) -> Work + Send + Sync + 'static,
    ) where
        Input: Clone + Send + Sync + 'static,
        Work: Future<Output = Failure> + Send + 'static,
    {
        let start = Arc::new(move |reporter| work(input.clone(), reporter).boxed());
        self.chores.push(Chore { name, needs, start, task: None });
    }

    /// Starts and ends chores. `may_run` is asked about what each needs.
    pub fn follow(&mut self, may_run: impl Fn(Need) -> bool) {
        for chore in &mut self.chores {
            if !may_run(chore.needs) {
                chore.task.take().inspect(|task| task.abort());
            } else if chore.task.is_none() {
                let reporter = Reporter { chore: chore.name, reports: self.report_to.clone() };
                chore.task = Some(tokio::spawn(persist(chore.start.clone(), reporter)));
            }
        }
    }

    pub async fn next_report(&mut self) -> Option<Report> {
        self.reports.recv().await
    }

    /// Logs a problem when it appears, not each time that it is met.
    pub fn record(&mut self, report: Report, log: &mut Log) {
        match report {
            Report::Info(text) => log.info(text),
            Report::BackedUp(time) => self.last_backup = Some(time),
            Report::Problems(chore, problems) => {
                let known = self.problems.entry(chore).or_default();
                for problem in problems.iter().filter(|problem| !known.contains(problem)) {
                    log.write(Level::Error, format!("{chore}: {problem}"));
                }
                *known = problems;
            }
        }
    }
}

async fn persist(start: Start, reporter: Reporter) {
    let mut last_failure: Option<Instant> = None;
    loop {
        let Err(error) = start(reporter.clone()).await;
        // One failure alone is most often a component going down, which is reported as that.
        if last_failure.replace(Instant::now()).is_some_and(|last| last.elapsed() < Duration::from_secs(60)) {
            reporter.set(vec![error.to_string()]);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
