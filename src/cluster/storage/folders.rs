//! The volumes' folders on this host. A worker may not write volumes, through which it could claim any
//! Secret, so it only says on its Node which folders it has, and the server does the rest.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::claims;
use crate::chore::{Failure, Reporter};
use crate::cluster::{Api, Mirror, nodes};
use crate::node::mounts;
use crate::state::files;

/// Each goes by its volume's name and never by the path in the object, which could be made to point anywhere.
#[derive(Clone)]
pub struct Folders {
    pub node: String,
    pub parent: PathBuf,
}

impl Folders {
    pub(super) fn make(&self, name: &str) -> io::Result<()> {
        let path = self.parent.join(name);
        files::create_private_dir(&self.parent)?;
        fs_err::create_dir_all(&path)?;
        // A pod may run as anyone. The host's users cannot get this far into the state folder.
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o777))
    }

    pub(super) async fn delete(&self, name: &str) -> io::Result<()> {
        let path = self.parent.join(name);
        tokio::task::spawn_blocking(move || mounts::delete_tree(&path)).await?
    }

    fn list(&self) -> io::Result<nodes::Volumes> {
        let mut names = Vec::new();
        if self.parent.try_exists()? {
            for entry in fs_err::read_dir(&self.parent)? {
                names.extend(entry?.file_name().into_string());
            }
        }
        names.sort();
        Ok(nodes::Volumes { folder: self.parent.clone(), names })
    }

    pub async fn keep_on_worker(self, api: Api, reporter: Reporter) -> Failure {
        let (client, mut told) = (api.client()?, None);
        let (mut claims, mut volumes) = tokio::try_join!(
            Mirror::<PersistentVolumeClaim>::new(&client),
            Mirror::<PersistentVolume>::new(&client)
        )?;
        loop {
            for claim in claims.store.state() {
                if let Some(Ok(order)) = claims::order(&claim)
                    && order.node == Some(&self.node)
                {
                    self.make(&order.name)?;
                }
            }
            for volume in volumes.store.state() {
                if claims::home(&volume) == Some(&self.node) && claims::is_discarded(&client, &volume).await?
                {
                    self.delete(&volume.name_any()).await?;
                }
            }
            let present = self.list()?;
            if told.as_ref() != Some(&present) {
                nodes::annotate(&client, &self.node, nodes::VOLUMES, serde_json::to_string(&present)?)
                    .await?;
                told = Some(present);
            }
            reporter.set(Vec::new());
            tokio::select! {
                changed = claims.changed() => changed?,
                changed = volumes.changed() => changed?,
            }
        }
    }
}
