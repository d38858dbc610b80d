//! Health checks for the components.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use serde::de::DeserializeOwned;

use crate::balancer;
use crate::clients::http::{self, Client, HttpError};
use crate::clients::tls::Tls;
use crate::host::folder;
use crate::network::checks::{self, PathError};
use crate::node::cri::Runtime;
use crate::node::images;
use crate::plan::identity::Access;
use crate::plan::{Check, Probe, sandbox_image};
use crate::supervisor::Health;

/// Longer than the two seconds that the apiserver gives etcd within its own check.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const NO_QUORUM: &str = "no quorum: more than half of the servers must be up, and reach each other";

/// Belongs to one process. A restarted child gets a new prober.
pub struct Prober {
    has_awaited: bool,
    connections: Connections,
    spawned: SystemTime,
}

/// Connections that are kept from one probe to the next.
#[derive(Default)]
struct Connections {
    client: Client,
    runtime: Option<Runtime>,
}

/// `None` means that the check passed. `Some` means that the child answered but is not ready.
type CheckResult = Result<Option<Unready>, ProbeError>;

/// The child gave no usable answer.
#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error("not listening")]
    NotListening,
    #[error(transparent)]
    Http(HttpError),
    #[error("{}", .0.text)]
    Status(Unready),
}

impl<E: Into<HttpError>> From<E> for ProbeError {
    fn from(error: E) -> Self {
        match error.into() {
            HttpError::Connect(error) if error.kind() == ErrorKind::ConnectionRefused => Self::NotListening,
            other => Self::Http(other),
        }
    }
}

#[derive(Debug)]
struct Unready {
    text: String,
    /// The names of the failing Kubernetes health checks.
    failing: Vec<String>,
}

impl From<String> for Unready {
    fn from(text: String) -> Self {
        Self { text, failing: Vec::new() }
    }
}

impl Prober {
    pub fn new(age: Duration, has_been_ready: bool) -> Self {
        let spawned = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        Self { has_awaited: has_been_ready, connections: Connections::default(), spawned }
    }

    pub async fn check(&mut self, probe: &Probe) -> Health {
        let Self { has_awaited, connections, spawned } = self;
        let mut run = async |check: &Check| match tokio::time::timeout(
            PROBE_TIMEOUT,
            run_check(check, connections, *spawned),
        )
        .await
        {
            Ok(Ok(None)) => Health::Ready,
            Ok(Ok(Some(Unready { text, failing })))
                if !failing.is_empty()
                    && failing.iter().all(|name| probe.serves_without.contains(&name.as_str())) =>
            {
                Health::Serving(text)
            }
            Ok(Ok(Some(unready))) => Health::Unready(unready.text),
            Ok(Err(error)) => Health::Silent(error.to_string()),
            Err(_) => Health::Silent(format!("no answer in {} s", PROBE_TIMEOUT.as_secs())),
        };
        let own = run(&probe.ready).await;
        if let (Health::Ready, Some(relied_on)) = (&own, &probe.relies_on) {
            match run(relied_on).await {
                Health::Ready => {}
                Health::Silent(reason) => {
                    let reason = balancer::last_failure().unwrap_or(reason);
                    return Health::Unready(format!("cannot use the server: {reason}"));
                }
                unready => return unready,
            }
        }
        match (own, &probe.live, probe.awaits.as_ref().filter(|_| !*has_awaited)) {
            (Health::Unready(reason), Some(live), _) if run(live).await != Health::Ready => {
                Health::Silent(reason)
            }
            (Health::Ready, _, Some(awaited)) => match run(awaited).await {
                // The child has answered, so it is not hung even if the awaited check got no answer.
                Health::Serving(reason) | Health::Unready(reason) | Health::Silent(reason) => {
                    Health::Unready(reason)
                }
                Health::Ready => {
                    *has_awaited = true;
                    Health::Ready
                }
            },
            (Health::Silent(_), ..) if probe.defragments_in.as_deref().is_some_and(is_defragmenting) => {
                Health::Unready("defragmenting the database".to_owned())
            }
            (Health::Silent(reason), ..) => match &probe.waits_for_peers {
                Some(alive) if run(alive).await == Health::Ready => Health::Unready(NO_QUORUM.to_owned()),
                _ => Health::Silent(reason),
            },
            (health, ..) => health,
        }
    }
}

fn is_defragmenting(folder: &Path) -> bool {
    let copies = folder::list(folder, |name| name.starts_with("db.tmp")).unwrap_or_default();
    copies.iter().any(|copy| copy.modified.elapsed().is_ok_and(|since| since < Duration::from_secs(60)))
}

