//! Prepares a child's command. This reads files, so most of it runs on another thread.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid, setsid};
use tokio::process::Command;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::cgroup::{Cgroup, LimitHits};
use super::exit::ExitReason;
use super::logs::{Log, Pump};
use super::{privileges, start_checks};
use crate::base::component::Component;
use crate::base::descriptors::Kept;
use crate::controllers::{policy, storage};
use crate::node::sandbox_check::SandboxCheck;
use crate::plan::{Child, Plan};
use crate::state::Layout;

pub struct Launch {
    pub plan: Arc<Plan>,
    pub component: Component,
    pub cgroup: Option<Cgroup>,
    pub log: Log,
    pub extra_flags: Vec<String>,
    pub is_after_crash: bool,
    /// Set for a component's first process: the runtime on which to wait for its prerequisites.
    pub first: Option<Handle>,
}

pub struct Prepared {
    pub command: Command,
    pub pump: Pump,
    pub limit_hits: LimitHits,
}

impl Launch {
    /// Writes what it is waiting for to `reason`.
    pub async fn prepare(self, reason: watch::Sender<String>) -> Result<Prepared, ExitReason> {
        if let (Component::Kubelet, Some(thread)) = (self.component, &self.first) {
            let mut waiting = JoinSet::new();
            waiting.spawn_on(await_kubelet_prerequisites(self.plan.clone(), reason), thread);
            waiting.join_next().await.transpose().map_err(spawn_failure)?;
        }
        tokio::task::spawn_blocking(|| self.build()).await.map_err(spawn_failure)?
    }

    fn build(self) -> Result<Prepared, ExitReason> {
        let Self { plan, component, cgroup, log, extra_flags, is_after_crash, .. } = self;
        let (child, layout) = (
            plan.child(component).ok_or_else(|| spawn_failure("the component is not in the plan"))?,
            &plan.cluster.layout,
        );
        if let Some(reason) = start_checks::reason_not_to_start(component, layout, is_after_crash) {
            return Err(reason);
        }
        let (pipe, output) = io::pipe().map_err(spawn_failure)?;
        let pump = Pump::start(Kept::new(pipe), log, child.noise.clone()).map_err(spawn_failure)?;
        let mut command = command(child, layout, cgroup.as_ref(), output).map_err(spawn_failure)?;
        command.args(extra_flags);
        Ok(Prepared {
            command,
            pump,
            limit_hits: cgroup.as_ref().map(Cgroup::limit_hits).unwrap_or_default(),
        })
    }
}

/// Otherwise the kubelet would report Ready although no pod can start, mount volumes that have moved, and start pods that no
/// policy isolates yet.
async fn await_kubelet_prerequisites(plan: Arc<Plan>, reason: watch::Sender<String>) {
    let Some(node) = plan.cluster.topology.node() else { return };
    SandboxCheck::new(&plan, node).passed(&reason).await;
    tokio::join!(storage::await_volumes(&plan, &reason), policy::await_isolation(&plan, &reason));
}

pub fn spawn_failure(error: impl std::fmt::Display) -> ExitReason {
    ExitReason::Unknown(format!("could not be run: {error}"))
}

fn command(
    child: &Child,
    layout: &Layout,
    cgroup: Option<&Cgroup>,
    output: PipeWriter,
) -> io::Result<Command> {
    let mut command = Command::new(
        child.pinned.path_to_run(&child.program, &layout.generated().join("replaced-binaries"))?,
    );
    command.arg0(&child.program).args(&child.args).current_dir(layout.root()).env_clear();
    command.envs(child.env.iter().map(|(name, secret)| (name, secret.expose())));
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);

    let procs_files = cgroup.map(Cgroup::procs_files).transpose()?.unwrap_or_default();
    let before_exec = move || {
        // A new session, so that Ctrl-C reaches only the daemon, which stops the children in order.
        setsid()?;
        procs_files.iter().try_for_each(|mut file| file.write_all(b"0"))
    };
    // SAFETY: between fork and exec the closure makes only the system calls setsid and write, on
    // descriptors that are already open. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_exec) };
    if let Some(user) = &child.unprivileged {
        privileges::drop_before_exec(&mut command, user)?;
    }
    // Last, because a change of the user clears it.
    die_with_this_thread(command.as_std_mut());
    Ok(command)
}

/// Kills the process when the thread that spawns it exits.
pub fn die_with_this_thread(command: &mut std::process::Command) {
    let parent = getpid();
    let before_exec = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec the closure makes only the system calls prctl and getppid.
    unsafe { command.pre_exec(before_exec) };
}
