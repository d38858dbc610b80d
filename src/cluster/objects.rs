//! Server-side apply, and the objects that the components need.

use futures_util::future::try_join_all;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Client, ResourceExt};
use serde_json::Value;

use super::{Api, FIELD_MANAGER, describe};
use crate::chore::{BoxError, Failure, Reporter};

pub async fn apply(client: &Client, object: &Value) -> Result<(), BoxError> {
    let parsed: DynamicObject = serde_json::from_value(object.clone())?;
    let kind =
        GroupVersionKind::try_from(parsed.types.as_ref().ok_or("an object needs `apiVersion` and `kind`")?)?;
    let name = parsed.metadata.name.as_deref().ok_or("an object needs `metadata.name`")?;
    let applied = async {
        let unknown = |error| {
            format!("the API does not serve this kind in {} ({})", kind.api_version(), describe(&error))
        };
        let (resource, capabilities) =
            pinned_kind(client, &kind).await.map_err(|error| unknown(error.into()))?;
        let api: kube::Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => kube::Api::all_with(client.clone(), &resource),
            Scope::Namespaced => kube::Api::namespaced_with(
                client.clone(),
                &parsed.namespace().unwrap_or("default".to_owned()),
                &resource,
            ),
        };
        api.patch(
            name,
            &PatchParams::apply(FIELD_MANAGER).force().validation_strict(),
            &Patch::Apply(object),
        )
        .await?;
        Ok::<_, BoxError>(())
    };
    applied.await.map_err(|error| format!("{} {name}: {}", kind.kind, describe(&error)).into())
}

/// Applies them again now and then, so that one deleted by mistake comes back.
pub async fn keep(api: Api, objects: Vec<Value>, reporter: Reporter) -> Failure {
    let client = api.client()?;
    loop {
        // Side by side, to be there before the components that start at the same moment ask.
        try_join_all(objects.iter().map(|object| apply(&client, object))).await?;
        reporter.set(Vec::new());
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    }
}
