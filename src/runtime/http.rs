//! A small HTTP client. Over TLS it verifies the server and presents a client certificate.

use std::sync::Arc;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::chore::BoxError;
use crate::plan::Endpoint;
use crate::plan::identity::Access;

const MAX_BODY_BYTES: usize = 1 << 20;

type Connection = SendRequest<Empty<Bytes>>;

#[derive(Default)]
pub struct Client {
    /// Kept between requests, to spare both ends a handshake every few seconds.
    connections: Vec<(Endpoint, Connection)>,
}

impl Client {
    pub async fn get(
        &mut self,
        server: Endpoint,
        tls: Option<&Access>,
        path: &str,
    ) -> Result<(StatusCode, Bytes), BoxError> {
        // Taken out, so that a request that fails or is given up takes its connection with it.
        let kept = self.connections.extract_if(.., |(to, _)| *to == server).next();
        let mut connection = match kept {
            Some((_, kept)) if !kept.is_closed() => kept,
            _ => connect(server, tls).await?,
        };
        let request = Request::get(path)
            .header(header::HOST, server.socket().to_string())
            .header(header::USER_AGENT, concat!("localkube/", env!("CARGO_PKG_VERSION")))
            .body(Empty::new())?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
        self.connections.push((server, connection));
        Ok((head.status, body))
    }
}

async fn connect(server: Endpoint, tls: Option<&Access>) -> Result<Connection, BoxError> {
    let stream = TcpStream::connect(server.socket()).await?;
    stream.set_nodelay(true)?;
    match tls {
        Some(access) => {
            handshake(
                TlsConnector::from(Arc::new(tls_config(access)?))
                    .connect(server.socket().ip().into(), stream)
                    .await?,
            )
            .await
        }
        None => handshake(stream).await,
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Connection, BoxError> {
    let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(sender)
}

fn tls_config(Access { ca, client, .. }: &Access) -> Result<ClientConfig, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&fs_err::read(ca)?)?)?;
    let certificate = CertificateDer::from_pem_slice(&fs_err::read(&client.certificate)?)?;
    let key = PrivateKeyDer::from_pem_slice(&fs_err::read(&client.key)?)?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which probes on this host do not need"
    )]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?)
}
