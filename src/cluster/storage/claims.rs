//! What claims and volumes ask of localkube's provisioner.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Client, ResourceExt};

pub const PROVISIONER: &str = "localkube/local";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub struct Order<'a> {
    /// Of the volume, and of its folder.
    pub name: String,
    /// `None` if its class binds at once.
    pub node: Option<&'a str>,
}

/// `None` unless it waits for a volume of ours.
pub fn order(claim: &PersistentVolumeClaim) -> Option<Result<Order<'_>, &'static str>> {
    let annotation = |name: &str| claim.annotations().get(name).map(String::as_str);
    let spec = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none())?;
    if annotation("volume.kubernetes.io/storage-provisioner")? != PROVISIONER
        || claim.metadata.deletion_timestamp.is_some()
    {
        return None;
    }
    if spec.volume_mode.as_deref() == Some("Block")
        || spec.data_source_ref.is_some()
        || spec.selector.is_some()
    {
        return Some(Err("a folder cannot be a block device, a copy or a selected volume"));
    }
    Some(Ok(Order {
        name: format!("pvc-{}", claim.uid()?),
        node: annotation("volume.kubernetes.io/selected-node"),
    }))
}

pub fn is_ours(volume: &PersistentVolume) -> bool {
    volume.annotations().get(PROVISIONED_BY).is_some_and(|by| by == PROVISIONER)
}

pub fn is_in_phase(volume: &PersistentVolume, phase: &str) -> bool {
    is_ours(volume) && volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some(phase))
}

/// The node that has its folder.
pub fn home(volume: &PersistentVolume) -> Option<&String> {
    let terms = &volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
    terms.first()?.match_expressions.as_ref()?.first()?.values.as_ref()?.first()
}

/// Asks the API too, since the copy may be behind and someone may just have decided to keep the data.
pub async fn is_discarded(client: &Client, volume: &PersistentVolume) -> kube::Result<bool> {
    let looks_so = |volume: &PersistentVolume| {
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        is_in_phase(volume, "Released") && policy == Some("Delete")
    };
    let volumes = kube::Api::<PersistentVolume>::all(client.clone());
    Ok(looks_so(volume) && volumes.get_opt(&volume.name_any()).await?.as_ref().is_some_and(looks_so))
}
