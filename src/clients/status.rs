//! The daemon's status. The JSON field names are a public interface.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::base::task::{BackupStatus, ServersStatus, VolumeStatus};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Status {
    pub state: State,
    /// The same line as systemd's `STATUS=`.
    pub summary: String,
    pub pid: Option<u32>,
    pub server: Option<String>,
    /// etcd's client endpoint.
    pub etcd: Option<crate::plan::Endpoint>,
    pub gateway: Option<GatewayStatus>,
    pub cgroups: Option<String>,
    /// The full report on a failed start.
    pub error: Option<String>,
    /// Problems that do not stop the cluster from being ready.
    pub problems: Vec<String>,
    /// Warnings about the running configuration.
    pub warnings: Vec<String>,
    /// Those of the `warnings` that come from background tasks.
    pub task_warnings: Vec<String>,
    /// Whether the configuration files differ from the running configuration.
    pub files_differ: bool,
    pub reload_error: Option<String>,
    /// The URL of the daemon's own listener.
    pub monitor: Option<String>,
    /// Expiry times in Unix seconds, earliest first.
    pub certificates: IndexMap<String, i64>,
    #[serde(flatten)]
    pub backups: BackupStatus,
    pub components: IndexMap<String, ComponentStatus>,
    /// The `problems` that the daemon is retrying, by task name.
    #[serde(rename = "chores")]
    pub tasks: IndexMap<String, Vec<String>>,
    pub volumes: Vec<VolumeStatus>,
    /// On a server that has peers.
    pub servers: Option<ServersStatus>,
    /// The timing of the start, once the start has finished.
    pub timing: Option<Timing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub seconds: f64,
    pub stages: Vec<Stage>,
}

/// A step of the daemon, or a component from its spawn until it was ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// In seconds since the daemon began.
    pub began: f64,
    pub ended: f64,
    /// Whether this stage is on the start's critical path.
    #[serde(rename = "critical")]
    pub is_critical: bool,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub seconds: f64,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// In seconds of Unix time.
    pub time: i64,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayStatus {
    pub address: std::net::SocketAddr,
    pub user: String,
    pub groups: Vec<String>,
}

impl From<&crate::plan::Gateway> for GatewayStatus {
    fn from(crate::plan::Gateway { listener, identity, .. }: &crate::plan::Gateway) -> Self {
        Self { address: listener.socket(), user: identity.user.clone(), groups: identity.groups.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Starting,
    Ready,
    /// The cluster was ready, but now a component is not ready, or pods cannot start or connect.
    Degraded,
    Stopping,
    #[default]
    Stopped,
    /// Not running, and the last start failed.
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct ComponentStatus {
    pub state: ComponentState,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub version: String,
    /// Why it is not ready.
    pub reason: Option<String>,
    /// The dependency that this component is waiting for.
    pub waits_for: Option<String>,
    pub last_exit: Option<String>,
    /// The error that it logged as it exited, with the setting that the error names.
    pub last_error: Option<String>,
    pub probe_seconds: Option<f64>,
    /// The last few, oldest first.
    pub events: Vec<Event>,
    pub usage: UsageStatus,
    pub limits: LimitsStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComponentState {
    Waiting,
    Starting,
    Ready,
    Unready,
    Backoff,
    Stopping,
    #[default]
    Stopped,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct UsageStatus {
    pub memory_bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,
    pub pids: Option<u64>,
    pub oom_kills: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct LimitsStatus {
    pub memory_bytes: Option<u64>,
    pub cpu_percent: Option<u32>,
    pub pids: Option<u32>,
}

impl From<&crate::config::Limits> for LimitsStatus {
    fn from(limits: &crate::config::Limits) -> Self {
        Self {
            memory_bytes: limits.memory.as_ref().map(|limit| limit.value.as_u64()),
            cpu_percent: limits.cpu.as_ref().map(|limit| limit.value.0),
            pids: limits.pids.as_ref().map(|limit| limit.value.get()),
        }
    }
}

// `Display` uses the same words as the JSON.

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ComponentState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
