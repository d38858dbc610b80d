//! A cluster for one test: a control plane from a pool, a new one, or one with real nodes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

use super::apply::Manifests;
use super::nodes::{self, Cluster, ClusterOptions, NodeFlags};
use super::options::{Features, PlaneOptions};
use super::plane::{Details, Plane};
use super::{folder, socket};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::clients::control;
use crate::clients::status::ComponentStatus;
use crate::config::Flags;

pub enum Wanted {
    ControlPlane(PlaneOptions),
    Nodes(ClusterOptions),
}

impl Wanted {
    /// Checks everything that can be checked before a start. `localkube` is this process's program, if it is localkube.
    pub fn new(
        flags: &Flags,
        (features, nodes): (Features, NodeFlags),
        downloaded: &[PathBuf],
        localkube: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let refuse = |title, help| Err(Error::refused(Diagnostic::error(title).help(help)));
        match nodes.nodes {
            0 if !nodes.images.is_empty() || !nodes.shared_ports.is_empty() => {
                refuse("images and shared ports need real nodes", "ask for at least one node")
            }
            0 => PlaneOptions::new(flags, features, downloaded).map(Self::ControlPlane),
            _ if features.fake_nodes > 0 => {
                refuse("a test cannot have both real and fake nodes", "choose one kind")
            }
            _ => ClusterOptions::new(flags, (features, nodes), downloaded, localkube).map(Self::Nodes),
        }
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        match self {
            Self::ControlPlane(options) => &options.warnings,
            Self::Nodes(options) => &options.warnings,
        }
    }

    pub fn kubectl(&self) -> Option<PathBuf> {
        match self {
            Self::ControlPlane(options) => options.kubectl.clone(),
            Self::Nodes(options) => options.kubectl.clone(),
        }
    }

    /// Creates the place for the logs that outlast the test: a file, or a folder for real nodes.
    pub fn create_kept(&self) -> io::Result<PathBuf> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("localkube-");
        Ok(match self {
            Self::ControlPlane(_) => builder.suffix(".log").tempfile()?.keep()?.1,
            Self::Nodes(_) => builder.permissions(PermissionsExt::from_mode(0o700)).tempdir()?.keep(),
        })
    }
}

/// The cluster stops when this is dropped.
pub struct Lease {
    pub details: Details,
    holder: Holder,
}

enum Holder {
    Own {
        _plane: Plane,
    },
    /// The pool destroys the plane when this closes, even if that is because we were killed.
    Pool {
        _connection: std::os::unix::net::UnixStream,
    },
    Nodes(Box<Cluster>),
}

impl Lease {
    /// `kept` is from [`Wanted::create_kept`].
    pub async fn take(wanted: Wanted, manifests: Manifests, kept: Option<&Path>) -> Result<Self, Error> {
        folder::sweep();
        match wanted {
            Wanted::ControlPlane(options) => {
                Self::of_control_plane(options, manifests, kept.map(File::create).transpose()?).await
            }
            Wanted::Nodes(options) => {
                let mut cluster = Box::new(Cluster::begin(options).await?);
                let ready = async {
                    let mut details = cluster.ready().await?;
                    manifests.apply(&mut details).await.map(|()| details)
                };
                match ready.await {
                    Ok(details) => Ok(Self { details, holder: Holder::Nodes(cluster) }),
                    Err(error) => {
                        keep(&cluster, kept, true).await;
                        Err(error)
                    }
                }
            }
        }
    }

    /// Saves the logs of real nodes. A control plane has written its log all along.
    pub async fn keep(&self, kept: Option<&Path>, has_failed: bool) {
        if let Holder::Nodes(cluster) = &self.holder {
            keep(cluster, kept, has_failed).await;
        }
    }

    /// With a `log`, the pool is not used, so that the log is complete.
    async fn of_control_plane(
        options: PlaneOptions,
        manifests: Manifests,
        log: Option<File>,
    ) -> Result<Self, Error> {
        let has_kinds_to_collect = options.spec.features.controllers && manifests.has_crds();
        let pooled = if options.is_poolable && log.is_none() { from_pool(&options).await } else { None };
        let mut lease = match pooled {
            Some((details, stream)) => {
                Self { details, holder: Holder::Pool { _connection: stream.into_std()? } }
            }
            None => {
                let mut plane = Plane::begin(options, log)?;
                Self { details: plane.ready().await?, holder: Holder::Own { _plane: plane } }
            }
        };
        manifests.apply(&mut lease.details).await?;
        if has_kinds_to_collect {
            let layout = lease.details.paths.state();
            let answer = tokio::task::spawn_blocking(move || control::ask_reload(&layout))
                .await
                .map_err(Error::failed)??;
            answer
                .and_then(|reloaded| reloaded.failure)
                .map_or(Ok(()), |failure| Err(Error::failed(failure.summary)))?;
        }
        Ok(lease)
    }

    /// Component exits in a pooled control plane, which reports them only in the pool's log.
    pub fn unreported_exits(&self) -> Vec<Diagnostic> {
        let is_pooled = matches!(self.holder, Holder::Pool { .. });
        let status = is_pooled.then(|| control::ask_status(&self.details.paths.state()).ok()?).flatten();
        let exit_error = |(name, component): (String, ComponentStatus)| {
            let cause = component.last_error.map(|error| format!(": {error}")).unwrap_or_default();
            Some(Diagnostic::error(format!("during the test, {name} {}{cause}", component.last_exit?)))
        };
        status.into_iter().flat_map(|status| status.components).filter_map(exit_error).collect()
    }
}

/// The test's own result matters more than a failure here.
async fn keep(cluster: &Cluster, folder: Option<&Path>, has_failed: bool) {
    if let Some(folder) = folder
        && let Err(error) = nodes::keep(cluster, folder, has_failed).await
    {
        let _ =
            writeln!(io::stderr(), "{}", Diagnostic::warning(format!("cannot save all the logs: {error}")));
    }
}

/// `None` on any error: the caller then starts a control plane itself.
async fn from_pool(options: &PlaneOptions) -> Option<(Details, UnixStream)> {
    let mut stream = socket::connect().await.ok()?;
    socket::send(&mut stream, &options.spec).await.ok()?;
    let details: Details = socket::receive(&mut stream).await.ok()?;
    (details.fake_nodes == options.spec.features.fake_nodes).then_some((details, stream))
}
