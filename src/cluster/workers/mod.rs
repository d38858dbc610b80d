//! A server's work for its workers: it lets them in, renews their certificates, and gives each its
//! rights, its share of the pod range and its DNS endpoint.

mod admission;
pub mod invitations;
mod rights;
mod shares;

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::notice::Notice;
use super::objects::{self, IfImmutable};
use super::{Api, Mirror, describe, nodes, retry_if};
use crate::chore::{BoxError, Failure, Reporter};
use crate::plan::Reception;

/// So that an object which is deleted by mistake comes back.
const APPLY_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Workers {
    pub api: Api,
    pub reception: Reception,
    pub ca: PathBuf,
}

impl Workers {
    pub async fn keep(self, reporter: Reporter) -> Failure {
        let client = &self.api.client()?;
        let notice =
            Notice { info: self.reception.info.clone(), ca: fs_err::read_to_string(&self.ca)? }.object();
        let (mut nodes, mut requests) =
            tokio::try_join!(Mirror::<Node>::new(client), Mirror::<CertificateSigningRequest>::new(client))?;
        let (mut applied, mut allotter) = (Vec::<Value>::new(), shares::Allotter::new(&self.reception));
        let mut rounds = tokio::time::interval_at(tokio::time::Instant::now() + APPLY_EVERY, APPLY_EVERY);
        loop {
            let (present, mut problems) = (nodes.store.state(), Vec::new());
            let mut report = |result: Result<(), BoxError>| {
                result.map_err(|error| problems.push(describe(&error))).is_ok()
            };

            // Rights first: a worker starts its components as soon as it has its share.
            let workers = present.iter().filter(|node| nodes::is_worker(node));
            let mut wanted = vec![notice.clone()];
            if workers.clone().next().is_some() {
                wanted.extend(rights::shared().into_iter().chain([self.reception.dns_service.clone()]));
            }
            wanted.extend(workers.flat_map(|node| rights::of(node)));
            applied.retain(|object| wanted.contains(object));
            for object in wanted {
                if !applied.contains(&object)
                    && report(objects::apply(client, &object, IfImmutable::Replace).await)
                {
                    applied.push(object);
                }
            }
            for (node, shares) in allotter.allot(&present) {
                report(give_shares(client, &node, shares).await);
            }
            for request in requests.store.state() {
                if let Some(verdict) = admission::judge(&request, &present, &self.reception) {
                    report(admission::answer(client, &request, verdict, &reporter).await);
                }
            }

            let has_failed = !problems.is_empty();
            reporter.set(problems);
            tokio::select! {
                changed = nodes.changed() => changed?,
                changed = requests.changed() => changed?,
                _ = rounds.tick() => applied.clear(),
                () = retry_if(has_failed) => {}
            }
        }
    }
}

async fn give_shares(
    client: &Client,
    node: &Node,
    shares: Option<Vec<ipnet::IpNet>>,
) -> Result<(), BoxError> {
    let name = node.name_any();
    let shares = shares.ok_or_else(|| format!("the pod range has no share left for the node {name}"))?;
    let patch = json!({ "metadata": { "uid": node.uid() }, "spec": { "podCIDR": shares.first(), "podCIDRs": shares } });
    kube::Api::<Node>::all(client.clone())
        .patch(&name, &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests;
