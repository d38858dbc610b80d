//! One throwaway control plane, run by the daemon's runner on a separate thread. The components are killed when that
//! thread ends, so they never outlive the process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::rc::Rc;
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::folder::{Folder, Paths};
use super::options::{PlaneOptions, PlaneSpec};
use super::{bootstrap, start_slots};
use crate::base::component::Component;
use crate::base::error::Error;
use crate::clients::control::Reloaded;
use crate::config::{Base, San};
use crate::host::cache::Cache;
use crate::host::folder::Stamp;
use crate::host::ports::Reservation;
use crate::host::{self, Facts};
use crate::plan::Plan;
use crate::plan::identity::{Authority, Leaf};
use crate::runner;
use crate::runner::handle::{DaemonRequest, RunnerHandle};
use crate::runner::logs::Log;
use crate::runner::signals::Signals;
use crate::runner::timeline::Timeline;
use crate::state::{Layout, StateDir, Stored, files};

/// What a user of a plane needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub paths: Paths,
    pub server: String,
    pub insecure_server: Option<String>,
    /// Kept free for the test's own server.
    pub webhook_port: NonZeroU16,
    pub warnings: Vec<String>,
    /// A pool of an earlier release ignores a request for these.
    #[serde(default)]
    pub fake_nodes: u16,
    pub nodes: Option<NodeAddresses>,
}

/// Where the host reaches a test's real nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeAddresses {
    /// For NodePorts, in the order of the nodes.
    pub nodes: Vec<Ipv4Addr>,
    pub ingress_http: SocketAddr,
    pub ingress_https: SocketAddr,
}

/// Dropping it kills the components and deletes the folder, and blocks until that is done.
pub struct Plane {
    ready: oneshot::Receiver<Result<Details, Error>>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Plane {
    /// `log` replaces the default log file, which is deleted with the folder.
    pub fn begin(options: PlaneOptions, log: Option<File>) -> io::Result<Self> {
        Self::begin_with(options, log, Cache::of_user())
    }

    fn begin_with(options: PlaneOptions, log: Option<File>, cache: Cache) -> io::Result<Self> {
        let ((sender, ready), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let thread = std::thread::Builder::new().name("control-plane".to_owned()).spawn(move || {
            let mut sender = Some(sender);
            let result = runner::block_on(run_plane(&options, cache, log, &mut sender, stopped));
            // Report the error only after the processes and the folder are gone.
            if let (Err(error), Some(sender)) = (result, sender) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self { ready, stop: Some(stop), thread: Some(thread) })
    }

    /// Call this only once.
    pub async fn ready(&mut self) -> Result<Details, Error> {
        (&mut self.ready).await.map_err(|_| Error::failed("the control plane stopped before it was ready"))?
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.thread.take().map(JoinHandle::join);
    }
}

/// Runs a control plane with no settings once, so that the first start of the cluster of `base` finds its seeds.
pub async fn cache_seeds(base: &Base) -> Result<(), Error> {
    let mut programs = BTreeMap::new();
    for component in [Component::Etcd, Component::ApiServer] {
        let path = host::locate(component.program(), &base.bin_dirs.value).map_err(Error::Failed)?;
        programs.insert(component, Stamp::of(&path)?);
    }
    let spec =
        PlaneSpec { features: Default::default(), programs, settings: String::new(), files: Vec::new() };
    Plane::begin_with(PlaneOptions::from_spec(spec)?, None, Cache::of(base))?.ready().await.map(drop)
}

async fn run_plane(
    options: &PlaneOptions,
    cache: Cache,
    log: Option<File>,
    sender: &mut Option<oneshot::Sender<Result<Details, Error>>>,
    mut stopped: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let start_slot = tokio::select! {
        start_slot = start_slots::acquire(&cache) => start_slot,
        _ = &mut stopped => return Ok(()),
    };
    let (timeline, folder) = (Timeline::begin(), Folder::create()?);
    let (paths, layout) = (&folder.paths, folder.paths.state());
    let (config, _ports) = options.config(layout.root())?;
    let mut plan = Plan::new(&config, &Facts::gather(&config, &cache).await?, &Stored::default())?;
    crate::base::error::refuse_errors(crate::preflight::listeners::obstacles(&plan, |_, _| false))?;
    plan.leaves.push(webhook_leaf());

    let (plan, webhook_port) = (Rc::new(plan), Reservation::new()?);
    let details = Details {
        paths: paths.clone(),
        server: plan.cluster.api.url(),
        insecure_server: plan.cluster.api.plain.as_ref().map(|plain| plain.endpoint().plain_url()),
        webhook_port: webhook_port.port,
        warnings: plan.warnings.iter().map(ToString::to_string).collect(),
        fake_nodes: options.spec.features.fake_nodes,
        nodes: None,
    };
    let state = StateDir::open(layout.clone()).map_err(Error::failed)?;
    let mut log = Log::to_file(log.map_or_else(|| File::create(paths.log()), Ok)?)?;
    let serve = async |RunnerHandle { started, mut requests, switches, .. }| {
        link_webhook_certificates(paths, &layout)?;
        bootstrap::prepare(&plan, &options.spec, &cache, started).await?;
        drop(start_slot);
        if let Some(sender) = sender.take() {
            let _ = sender.send(Ok(details));
        }
        // Here a reload only restarts the controller-manager, so that its garbage collector finds new kinds now and
        // not in 30 seconds.
        while let Some(request) = requests.recv().await {
            if let DaemonRequest::Reload(Some(client)) = request {
                let restarts = BTreeSet::from([Component::ControllerManager]);
                let _ = client.reply.send(Reloaded::of(switches.to(plan.clone(), restarts).await));
            }
        }
        Ok(())
    };
    let serve_until_stopped = async |handle| {
        tokio::select! {
            result = serve(handle) => result,
            _ = stopped => Ok(()),
        }
    };
    let result = runner::run(
        &plan,
        &state,
        &mut log,
        &mut Signals::none(),
        timeline,
        crate::daemon::task_registry::all,
        serve_until_stopped,
    )
    .await;
    log.flush();
    result
}

pub fn webhook_leaf() -> Leaf {
    let names = vec![San::Dns("localhost".to_owned()), San::Ip(Ipv4Addr::LOCALHOST.into())];
    Leaf::server("webhook", Authority::Cluster, names)
}

/// Hard links, so that the folder can be mounted or copied by itself.
pub fn link_webhook_certificates(paths: &Paths, layout: &Layout) -> io::Result<()> {
    let (folder, leaf) = (paths.webhook_certificates(), layout.leaf("webhook"));
    files::create_private_dir(&folder)?;
    let ca = Authority::Cluster.paths(&layout.pki()).certificate;
    let links = [(leaf.certificate, "tls.crt"), (leaf.key, "tls.key"), (ca, "ca.crt")];
    links.iter().try_for_each(|(file, name)| fs_err::hard_link(file, folder.join(name)))
}