async fn run_check(
    check: &Check,
    Connections { client, runtime }: &mut Connections,
    spawned: SystemTime,
) -> CheckResult {
    let unless = |passes: bool, reason: &str| (!passes).then(|| reason.to_owned().into());
    let evaluate = |(status, body): (StatusCode, hyper::body::Bytes)| {
        (status != StatusCode::OK).then(|| unready_from_response(status, &body))
    };
    Ok(match check {
        Check::Https(access, path) => evaluate(client.get(access.server, Some(access), path).await?),
        Check::Http(server, path) => evaluate(client.get(*server, None, path).await?),
        Check::Certified(server, ca) => {
            let connected = http::connect::<String>(*server, Some(Tls { ca, client: None })).await;
            unless(connected.is_ok(), "the server has not signed the kubelet's serving certificate")
        }
        Check::Cri(socket) => {
            // Take the connection, so that a failed or cancelled call closes it.
            let connected = match runtime.take() {
                Some(kept) if kept.is_reachable() => kept,
                _ => Runtime::connect(socket).await?,
            };
            let answer = connected.ping().await;
            *runtime = answer.is_ok().then_some(connected);
            answer.err().map(|error| error.to_string().into())
        }
        Check::Socket(path) => tokio::net::UnixStream::connect(path).await.map(|_| None)?,
        Check::Images { unsynced_imports, .. }
            if images::needs_recovery(unsynced_imports.clone()).await? =>
        {
            unless(false, images::RECOVERING)
        }
        Check::Images { socket, .. } => unless(
            Runtime::connect(socket).await?.has_image(&sandbox_image::name()).await?,
            "the sandbox image is not imported",
        ),
        Check::Dns(server, name) => match checks::resolve(None, *server, name).await {
            Err(PathError::Socket(error)) => return Err(error.into()),
            answer => answer.err().map(|error| error.to_string().into()),
        },
        Check::PodNetwork(paths) => checks::check_local_paths(paths, false).await.err().map(Into::into),
        Check::DefaultServiceAccount { api, with_token } => {
            match fetch::<ServiceAccount>(client, api, "/api/v1/namespaces/default/serviceaccounts/default")
                .await?
            {
                Some(account) => unless(
                    !with_token || account.secrets.is_some(),
                    "the default service account has no token",
                ),
                None => unless(false, "the default service account does not exist"),
            }
        }
        Check::Node { api, name, schedulable } => {
            match fetch(client, api, &format!("/api/v1/nodes/{name}")).await? {
                Some(node) => node_unready_reason(node, *schedulable, spawned).map(Into::into),
                None => unless(false, "the node is not registered"),
            }
        }
    })
}

async fn fetch<T: DeserializeOwned>(
    client: &mut Client,
    api: &Access,
    path: &str,
) -> Result<Option<T>, ProbeError> {
    match client.get(api.server, Some(api), path).await? {
        (StatusCode::OK, body) => Ok(Some(serde_json::from_slice(&body)?)),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, body) => Err(ProbeError::Status(unready_from_response(status, &body))),
    }
}

fn node_unready_reason(node: Node, schedulable: bool, spawned: SystemTime) -> Option<String> {
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    // The Node's status may be from before a reboot. Its timestamps have whole seconds.
    let is_fresh = |time: SystemTime| time + Duration::from_secs(1) >= spawned;
    let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready");
    let Some(ready) =
        ready.filter(|ready| ready.last_heartbeat_time.as_ref().is_some_and(|time| is_fresh(time.0.into())))
    else {
        return Some("the node has not reported its status yet".to_owned());
    };
    // Other taints come from the user, or from a shortage that `status` reports.
    let mut taints = node.spec.and_then(|spec| spec.taints).into_iter().flatten().map(|taint| taint.key);
    let blocking_taint = taints.find(|key| {
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&key.as_str())
    });
    let reason = match ready.status.as_str() {
        "True" => blocking_taint.map(|key| format!("the node has the taint {key}")),
        _ => Some(format!("the node is not ready: {}", ready.message.unwrap_or_default())),
    };
    reason.filter(|_| schedulable)
}

/// Kubernetes lists each failing check as `[-]name failed: reason withheld`.
fn unready_from_response(status: StatusCode, body: &[u8]) -> Unready {
    let message = serde_json::from_slice::<kube::core::Status>(body).ok().map(|status| status.message);
    let body = message.filter(|text| !text.is_empty()).map_or(String::from_utf8_lossy(body), Into::into);
    let failing: Vec<_> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    let text = match failing[..] {
        [] => format!("{status}: {}", body.trim().chars().take(200).collect::<String>()),
        [only] => format!("health check {only} fails"),
        [first, ref others @ ..] => format!("health check {first} and {} more fail", others.len()),
    };
    Unready { text, failing: failing.into_iter().map(str::to_owned).collect() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reason_names_the_failing_check() {
        let body = b"[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n";
        assert_eq!(
            unready_from_response(StatusCode::INTERNAL_SERVER_ERROR, body).text,
            "health check etcd fails"
        );
        assert_eq!(
            unready_from_response(StatusCode::SERVICE_UNAVAILABLE, b"no leader\n").text,
            "503 Service Unavailable: no leader"
        );
    }

    #[test]
    fn a_node_needs_a_fresh_heartbeat_and_no_blocking_taint() {
        let evaluate = |heartbeat: &str, taint: &str| {
            let status = json!({ "conditions": [{ "type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat }] });
            let node =
                json!({ "spec": { "taints": [{ "key": taint, "effect": "NoSchedule" }] }, "status": status });
            node_unready_reason(
                serde_json::from_value(node).unwrap(),
                true,
                humantime::parse_rfc3339("2026-01-01T00:00:10.5Z").unwrap(),
            )
        };
        assert_eq!(evaluate("2026-01-01T00:00:10Z", "mine"), None);
        assert_eq!(
            evaluate("2026-01-01T00:00:08Z", "mine").unwrap(),
            "the node has not reported its status yet"
        );
        assert!(evaluate("2026-01-01T00:00:11Z", "node.kubernetes.io/not-ready").unwrap().contains("taint"));
    }
}
