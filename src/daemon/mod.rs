//! Starts a cluster and reconciles it when the configuration, the host's addresses or the certificates change.
//! Each change produces a plan, and only the components that differ are restarted.

mod cluster_sync;
pub mod data_check;
pub mod handover;
mod reload;
mod seeding;
mod start;
pub mod task_registry;
mod upgrade;
mod watch;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use handover::give::OwnBinary;
use handover::record::Record;
pub use start::{Inherited, run};
use time::OffsetDateTime;
use tokio::sync::mpsc;
use watch::{Addresses, Certificates};

use crate::base::allocator;
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::clients::control::Reloaded;
use crate::config::Sources;
use crate::controllers::Api;
use crate::controllers::api_endpoint::EndpointCopy;
use crate::host::Facts;
use crate::host::folder::Stamp;
use crate::host::network::HostNetwork;
use crate::membership::servers::restarts::RestartLock;
use crate::pki::{self, OldKeys, Trigger};
use crate::plan::Plan;
use crate::plan::identity::SIGNING_KEY;
use crate::runner::handle::{Annotation, DaemonRequest, RunnerHandle, SwitchResult, Switches};
use crate::runner::logs::{Level, Log};
use crate::state::{StateDir, Stored};
use crate::{node, runner};

const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Reads the configuration files again, and applies the daemon's flags.
pub type Reader = Arc<dyn Fn() -> Sources + Send + Sync>;

struct PlanWithInputs {
    pub sources: Sources,
    pub facts: Facts,
    pub plan: Rc<Plan>,
}

struct Reconciler<'a> {
    read: Reader,
    binary: OwnBinary,
    state: &'a StateDir,
    log: Log,
    /// The last plan that worked.
    current: PlanWithInputs,
    requests: mpsc::Receiver<DaemonRequest>,
    /// Requests that were read for a handover which then failed.
    backlog: VecDeque<DaemonRequest>,
    switches: Switches,
    endpoint_copy: EndpointCopy,
    annotation: tokio::sync::watch::Sender<Annotation>,
    /// Why the last reload failed.
    reload_error: Option<String>,
    /// Why `current` is not fully applied. The reconciler retries until this clears.
    apply_error: Option<String>,
    /// Components whose certificate was replaced on disk, or whose restart a task has requested.
    pending_restarts: BTreeSet<Component>,
    /// Components that an earlier daemon has started in another way than `current` says. Only a reload restarts them,
    /// because it checks their settings first.
    outdated: BTreeSet<Component>,
    /// The plan that the runner last received.
    running: Rc<Plan>,
    /// Why the servers' last changes are not applied.
    sync_error: Option<String>,
    removal: Option<Diagnostic>,
}

/// Starts when the cluster is ready. Returns only if this server is removed from its cluster.
async fn reconcile(
    (read, binary): (Reader, OwnBinary),
    state: &StateDir,
    log: Log,
    current: PlanWithInputs,
    handover: Option<Record>,
    RunnerHandle { requests, annotation, switches, .. }: RunnerHandle,
) -> Result<(), Error> {
    let mut reconciler = Reconciler {
        running: current.plan.clone(),
        sync_error: None,
        removal: None,
        read,
        binary,
        state,
        log,
        current,
        requests,
        backlog: VecDeque::new(),
        switches,
        endpoint_copy: EndpointCopy::default(),
        outdated: BTreeSet::new(),
        annotation,
        reload_error: None,
        apply_error: None,
        pending_restarts: BTreeSet::new(),
    };
    reconciler.remove_endpoint_copy();
    if let Some(record) = handover {
        reconciler.finish_upgrade(record).await;
    }
    let (mut addresses, mut certificates) = (Addresses::watch(), Certificates::watch(&state.layout));
    let mut retries = tokio::time::interval(RETRY_INTERVAL);
    loop {
        // Planning takes more memory than anything else that an idle daemon does.
        tokio::task::spawn_blocking(allocator::release_free_memory);
        reconciler.annotate();
        let must_retry = reconciler.apply_error.is_some();
        let is_due = tokio::select! {
            Some(request) = reconciler.next_request() => match request {
                DaemonRequest::Reload(reply) => {
                    reconciler.reload(reply).await;
                    false
                }
                DaemonRequest::Preview(reply) => {
                    let _ = reply.send(reconciler.preview().await);
                    false
                }
                DaemonRequest::Restart(component) => reconciler.pending_restarts.insert(component),
                DaemonRequest::SyncWithCluster => {
                    let synced = reconciler.sync_with_cluster().await;
                    if let Some(removal) = reconciler.removal.take() {
                        return Err(Error::refused(removal));
                    }
                    reconciler.record_sync(synced)
                }
                DaemonRequest::AcceptServers(reply) => {
                    let _ = reply.send(Reloaded::of(reconciler.accept_servers().await));
                    false
                }
                DaemonRequest::RotateSigningKey(old_keys, reply) => {
                    let _ = reply.send(Reloaded::of(reconciler.rotate_signing_key(old_keys).await));
                    false
                }
            },
            () = addresses.changed() => reconciler.update_addresses().await.unwrap_or_else(|error| {
                reconciler.log.write(Level::Error, error.summary());
                false
            }),
            () = certificates.due() => !pki::is_current(&reconciler.current.plan, OffsetDateTime::now_utc()),
            _ = retries.tick(), if must_retry => true,
        };
        if is_due {
            // Any error is kept in `apply_error`.
            let _ = reconciler.apply_current().await;
            retries.reset();
        }
    }
}

