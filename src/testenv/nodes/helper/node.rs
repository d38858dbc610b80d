//! The processes of one node.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use nix::sched::{CloneFlags, setns};
use tokio::io::{AsyncRead, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::namespace::{Kind, Namespace};
use crate::testenv::json_lines;
use crate::testenv::nodes::inside::spec::{BIN_DIR, NodeSpec, Progress};
use crate::testenv::nodes::protocol::Output;
use crate::testenv::nodes::role::COMMAND;

/// The node ends when this is dropped.
pub struct Init {
    process: Child,
    _input: ChildStdin,
    progress: BufReader<ChildStdout>,
}

/// The way into a running node.
pub struct Namespaces {
    pid: Namespace,
    others: Vec<fs_err::File>,
    environment: BTreeMap<String, String>,
}

impl Init {
    pub async fn boot(spec: NodeSpec, network: &Namespace) -> io::Result<(Self, Namespaces)> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("localkube").args([COMMAND, "init"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = network.within(|| Namespace::within_new(Kind::Pid, || command.spawn()))?;
        let ((mut input, output), pid) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .zip(process.id())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        json_lines::send(&mut input, &spec).await?;
        let mut init = Self { process, _input: input, progress: BufReader::new(output) };
        if let Progress::CannotBoot(reason) = init.progress().await? {
            return Err(io::Error::other(reason));
        }
        let open = |name| fs_err::File::open(format!("/proc/{pid}/ns/{name}"));
        let others = ["net", "uts", "ipc", "mnt"].into_iter().map(open).collect::<Result<_, _>>()?;
        Ok((init, Namespaces { pid: Namespace::of(pid, Kind::Pid)?, others, environment: spec.environment }))
    }

    pub async fn progress(&mut self) -> io::Result<Progress> {
        json_lines::receive(&mut self.progress).await
    }

    /// Returns when every process of the node is gone.
    pub async fn kill(&mut self) -> io::Result<()> {
        self.process.kill().await
    }
}

impl Namespaces {
    pub async fn run_localkube(
        &self,
        args: &[String],
        mut input: impl AsyncRead + Unpin,
    ) -> io::Result<Output> {
        let mut command = Command::new(Path::new(BIN_DIR).join("localkube"));
        command.args(args).env_clear().envs(&self.environment).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let others: Vec<_> = self.others.iter().map(fs_err::File::try_clone).collect::<Result<_, _>>()?;
        let enter = move || Ok(others.iter().try_for_each(|file| setns(file, CloneFlags::empty()))?);
        // SAFETY: between fork and exec the closure makes only the system call setns, on open descriptors.
        unsafe { command.pre_exec(enter) };
        let mut child = self.pid.within(|| command.spawn())?;
        drop(command);
        let stdin = child.stdin.take();
        // The command may exit without reading its input.
        let feed = async move { tokio::io::copy(&mut input, &mut stdin?).await.ok() };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(Output { status: status.and_then(|status| status.try_into().ok()).unwrap_or(1), stdout, stderr })
    }
}
