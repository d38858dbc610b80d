//! The default StorageClass: a folder for each claim, deleted with it.

mod claims;
mod folders;

use std::path::Path;
use std::sync::Arc;

use claims::{PROVISIONED_BY, PROVISIONER};
pub use folders::Folders;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, PostParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Api, Mirror, describe, nodes, retry_if};
use crate::chore::{BoxError, Failure, Reporter};

const CLASS: &str = "local";

#[derive(Clone)]
pub struct Storage {
    pub api: Api,
    pub enabled: bool,
    pub own: Folders,
}

impl Storage {
    pub async fn keep(self, reporter: Reporter) -> Failure {
        let client = self.api.client()?;
        self.offer_class(&client).await?;
        if !self.enabled {
            reporter.set(Vec::new());
            return std::future::pending().await;
        }
        let (mut claims, mut volumes, mut nodes) = tokio::try_join!(
            Mirror::<PersistentVolumeClaim>::new(&client),
            Mirror::<PersistentVolume>::new(&client),
            Mirror::<Node>::new(&client)
        )?;
        loop {
            let mut problems = Vec::new();
            for claim in claims.store.state() {
                let problem = self.provision(&client, &claim, &nodes.store).await.err();
                problems.extend(problem.map(|error| {
                    format!(
                        "claim {}/{}: {}",
                        claim.namespace().unwrap_or_default(),
                        claim.name_any(),
                        describe(&error)
                    )
                }));
            }
            for volume in volumes.store.state() {
                let worker = claims::home(&volume).and_then(|home| worker(&nodes.store, home));
                problems.extend(missing_data(&volume, worker.as_deref()));
                let problem = self.reclaim(&client, &volume, worker.as_deref()).await.err();
                problems.extend(
                    problem.map(|error| format!("volume {}: {}", volume.name_any(), describe(&error))),
                );
            }
            let has_failed = !problems.is_empty();
            reporter.set(problems);
            tokio::select! {
                changed = claims.changed() => changed?,
                changed = volumes.changed() => changed?,
                changed = nodes.changed() => changed?,
                () = retry_if(has_failed) => {}
            }
        }
    }

    /// Only created, never updated, so that a user may make another class the default.
    async fn offer_class(&self, client: &Client) -> Result<(), BoxError> {
        let classes = kube::Api::<StorageClass>::all(client.clone());
        match (classes.get_opt(CLASS).await?, self.enabled) {
            (None, true) => {
                let class = json!({
                    "metadata": { "name": CLASS, "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
                    "provisioner": PROVISIONER,
                    "volumeBindingMode": "WaitForFirstConsumer",
                });
                classes.create(&PostParams::default(), &serde_json::from_value(class)?).await?;
            }
            (Some(class), false) if class.provisioner == PROVISIONER => {
                drop(classes.delete(CLASS, &DeleteParams::default()).await?)
            }
            _ => {}
        }
        Ok(())
    }

    async fn provision(
        &self,
        client: &Client,
        claim: &PersistentVolumeClaim,
        all: &Store<Node>,
    ) -> Result<(), BoxError> {
        let Some((order, spec)) = claims::order(claim).transpose()?.zip(claim.spec.as_ref()) else {
            return Ok(());
        };
        let (name, node) = (order.name, order.node.unwrap_or(&self.own.node));
        let path = if node == self.own.node {
            self.own.make(&name)?;
            self.own.parent.join(&name)
        } else {
            let made = worker(all, node).and_then(|worker| nodes::volumes(&worker));
            let Some(made) = made.filter(|made| made.names.contains(&name)) else { return Ok(()) };
            made.folder.join(&name)
        };
        let class = kube::Api::<StorageClass>::all(client.clone())
            .get(spec.storage_class_name.as_deref().unwrap_or(CLASS))
            .await?;
        let on_its_node = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
        let volume: Value = json!({
            "metadata": { "name": name, "annotations": { PROVISIONED_BY: PROVISIONER } },
            "spec": {
                "local": { "path": path },
                "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
                "accessModes": spec.access_modes,
                "claimRef": claim.object_ref(&()),
                "storageClassName": class.metadata.name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_its_node] }] } },
            },
        });
        match kube::Api::<PersistentVolume>::all(client.clone())
            .create(&PostParams::default(), &serde_json::from_value(volume)?)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    async fn reclaim(
        &self,
        client: &Client,
        volume: &PersistentVolume,
        worker: Option<&Node>,
    ) -> Result<(), BoxError> {
        let (volumes, name) = (kube::Api::<PersistentVolume>::all(client.clone()), volume.name_any());
        let awaits_worker =
            worker.is_some_and(|worker| nodes::volumes(worker).is_none_or(|made| made.names.contains(&name)));
        if awaits_worker || !claims::is_discarded(client, volume).await? {
            return Ok(());
        }
        self.own.delete(&name).await?;
        match volumes.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}

fn worker(all: &Store<Node>, name: &str) -> Option<Arc<Node>> {
    all.get(&ObjectRef::new(name)).filter(|node| nodes::is_worker(node))
}

/// As after a restore on another host, or a worker's removal. An empty folder in its place would pass for the data.
fn missing_data(volume: &PersistentVolume, worker: Option<&Node>) -> Option<String> {
    let (name, path) = (volume.name_any(), &volume.spec.as_ref()?.local.as_ref()?.path);
    let exists = match worker {
        Some(worker) => nodes::volumes(worker)?.names.contains(&name),
        None => Path::new(path).exists(),
    };
    (claims::is_in_phase(volume, "Bound") && !exists).then(|| {
        let home = claims::home(volume).map(|home| format!(" on {home}")).unwrap_or_default();
        format!("volume {name}{home}: {path} is missing; copy its data there, or delete its claim")
    })
}
