//! `--apply`: installs manifests, waits until their kinds are served, and points their webhooks at the test.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use kube::Client;
use serde_json::{Value, json};

use super::furnish::until;
use super::plane::Details;
use crate::chore::BoxError;
use crate::cluster::objects::{self, IfImmutable};
use crate::cluster::raw::{self, name};
use crate::cluster::{self, manifests, roles};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::host::folder::{self, Stamp};
use crate::json::{items, text};

const CRD: &str = "CustomResourceDefinition";
const PATIENCE: Duration = Duration::from_secs(60);

/// Each object with its file.
#[derive(Debug, Default)]
pub struct Manifests(Vec<(PathBuf, Value)>);

impl Manifests {
    /// Before a plane is started, so that a slip costs no wait.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Error> {
        let (mut objects, mut problems) = (Vec::new(), Vec::new());
        let is_manifest = |name: &str| manifests::is_manifest(name) && !name.starts_with("kustomiz");
        for path in paths {
            let files = if path.is_dir() {
                folder::list(path, is_manifest)
            } else {
                Stamp::of(path).map(|file| vec![file])
            };
            let files = files.map_err(|error| problems.push(Diagnostic::error(error)));
            if files.as_ref().is_ok_and(Vec::is_empty) {
                let title = format!("{} has no .yaml, .yml or .json file", path.display());
                problems.push(Diagnostic::error(title).help("its subfolders are not read"));
            }
            for file in files.into_iter().flatten() {
                match manifests::read(&file) {
                    Ok(found) => objects.extend(found.into_iter().map(|object| (file.path.clone(), object))),
                    Err(error) => {
                        problems.push(Diagnostic::error(format!("{}: {error}", file.path.display())))
                    }
                }
            }
        }
        refuse_errors(problems)?;
        Ok(Self(objects))
    }

    pub fn has_crds(&self) -> bool {
        self.0.iter().any(|(_, object)| text(object, "/kind") == CRD)
    }

    pub async fn apply(mut self, plane: &Details) -> Result<(), Error> {
        if self.0.is_empty() {
            return Ok(());
        }
        let ca = BASE64_STANDARD.encode(fs_err::read(plane.paths.webhook_certificates().join("ca.crt"))?);
        let server = format!("https://127.0.0.1:{}", plane.webhook_port);
        self.0.iter_mut().for_each(|(_, object)| redirect_webhooks(object, &server, &ca));
        let client =
            &cluster::client_of(&plane.paths.state().admin_kubeconfig()).await.map_err(Error::failed)?;
        let install = async |(file, object): &(PathBuf, Value)| {
            let work = async {
                objects::apply(client, object, IfImmutable::Fail).await?;
                until(async || Ok(text(object, "/kind") != CRD || is_served(client, object).await?)).await
            };
            let late = |_| Err(format!("{} is not served after {PATIENCE:?}", name(object)).into());
            let result = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(late);
            result.map_err(|error| Error::refused(Diagnostic::error(format!("{}: {error}", file.display()))))
        };
        let of_stage = |wanted| self.0.iter().filter(move |(_, object)| stage(object) == wanted);
        try_join_all(of_stage(Stage::Foundation).map(install)).await?;
        for manifest in of_stage(Stage::Other).chain(of_stage(Stage::Webhook)) {
            install(manifest).await?;
        }
        if self.0.iter().any(|(_, object)| text(object, "/kind") == "ClusterRole") {
            roles::aggregate(client).await.map_err(Error::failed)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Foundation,
    Other,
    /// Last, since nothing answers for them yet.
    Webhook,
}

fn stage(object: &Value) -> Stage {
    match text(object, "/kind") {
        CRD | "Namespace" => Stage::Foundation,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => Stage::Webhook,
        _ => Stage::Other,
    }
}

/// Those that name a Service, which no pod could stand behind. One with a URL is left as it is.
fn redirect_webhooks(object: &mut Value, server: &str, ca: &str) {
    let pointers: Vec<_> = match stage(object) {
        Stage::Webhook => (0..items(object, "/webhooks").count())
            .map(|index| format!("/webhooks/{index}/clientConfig"))
            .collect(),
        Stage::Foundation => {
            ["/spec/conversion/webhook/clientConfig", "/spec/conversion/webhookClientConfig"]
                .map(Into::into)
                .into()
        }
        Stage::Other => Vec::new(),
    };
    for pointer in pointers {
        if let Some(config) = object.pointer_mut(&pointer).filter(|config| config.get("service").is_some()) {
            let url = format!("{server}/{}", text(config, "/service/path").trim_start_matches('/'));
            *config = json!({ "url": url, "caBundle": ca });
        }
    }
}

/// In discovery, for each of its versions, as clients will look for it.
async fn is_served(client: &Client, crd: &Value) -> Result<bool, BoxError> {
    let path =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", text(crd, "/metadata/name"));
    let crd = raw::get(client, &path).await?.unwrap_or_default();
    let is_rejected = |condition: &&Value| {
        (text(condition, "/type"), text(condition, "/status")) == ("NamesAccepted", "False")
    };
    if let Some(rejection) = items(&crd, "/status/conditions").find(is_rejected) {
        return Err(format!("{CRD} {}: {}", name(&crd), text(rejection, "/message")).into());
    }
    let (group, groups) = (text(&crd, "/spec/group"), raw::get(client, "/apis").await?.unwrap_or_default());
    for version in
        items(&crd, "/spec/versions").filter(|version| version.get("served") == Some(&Value::Bool(true)))
    {
        let version = format!("{group}/{}", text(version, "/name"));
        let mut listed = items(&groups, "/groups").flat_map(|group| items(group, "/versions"));
        let resources = raw::get(client, &format!("/apis/{version}")).await?.unwrap_or_default();
        if !listed.any(|each| text(each, "/groupVersion") == version)
            || !items(&resources, "/resources")
                .any(|each| text(each, "/name") == text(&crd, "/spec/names/plural"))
        {
            return Ok(false);
        }
    }
    Ok(true)
}
