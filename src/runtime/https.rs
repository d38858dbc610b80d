//! A small HTTPS client that verifies the server and presents a client certificate.

use std::error::Error;
use std::sync::Arc;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::plan::identity::Access;

const MAX_BODY_BYTES: usize = 1 << 20;

pub type HttpsError = Box<dyn Error + Send + Sync>;

pub struct Client {
    access: Access,
    /// Kept between requests, to spare both ends a handshake every few seconds.
    connection: Option<SendRequest<Empty<Bytes>>>,
}

impl Client {
    pub fn new(access: &Access) -> Self {
        Self { access: access.clone(), connection: None }
    }

    pub async fn get(&mut self, path: &str) -> Result<(StatusCode, Bytes), HttpsError> {
        // Taken out, so that a request that fails or is given up takes its connection with it.
        let mut connection = match self.connection.take() {
            Some(kept) if !kept.is_closed() => kept,
            _ => self.connect().await?,
        };
        let request = Request::get(path)
            .header(header::HOST, self.access.server.socket().to_string())
            .header(header::USER_AGENT, concat!("localkube/", env!("CARGO_PKG_VERSION")))
            .body(Empty::new())?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
        self.connection = Some(connection);
        Ok((head.status, body))
    }

    async fn connect(&self) -> Result<SendRequest<Empty<Bytes>>, HttpsError> {
        let server = self.access.server.socket();
        let stream = TcpStream::connect(server).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(self.tls()?)).connect(server.ip().into(), stream).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(sender)
    }

    fn tls(&self) -> Result<ClientConfig, HttpsError> {
        let Access { ca, client, .. } = &self.access;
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
}
