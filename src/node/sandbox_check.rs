//! Starts a pod sandbox to check that the container runtime and the CNI plugins work. The result is stored, and the
//! check repeats only when the runtime, its settings, its helpers or the kernel change.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use procfs::process::{Process, StatFlags};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::cri::Runtime;
use crate::base::component::Component;
use crate::base::task::{Reporter, TaskResult};
use crate::base::{digest, tick};
use crate::host::CNI_PLUGINS;
use crate::host::folder::Stamp;
use crate::plan::{Node, Plan, sandbox_image};
use crate::state::files;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An external runtime may have to pull its sandbox image.
const SANDBOX_TIMEOUT: Duration = Duration::from_secs(120);
/// A sandbox that lives this long counts as started, since a runtime other than runc need not call exec.
const EXEC_TIMEOUT: Duration = Duration::from_secs(5);
/// Not a failure: the plugin works, and pods are using all the addresses.
const POD_CIDR_FULL: &str = "no IP addresses available";

#[derive(Clone)]
pub struct SandboxCheck {
    node: Node,
    /// A digest of the settings of localkube's containerd; `None` for an external runtime.
    settings: Option<String>,
    record: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    fingerprint: String,
    failure: Option<String>,
}

impl SandboxCheck {
    pub fn new(plan: &Plan, node: &Node) -> Self {
        let settings = plan.child(Component::Containerd).map(|child| {
            let files = Vec::from_iter(child.inputs.files.iter().map(|(_, text)| text.expose()));
            digest::of_bytes(format!(
                "{:?}",
                (&child.args, files, &child.inputs.stamps, sandbox_image::name())
            ))
        });
        Self {
            node: node.clone(),
            settings,
            record: plan.cluster.layout.generated().join("sandbox-check.json"),
        }
    }

    pub async fn run(self, reporter: Reporter) -> TaskResult<io::Error> {
        let mut failures = 0;
        loop {
            match self.run_if_due().await? {
                Ok(()) => {
                    failures = 0;
                    reporter.set(Vec::new());
                    tick::wait(CHECK_INTERVAL).await;
                }
                Err(failure) => {
                    failures += 1;
                    // One failure proves nothing: a running kubelet removes sandboxes that it does not know.
                    if failures > 2 {
                        reporter.set_with_faults(vec![failure], Vec::new());
                    }
                    tokio::time::sleep((Duration::from_millis(250) * failures).min(CHECK_INTERVAL)).await;
                }
            }
        }
    }

    /// Waits until the check in [`Self::run`] has passed. Sends the reason for waiting to `reason`.
    pub async fn passed(&self, reason: &watch::Sender<String>) {
        for round in 1_u32.. {
            let Record { fingerprint, failure } = self.recorded();
            let waits_for = match self.connect().await {
                Ok((_, present)) if present != fingerprint => {
                    "the container runtime has not started a pod yet".to_owned()
                }
                Ok(_) => match failure {
                    Some(failure) => failure,
                    None => return,
                },
                Err(failure) => failure,
            };
            reason.send_replace(waits_for);
            tokio::time::sleep((Duration::from_millis(5) * round).min(Duration::from_secs(1))).await;
        }
    }

    /// The inner error is the runtime's.
    async fn run_if_due(&self) -> io::Result<Result<(), String>> {
        let (runtime, fingerprint) = match self.connect().await {
            Ok(connected) => connected,
            Err(failure) => return Ok(Err(failure)),
        };
        let before = self.recorded();
        if before.fingerprint == fingerprint && before.failure.is_none() {
            return Ok(Ok(()));
        }
        let outcome = tokio::time::timeout(SANDBOX_TIMEOUT, self.start_sandbox(&runtime))
            .await
            .map_err(io::Error::from)
            .flatten();
        let failure =
            outcome.err().map(|error| error.to_string()).filter(|error| !error.contains(POD_CIDR_FULL));
        let failure =
            failure.map(|error| format!("the container runtime cannot start a pod: {}", without_ids(&error)));
        files::write(&self.record, serde_json::to_vec(&Record { fingerprint, failure: failure.clone() })?)?;
        Ok(failure.map_or(Ok(()), Err))
    }

    async fn start_sandbox(&self, runtime: &Runtime) -> io::Result<()> {
        // The user's own pod network is installed through the API, once the cluster is ready.
        let has_network = !self.node.subnets.is_empty();
        let parent = if self.node.systemd_cgroups { "system.slice" } else { "/" };
        let id = runtime.run_sandbox("localkube-check", parent, has_network).await?;
        let address = async {
            // An external runtime's pids may be those of another namespace.
            if self.settings.is_some() {
                tokio::time::timeout(EXEC_TIMEOUT, await_exec(runtime, &id)).await.unwrap_or(Ok(()))?;
            }
            runtime.sandbox_address(&id).await
        };
        let address = address.await;
        runtime.stop_sandbox(&id).await?;
        runtime.remove_sandbox(&id).await?;
        match address? {
            None if has_network => Err(io::Error::other("the CNI plugins assigned no IP address to the pod")),
            _ => Ok(()),
        }
    }

    /// Also returns the runtime's fingerprint.
    async fn connect(&self) -> Result<(Runtime, String), String> {
        let socket = &self.node.cri_socket;
        let ask = async {
            let runtime = Runtime::connect(socket).await?;
            let version = runtime.version().await?;
            Ok((runtime, version))
        };
        let answer = tokio::time::timeout(CONNECT_TIMEOUT, ask).await.map_err(io::Error::from).flatten();
        let (runtime, version) = answer.map_err(|error| {
            format!("the container runtime at {} does not answer: {error}", socket.display())
        })?;
        let plugins = self.node.cni_dir.iter().flat_map(|dir| CNI_PLUGINS.map(|name| dir.join(name)));
        let helpers = self
            .node
            .helper_dirs
            .iter()
            .flat_map(|dir| ["runc", "containerd-shim-runc-v2"].map(|name| dir.join(name)));
        let stamps = Vec::from_iter(plugins.chain(helpers).map(|path| Stamp::of(&path).ok()));
        let kernel = fs_err::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Ok((runtime, digest::of_bytes(format!("{:?}", (socket, version, &self.settings, stamps, kernel)))))
    }

    fn recorded(&self) -> Record {
        fs_err::read(&self.record)
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default()
    }
}

/// The runtime reports a sandbox as running before its process calls exec, which fails if the image is damaged.
async fn await_exec(runtime: &Runtime, id: &str) -> io::Result<()> {
    while let Some(pid) = runtime.sandbox_pid(id).await? {
        let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
        if stat.is_ok_and(|stat| !StatFlags::from_bits_retain(stat.flags).contains(StatFlags::PF_FORKNOEXEC))
        {
            break;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// Each attempt has a new sandbox ID, but a repeated failure must be logged only once.
fn without_ids(error: &str) -> String {
    let error = percent_encoding::percent_decode_str(error).decode_utf8_lossy();
    Regex::new(r#" ?"?[0-9a-f]{64}"?"#)
        .map_or_else(|_| error.to_string(), |id| id.replace_all(&error, "").into_owned())
}
