//! Whether an address can be listened on, and who is in the way.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroU16;
use std::sync::Arc;

use procfs::net::TcpState;
use procfs::process::FDTarget;
use tokio::net::TcpSocket;

/// A port on 127.0.0.1 that the kernel gives to nobody else while this lives. A program that is told
/// its number can listen on it, since this socket is bound but does not listen.
#[derive(Clone, Debug)]
pub struct Reservation {
    pub port: NonZeroU16,
    _socket: Arc<TcpSocket>,
}

impl Reservation {
    pub fn new() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let port = NonZeroU16::new(socket.local_addr()?.port()).ok_or(ErrorKind::AddrNotAvailable)?;
        Ok(Self { port, _socket: Arc::new(socket) })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("port {} is taken by {}", .0, .1.as_ref().map_or("a process of another user".to_owned(), Holder::to_string))]
    Taken(u16, Option<Holder>),
    #[error("{0} is not an address of this host")]
    ForeignAddress(std::net::IpAddr),
    #[error("only root may listen on port {0}")]
    Privileged(u16),
    #[error(transparent)]
    Other(std::io::Error),
}

#[derive(Debug)]
pub struct Holder {
    name: String,
    pub pid: u32,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

pub fn try_listen(address: SocketAddr) -> Result<(), Obstacle> {
    TcpListener::bind(address).map(drop).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => Obstacle::Taken(address.port(), holder(address)),
        ErrorKind::AddrNotAvailable => Obstacle::ForeignAddress(address.ip()),
        ErrorKind::PermissionDenied => Obstacle::Privileged(address.port()),
        _ => Obstacle::Other(error),
    })
}

/// Who on the host would lose their traffic if `address` were redirected. `protocol` is as Kubernetes names it.
pub fn obstacle_to_redirecting(protocol: &str, address: SocketAddr) -> Option<String> {
    let is_taken = |error: std::io::Error| error.kind() == ErrorKind::AddrInUse;
    match protocol {
        "TCP" => try_listen(address)
            .err()
            .filter(|obstacle| matches!(obstacle, Obstacle::Taken(..)))
            .map(|taken| taken.to_string()),
        "UDP" => UdpSocket::bind(address)
            .is_err_and(is_taken)
            .then(|| format!("UDP port {} is taken on the host", address.port())),
        _ => None,
    }
}

/// Whether two listeners would be in each other's way.
pub fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && (a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified())
}

fn holder(address: SocketAddr) -> Option<Holder> {
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let socket =
        sockets.find(|socket| socket.state == TcpState::Listen && overlap(socket.local_address, address))?;
    let process = procfs::process::all_processes().ok()?.flatten().find(|process| {
        let mut descriptors = process.fd().into_iter().flatten().flatten();
        descriptors.any(|descriptor| descriptor.target == FDTarget::Socket(socket.inode))
    })?;
    Some(Holder { name: process.stat().ok()?.comm, pid: process.pid.cast_unsigned() })
}
