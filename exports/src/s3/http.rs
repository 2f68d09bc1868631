//! The HTTP client under `object_store`. Its own would bring a second TLS backend, follow
//! redirects, read the environment, and take in a reply of any length.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::Uri;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind};
use object_store::client::{
    HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody, HttpService,
};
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
/// The most that is read of a file of roots. A system's is under 1 MiB.
const MAX_ROOTS: u64 = 16 << 20;

/// How many connections are kept for the next requests, and for how long.
const KEPT: usize = 16;
const KEPT_FOR: Duration = Duration::from_secs(15);

type Sender = SendRequest<HttpRequestBody>;

/// The way to one endpoint.
#[derive(Clone, Debug, Default)]
pub(super) struct Transport {
    tls: Option<Arc<ClientConfig>>,
    /// Each with when it was last used, oldest first.
    kept: Arc<Mutex<Vec<(Sender, Instant)>>>,
}

impl Transport {
    #[allow(deprecated, reason = "ring is the one backend here")]
    pub(super) fn tls(file: Option<&Path>) -> Result<Self> {
        let read = |file: &Path| {
            let mut pem = Vec::new();
            File::open(file)?.take(MAX_ROOTS).read_to_end(&mut pem).map(|_| pem)
        };
        let pem = match file {
            Some(file) => read(file).at(file)?,
            None => {
                SYSTEM_ROOTS.iter().find_map(|file| read(file.as_ref()).ok()).unwrap_or_default()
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
        let tls = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        Ok(Self { tls: Some(tls), ..Self::default() })
    }

    fn reuse(&self) -> Option<Sender> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|(sender, used)| !sender.is_closed() && used.elapsed() < KEPT_FOR);
        let place = kept.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(kept.remove(place).0)
    }

    async fn dial(&self, uri: &Uri) -> Result<Sender, HttpError> {
        let unreachable = |error: io::Error| {
            let authority = uri.authority().map_or("", |it| it.as_str());
            let cause = format!("cannot connect to {authority}: {error}");
            HttpError::new_boxed(HttpErrorKind::Connect, cause.into())
        };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let tcp = TcpStream::connect((host, port)).await;
        let tcp = tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp)).map_err(unreachable)?;
        let Some(config) = &self.tls else { return greet(tcp).await };
        let name = ServerName::try_from(host.to_owned()).map_err(unusable)?;
        let tls = tokio_rustls::TlsConnector::from(config.clone()).connect(name, tcp).await;
        greet(tls.map_err(unreachable)?).await
    }

    async fn send(
        &self,
        mut sender: Sender,
        request: HttpRequest,
    ) -> Result<HttpResponse, HttpError> {
        let reply = sender.send_request(request).await.map_err(broken)?;
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.push((sender, Instant::now()));
        if kept.len() > KEPT {
            kept.remove(0);
        }
        let cut = |error| HttpError::new_boxed(HttpErrorKind::Interrupted, error);
        Ok(reply.map(|body| HttpResponseBody::new(Limited::new(body, MAX_MAP).map_err(cut))))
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
        let authority = uri.authority().map_or("", |it| it.as_str());
        let value = HeaderValue::from_str(authority).map_err(unusable)?;
        request.headers_mut().entry(HOST).or_insert(value);
        *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        // The other end may have closed one that was kept.
        if let Some(sender) = self.reuse()
            && let Ok(reply) = self.send(sender, request.clone()).await
        {
            return Ok(reply);
        }
        self.send(self.dial(&uri).await?, request).await
    }
}

async fn greet(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Sender, HttpError> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Every request here may be repeated, which is what this kind tells the caller.
fn broken(error: hyper::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Request, error)
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}
