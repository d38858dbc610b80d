//! PID 1 of a node. It runs the daemon and reaps orphans. When it exits, the kernel kills the node's other processes.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;

use super::root;
use super::spec::{BIN_DIR, LOG_FILE, NodeSpec, Progress};
use crate::testenv::json_lines::line;

const NOTIFY_SOCKET: &str = "/run/localkube-test/notify";

/// Standard input has the [`NodeSpec`], and ends when the helper dies.
pub fn run() -> io::Result<()> {
    let mut text = String::new();
    io::stdin().read_line(&mut text)?;
    if let Err(error) = boot(&serde_json::from_str(&text)?) {
        report(&Progress::CannotBoot(error.to_string()));
        return Err(error);
    }
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

fn boot(spec: &NodeSpec) -> io::Result<()> {
    root::enter(spec)?;
    let (notifications, log) =
        (UnixDatagram::bind(NOTIFY_SOCKET)?, std::fs::File::create(Path::new("/var/log").join(LOG_FILE))?);
    let mut command = Command::new(Path::new(BIN_DIR).join("localkube"));
    command.arg("run").env_clear().envs(&spec.environment).env("NOTIFY_SOCKET", NOTIFY_SOCKET);
    let daemon = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?.id();
    report(&Progress::Booted);
    std::thread::Builder::new().spawn(move || reap(Pid::from_raw(daemon.cast_signed())))?;
    std::thread::Builder::new().spawn(move || await_readiness(&notifications)).map(drop)
}

fn reap(daemon: Pid) {
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, status)) if pid == daemon => report(&Progress::DaemonExited(status)),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == daemon => {
                report(&Progress::DaemonExited(128 + signal as i32));
            }
            Ok(_) => {}
            // There is no child at the moment.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

/// Keeps reading afterwards, because a full socket would block the daemon.
fn await_readiness(notifications: &UnixDatagram) {
    let mut message = [0; 4096];
    while let Ok(length) = notifications.recv(&mut message) {
        if message.get(..length).is_some_and(|message| message.starts_with(b"READY=1")) {
            report(&Progress::DaemonIsReady);
        }
    }
}

fn report(progress: &Progress) {
    let _ = line(progress).map(|line| io::stdout().write_all(line.as_bytes()));
}
