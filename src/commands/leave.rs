//! Takes a worker or a server out of its cluster, from that host or from a server.

use std::time::{Duration, Instant};

use kube::Client;

use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::controllers::servers::record::Record;
use crate::controllers::{ApiError, nodes, raw};
use crate::host::volumes;
use crate::membership::drain::drain;
use crate::membership::servers::{Peers, removal::Removal};
use crate::membership::{ServerError, client};
use crate::state::{Layout, Membership, ServerMembership, ServerStage, Stored};

const DELETION_TIMEOUT: Duration = Duration::from_secs(20);

/// What this host is in a cluster that it can leave.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Worker { name: &'a str, membership: &'a Membership },
    Server(&'a ServerMembership),
}

impl<'a> Member<'a> {
    pub fn of(stored: &'a Stored) -> Option<Self> {
        match &stored.worker {
            Some(membership) => Some(Self::Worker { name: stored.node_name.as_ref()?, membership }),
            None => stored.server.as_ref().filter(|server| server.has_peers()).map(Self::Server),
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Worker { name, .. } => name,
            Self::Server(membership) => &membership.name,
        }
    }
}

/// Counts only those in the state folder, which leaving deletes.
pub fn has_volumes_or_backups(layout: &Layout) -> bool {
    let has_volumes = [layout.volumes(), volumes::last_used(layout)]
        .iter()
        .any(|folder| folder.starts_with(layout.root()) && volumes::volume_names(folder).next().is_some());
    has_volumes || layout.backups().read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

pub struct Departure<Report: Fn(String)> {
    /// `None` skips the drain.
    pub drain_timeout: Option<Duration>,
    pub report: Report,
}

impl<Report: Fn(String)> Departure<Report> {
    pub async fn own(&self, layout: &Layout, member: Member<'_>) -> Result<(), Error> {
        match member {
            Member::Worker { name, membership } => self.own_worker(layout, membership, name).await,
            Member::Server(membership) => self.own_server(layout, membership).await,
        }
    }

    /// A node may not delete its Node, so it asks the server to.
    async fn own_worker(&self, layout: &Layout, member: &Membership, name: &str) -> Result<(), Error> {
        let (client, _) = match client::reach(layout, member).await {
            Err(ServerError::Removed { .. }) => return Ok(()),
            reached => reached?,
        };
        let is_listed = async || {
            let node = match client::send(&member.server, raw::get(&client, &format!("/api/v1/nodes/{name}")))
                .await
            {
                Err(ServerError::Removed { .. }) => None,
                found => found?,
            };
            let id = node.as_ref().and_then(nodes::json::worker_id);
            Ok::<_, Error>(id.is_some() && id == member.id.as_deref())
        };
        if !is_listed().await? {
            return Ok(());
        }
        self.drain(&client, name).await?;
        nodes::annotate(&client, name, nodes::LEAVING, "true".to_owned()).await.map_err(Error::failed)?;
        let began = Instant::now();
        while is_listed().await? {
            if began.elapsed() > DELETION_TIMEOUT {
                return Err(Error::failed(
                    "the server has not deleted this node; it may run an earlier release",
                ));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn own_server(&self, layout: &Layout, member: &ServerMembership) -> Result<(), Error> {
        if member.stage == ServerStage::Removed {
            return Ok(());
        }
        let peers = Peers(layout.clone());
        let (client, record) = peers.record(member.others.iter().map(|other| other.api)).await?;
        match record.servers.get(&member.name).filter(|own| own.id == member.id) {
            Some(_) => self.named(layout, &client, &member.name).await,
            None if record.is_removed(&member.id) || member.is_joining() => Ok(()),
            None => Err(Error::Failed(
                Diagnostic::error("the other servers do not list this server, and have not removed it, so etcd may still count on it")
                    .help("start the service, which lists this server again, and then leave"),
            )),
        }
    }

    /// `client` is an administrator's.
    pub async fn named(&self, layout: &Layout, client: &Client, name: &str) -> Result<(), Error> {
        let failed =
            |error: ApiError| {
                let diagnostic = Diagnostic::error(format!("cannot remove {name}: {error}"));
                Error::Failed(diagnostic.help(
                    "see `localkube status`; if most servers are gone for good, run `localkube recover`",
                ))
            };
        let read = tokio::time::timeout(DELETION_TIMEOUT, Record::read(client)).await;
        let record = read.unwrap_or(Err(ApiError::Timeout(DELETION_TIMEOUT))).map_err(failed)?;
        if let Some(server) = record.servers.get(name) {
            // Without the daemon's keys, every server would seem to be down.
            fs_err::read_dir(layout.generated()).map_err(|error| {
                Error::Failed(
                    Diagnostic::error(format!("cannot remove the server {name}: {error}")).help("use sudo"),
                )
            })?;
            let peers = Peers(layout.clone());
            let is_up = !peers.ready([server]).await.is_empty();
            Removal::check(&peers, &record, server).await?;
            if is_up {
                self.drain(client, name).await?;
            } else if self.drain_timeout.is_some() {
                (self.report)(format!("not draining {name}, because its API does not answer"));
            }
            // Again, because a drain can take minutes.
            return Removal::check(&peers, &record, server).await?.run().await;
        }
        let path = format!("/api/v1/nodes/{name}");
        match raw::get(client, &path).await.map_err(failed)? {
            Some(node) if nodes::json::is_worker(&node) => {
                self.drain(client, name).await?;
                raw::delete_if_present(client, &path).await.map_err(failed)
            }
            _ => Err(Error::Failed(
                Diagnostic::error(format!("no worker or further server is named {name}"))
                    .help("`localkube kubectl get nodes` and `localkube status` list them"),
            )),
        }
    }

    async fn drain(&self, client: &Client, node: &str) -> Result<(), Error> {
        match self.drain_timeout {
            Some(timeout) => drain(client, node, timeout, &self.report).await,
            None => Ok(()),
        }
    }
}
