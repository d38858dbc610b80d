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
use tokio::net::TcpStream;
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
        let (listener, seats) = (gateway::bind(address)?.listen(128)?, Seats::new(MOST_CONNECTIONS));
        task.spawn(gateway::accept(listener, seats, move |stream, _, seat| {
            serve(stream, statuses.clone(), seat)
        }));
        Ok(Self { address, task })
    }

    /// Returns when its port is free.
    pub async fn stop(mut self) {
        self.task.shutdown().await;
    }
}

async fn serve(stream: TcpStream, statuses: mpsc::Sender<StatusRequest>, _seat: impl Send) {
    let service = hyper::service::service_fn(|request| answer(request.uri().path().to_owned(), &statuses));
    let connection = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(PATIENCE, connection).await;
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
