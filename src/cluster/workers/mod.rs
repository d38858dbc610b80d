//! A server's work for its workers: it lets them in, renews their certificates, and gives each its
//! rights, its share of the pod range and its DNS endpoint.

mod admission;
pub mod invitations;
mod register;
mod rights;
mod shares;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use admission::Verdict;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use register::Register;
use serde_json::json;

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
        let (mut register, mut applied) = (Register::read(client).await?, Vec::new());
        let mut allotter = shares::Allotter::new(&self.reception);
        let mut rounds = tokio::time::interval_at(tokio::time::Instant::now() + APPLY_EVERY, APPLY_EVERY);
        loop {
            let (present, now) = (nodes.store.state(), time::OffsetDateTime::now_utc().unix_timestamp());
            register.iter_mut().for_each(|register| register.follow(&present, now));
            let is_admitted = |node: &Node| register.as_ref().is_some_and(|register| register.has(node));
            let (workers, strangers): (Vec<_>, Vec<_>) =
                present.iter().filter(|node| nodes::is_worker(node)).partition(|node| is_admitted(node));
            let stranger = |node: &&Arc<Node>| {
                format!(
                    "the node {} says that it is a worker, but has not been admitted; delete it",
                    node.name_any()
                )
            };
            let mut problems: Vec<_> = strangers.iter().map(stranger).collect();
            let mut report =
                |result: Result<(), BoxError>| problems.extend(result.err().map(|error| describe(&error)));

            // Rights first: a worker starts its components as soon as it has its share.
            let mut wanted = vec![notice.clone()];
            if let Some(register) = &register {
                wanted.extend(
                    rights::shared()
                        .into_iter()
                        .chain([register.object(), self.reception.dns_service.clone()]),
                );
            }
            wanted.extend(workers.iter().flat_map(|node| rights::of(node)));
            applied.retain(|object| wanted.contains(object));
            for object in wanted {
                if !applied.contains(&object) {
                    report(
                        objects::apply(client, &object, IfImmutable::Replace)
                            .await
                            .map(|()| applied.push(object)),
                    );
                }
            }
            for (node, shares) in
                allotter.allot(&present, |node| !nodes::is_worker(node) || is_admitted(node))
            {
                report(give_shares(client, &node, shares).await);
            }
            for request in requests.store.state() {
                report(self.decide(client, &request, &present, &mut register, &reporter).await);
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

    async fn decide(
        &self,
        client: &Client,
        request: &CertificateSigningRequest,
        present: &[Arc<Node>],
        register: &mut Option<Register>,
        reporter: &Reporter,
    ) -> Result<(), BoxError> {
        let verdict = admission::judge(
            request,
            present,
            register.as_ref().unwrap_or(&Register::default()),
            &self.reception,
        );
        let Some(verdict) = verdict else { return Ok(()) };
        if let Verdict::Admit(name) = &verdict {
            let register = register.get_or_insert_default();
            register.admit(
                name,
                request.uid().unwrap_or_default(),
                time::OffsetDateTime::now_utc().unix_timestamp(),
            );
            objects::apply(client, &register.object(), IfImmutable::Replace).await?;
        }
        admission::answer(client, request, verdict, reporter).await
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
