//! The process that runs a test's nodes as root. It lives as long as the test's first connection to it.

mod access;
mod cgroup;
mod egress;
mod lan;
mod namespace;
mod node;
mod node_ports;
mod node_spec;
mod nodes;
mod relay;
mod requests;
mod slot;

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use namespace::{Kind, Namespace};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use node_ports::NodePorts;
use nodes::Nodes;
use relay::Relays;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::protocol::{self, Failure, Report, Request};
use super::role::COMMAND;
use crate::controllers;
use crate::testenv::json_lines;

/// The test connects at once, unless it was killed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Only the test's user and root can enter `folder`, and that protects the socket.
pub fn launch(folder: &Path) -> io::Result<()> {
    if fs_err::metadata(folder)?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("other users can enter {}", folder.display())));
    }
    umask(Mode::empty());
    let listener = protocol::with_socket(folder, std::os::unix::net::UnixListener::bind)?;
    let mut command = Command::new("/proc/self/exe");
    // Without the test's variables, so that nothing takes the helper for a process of the test's command.
    command.arg0("localkube").args([COMMAND, "serve"]).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: between fork and exec the closure makes only the system call setsid.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    command.spawn().map(drop)
}

/// Standard input is the listener.
pub async fn serve() -> io::Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    // Each relayed connection takes two.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (reader, mut writer) =
        tokio::time::timeout(CONNECT_TIMEOUT, listener.accept()).await??.0.into_split();
    let mut reader = BufReader::new(reader);
    let prepare = async {
        match json_lines::receive(&mut reader).await {
            Ok(Request::Start(spec)) => Nodes::prepare(*spec).await,
            _ => Err(io::Error::other("the library and the program localkube are different versions")),
        }
    };
    let nodes = match prepare.await {
        Ok(nodes) => nodes,
        Err(error) => return json_lines::send(&mut writer, &Report::Failed(error.into())).await,
    };

    let (sender, mut reports) = unbounded_channel();
    let forward = async {
        while let Some(report) = reports.recv().await {
            let _ = json_lines::send(&mut writer, &report).await;
        }
    };
    let run = async {
        let Err(failure) = run(&nodes, &sender).await;
        let _ = sender.send(Report::Failed(failure));
        nodes.give_up();
        // The test may still want the logs.
        std::future::pending().await
    };
    tokio::select! {
        () = run => {}
        () = forward => {}
        never = requests::serve(&listener, &nodes) => match never {},
        _ = reader.read_u8() => {}
        _ = terminate.recv() => return nodes.remove().await,
    }
    if let Err(error) = nodes.remove().await {
        let text = format!("cannot remove all of the nodes: {error}; the next test tries again");
        json_lines::send(&mut writer, &Report::Warning(text)).await?;
    }
    json_lines::send(&mut writer, &Report::Ended).await
}

async fn run(nodes: &Nodes, reports: &UnboundedSender<Report>) -> Result<Infallible, Failure> {
    let (host, mut relays) = (Namespace::own(Kind::Network)?, Relays::default());
    let resolv_conf = egress::relay_dns(&mut relays, &nodes.lan, &host)?;
    egress::relay_tcp(&mut relays, &nodes.lan, &host, &nodes.spec)?;
    access::share_ports(&mut relays, nodes, &host)?;
    nodes.start(&resolv_conf).await?;

    let (access, kubeconfig) = access::publish(&mut relays, nodes, &host).await?;
    let client = controllers::client_of(&kubeconfig).await.map_err(io::Error::other)?;
    let node_ports =
        NodePorts { host, lan: nodes.lan.namespace.clone(), addresses: access.addresses.nodes.clone() };
    let _ = reports.send(Report::Ready(access));
    let warn = |text| drop(reports.send(Report::Warning(text)));
    Ok(tokio::join!(node_ports.serve(&client, warn), nodes.watch(warn)).0)
}
