//! Which upstream certificates are believed.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio::sync::OnceCell;

use crate::{Refusal, limits};

/// The host's roots, read at first use, and the TLS settings made from them.
pub(crate) struct Trust {
    files: Vec<PathBuf>,
    roots: OnceCell<RootCertStore>,
    configs: Mutex<HashMap<Choice, Arc<ClientConfig>>>,
}

/// The protocols offered to an upstream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Offer {
    Http1,
    Both,
}

/// A route's own roots, and what is offered.
type Choice = (Option<String>, Offer);

impl Trust {
    pub(crate) fn new(files: Vec<PathBuf>) -> Self {
        Self { files, roots: OnceCell::new(), configs: Mutex::default() }
    }

    /// Settings that believe the host's roots and those in `extra`.
    pub(crate) async fn client(
        &self,
        extra: Option<&str>,
        offer: Offer,
    ) -> Result<Arc<ClientConfig>, Refusal> {
        let key = (extra.map(str::to_owned), offer);
        if let Some(config) = self.configs.lock().get(&key) {
            return Ok(config.clone());
        }
        let read = || {
            let files = self.files.clone();
            tokio::task::spawn_blocking(move || read_roots(&files))
        };
        let mut roots = self.roots.get_or_try_init(read).await.map_err(no_roots)?.clone();
        let extra = certificates(extra.unwrap_or_default().as_bytes());
        roots.add_parsable_certificates(extra.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .map_err(no_roots)?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(no_roots)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, extra }))
            .with_no_client_auth();
        config.alpn_protocols = match offer {
            Offer::Http1 => vec![b"http/1.1".into()],
            Offer::Both => vec![b"h2".into(), b"http/1.1".into()],
        };
        let mut configs = self.configs.lock();
        if configs.len() >= limits::CERTIFICATES {
            configs.clear();
        }
        Ok(configs.entry(key).or_insert(Arc::new(config)).clone())
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one backend here")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    // The first group is the one offered at once, so it must be the one that servers prefer.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

fn read_roots(files: &[PathBuf]) -> RootCertStore {
    let read = |path: &Path| {
        let mut pem = Vec::new();
        File::open(path).ok()?.take(limits::ROOTS).read_to_end(&mut pem).ok().map(|_| pem)
    };
    let system = SYSTEM_BUNDLES.iter().find_map(|path| read(path.as_ref()));
    let mut roots = RootCertStore::empty();
    for pem in files.iter().filter_map(|path| read(path)).chain(system) {
        roots.add_parsable_certificates(certificates(&pem));
    }
    roots
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

fn no_roots<E>(_: E) -> Refusal {
    let message = "The host has no root certificates. The owner must install them or give --ca.";
    Refusal::own(502, "upstream_untrusted", message)
}

/// The usual checks, but a route's own root may also be the server's certificate.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    extra: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificates as authorities, which webpki refuses in a
            // leaf. It has checked the dates by then, and those have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.extra.iter().any(|root| root == leaf) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