impl Reconciler<'_> {
    async fn next_request(&mut self) -> Option<DaemonRequest> {
        match self.backlog.pop_front() {
            None => self.requests.recv().await,
            earlier => earlier,
        }
    }

    /// If a step fails, the plan may be partly applied.
    async fn switch(&mut self, to: &Rc<Plan>, trigger: Trigger) -> SwitchResult {
        let stamp = |name: &str| Stamp::of(&to.cluster.layout.leaf(name).certificate).ok();
        let before: Vec<_> = to.leaves.iter().map(|leaf| (leaf.name.clone(), stamp(&leaf.name))).collect();
        let written = runner::write_files(to, self.state, trigger);
        let replaced = match &written {
            Ok(issued) => issued.replaced.clone(),
            // Some certificates may have been written before the failure.
            Err(_) => {
                before.into_iter().filter(|(name, old)| stamp(name) != *old).map(|(name, _)| name).collect()
            }
        };
        // etcd reads its own certificates for each new connection, but its CA only once.
        let is_ca_kept = written.as_ref().is_ok_and(|issued| !issued.has_renewed_ca);
        self.pending_restarts
            .extend(to.holders_of(&replaced).filter(|holder| *holder != Component::Etcd || !is_ca_kept));
        let issued = written?;
        if !issued.is_empty() {
            self.log.info(format!("issued certificates: {issued}"));
        }
        if let Some(node) = to.cluster.topology.node() {
            node::prepare(to, node).await?;
        }
        let mut forced = self.pending_restarts.clone();
        forced.extend(self.outdated.iter().filter(|_| trigger == Trigger::Reload));
        let restarts = &self.running.restarts_for(to) | &forced;
        let lock = RestartLock::acquire(&self.running, &restarts).await?;
        let replaces_api = restarts.contains(&Component::ApiServer);
        if replaces_api && self.running.overlap_obstacle(to, &restarts).is_none() {
            let created = self.endpoint_copy.create(&Api::new(&self.running), to.cluster.advertise).await;
            created.unwrap_or_else(|error| {
                self.log.warning(format!("pods may lose the API for some seconds, because its EndpointSlice cannot be copied: {error}"))
            });
        }
        self.running = to.clone();
        let applied = self.switches.to(to.clone(), forced).await;
        if replaces_api {
            self.remove_endpoint_copy();
        }
        if let Some(lock) = lock {
            lock.release().await;
        }
        let applied = applied?;
        self.outdated = &self.outdated - &restarts;
        self.pending_restarts.clear();
        self.apply_error = None;
        Ok(applied)
    }

    fn remove_endpoint_copy(&mut self) {
        if !self.running.cluster.topology.is_worker() {
            self.endpoint_copy.remove_later(Api::new(&self.running));
        }
    }

    async fn apply_current(&mut self) -> SwitchResult {
        let result = self.switch(&self.current.plan.clone(), Trigger::Periodic).await;
        if let Err(error) = &result
            && self.apply_error.replace(error.summary()) != Some(error.summary())
        {
            self.log.write(Level::Error, error.summary());
        }
        result
    }

    /// Returns whether there is a new plan. The plan uses the running settings, because the files may be half
    /// edited. There is no rollback, because the old address is gone.
    async fn update_addresses(&mut self) -> Result<bool, Error> {
        let network = HostNetwork::read().await?.preferring(self.current.plan.host_addresses());
        if network.addresses == self.current.facts.network.addresses {
            return Ok(false);
        }
        let addresses: Vec<_> = network.addresses.iter().map(ToString::to_string).collect();
        self.log.info(format!("this host's addresses are now [{}]", addresses.join(", ")));
        self.current.facts.network = network;
        self.replan().map(|()| true)
    }

    async fn rotate_signing_key(&mut self, old_keys: OldKeys) -> SwitchResult {
        self.current.plan.to_store.refuse_worker()?;
        self.current
            .plan
            .to_store
            .refuse_peers("the signing key cannot be rotated", "they would reject this server's tokens")?;
        pki::rotate_signing_key(&self.state.layout.pki(), None, old_keys)?;
        self.log.info("replaced the key that signs service account tokens");
        self.pending_restarts.extend(self.current.plan.holders_of(&[SIGNING_KEY.to_owned()]));
        self.apply_current().await
    }

    /// Call this after `facts` has changed.
    fn replan(&mut self) -> Result<(), Error> {
        self.current.plan = self.plan_with(&self.current.plan.to_store)?;
        Ok(())
    }

    fn plan_with(&self, stored: &Stored) -> Result<Rc<Plan>, Error> {
        let loaded = self.current.sources.load()?;
        let mut plan = Plan::new(&loaded.config, &self.current.facts, stored)?;
        plan.warnings.extend(loaded.problems);
        Ok(Rc::new(plan))
    }

    fn annotate(&self) {
        let (read, running, reload_error) =
            (self.read.clone(), self.current.sources.settings(), self.reload_error.clone());
        let apply_error = self.apply_error.clone().or(self.sync_error.clone());
        let binary = self.binary.clone();
        let outdated = (!self.outdated.is_empty()).then(|| {
            format!(
                "the settings from before localkube's upgrade still apply to {}; reload",
                Component::list(&self.outdated)
            )
        });
        self.annotation.send_replace(Arc::new(move |status| {
            status.warnings.extend(binary.replacement_warning().into_iter().chain(outdated.clone()));
            status.problems.extend(apply_error.as_ref().map(|apply_error| format!("upkeep: {apply_error}")));
            status
                .tasks
                .extend(apply_error.clone().map(|apply_error| ("upkeep".to_owned(), vec![apply_error])));
            status.files_differ = read().settings() != running;
            status.reload_error = reload_error.clone().filter(|_| status.files_differ);
        }));
    }
}
