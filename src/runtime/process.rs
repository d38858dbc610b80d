//! One process of a child: spawns it, signals it, probes it and waits for it.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid, getppid, setsid};
use tokio::process::Command;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::cgroup::{Breaches, Cgroup};
use super::exit::{Ending, Exit};
use super::logs::{Log, Pump, SharedTail, Tail};
use super::probe::Prober;
use crate::component::Component;
use crate::plan::{Child, Probe};
use crate::state::Layout;
use crate::supervisor::Health;

/// Nothing follows the `Exited` of a process, so a report is never mistaken for its successor's.
pub enum Report {
    /// With the time that it took.
    Probed(Component, Health, Duration),
    Exited(Component, Exit),
}

pub struct Process {
    pub pid: u32,
    tail: SharedTail,
    probes: UnboundedSender<Probe>,
    signals: UnboundedSender<Signal>,
}

impl Process {
    /// The child dies with the thread that spawned it.
    pub fn spawn(
        child: &Child,
        layout: &Layout,
        cgroup: Option<&Cgroup>,
        log: Log,
        reports: UnboundedSender<Report>,
    ) -> io::Result<Self> {
        let (component, began) = (child.component, Instant::now());
        let breaches = {
            let cgroup = cgroup.cloned();
            move || cgroup.as_ref().map(Cgroup::breaches).unwrap_or_default()
        };
        let before = breaches();
        let (pump, output) = Pump::start(log, child.noise.clone())?;
        let process = command(child, layout, cgroup, output)?.spawn()?;
        let pid = process.id().ok_or_else(|| io::Error::other("it has no process id"))?;

        let ((probes, probe_requests), (signals, signal_requests)) =
            (unbounded_channel(), unbounded_channel());
        let (prober, tail) = (Prober::new(), pump.tail());
        let handle = Self { pid, tail: pump.tail(), probes, signals };
        tokio::spawn(async move {
            let status = tokio::select! {
                status = wait(process, Pid::from_raw(pid.cast_signed()), signal_requests) => status,
                never = serve_probes(component, prober, probe_requests, &reports) => match never {},
            };
            let (ran_for, ending) = (began.elapsed(), ending(status, before, breaches()));
            pump.finish().await;
            let _ = reports.send(Report::Exited(component, Exit { ending, ran_for, tail: tail.get() }));
        });
        Ok(handle)
    }

    // A send fails only once the process has exited, and then its report is on the way.

    /// Each time as the plan in force has it, since a listener that the probe also uses may have moved.
    pub fn probe(&self, probe: &Probe) {
        let _ = self.probes.send(probe.clone());
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    pub fn tail(&self) -> Tail {
        self.tail.get()
    }
}

impl Report {
    pub fn not_spawned(component: Component, ending: Ending) -> Self {
        Self::Exited(component, Exit { ending, ran_for: Duration::ZERO, tail: Tail::default() })
    }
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

    die_with_this_thread(&mut command);

    let doors = cgroup.map(Cgroup::doors).transpose()?.unwrap_or_default();
    let before_exec = move || {
        // Its own session, so that Ctrl-C reaches the daemon alone and the stop keeps its order.
        setsid()?;
        doors.iter().try_for_each(|mut door| door.write_all(b"0"))
    };
    // SAFETY: between fork and exec the closure makes only the system calls setsid and write, on
    // descriptors that are already open. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(before_exec) };
    Ok(command)
}

/// The thread is the one that spawns it.
pub fn die_with_this_thread(command: &mut Command) {
    let parent = getpid();
    let before_exec = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec the closure makes only the system calls prctl and getppid.
    unsafe { command.pre_exec(before_exec) };
}

/// Signals go through here because only the reaper knows that the pid is still the child's.
async fn wait(
    mut process: tokio::process::Child,
    group: Pid,
    mut signals: UnboundedReceiver<Signal>,
) -> io::Result<ExitStatus> {
    loop {
        tokio::select! {
            status = process.wait() => {
                // Whatever it leaves behind could hold its port.
                let _ = killpg(group, Signal::SIGKILL);
                return status;
            }
            Some(signal) = signals.recv() => {
                let _ = killpg(group, signal);
            }
        }
    }
}

async fn serve_probes(
    component: Component,
    mut prober: Prober,
    mut requests: UnboundedReceiver<Probe>,
    reports: &UnboundedSender<Report>,
) -> std::convert::Infallible {
    while let Some(probe) = requests.recv().await {
        let (began, health) = (Instant::now(), prober.check(&probe).await);
        let _ = reports.send(Report::Probed(component, health, began.elapsed()));
    }
    std::future::pending().await
}

fn ending(status: io::Result<ExitStatus>, before: Breaches, after: Breaches) -> Ending {
    let status = match status {
        Ok(status) => status,
        Err(error) => return Ending::Unknown(format!("was lost track of: {error}")),
    };
    match (status.code(), status.signal().and_then(|number| Signal::try_from(number).ok())) {
        (_, Some(Signal::SIGKILL)) if after.oom_kills > before.oom_kills => Ending::OutOfMemory,
        // Go gives up when it cannot start a thread.
        (Some(1..), _) | (_, Some(Signal::SIGABRT)) if after.refused_forks > before.refused_forks => {
            Ending::OutOfPids
        }
        (Some(code), _) => Ending::Status(code),
        (_, Some(signal)) => Ending::Signal(signal),
        (None, None) => Ending::Unknown(format!("ended with {status}")),
    }
}
