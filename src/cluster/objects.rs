//! Server-side apply, and the objects that the components need.

use futures_util::future::try_join_all;
use kube::Client;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersion;
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::{Api, FIELD_MANAGER, describe};
use crate::chore::{BoxError, Failure, Reporter};

/// What to do about an object that exists and differs in a field that cannot change.
#[derive(Clone, Copy, PartialEq)]
pub enum IfImmutable {
    Fail,
    Replace,
}

/// The error quotes no value of a Secret.
pub async fn apply(client: &Client, object: &Value, if_immutable: IfImmutable) -> Result<(), BoxError> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let (Some(version), Some(kind), Some(name)) =
        (text("/apiVersion"), text("/kind"), text("/metadata/name"))
    else {
        return Err("an object needs `apiVersion`, `kind` and `metadata.name`".into());
    };
    let applied = async {
        let unknown = |error| format!("the API does not serve this kind in {version} ({})", describe(&error));
        let served = pinned_kind(client, &version.parse::<GroupVersion>()?.with_kind(kind)).await;
        let (resource, capabilities) = served.map_err(|error| unknown(error.into()))?;
        let api: kube::Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => kube::Api::all_with(client.clone(), &resource),
            Scope::Namespaced => kube::Api::namespaced_with(
                client.clone(),
                text("/metadata/namespace").unwrap_or("default"),
                &resource,
            ),
        };
        let (params, patch) =
            (PatchParams::apply(FIELD_MANAGER).force().validation_strict(), Patch::Apply(object));
        match api.patch(name, &params, &patch).await {
            Err(kube::Error::Api(status))
                if status.is_invalid()
                    && if_immutable == IfImmutable::Replace
                    && api.delete(name, &DeleteParams::default()).await.is_ok() =>
            {
                api.patch(name, &params, &patch).await?
            }
            result => result?,
        };
        Ok::<_, BoxError>(())
    };
    applied.await.map_err(|error| {
        let reason = describe(&error);
        let safe = reason
            .split_once(", got")
            .filter(|_| kind == "Secret")
            .map_or(reason.as_str(), |(expected, _)| expected);
        format!("{kind} {name}: {safe}").into()
    })
}

/// Applies them again now and then, so that one deleted by mistake comes back.
pub async fn keep(api: Api, objects: Vec<Value>, reporter: Reporter) -> Failure {
    let client = api.client()?;
    loop {
        // Side by side, to be there before the components that start at the same moment ask.
        try_join_all(objects.iter().map(|object| apply(&client, object, IfImmutable::Replace))).await?;
        reporter.set(Vec::new());
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    }
}
