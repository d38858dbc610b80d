//! The pool's socket protocol. A client sends a `PlaneSpec` and receives `Details`, each as a line of JSON. It has
//! the control plane until it closes the connection. A pool that has none to give closes the connection.

use std::io::{self, ErrorKind};
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::json_lines;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::host::user;
use crate::state::{self, StateError, files};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_LINE_BYTES: u64 = 4 << 20;
/// Long enough for a control plane to start, but a suspended pool must not block a test forever.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("another pool, or localkube-pool.socket, already listens on {}", .path.display())]
    InUse { path: PathBuf },
    #[error("cannot listen on {}: {source}", .path.display())]
    Bind { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ListenError> for Error {
    fn from(error: ListenError) -> Self {
        let diagnostic = Diagnostic::error(&error);
        Self::Failed(match error {
            ListenError::InUse { .. } => diagnostic.help("use the running pool, or stop it first"),
            ListenError::Bind { .. } | ListenError::Io(_) => diagnostic,
        })
    }
}

pub struct Listener {
    socket: UnixListener,
    /// `None` if systemd owns the socket.
    lock: Option<state::Lock>,
}

fn path() -> PathBuf {
    user::runtime_dir().join("pool.sock")
}

impl Listener {
    pub fn from_systemd() -> io::Result<Option<Self>> {
        let Some(descriptor) = sd_notify::listen_fds()?.next() else { return Ok(None) };
        // SAFETY: systemd has handed this descriptor to this process, and nothing else here takes it.
        let socket = unsafe { std::os::unix::net::UnixListener::from_raw_fd(descriptor) };
        socket.set_nonblocking(true)?;
        Ok(Some(Self { socket: UnixListener::from_std(socket)?, lock: None }))
    }

    pub fn bind() -> Result<Self, ListenError> {
        let (folder, path) = (user::runtime_dir(), path());
        user::ensure_owned_dir(&folder)?;
        let in_use = || ListenError::InUse { path: path.clone() };
        let lock = state::lock(&folder)
            .map_err(|error| if let StateError::Io(error) = error { error.into() } else { in_use() })?;
        if std::os::unix::net::UnixStream::connect(&path).is_ok() {
            return Err(in_use());
        }
        let _ = fs_err::remove_file(&path);
        let socket =
            UnixListener::bind(&path).map_err(|source| ListenError::Bind { path: path.clone(), source })?;
        files::make_private(&path)?;
        Ok(Self { socket, lock: Some(lock) })
    }

    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) if is_same_user(&stream) => return stream,
                Ok(_) => {}
                // Most likely out of file descriptors, which is temporary.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = fs_err::remove_file(path());
        }
    }
}

/// Rejects another user's pool, because the request contains the test's settings.
pub async fn connect() -> io::Result<UnixStream> {
    Some(UnixStream::connect(path()).await?)
        .filter(is_same_user)
        .ok_or_else(|| ErrorKind::PermissionDenied.into())
}

fn is_same_user(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}

pub async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    json_lines::send(stream, &(VERSION, message)).await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut limited = BufReader::new(stream).take(MAX_LINE_BYTES);
    let (version, message): (String, T) =
        tokio::time::timeout(RECEIVE_TIMEOUT, json_lines::receive(&mut limited)).await??;
    if version == VERSION { Ok(message) } else { Err(ErrorKind::Unsupported.into()) }
}
