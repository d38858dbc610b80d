//! The protocol's messages, with only the fields that localkube uses.

use std::collections::BTreeMap;

use prost::Message;

/// Any message that is a single string: an ID, an address or an image's name.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// Any message that is a list of `Named`: sandboxes, or an optional image.
#[derive(Clone, PartialEq, Message)]
pub struct NamedList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Named>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox: String,
    /// The image's ID, or a name with its digest.
    #[prost(string, tag = "5")]
    pub image: String,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(btree_map = "string, string", tag = "8")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "9")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerList {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub digests: Vec<String>,
    #[prost(uint64, tag = "4")]
    pub size: u64,
    #[prost(bool, tag = "8")]
    pub is_pinned: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ImageList {
    #[prost(message, repeated, tag = "1")]
    pub images: Vec<Image>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StopContainer {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(uint64, tag = "2")]
    pub timeout_seconds: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExecSync {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub command: Vec<String>,
    #[prost(uint64, tag = "3")]
    pub timeout_seconds: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExecResult {
    #[prost(int32, tag = "3")]
    pub exit_code: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct RunSandbox {
    #[prost(message, required, tag = "1")]
    pub config: SandboxConfig,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxConfig {
    #[prost(message, required, tag = "1")]
    pub metadata: SandboxMetadata,
    /// The DNS servers. Without any, the runtime copies the host's resolv.conf, which may not exist.
    #[prost(message, required, tag = "4")]
    pub dns: Named,
    #[prost(message, required, tag = "8")]
    pub linux: LinuxSandbox,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxSandbox {
    #[prost(string, tag = "1")]
    pub cgroup_parent: String,
    #[prost(message, required, tag = "2")]
    pub security: SandboxSecurity,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxSecurity {
    #[prost(message, required, tag = "1")]
    pub namespaces: Namespaces,
}

#[derive(Clone, PartialEq, Message)]
pub struct Namespaces {
    /// 0 is the pod's own, and 2 the node's.
    #[prost(int32, tag = "1")]
    pub network: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct FilesystemList {
    #[prost(message, repeated, tag = "1")]
    pub filesystems: Vec<Filesystem>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Filesystem {
    #[prost(message, required, tag = "2")]
    pub folder: Named,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxQuery {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub is_verbose: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxReport {
    #[prost(message, required, tag = "1")]
    pub status: SandboxStatus,
    /// Only in a verbose report. Each value is JSON.
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxStatus {
    /// 0 is ready.
    #[prost(int32, tag = "3")]
    pub state: i32,
    /// The sandbox's first IP.
    #[prost(message, required, tag = "5")]
    pub network: Named,
}
