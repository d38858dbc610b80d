//! Reads the cluster's stored state, and checks that the configuration still matches it.

use std::io::ErrorKind;

use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::clients::tls;
use crate::config::Config;
use crate::etcd::record;
use crate::host::{Facts, StoredCluster};
use crate::plan::identity::Authority;
use crate::state::{Layout, StateError, Stored};
use crate::{membership, pki};

/// Looking at a plan should not need sudo, so a folder that this user cannot read only adds a warning.
/// A worker also asks its server.
pub async fn stored(config: &Config, warnings: &mut Vec<Diagnostic>) -> Result<Stored, Error> {
    let state_dir = &config.base.state_dir;
    let layout = Layout::new(&state_dir.value);
    let stored = match tokio::task::spawn_blocking(move || record::read(&layout))
        .await
        .map_err(Error::failed)?
    {
        Err(StateError::Io(error)) if error.kind() == ErrorKind::PermissionDenied && !config.is_worker() => {
            warnings.push(
                Diagnostic::warning("the configuration was not compared with the existing cluster")
                    .note(error),
            );
            Stored::default()
        }
        result => result.map_err(|error| error.explain(&state_dir.origin))?,
    };
    if let Some(change) = topology_change(config, &stored) {
        return Err(Error::refused(change));
    }
    if config.is_worker() {
        membership::connection_state(config, stored, warnings).await
    } else {
        membership::servers::connection_state(config, stored).await
    }
}

fn topology_change(config: &Config, stored: &Stored) -> Option<Diagnostic> {
    let (role, folder) = (&config.base.role.origin, config.base.state_dir.value.display());
    match (&stored.worker, config.is_worker()) {
        (Some(member), false) => Some(
            Diagnostic::error(format!("this host is a worker of the cluster at {}", member.server))
                .at(role, "expected the role \"worker\"")
                .help("to create a new cluster on this host, run `localkube reset` first"),
        ),
        (None, true) if stored.has_data() => Some(
            Diagnostic::error(format!("{folder} already holds a cluster"))
                .at(role, "a worker needs a state folder without a cluster")
                .help("delete that cluster with `localkube reset`, or set another `state-dir`"),
        ),
        _ if stored.has_external_etcd && config.external_etcd().is_none() => Some(
            Diagnostic::error(
                "this cluster's objects are in an external etcd, and `etcd.endpoints` is not set",
            )
            .help("set `etcd.endpoints` again, or run `localkube reset` to create a new cluster"),
        ),
        _ => None,
    }
}

/// Not a refusal, because the address may still come from DHCP.
pub fn require_own_address(facts: &Facts, stored: &Stored) -> Result<(), Error> {
    let address =
        stored.server.as_ref().filter(|member| member.has_peers()).and_then(|member| member.address);
    let Some(missing) = address.filter(|address| !facts.network.addresses.contains(address)) else {
        return Ok(());
    };
    Err(Error::Failed(
        Diagnostic::error(format!(
            "the other servers expect this server at {missing}, and this host lacks that address"
        ))
        .help("give the address back; or run `localkube remove NAME` on another server, and join again"),
    ))
}

/// The keys in the state folder and the objects in etcd only work together. A server that has only the keys,
/// such as the replacement for a lost server, reads the rest of `stored` from etcd.
pub fn compare_with_external_etcd(config: &Config, facts: &Facts, stored: &mut Stored) -> Vec<Diagnostic> {
    let Some((settings, etcd)) = config.external_etcd().zip(facts.external_etcd.as_ref()) else {
        return Vec::new();
    };
    let (origin, pki) = (&settings.endpoints.origin, Layout::of(&config.base).pki());
    let absent =
        |member| Diagnostic::warning(format!("a member of the external etcd cannot be used: {member}"));
    let mut problems: Vec<_> = etcd.absent.iter().map(absent).collect();
    // Compares the front proxy's CA, since several clusters may share a user's cluster CA.
    let is_joining = stored.server.as_ref().is_some_and(|member| member.is_joining());
    let is_other_cluster =
        |authorities: &[Vec<u8>]| match tls::certificates(&Authority::FrontProxy.paths(&pki).certificate) {
            Ok(own) => {
                !authorities.is_empty()
                    && !own.iter().any(|own| authorities.iter().any(|ca| pki::is_same_key(ca, own)))
            }
            Err(_) => pki.try_exists().is_ok_and(|exists| !exists),
        };
    let has_same_record = |held: &StoredCluster| {
        held.cluster_settings
            .as_ref()
            .zip(stored.server.as_ref())
            .is_some_and(|(held, member)| held.server_node == member.first_node)
    };
    match &etcd.cluster {
        // A candidate has no keys yet. Its start compares them once it has.
        Some(held) if is_joining && has_same_record(held) && (!pki.exists() || !is_other_cluster(&held.authorities)) => {}
        _ if is_joining => problems.push(
            Diagnostic::error("the external etcd does not hold the cluster that this host joins")
                .at(origin, "expected the same endpoints as on the other servers"),
        ),
        Some(held) if is_other_cluster(&held.authorities) => problems.push(
            Diagnostic::error("the external etcd holds a cluster whose keys this host does not have")
                .at(origin, format!("this etcd has objects under {}", etcd.prefix))
                .help(format!(
                    "copy that cluster's keys to {}, or set a different `etcd-prefix` in [apiserver.args] to create a separate cluster",
                    pki.display()
                )),
        ),
        Some(held) => {
            if let Some(cluster_settings) = held.cluster_settings.as_ref().filter(|_| !stored.has_data()) {
                stored.tunnel = held.tunnel;
                stored.service_cidr = cluster_settings.service_cidr.iter().collect();
                stored.adopt_node(cluster_settings);
            }
        }
        None if stored.has_data() => problems.push(
            Diagnostic::error("the external etcd does not hold this cluster")
                .at(origin, format!("this etcd has no objects under {}", etcd.prefix))
                .help("restore a snapshot of the cluster into this etcd, or run `localkube reset` to create a new cluster"),
        ),
        None => {}
    }
    problems
}
