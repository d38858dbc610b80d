//! The API in plain HTTP. No supported apiserver offers that itself, so requests are passed on to its TLS listener.

mod guard;
mod relay;
mod seats;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
pub use seats::Seats;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;

use crate::plan::Gateway;

/// Dropping it closes the listener and every connection.
pub struct Running {
    gateway: Arc<Gateway>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Running {
    pub fn serves(&self, other: &Gateway) -> bool {
        let Gateway { listener, identity, upstream, host_names } = &*self.gateway;
        (listener.socket(), identity, upstream, host_names)
            == (other.listener.socket(), &other.identity, &other.upstream, &other.host_names)
    }
}

impl Drop for Running {
    /// Waits, since a successor may want the port.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// On a thread of its own, so that no load on it delays the supervisor or the watchdog.
pub fn start(gateway: &Gateway) -> io::Result<Running> {
    let socket = bind(gateway.listener.socket())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _its_reactor = runtime.enter();
        socket.listen(4096)?
    };
    let (gateway, seats, (stop, stopped)) =
        (Arc::new(gateway.clone()), Seats::for_this_process()?, oneshot::channel());
    let served = gateway.clone();
    let thread = std::thread::Builder::new().name("gateway".to_owned()).spawn(move || {
        runtime.spawn(accept(listener, served, seats));
        let _ = runtime.block_on(stopped);
    })?;
    Ok(Running { gateway, thread: Some((stop, thread)) })
}

pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        // `::` takes IPv4 too, as it does for the components, whatever the host's default.
        setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
    }
    socket.set_reuseaddr(true)?;
    // Connections inherit these.
    socket.set_keepalive(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address).map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
    Ok(socket)
}

async fn accept(listener: TcpListener, gateway: Arc<Gateway>, seats: Seats) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let (seat, evicted) = seats.take();
                let connection = relay::serve(stream, peer.ip().to_canonical(), gateway.clone(), seat);
                tokio::spawn(async {
                    tokio::select! {
                        () = connection => {}
                        _ = evicted => {}
                    }
                });
                // An evicted connection gives its descriptors back only when it next runs.
                tokio::task::yield_now().await;
            }
            // Out of descriptors, most likely; some will come free.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
