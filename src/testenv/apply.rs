//! `--apply`: installs manifests, waits until their kinds are served, and points their webhooks at the test.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::plane::Details;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::base::json::{items, text};
use crate::controllers::manifests::{self, Contents};
use crate::controllers::objects::{self, Applier, CRD, IfImmutable, Object};
use crate::controllers::raw::{self, name};
use crate::controllers::{self, ApiError, aggregated_roles, objects::ApplyError};
use crate::host::folder::{self, tree::Tree};

/// Counts from the last CRD that became served, because the apiserver works on one at a time.
const SERVED_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(15);
/// The apiserver takes much memory for each large CRD that it is reading.
const MAX_CONCURRENT_CRDS: usize = 8;
const WORKLOADS: [&str; 4] = ["DaemonSet", "Deployment", "Pod", "StatefulSet"];

#[derive(Debug, Default)]
pub struct Manifests {
    /// Each with its file.
    objects: Vec<(PathBuf, Object)>,
    pub warnings: Vec<Diagnostic>,
}

impl Manifests {
    /// Runs before the control plane starts, so that a mistake is reported at once.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Error> {
        let (mut objects, mut problems) = (Vec::new(), Vec::new());
        for path in paths {
            let files = if path.is_dir() { files_of(path, paths, &mut problems) } else { vec![path.clone()] };
            for file in files {
                // A path that the user names may be a pipe, as in `--apply <(kustomize build)`.
                let contents = Contents::read(std::fs::File::open(&file));
                problems.extend(contents.problems.lines().map(|problem| in_file(&file, problem)));
                objects.extend(contents.objects.into_iter().map(|object| (file.clone(), object)));
            }
        }
        Ok(Self { objects, warnings: refuse_errors(problems)? })
    }

    pub fn has_crds(&self) -> bool {
        self.objects.iter().any(|(_, object)| object.kind == CRD)
    }

    /// Adds the API's warnings to `plane`.
    pub async fn apply(mut self, plane: &mut Details) -> Result<(), Error> {
        if self.objects.is_empty() {
            return Ok(());
        }
        let ca = BASE64_STANDARD.encode(fs_err::read(plane.paths.webhook_certificates().join("ca.crt"))?);
        let server = format!("https://127.0.0.1:{}", plane.webhook_port);
        let workloads = self.objects.iter().filter(|(_, object)| WORKLOADS.contains(&object.kind.as_str()));
        let served_by_pods = BTreeSet::from_iter(
            workloads.filter(|_| plane.nodes.is_some()).map(|(_, object)| object.namespace().to_owned()),
        );
        for (_, object) in self.objects.iter_mut().filter(|(_, object)| stage(object) != Stage::Other) {
            let mut value = object.value().map_err(Error::failed)?;
            redirect_webhooks(stage(object), &mut value, (&server, &ca), &served_by_pods);
            *object = Object::new(&value).map_err(Error::failed)?;
        }
        let client =
            &controllers::client_of(&plane.paths.state().admin_kubeconfig()).await.map_err(Error::failed)?;
        let of_stage = |wanted| self.objects.iter().filter(move |(_, object)| stage(object) == wanted);
        let progress = &watch::Sender::new(());
        let foundations: Vec<_> =
            of_stage(Stage::Foundation).map(|manifest| establish(client, manifest, progress)).collect();
        stream::iter(foundations).buffer_unordered(MAX_CONCURRENT_CRDS).try_collect::<()>().await?;
        self.create_namespaces(client).await?;
        let mut applier = Applier::new(client);
        for (file, object) in of_stage(Stage::Other).chain(of_stage(Stage::Webhook)) {
            let applied = applier.apply(object, IfImmutable::Fail).await;
            for warning in applied.map_err(|error| Error::refused(in_file(file, error)))? {
                plane
                    .warnings
                    .push(Diagnostic::warning(format!("{}: {warning}", file.display())).to_string());
            }
        }
        if self.objects.iter().any(|(_, object)| object.kind == "ClusterRole") {
            aggregated_roles::aggregate(client).await.map_err(Error::failed)?;
        }
        Ok(())
    }

    /// kubebuilder's manifests are in the namespace `system`, which only kustomize would replace.
    async fn create_namespaces(&self, client: &Client) -> Result<(), Error> {
        let defined = self.objects.iter().filter(|(_, object)| object.kind == "Namespace");
        let mut present: BTreeSet<_> = defined.map(|(_, object)| object.name.as_str()).collect();
        present.extend(["default", "kube-system", "kube-public", "kube-node-lease"]);
        for (file, object) in self.objects.iter().filter(|(_, object)| stage(object) == Stage::Other) {
            if present.insert(object.namespace()) {
                let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": object.namespace() } });
                let applied = objects::apply(client, &namespace, IfImmutable::Fail).await;
                applied.map_err(|error| Error::refused(in_file(file, error)))?;
            }
        }
        Ok(())
    }
}

