//! What keeps keys from being read on their way to the server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_aos::{Error, Result};
use arc_owner::read_text;
use axum::http::uri::Authority;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// How clients reach a server.
pub enum Transport {
    /// In the clear, and so only on loopback.
    Plain,
    /// Over TLS, with these PEM files.
    Tls {
        /// The server's certificate, and then any that vouch for it.
        chain: PathBuf,
        /// Its private key.
        key: PathBuf,
    },
    /// Through a proxy that ends TLS, at this origin.
    Proxied(String),
}

impl Transport {
    /// Through the proxy at `url`.
    pub fn proxied(url: &str) -> Result<Self> {
        let url = url.trim_end_matches('/').trim_end_matches(":443").to_ascii_lowercase();
        match url.strip_prefix("https://").map(str::parse::<Authority>) {
            Some(Ok(name)) if !name.as_str().contains('@') => Ok(Self::Proxied(url)),
            _ => Err(Error::input(format!("{url:?} is not the HTTPS URL of a whole site"))
                .fix("write it like https://arc.example.com")),
        }
    }

    /// Checks that it is safe at `address`, and loads its keys.
    pub(super) fn prepare(&self, address: SocketAddr) -> Result<Option<TlsAcceptor>> {
        match self {
            Self::Plain if !address.ip().to_canonical().is_loopback() => {
                Err(Error::input(format!("keys would cross the network to {address} in the clear"))
                    .fix("add --tls-cert and --tls-key, or --behind-proxy URL if a proxy ends TLS"))
            }
            Self::Tls { chain, key } => acceptor(chain, key).map(Some),
            Self::Plain | Self::Proxied(_) => Ok(None),
        }
    }

    pub(super) fn url(&self, address: SocketAddr) -> String {
        match self {
            Self::Plain => format!("http://{address}"),
            Self::Tls { .. } => format!("https://{address}"),
            Self::Proxied(url) => url.clone(),
        }
    }
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unreadable = |path: &Path, error: pem::Error| {
        Error::input(format!("cannot read {}: {error}", path.display())).fix("give a PEM file")
    };
    let certificates = CertificateDer::pem_slice_iter(read_text(chain)?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| unreadable(chain, error))?;
    let private = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes())
        .map_err(|error| unreadable(key, error))?;
    #[allow(deprecated, reason = "ring is the one TLS backend here")]
    let mut config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, private))
            .map_err(|error| {
                Error::input(format!("{} cannot serve TLS: {error}", chain.display()))
                    .fix("give a certificate, and the key that it is for")
            })?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
