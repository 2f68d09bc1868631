//! Hands a request to the node that has its computer, over TLS with a key that only the fleet has.

use std::sync::Arc;
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_spec::SecretKey;
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Request, StatusCode};
use axum::response::Response;
use hyper::client::conn::http1::handshake;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use zeroize::Zeroizing;

const NAME: &str = "node.arc.invalid";
/// What precedes an Ed25519 seed in PKCS #8.
const PKCS8_START: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// How long a node may take to shake hands. One that is frozen accepts, and says nothing.
const GREETING: Duration = Duration::from_secs(2);

/// Marks a request that another node has let in and handed on.
#[derive(Clone, Copy)]
pub(crate) struct FromPeer;

pub(crate) struct Peers {
    pub acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Peers {
    pub(super) fn new(host_key: &SecretKey) -> Result<Self> {
        let seed =
            Zeroizing::new(blake3::derive_key("arc fleet 1 peers", host_key.expose().as_bytes()));
        let key = PrivatePkcs8KeyDer::from([PKCS8_START, &*seed].concat());
        Self::with_key(key)
            .map_err(|error| Error::failed(format!("cannot make a node's key: {error}")))
    }

    /// The holder's answer, or nothing if it is sure not to have acted on the request.
    pub(super) async fn forward(
        &self,
        address: &str,
        parts: &Parts,
        body: Bytes,
    ) -> Result<Option<Response>> {
        let greet = async {
            let tcp = TcpStream::connect(address).await.ok()?;
            tcp.set_nodelay(true).ok()?;
            // An answer from a machine that has vanished must end some time.
            rustix::net::sockopt::set_socket_keepalive(&tcp, true).ok()?;
            rustix::net::sockopt::set_tcp_keepidle(&tcp, Duration::from_secs(10)).ok()?;
            let tls = self.connector.connect(ServerName::try_from(NAME).ok()?, tcp).await.ok()?;
            handshake(TokioIo::new(tls)).await.ok()
        };
        let Ok(Some((mut sender, connection))) = tokio::time::timeout(GREETING, greet).await else {
            return Ok(None);
        };
        tokio::spawn(connection.with_upgrades());
        let mut request = Request::new(Body::from(body));
        (*request.method_mut(), *request.uri_mut()) = (parts.method.clone(), parts.uri.clone());
        request.headers_mut().clone_from(&parts.headers);
        for name in ["content-length", "expect", "transfer-encoding"] {
            request.headers_mut().remove(name);
        }
        let mut response = sender.send_request(request).await.map_err(|_| broken_off())?;
        if let Some(near) = parts.extensions.get::<OnUpgrade>().cloned()
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let far = hyper::upgrade::on(&mut response);
            tokio::spawn(async {
                let (near, far) = tokio::try_join!(near, far).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far))
                    .await
                    .ok()
            });
        }
        Ok((response.status() != StatusCode::MISDIRECTED_REQUEST).then(|| response.map(Body::new)))
    }

    /// Each node makes the same certificate, and trusts that alone, at both ends.
    #[allow(deprecated, reason = "ring is the one TLS backend here")]
    fn with_key(key: PrivatePkcs8KeyDer<'static>) -> Result<Self, Box<dyn std::error::Error>> {
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519)?;
        let certificate = CertificateParams::new([NAME.into()])?.self_signed(&pair)?.der().clone();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let (roots, provider) =
            (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let (chain, key) = (vec![certificate], PrivateKeyDer::from(key));
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

pub(super) fn broken_off() -> Error {
    Error::failed("the node that has the computer broke off, and may have acted on the request")
        .fix("try again; a message with a key is stored once")
}
