//! Takes a control plane from "its components answer" to "a test can begin".

use std::time::Duration;

use hyper::Method;
use kube::Client;
use serde_json::{Value, json};

use super::options::PlaneSpec;
use crate::base::component::Component;
use crate::base::error::Error;
use crate::controllers::{Api, ApiError, aggregated_roles, fake, raw};
use crate::etcd::seeds::{self, CacheKey, Seeds};
use crate::host::cache::Cache;
use crate::plan::Plan;
use crate::runner::handle::Started;

pub async fn prepare(plan: &Plan, spec: &PlaneSpec, cache: &Cache, started: Started) -> Result<(), Error> {
    let api = spec.programs.get(&Component::ApiServer).zip(plan.child(Component::ApiServer));
    let key = api.map(|(apiserver, child)| CacheKey {
        apiserver,
        version: &child.version,
        settings: &spec.settings,
        files: &spec.files,
    });
    // With a manifests folder, the user's roles would be cached too.
    let etcd = plan.cluster.topology.embedded_etcd().filter(|_| plan.task_settings.manifests.is_none());
    let is_seeded = match etcd.zip(cache.get::<Seeds>(&key)) {
        Some((etcd, seeds)) => seeds.write_to(etcd).await.is_ok(),
        None => false,
    };
    started.await.map_err(Error::failed)?;

    let work = async {
        let client = &Api::new(plan).client()?;
        let is_rbac_ready = async || {
            Ok::<_, ApiError>(
                is_seeded && all_allowed(client, seeds::access_reviews()).await?
                    || has_bootstrapped(client).await,
            )
        };
        tokio::try_join!(
            poll_until(is_rbac_ready),
            ensure_default_objects(client, plan),
            add_fake_nodes(client, plan)
        )?;
        if !is_seeded {
            aggregated_roles::aggregate(client).await?;
            if let Some(etcd) = etcd
                && let Ok(Some(seeds)) = Seeds::read_from(etcd).await
            {
                cache.put(&key, &seeds);
            }
        }
        Ok::<_, ApiError>(())
    };
    let result = tokio::time::timeout(plan.timeouts.start, work)
        .await
        .unwrap_or_else(|_| Err(ApiError::Timeout(plan.timeouts.start)));
    result.map_err(|error| Error::failed(format!("the Kubernetes API did not become ready: {error}")))
}

/// Waits for the objects that the apiserver creates in the background. Creates the default service account if no
/// controller-manager will.
async fn ensure_default_objects(client: &Client, plan: &Plan) -> Result<(), ApiError> {
    let exists = async |path: &str| {
        Ok::<_, ApiError>(raw::get(client, &format!("/api/v1/namespaces/{path}")).await?.is_some())
    };
    for namespace in ["default", "kube-system", "kube-public", "kube-node-lease"] {
        poll_until(async || exists(namespace).await).await?;
    }
    // Recent apiservers create this Service only after a second. Creating it also shows that Services get addresses.
    let port = json!({ "name": "https", "port": 443, "targetPort": plan.cluster.api.tls.port.value });
    let service = json!({
        "metadata": { "name": "kubernetes", "labels": { "component": "apiserver", "provider": "kubernetes" } },
        "spec": { "clusterIP": plan.cluster.network.api_ip, "ports": [port] },
    });
    let create = || raw::send(client, Method::POST, "/api/v1/namespaces/default/services", Some(&service));
    poll_until(async || {
        Ok::<_, ApiError>(exists("default/services/kubernetes").await? || create().await.is_ok())
    })
    .await?;
    if plan.child(Component::ControllerManager).is_none() {
        let account = json!({ "metadata": { "name": "default" } });
        raw::send(client, Method::POST, "/api/v1/namespaces/default/serviceaccounts", Some(&account)).await?;
    }
    Ok(())
}

async fn add_fake_nodes(client: &Client, plan: &Plan) -> Result<(), ApiError> {
    match plan.task_settings.fake_nodes.as_ref().zip(plan.child(Component::ApiServer)) {
        Some((nodes, api)) => {
            tokio::try_join!(fake::register(client, nodes, &api.version), fake::create_classes(client))
                .map(drop)
        }
        None => Ok(()),
    }
}

async fn has_bootstrapped(client: &Client) -> bool {
    let Ok(request) = hyper::Request::get("/readyz").body(Vec::new()) else { return false };
    client.request_text(request).await.is_ok()
}

async fn all_allowed(client: &Client, reviews: impl IntoIterator<Item = Value>) -> Result<bool, ApiError> {
    for review in reviews {
        let answer = raw::send(
            client,
            Method::POST,
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            Some(&review),
        )
        .await?;
        if answer.pointer("/status/allowed") != Some(&Value::Bool(true)) {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn poll_until<E>(condition: impl AsyncFn() -> Result<bool, E>) -> Result<(), E> {
    while !condition().await? {
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    Ok(())
}
