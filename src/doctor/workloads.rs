//! What is wrong inside the cluster. These are warnings, since the cluster itself may be well.

use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};

use crate::chore::BoxError;
use crate::cluster::raw::{self, name};
use crate::cluster::{client_of, describe};
use crate::diagnostic::Diagnostic;
use crate::json::{items, text};
use crate::state::Layout;

const PATIENCE: Duration = Duration::from_secs(10);
/// Of those that are looked at.
const MOST_PODS: usize = 1000;

pub struct Survey {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    api_services: Vec<Value>,
    /// Those that refuse requests for lack of a pod, each with its Service.
    dead_webhooks: Vec<(String, String)>,
}

impl Survey {
    /// Through the user's kubeconfig, which follows what runs even if the files have been edited since.
    pub async fn take(layout: &Layout) -> Result<Self, String> {
        let work = async {
            let client = &client_of(&layout.admin_kubeconfig()).await?;
            let pods = format!("/api/v1/pods?limit={MOST_PODS}");
            let (nodes, pods, api_services, dead_webhooks) = tokio::try_join!(
                raw::list(client, "/api/v1/nodes"),
                raw::list(client, &pods),
                raw::list(client, "/apis/apiregistration.k8s.io/v1/apiservices"),
                dead_webhooks(client),
            )?;
            Ok(Self { nodes, pods, api_services, dead_webhooks })
        };
        let result = tokio::time::timeout(PATIENCE, work).await.map_err(|_| "the API does not answer")?;
        result.map_err(|error: BoxError| describe(&error))
    }

    pub fn summary(&self) -> String {
        let ready = |objects: &[Value]| {
            objects.iter().filter(|object| condition(object, "Ready", "True").is_some()).count()
        };
        let unfinished =
            self.pods.iter().filter(|pod| !["Succeeded", "Failed"].contains(&text(pod, "/status/phase")));
        let (nodes, pods) = (self.nodes.len(), unfinished.count());
        format!("ready nodes: {} of {nodes}; ready pods: {} of {pods}", ready(&self.nodes), ready(&self.pods))
    }

    /// Names and states only: a specification can hold passwords.
    pub fn outline(&self) -> Value {
        let node = |node| json!({ "name": name(node), "taints": node.pointer("/spec/taints"), "conditions": node.pointer("/status/conditions") });
        let pod = |pod| json!({ "name": name(pod), "phase": text(pod, "/status/phase"), "trouble": trouble(pod).map(|(reason, _)| reason) });
        json!({ "nodes": Value::from_iter(self.nodes.iter().map(node)), "pods": Value::from_iter(self.pods.iter().map(pod)) })
    }

    pub fn problems(&self) -> Vec<Diagnostic> {
        let mut problems: Vec<_> = self.nodes.iter().filter_map(of_node).collect();
        problems.extend(self.dead_webhooks.iter().map(|(webhook, service)| {
            Diagnostic::warning(format!(
                "the webhook {webhook} refuses requests, since no pod answers for {service}"
            ))
            .help("bring its pod up, or delete its configuration")
        }));
        problems.extend(self.api_services.iter().filter_map(|api| {
            let message = condition(api, "Available", "False")?;
            let title =
                format!("the API {} is unavailable, so namespaces cannot be deleted: {message}", name(api));
            Some(
                Diagnostic::warning(title)
                    .help(format!("bring its pod up, or run `kubectl delete apiservice {}`", name(api))),
            )
        }));
        // With no node at all, as in a control plane alone, no pod is expected to run.
        let mut troubled: Vec<_> = self
            .pods
            .iter()
            .filter(|_| !self.nodes.is_empty())
            .filter_map(|pod| Some((trouble(pod)?, pod)))
            .collect();
        troubled.sort_by_key(|((reason, _), _)| *reason);
        for alike in troubled.chunk_by(|((first, _), _), ((second, _), _)| first == second) {
            let [((reason, detail), pod), others @ ..] = alike else { continue };
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            let this = format!("-n {} {}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"));
            problems.push(
                Diagnostic::warning(format!("the pod {}{more}: {reason}: {detail}", name(pod))).help(
                    match *reason {
                        NO_IMAGE => "correct its name, or load it with `localkube image import`".to_owned(),
                        "CrashLoopBackOff" => format!("see `kubectl logs --previous {this}`"),
                        _ => format!("see `kubectl describe pod {this}`"),
                    },
                ),
            );
        }
        problems
    }
}

const NO_IMAGE: &str = "no such image can be had";

fn trouble(pod: &Value) -> Option<(&str, &str)> {
    if let Some(message) = condition(pod, "PodScheduled", "False") {
        return Some(("no node takes it", message));
    }
    let mut containers =
        items(pod, "/status/initContainerStatuses").chain(items(pod, "/status/containerStatuses"));
    containers.find_map(|container| match text(container, "/state/waiting/reason") {
        "" | "ContainerCreating" | "PodInitializing" => None,
        reason if reason.contains("Image") => Some((NO_IMAGE, text(container, "/image"))),
        reason @ "CreateContainerConfigError" => Some((reason, text(container, "/state/waiting/message"))),
        reason => Some((reason, text(container, "/name"))),
    })
}

fn of_node(node: &Value) -> Option<Diagnostic> {
    let name = name(node);
    let pressure = ["DiskPressure", "MemoryPressure", "PIDPressure"]
        .into_iter()
        .find_map(|kind| condition(node, kind, "True"));
    let (what, help) =
        match (pressure, condition(node, "Ready", "False").or(condition(node, "Ready", "Unknown"))) {
            (Some(message), _) => {
                (format!("is evicting pods: {message}"), "free some on the host".to_owned())
            }
            (_, Some(message)) if message.contains("cni") => (
                format!("is not ready: {message}"),
                "install your CNI, or set `network.cni` to true".to_owned(),
            ),
            (_, Some(message)) => (
                format!("is not ready: {message}"),
                "see `journalctl -t kubelet -p warning -n 20`".to_owned(),
            ),
            _ if node.pointer("/spec/unschedulable") == Some(&json!(true)) => {
                ("takes no new pods".to_owned(), format!("run `kubectl uncordon {name}`"))
            }
            _ => return None,
        };
    Some(Diagnostic::warning(format!("the node {name} {what}")).help(help))
}

/// Its message, if the object has this condition.
fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a str> {
    let found = items(object, "/status/conditions")
        .find(|each| (text(each, "/type"), text(each, "/status")) == (kind, status));
    found.map(|condition| text(condition, "/message"))
}

async fn dead_webhooks(client: &Client) -> Result<Vec<(String, String)>, BoxError> {
    let mut dead = Vec::new();
    for kind in ["mutating", "validating"] {
        let configurations =
            raw::list(client, &format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"))
                .await?;
        for webhook in configurations.iter().flat_map(|configuration| items(configuration, "/webhooks")) {
            let [namespace, service] =
                ["namespace", "name"].map(|field| text(webhook, &format!("/clientConfig/service/{field}")));
            if service.is_empty() || text(webhook, "/failurePolicy") == "Ignore" {
                continue;
            }
            let endpoints =
                raw::get(client, &format!("/api/v1/namespaces/{namespace}/endpoints/{service}")).await?;
            if !endpoints
                .iter()
                .flat_map(|endpoints| items(endpoints, "/subsets"))
                .any(|subset| subset.get("addresses").is_some())
            {
                dead.push((text(webhook, "/name").to_owned(), format!("{namespace}/{service}")));
            }
        }
    }
    Ok(dead)
}
