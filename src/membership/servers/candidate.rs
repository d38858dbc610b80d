//! Checks whether this host is still a server of its cluster, or has a valid join token. Changes nothing.

use std::time::Duration;

use futures_util::future::join_all;

use super::Peers;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::base::origin::Sourced;
use crate::config::{BootstrapToken, Config, JoinToken};
use crate::controllers::servers::record::Record;
use crate::membership::client::{self, send};
use crate::membership::join_token;
use crate::state::{Layout, ServerMembership, ServerStage, Stored};

/// Every start waits this long for a server that is down.
const REMOVAL_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the stored state; or, for a host that is about to join, the state that it will have.
pub async fn connection_state(config: &Config, mut stored: Stored) -> Result<Stored, Error> {
    let layout = Layout::of(&config.base);
    if let Some(member) = &mut stored.server
        && is_removed(&Peers(layout.clone()), member).await
    {
        member.stage = ServerStage::Removed;
    }
    let used = stored.server.as_ref().and_then(|member| member.join_token.as_ref());
    let new_token = config.server_token.as_ref().filter(|token| used != Some(&token.value.token.id));
    let is_same_cluster = new_token.is_none_or(|token| join_token::is_for_cluster_in(&layout, &token.value));
    match (&stored.server, new_token) {
        (Some(member), None) if member.stage == ServerStage::Removed => Err(Error::refused(removed(member))),
        (Some(member), Some(token)) if member.stage == ServerStage::Removed && is_same_cluster => {
            candidate(config, token, stored.node_name.clone()).await
        }
        (None, Some(token)) if !stored.has_data() && !layout.etcd_member().exists() => {
            candidate(config, token, None).await
        }
        (_, Some(token)) if stored.server.is_none() || !is_same_cluster => Err(Error::refused(
            Diagnostic::error(format!("{} already holds a cluster", layout.root().display()))
                .at(&token.origin, "a joining server needs a state folder without a cluster")
                .help("delete that cluster with `localkube reset`, or remove the join token"),
        )),
        _ => Ok(stored),
    }
}

pub fn removed(member: &ServerMembership) -> Diagnostic {
    Diagnostic::error(format!("the server {} has been removed from its cluster", member.name)).help(
        "to join again and keep the volumes, run `localkube token --for server` on another server; to delete everything here, run `localkube leave`",
    )
}

/// Every server is asked: after a recovery, only the survivor knows.
pub(super) async fn is_removed(peers: &Peers, member: &ServerMembership) -> bool {
    let ask = async |api| {
        let record = tokio::time::timeout(REMOVAL_CHECK_TIMEOUT, peers.record([api])).await;
        matches!(record, Ok(Ok((_, record))) if record.is_removed(&member.id))
    };
    member.stage == ServerStage::Removed
        || join_all(member.others.iter().map(|other| ask(other.api))).await.contains(&true)
}

async fn candidate(
    config: &Config,
    token: &Sourced<JoinToken>,
    node_name: Option<String>,
) -> Result<Stored, Error> {
    let server = &token.value.server;
    let info = join_token::check(server, token, true).await?;
    let record =
        send(server, async { Record::read(&client::with_join_token(server, &token.value)?).await }).await?;
    if record.servers.is_empty() {
        return Err(Error::failed("the cluster has no record of its servers; create a new join token"));
    }
    let member = ServerMembership {
        id: BootstrapToken::random()?.secret.expose().to_owned(),
        join_token: Some(token.value.token.id.clone()),
        stage: ServerStage::Candidate,
        first_node: info.cluster_settings.server_node,
        others: record.servers.into_values().collect(),
        ..ServerMembership::default()
    };
    let pod_cidrs: Vec<_> = member.others.iter().flat_map(|other| &other.pod_cidrs).copied().collect();
    Ok(Stored {
        node_prefixes: Stored::prefixes_of(info.cluster_settings.pod_cidr.iter(), &pod_cidrs),
        node_name,
        tunnel: Some(info.shared.tunnel),
        has_external_etcd: config.external_etcd().is_some(),
        server: Some(member),
        ..Stored::default()
    })
}
