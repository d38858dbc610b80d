//! Whether an address can be listened on, and who is in the way.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use procfs::net::TcpState;
use procfs::process::FDTarget;

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("port {} is taken by {}", .0, .1.as_deref().unwrap_or("a process of another user"))]
    Taken(u16, Option<String>),
    #[error("{0} is not an address of this host")]
    ForeignAddress(std::net::IpAddr),
    #[error("only root may listen on port {0}")]
    Privileged(u16),
    #[error(transparent)]
    Other(std::io::Error),
}

pub fn try_listen(address: SocketAddr) -> Result<(), Obstacle> {
    TcpListener::bind(address).map(drop).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => Obstacle::Taken(address.port(), holder(address)),
        ErrorKind::AddrNotAvailable => Obstacle::ForeignAddress(address.ip()),
        ErrorKind::PermissionDenied => Obstacle::Privileged(address.port()),
        _ => Obstacle::Other(error),
    })
}

/// Whether two listeners would be in each other's way.
pub fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && (a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified())
}

fn holder(address: SocketAddr) -> Option<String> {
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let socket =
        sockets.find(|socket| socket.state == TcpState::Listen && overlap(socket.local_address, address))?;
    let process = procfs::process::all_processes().ok()?.flatten().find(|process| {
        let mut descriptors = process.fd().into_iter().flatten().flatten();
        descriptors.any(|descriptor| descriptor.target == FDTarget::Socket(socket.inode))
    })?;
    Some(format!("{} (pid {})", process.stat().ok()?.comm, process.pid))
}
