//! Single gRPC calls, for the container runtime and for etcd.

use std::io;

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};

pub struct Channel(SendRequest<Full<Bytes>>);

impl Channel {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<Self> {
        let (sender, driver) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Each message has a byte for "not compressed" and four for its length before it.
    pub async fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> io::Result<Reply> {
        let length = u32::try_from(request.encoded_len()).map_err(io::Error::other)?;
        let body = [&[0][..], &length.to_be_bytes(), &request.encode_to_vec()].concat();
        let request =
            Request::post(format!("http://localhost/{method}")).header("content-type", "application/grpc");
        let request = request.header("te", "trailers").body(Full::from(body)).map_err(io::Error::other)?;
        let (head, body) = self.0.clone().send_request(request).await.map_err(io::Error::other)?.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?;

        let outcome = body.trailers().unwrap_or(&head.headers);
        if outcome.get("grpc-status").is_none_or(|status| status != "0") {
            let message = outcome.get("grpc-message").and_then(|message| message.to_str().ok());
            return Err(io::Error::other(message.unwrap_or("it gave no reason").to_owned()));
        }
        Reply::decode(body.to_bytes().get(5..).unwrap_or_default()).map_err(io::Error::other)
    }
}
