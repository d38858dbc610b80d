//! Runs the daemon's background jobs, each while the component that it works through is ready.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::logs::{Level, Log};
use crate::backup::{Shelf, schedule::Scheduled};
use crate::chore::{Failure, Report, Reporter};
use crate::cluster::storage::{Folders, Storage};
use crate::cluster::{self, Api, mesh::Mesh, workers::Workers};
use crate::component::Component;
use crate::etcd::upkeep::Upkeep;
use crate::host::folder::POLL_INTERVAL;
use crate::node::{images, importer::Importer, resolvers::Resolvers};
use crate::plan::{Node, Plan};
use crate::worker;

type Start = Arc<dyn Fn(Reporter) -> BoxFuture<'static, Failure> + Send + Sync>;

struct Chore {
    name: &'static str,
    needs: Option<Component>,
    start: Start,
    task: Option<JoinHandle<()>>,
}

pub struct Chores {
    chores: Vec<Chore>,
    pub problems: BTreeMap<&'static str, Vec<String>>,
    pub last_backup: Option<SystemTime>,
    report_to: UnboundedSender<Report>,
    reports: UnboundedReceiver<Report>,
}

impl Chores {
    pub fn new() -> Self {
        let (report_to, reports) = unbounded_channel();
        Self { chores: Vec::new(), problems: BTreeMap::new(), last_backup: None, report_to, reports }
    }

    /// With those of this plan. A problem stays known until its chore reports again.
    pub fn replace(&mut self, plan: &Plan) {
        self.follow(|_| false);
        self.chores.clear();
        self.add_all(plan);
        self.problems.retain(|name, _| self.chores.iter().any(|chore| chore.name == *name));
    }

    fn add_all(&mut self, plan: &Plan) {
        let (api, addons, layout) = (Api::new(plan), &plan.addons, &plan.cluster.layout);
        let as_worker = worker::Upkeep::of(plan);
        // A worker's kubelet is ready only while the server answers.
        let through_api = Some(if as_worker.is_some() { Component::Kubelet } else { Component::ApiServer });
        if let Some(etcd) = &plan.etcd {
            self.add("etcd", Some(Component::Etcd), Upkeep::new(plan, etcd), Upkeep::keep);
        }
        if let Some((schedule, etcd)) = addons.backups.schedule.zip(plan.etcd.clone()) {
            self.add(
                "backup",
                through_api,
                Scheduled { shelf: Shelf::of(plan), etcd, schedule },
                Scheduled::keep,
            );
        }
        if let Some(folder) = &addons.manifests {
            self.add("manifests", through_api, (api.clone(), folder.clone()), |(api, folder), to| {
                cluster::manifests::keep(api, folder, to)
            });
        }
        if let Some(reception) = addons.reception.clone() {
            self.add(
                "workers",
                through_api,
                Workers { api: api.clone(), reception, ca: plan.api.ca.clone() },
                Workers::keep,
            );
        }
        if let Some(node) = &plan.cluster.node {
            let folders = Folders { node: node.name.clone(), parent: layout.volumes() };
            if !node.subnets.is_empty() {
                self.add(
                    "mesh",
                    through_api,
                    Mesh { api: api.clone(), own: node.clone(), terms: plan.terms() },
                    Mesh::keep,
                );
            }
            if let Some(upkeep) = as_worker {
                self.add("membership", through_api, upkeep, worker::Upkeep::keep);
                self.add("storage", through_api, (folders, api), |(folders, api), to| {
                    folders.keep_on_worker(api, to)
                });
            } else {
                self.add_for_the_servers_node(plan, node, folders);
            }
            self.add("resolvers", None, Resolvers::new(&plan.cluster), async |resolvers, to| {
                loop {
                    tokio::time::sleep(POLL_INTERVAL).await;
                    resolvers.refresh()?;
                    to.set(Vec::new());
                }
            });
        }
        if let Some(settings) = &addons.images {
            let importer = Importer { ctr: settings.ctr.clone(), layout: layout.clone() };
            // containerd is not ready until this has done its work.
            self.add("sandbox-image", None, importer.clone(), images::keep_sandbox_image);
            self.add(
                "images",
                Some(Component::Containerd),
                (importer, settings.folder.clone()),
                images::keep_folder,
            );
        }
    }

    fn add_for_the_servers_node(&mut self, plan: &Plan, node: &Node, own: Folders) {
        let (api, through_api) = (Api::new(plan), Some(Component::ApiServer));
        self.add("objects", through_api, (api.clone(), plan.objects.clone()), |(api, objects), to| {
            cluster::objects::keep(api, objects, to)
        });
        self.add(
            "storage",
            through_api,
            Storage { api: api.clone(), enabled: plan.addons.storage, own },
            Storage::keep,
        );
        let balance = if plan.addons.load_balancer {
            |(api, ips), to| cluster::load_balancer::keep(api, ips, to).boxed()
        } else {
            |(api, ips), to| cluster::load_balancer::withdraw(api, ips, to).boxed()
        };
        self.add("load-balancer", through_api, (api, node.ips.clone()), balance);
    }

    fn add<Input, Work>(
        &mut self,
        name: &'static str,
        needs: Option<Component>,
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
    pub fn follow(&mut self, may_run: impl Fn(Option<Component>) -> bool) {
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
