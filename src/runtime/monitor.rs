//! The daemon's own listener: `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::control::{self, StatusRequest};
use super::metrics;
use crate::gateway::{self, Seats};
use crate::status::State;

const MOST_CONNECTIONS: usize = 32;
/// For the whole of a connection, which carries one request.
const PATIENCE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Dropping it ends the listener.
pub struct Monitor {
    pub address: SocketAddr,
    task: JoinSet<()>,
}

impl Monitor {
    pub fn start(address: SocketAddr, statuses: mpsc::Sender<StatusRequest>) -> io::Result<Self> {
        let mut task = JoinSet::new();
        task.spawn(accept(gateway::bind(address)?.listen(128)?, statuses));
        Ok(Self { address, task })
    }

    /// Returns when its port is free.
    pub async fn stop(mut self) {
        self.task.shutdown().await;
    }
}

async fn accept(listener: TcpListener, statuses: mpsc::Sender<StatusRequest>) {
    let seats = Seats::new(MOST_CONNECTIONS);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely; some will come free.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let ((seat, evicted), statuses) = (seats.take(), statuses.clone());
        tokio::spawn(async move {
            let service =
                hyper::service::service_fn(|request| answer(request.uri().path().to_owned(), &statuses));
            let connection = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::select! {
                _ = tokio::time::timeout(PATIENCE, connection) => drop(seat),
                _ = evicted => {}
            }
        });
        tokio::task::yield_now().await;
    }
}

async fn answer(
    path: String,
    statuses: &mpsc::Sender<StatusRequest>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut kind = "text/plain; charset=utf-8";
    // That there is an answer at all shows that the supervisor's loop is turning.
    let (code, body) = match (path.as_str(), control::request_status(statuses).await) {
        (_, None) => (StatusCode::SERVICE_UNAVAILABLE, "stopped\n".to_owned()),
        ("/healthz", _) => (StatusCode::OK, "ok\n".to_owned()),
        ("/readyz", Some(status)) if status.state == State::Ready => (StatusCode::OK, "ready\n".to_owned()),
        // Only the state: a reason can quote a component.
        ("/readyz", Some(status)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", status.state)),
        ("/metrics", Some(status)) => {
            kind = OPEN_METRICS;
            (StatusCode::OK, metrics::text(&status))
        }
        _ => (StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
