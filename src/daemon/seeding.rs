//! Gives a new cluster the built-in roles that `install --for-image` has cached. The apiserver then has none to create,
//! and the scheduler and kube-proxy can start while it pauses before it looks for them.

use crate::base::component::Component;
use crate::config::Config;
use crate::etcd::seeds::{CacheKey, Seeds};
use crate::host::cache::Cache;
use crate::host::folder::Stamp;
use crate::plan::Plan;
use crate::runner::logs::Log;
use crate::supervisor::Progress;

/// Call this before etcd starts.
pub fn prepare(config: &Config, plan: &mut Plan) -> Option<Seeds> {
    let (topology, layout, process) =
        (&plan.cluster.topology, &plan.cluster.layout, &config.apiserver.server.process);
    let is_new = topology.embedded_etcd().is_some()
        && topology.server_membership().is_none()
        && [layout.etcd_member(), layout.cluster_record()]
            .iter()
            .all(|path| path.try_exists().is_ok_and(|exists| !exists));
    // Any of these may change the roles, or where they are stored.
    let is_plain = process.args.is_empty() && process.env.is_empty() && config.feature_gates.is_empty();
    let api = plan.child(Component::ApiServer).filter(|_| is_new && is_plain)?;
    let key = CacheKey {
        apiserver: &Stamp::of(&api.program).ok()?,
        version: &api.version,
        settings: "",
        files: &[],
    };
    let seeds = Cache::of(&config.base).get(&key)?;
    // CoreDNS still waits, because its role is not built in.
    for child in &mut plan.children {
        if [Component::Scheduler, Component::Proxy].contains(&child.component) {
            child.first_needs = Progress::Serving;
        }
    }
    Some(seeds)
}

/// A failure only costs time, because the apiserver creates what is missing.
pub async fn write(seeds: Option<Seeds>, plan: &Plan, log: &mut Log) {
    let Some((seeds, etcd)) = seeds.zip(plan.cluster.topology.embedded_etcd()) else { return };
    match seeds.write_to(etcd).await {
        Ok(()) => log.info("wrote the built-in roles from the cache"),
        Err(error) => log.warning(format!(
            "cannot write the built-in roles from the cache, so the apiserver creates them: {error}"
        )),
    }
}
