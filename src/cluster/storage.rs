//! The default StorageClass: a folder for each claim, deleted with it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, PostParams};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Api, Mirror, describe, retry_if};
use crate::chore::{BoxError, Failure, Reporter};
use crate::node::mounts;
use crate::state::files;

const CLASS: &str = "local";
const PROVISIONER: &str = "localkube/local";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Clone)]
pub struct Storage {
    pub api: Api,
    pub enabled: bool,
    pub node: String,
    pub folder: PathBuf,
}

impl Storage {
    pub async fn keep(self, reporter: Reporter) -> Failure {
        let client = self.api.client()?;
        self.offer_class(&client).await?;
        if !self.enabled {
            reporter.set(Vec::new());
            return std::future::pending().await;
        }
        let (mut claims, mut volumes) = tokio::try_join!(
            Mirror::<PersistentVolumeClaim>::new(&client),
            Mirror::<PersistentVolume>::new(&client)
        )?;
        loop {
            let mut problems = Vec::new();
            for claim in claims.store.state() {
                let problem = self.provision(&client, &claim).await.err();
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
                let problem = self.reclaim(&client, &volume).await.err();
                problems.extend(
                    problem.map(|error| format!("volume {}: {}", volume.name_any(), describe(&error))),
                );
            }
            problems.extend(volumes.store.state().iter().filter_map(|volume| missing_data(volume)));
            let has_failed = !problems.is_empty();
            reporter.set(problems);
            tokio::select! {
                changed = claims.changed() => changed?,
                changed = volumes.changed() => changed?,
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

    async fn provision(&self, client: &Client, claim: &PersistentVolumeClaim) -> Result<(), BoxError> {
        let annotation = |name: &str| claim.annotations().get(name).map(String::as_str);
        let Some(spec) = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none()) else { return Ok(()) };
        if annotation("volume.kubernetes.io/storage-provisioner") != Some(PROVISIONER)
            || annotation("volume.kubernetes.io/selected-node").is_some_and(|node| node != self.node)
            || claim.metadata.deletion_timestamp.is_some()
        {
            return Ok(());
        }
        if spec.volume_mode.as_deref() == Some("Block")
            || spec.data_source_ref.is_some()
            || spec.selector.is_some()
        {
            return Err("a folder cannot be a block device, a copy or a selected volume".into());
        }
        let class = kube::Api::<StorageClass>::all(client.clone())
            .get(spec.storage_class_name.as_deref().unwrap_or(CLASS))
            .await?;
        let name = format!("pvc-{}", claim.uid().ok_or("it has no uid")?);
        let path = self.folder.join(&name);
        files::create_private_dir(&self.folder)?;
        fs_err::create_dir_all(&path)?;
        // A pod may run as anyone. The host's users cannot get this far into the state folder.
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o777))?;

        let on_this_node =
            json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [self.node] });
        let volume: Value = json!({
            "metadata": { "name": name, "annotations": { PROVISIONED_BY: PROVISIONER } },
            "spec": {
                "local": { "path": path },
                "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
                "accessModes": spec.access_modes,
                "claimRef": claim.object_ref(&()),
                "storageClassName": class.metadata.name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_this_node] }] } },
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

    async fn reclaim(&self, client: &Client, volume: &PersistentVolume) -> Result<(), BoxError> {
        if !is_discarded(volume) {
            return Ok(());
        }
        // The copy may be behind, and someone may just have decided to keep the data.
        let (volumes, name) = (kube::Api::<PersistentVolume>::all(client.clone()), volume.name_any());
        if !volumes.get_opt(&name).await?.as_ref().is_some_and(is_discarded) {
            return Ok(());
        }
        // By its name and never by the path in the object, which could be made to point anywhere.
        let path = self.folder.join(&name);
        tokio::task::spawn_blocking(move || mounts::delete_tree(&path)).await??;
        match volumes.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}

/// As after a restore on another host. An empty folder in its place would pass for the data.
fn missing_data(volume: &PersistentVolume) -> Option<String> {
    let path = &volume.spec.as_ref()?.local.as_ref()?.path;
    let is_bound = volume.status.as_ref()?.phase.as_deref() == Some("Bound");
    (is_ours(volume) && is_bound && !Path::new(path).exists()).then(|| {
        format!("volume {}: {path} is missing; copy its data there, or delete its claim", volume.name_any())
    })
}

fn is_ours(volume: &PersistentVolume) -> bool {
    volume.annotations().get(PROVISIONED_BY).is_some_and(|by| by == PROVISIONER)
}

fn is_discarded(volume: &PersistentVolume) -> bool {
    is_ours(volume)
        && volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"))
        && volume
            .spec
            .as_ref()
            .is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
}