fn in_file(file: &Path, problem: impl Display) -> Diagnostic {
    Diagnostic::error(format!("{}: {problem}", file.display()))
}

/// As envtest does, this leaves out subfolders: kubebuilder keeps patches there, which are not whole objects.
fn files_of(folder: &Path, given: &[PathBuf], problems: &mut Vec<Diagnostic>) -> Vec<PathBuf> {
    let is_manifest = |name: &str| manifests::is_manifest(name) && !name.starts_with("kustomiz");
    let tree = Tree::scan_top(folder, is_manifest);
    if tree.files.is_empty() && tree.problems.is_empty() {
        problems.push(Diagnostic::error(format!("{} has no .yaml, .yml or .json file", folder.display())));
    }
    problems.extend(tree.problems.iter().map(Diagnostic::error));
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        let has_manifests = folder::list(&path, is_manifest).is_ok_and(|files| !files.is_empty());
        if has_manifests && !is_hidden && !given.iter().any(|other| other.starts_with(&path)) {
            let warning = Diagnostic::warning(format!("the subfolder {} is not applied", path.display()));
            problems.push(
                warning.help(format!("if the test needs those manifests, add `--apply {}`", path.display())),
            );
        }
    }
    tree.files.into_iter().map(|file| file.stamp.path).collect()
}

#[derive(Debug, thiserror::Error)]
enum InstallError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Apply(#[from] ApplyError),
    #[error("{CRD} {name}: {reason}")]
    NamesRejected { name: String, reason: String },
    #[error("timed out after {SERVED_TIMEOUT:?} waiting for the apiserver to serve {name}")]
    NotServed { name: String },
}

async fn establish(
    client: &Client,
    (file, object): &(PathBuf, Object),
    progress: &watch::Sender<()>,
) -> Result<(), Error> {
    let served = async {
        let began = Instant::now();
        while object.kind == CRD && !is_served(client, &object.name).await? {
            // Each look at a large CRD slows down the apiserver's work on it.
            sleep(MIN_POLL_INTERVAL.max(began.elapsed() / 4)).await;
        }
        progress.send_replace(());
        Ok(())
    };
    let stalled = async {
        let mut others = progress.subscribe();
        while timeout(SERVED_TIMEOUT, others.changed()).await.is_ok() {}
        InstallError::NotServed { name: object.name.clone() }
    };
    let work = async {
        Applier::new(client).apply(object, IfImmutable::Fail).await?;
        tokio::select! {
            result = served => result,
            error = stalled => Err(error),
        }
    };
    work.await.map_err(|error: InstallError| Error::refused(in_file(file, error)))
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Foundation,
    Other,
    /// Applied last, because the test does not serve the webhooks yet.
    Webhook,
}

fn stage(object: &Object) -> Stage {
    match object.kind.as_str() {
        _ if object.is_prerequisite() => Stage::Foundation,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => Stage::Webhook,
        _ => Stage::Other,
    }
}

/// Redirects the webhooks that name a Service to the test, unless its namespace is one of `served_by_pods`. A webhook
/// with a URL is not changed.
fn redirect_webhooks(
    stage: Stage,
    object: &mut Value,
    (server, ca): (&str, &str),
    served_by_pods: &BTreeSet<String>,
) {
    let pointers: Vec<_> = match stage {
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
        if let Some(config) = object.pointer_mut(&pointer).filter(|config| config.get("service").is_some())
            && !served_by_pods.contains(text(config, "/service/namespace"))
        {
            let url = format!("{server}/{}", text(config, "/service/path").trim_start_matches('/'));
            *config = json!({ "url": url, "caBundle": ca });
        }
    }
}

/// Whether every served version of the CRD is in API discovery, where clients look for it.
async fn is_served(client: &Client, crd: &str) -> Result<bool, InstallError> {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
    let crd = raw::get(client, &path).await?.unwrap_or_default();
    let is_rejected = |condition: &&Value| {
        (text(condition, "/type"), text(condition, "/status")) == ("NamesAccepted", "False")
    };
    if let Some(rejection) = items(&crd, "/status/conditions").find(is_rejected) {
        return Err(InstallError::NamesRejected {
            name: name(&crd),
            reason: text(rejection, "/message").to_owned(),
        });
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
