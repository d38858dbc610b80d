//! The control socket in the state folder: one line of request, then JSON until the end.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::state::{self, Layout, StateDir, files};
use crate::status::{State, Status};

const SOCKET: &str = "control.sock";
const STATUS_REQUEST: &str = "status\n";
const PATIENCE: Duration = Duration::from_secs(10);

pub type StatusRequest = oneshot::Sender<Status>;

pub fn serve(state: &StateDir) -> io::Result<mpsc::Receiver<StatusRequest>> {
    let path = state.layout.root().join(SOCKET);
    // We hold the lock, so a socket that is here was left by a daemon that has gone.
    let _ = fs_err::remove_file(&path);
    let listener = with_short_path(&state.layout, UnixListener::bind)?;
    files::make_private(&path)?;
    let (requests, receiver) = mpsc::channel(16);
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(tokio::spawn(tokio::time::timeout(PATIENCE, answer(stream, requests.clone()))))
                }
                // Out of descriptors, most likely; some will come free.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(receiver)
}

async fn answer(mut stream: UnixStream, requests: mpsc::Sender<StatusRequest>) -> Option<()> {
    let mut request = String::new();
    BufReader::new(&mut stream).take(256).read_line(&mut request).await.ok()?;
    if request != STATUS_REQUEST {
        return None;
    }
    let (reply, status) = oneshot::channel();
    requests.send(reply).await.ok()?;
    stream.write_all(&serde_json::to_vec(&status.await.ok()?).ok()?).await.ok()
}

/// The daemon's answer, or what the last one left behind.
pub fn find_status(layout: &Layout) -> io::Result<Status> {
    if let Some(status) = ask_status(layout)? {
        return Ok(status);
    }
    Ok(match state::last_failure(layout)? {
        Some((summary, report)) => Status {
            state: State::Failed,
            summary: format!("failed: {summary}"),
            error: Some(report),
            ..Status::default()
        },
        None => Status {
            summary: format!("stopped: no daemon is running in {}", layout.root().display()),
            ..Status::default()
        },
    })
}

/// `None` if no daemon is running on this folder.
pub fn ask_status(layout: &Layout) -> io::Result<Option<Status>> {
    let exchange = || {
        let mut stream = with_short_path(layout, std::os::unix::net::UnixStream::connect)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(STATUS_REQUEST.as_bytes())?;
        io::read_to_string(stream)
    };
    match exchange() {
        // It exited while we were asking.
        Ok(reply) if reply.is_empty() => Ok(None),
        Ok(reply) => Ok(Some(serde_json::from_str(&reply)?)),
        Err(error) => match error.kind() {
            ErrorKind::NotFound
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::BrokenPipe => Ok(None),
            ErrorKind::WouldBlock => {
                Err(io::Error::other(format!("the daemon did not answer in {} s", PATIENCE.as_secs())))
            }
            _ => Err(error),
        },
    }
}

/// A socket's address holds about a hundred bytes, and a state folder's path can be longer.
fn with_short_path<T>(layout: &Layout, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = fs_err::File::open(layout.root())?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}
