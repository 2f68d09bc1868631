//! The HTTP client under `object_store`. Its own would bring a second TLS backend, follow
//! redirects, read the environment, and take in a reply of any length.

use std::io;
use std::path::Path;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::header::{HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind};
use object_store::client::{HttpRequest, HttpResponse, HttpResponseBody, HttpService};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::backup::format::MAX_MAP;
use crate::error::{At, Error, Result};

const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Objects are large and few, so each request has a connection of its own.
#[derive(Clone, Debug)]
pub(super) struct Transport(Option<Arc<ClientConfig>>);

impl Transport {
    pub(super) fn plain() -> Self {
        Self(None)
    }

    #[allow(deprecated, reason = "ring is the one backend here")]
    pub(super) fn tls(file: Option<&Path>) -> Result<Self> {
        let pem = match file {
            Some(file) => std::fs::read(file).at(file)?,
            None => {
                SYSTEM_ROOTS.iter().find_map(|file| std::fs::read(file).ok()).unwrap_or_default()
            }
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        if roots.is_empty() {
            return Err(Error::Invalid("there are no root certificates to check S3 with".into()));
        }
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self(Some(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let uri = request.uri().clone();
        let (host, authority) =
            (uri.host().unwrap_or_default(), uri.authority().map_or("", |it| it.as_str()));
        let unusable = |error| HttpError::new_boxed(HttpErrorKind::Unknown, error);
        let value = HeaderValue::from_str(authority).map_err(|error| unusable(error.into()))?;
        request.headers_mut().entry(HOST).or_insert(value);
        *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();

        let unreachable = |kind, error: io::Error| {
            HttpError::new_boxed(kind, format!("cannot connect to {authority}: {error}").into())
        };
        let host = host.trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if self.0.is_some() { 443 } else { 80 });
        let tcp = TcpStream::connect((host, port))
            .await
            .and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp));
        let tcp = tcp.map_err(|error| unreachable(HttpErrorKind::Connect, error))?;
        let Some(config) = &self.0 else { return send(tcp, request).await };
        let name = ServerName::try_from(host.to_owned()).map_err(|error| unusable(error.into()))?;
        let tls = tokio_rustls::TlsConnector::from(config.clone()).connect(name, tcp).await;
        send(tls.map_err(|error| unreachable(HttpErrorKind::Connect, error))?, request).await
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    // Every request here may be repeated, which is what this kind tells the caller.
    let broken = |error| HttpError::new(HttpErrorKind::Request, error);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection);
    let reply = sender.send_request(request).await.map_err(broken)?;
    let cut = |error| HttpError::new_boxed(HttpErrorKind::Interrupted, error);
    Ok(reply.map(|body| HttpResponseBody::new(Limited::new(body, MAX_MAP).map_err(cut))))
}
