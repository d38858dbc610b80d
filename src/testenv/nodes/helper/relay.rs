//! Copies TCP and UDP traffic from one network namespace to another, so that the host needs no route and no rule.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::namespace::Namespace;

const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DATAGRAM_BYTES: usize = 65_535;
const MAX_QUEUED_DATAGRAMS: usize = 64;

#[derive(Clone)]
pub struct Endpoint {
    pub namespace: Namespace,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn new(namespace: &Namespace, address: impl Into<SocketAddr>) -> Self {
        Self { namespace: namespace.clone(), address: address.into() }
    }

    fn tcp_socket(&self) -> io::Result<TcpSocket> {
        self.namespace.within(if self.address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 })
    }

    fn udp_socket(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        let socket = self.namespace.within(|| std::net::UdpSocket::bind(address))?;
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    }

    fn cannot_listen(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.address))
    }
}

/// Dropping it closes the listeners and their connections.
#[derive(Default)]
pub struct Relays(JoinSet<()>);

impl Relays {
    /// Returns the address at which it listens.
    pub fn tcp(&mut self, from: &Endpoint, to: Endpoint) -> io::Result<SocketAddr> {
        self.tcp_by(from, move |_| Some(to.clone()))
    }

    /// `route` chooses where each connection goes, or refuses it.
    pub fn tcp_by(
        &mut self,
        from: &Endpoint,
        route: impl Fn(&TcpStream) -> Option<Endpoint> + Send + 'static,
    ) -> io::Result<SocketAddr> {
        let socket = from.tcp_socket()?;
        socket.set_reuseaddr(true)?;
        let listener = socket.bind(from.address).and_then(|()| socket.listen(1024));
        let listener = listener.map_err(|error| from.cannot_listen(error))?;
        let address = listener.local_addr()?;
        self.0.spawn(accept(listener, route));
        Ok(address)
    }

    pub fn udp(&mut self, from: &Endpoint, to: Endpoint) -> io::Result<()> {
        let listener = from.udp_socket(from.address).map_err(|error| from.cannot_listen(error))?;
        self.0.spawn(receive(Arc::new(listener), to));
        Ok(())
    }
}

async fn accept(listener: TcpListener, route: impl Fn(&TcpStream) -> Option<Endpoint>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(connections.spawn(copy(route(&client), client))),
                // Probably out of file descriptors, which is temporary.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn copy(to: Option<Endpoint>, mut client: TcpStream) {
    let copied = async {
        let to = to.ok_or(io::ErrorKind::ConnectionRefused)?;
        let mut server = to.tcp_socket()?.connect(to.address).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    };
    if copied.await.is_err() {
        // A reset, so that the client does not take the end for an empty answer.
        let _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
    }
}

async fn receive(listener: Arc<UdpSocket>, to: Endpoint) {
    let (mut queues, mut flows) = (HashMap::<_, mpsc::Sender<_>>::new(), JoinSet::new());
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        tokio::select! {
            received = listener.recv_from(&mut buffer) => {
                let Ok((length, client)) = received else { continue };
                if queues.get(&client).is_none_or(mpsc::Sender::is_closed) {
                    let (queue, datagrams) = mpsc::channel(MAX_QUEUED_DATAGRAMS);
                    flows.spawn(exchange(listener.clone(), client, to.clone(), datagrams));
                    queues.insert(client, queue);
                }
                queues.get(&client).zip(buffer.get(..length)).map(|(queue, bytes)| queue.try_send(bytes.to_vec()));
            }
            Some(_) = flows.join_next() => queues.retain(|_, queue| !queue.is_closed()),
        }
    }
}

/// One client's datagrams, and the answers to them.
async fn exchange(
    listener: Arc<UdpSocket>,
    client: SocketAddr,
    to: Endpoint,
    mut datagrams: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    let any = if to.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (server, mut buffer) =
        (to.udp_socket(SocketAddr::new(any, 0))?, Vec::with_capacity(MAX_DATAGRAM_BYTES));
    server.connect(to.address).await?;
    loop {
        buffer.clear();
        tokio::select! {
            Some(datagram) = datagrams.recv() => server.send(&datagram).await?,
            received = server.recv_buf(&mut buffer) => {
                received?;
                listener.send_to(&buffer, client).await?
            }
            () = tokio::time::sleep(UDP_IDLE_TIMEOUT) => return Ok(()),
        };
    }
}
