//! Reaching an upstream: the address rule, the host's proxy, then TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use hyper::Uri;
use hyper::http::uri::Authority;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, Error};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::proxy::Proxy;
use crate::socket::{Probe, Socket};
use crate::trust::{Offer, Trust};
use crate::{Credential, Refusal, Service, Target, address, limits};

/// How the host itself reaches the internet.
#[derive(Clone, Default)]
pub struct Egress {
    /// The proxy's URL for HTTPS and tunnels.
    pub https_proxy: Option<String>,
    /// The proxy's URL for plain HTTP, and for tunnels if there is no other.
    pub http_proxy: Option<String>,
    /// Domains, addresses and networks to dial directly, with commas between them.
    pub no_proxy: Option<String>,
    /// PEM files of roots to believe besides the system's.
    pub roots: Vec<PathBuf>,
}

/// How to reach one upstream.
#[derive(Debug, Clone, Default)]
pub struct Route {
    /// `ADDR:PORT` to dial in place of the target. The certificate must still name the target.
    pub connect_to: Option<String>,
    /// More roots to believe, as PEM.
    pub ca_pem: Option<String>,
    /// Whether the target may be an address that is not public.
    pub allow_private: bool,
    /// The secret to swap in and to scrub.
    pub credential: Option<Credential>,
    /// Whether every request but GET and HEAD counts as a call to a model.
    pub metered: bool,
}

impl fmt::Debug for Egress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A proxy's URL may hold a password.
        formatter.debug_struct("Egress").field("roots", &self.roots).finish_non_exhaustive()
    }
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
pub(crate) type Stream = Box<dyn Io>;

/// All that decides where a connection leads and who may share it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) target: Target,
    pub(crate) service: Service,
    pub(crate) connect_to: Option<String>,
    pub(crate) ca_pem: Option<String>,
    pub(crate) allow_private: bool,
    /// Keeps a connection that has carried a secret from routes that would not scrub it.
    pub(crate) placeholder: Option<String>,
}

pub(crate) struct Dialled {
    pub(crate) stream: Stream,
    pub(crate) probe: Probe,
    pub(crate) http2: bool,
    /// Set if the stream ends at this proxy, which forwards requests one by one.
    pub(crate) forwarder: Option<Proxy>,
}

pub(crate) struct Dialler {
    egress: Egress,
    pub(crate) trust: Trust,
}

impl Destination {
    pub(crate) fn new(target: &Target, service: Service, route: &Route) -> Self {
        Self {
            target: target.clone(),
            service,
            connect_to: route.connect_to.clone(),
            ca_pem: route.ca_pem.clone(),
            allow_private: route.allow_private,
            placeholder: route.credential.as_ref().map(|it| it.placeholder().to_owned()),
        }
    }

    pub(crate) fn authority(&self) -> Result<Authority, Refusal> {
        self.target.authority(Some(self.service))
    }
}

impl Target {
    /// The host and port as in a URL, less the port that `service` implies.
    pub(crate) fn authority(&self, service: Option<Service>) -> Result<Authority, Refusal> {
        let Self { host, port } = self;
        let mut text = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        if !matches!((service, port), (Some(Service::Https), 443) | (Some(Service::Http), 80)) {
            text += &format!(":{port}");
        }
        let authority = text.parse().ok().filter(|_| !host.contains('@'));
        authority.ok_or_else(|| Refusal::bad_request("The host's name is not valid."))
    }

    pub(crate) fn of_url(url: &Uri) -> Option<(Self, Service)> {
        let (service, port) = match url.scheme_str()? {
            "https" => (Service::Https, 443),
            "http" => (Service::Http, 80),
            _ => return None,
        };
        let host = url.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        Some((Self { host, port: url.port_u16().unwrap_or(port) }, service))
    }
}

impl Dialler {
    pub(crate) fn new(egress: Egress) -> Self {
        Self { trust: Trust::new(egress.roots.clone()), egress }
    }

    pub(crate) async fn dial(&self, to: &Destination, offer: Offer) -> Result<Dialled, Refusal> {
        let dial = async {
            let dialled = self.reach(to).await?;
            match to.service {
                Service::Https => {
                    self.secure(dialled, &to.target, to.ca_pem.as_deref(), offer).await
                }
                Service::Http | Service::Tcp => Ok(dialled),
            }
        };
        let late = |_| Refusal::timeout(format!("Connecting to {} timed out.", to.target.host));
        // Boxed, so that a request on a pooled connection does not carry a handshake's state.
        timeout(limits::DIALLING, Box::pin(dial)).await.map_err(late)?
    }

    async fn reach(&self, to: &Destination) -> Result<Dialled, Refusal> {
        let host = &to.target.host;
        let failed = |error| unreachable(host, &error);
        if let Some(place) = &to.connect_to {
            let addresses = lookup_host(place.as_str()).await.map_err(failed)?.collect();
            return connect(addresses).await.map_err(failed);
        }
        let Some(proxy) = Proxy::choose(&self.egress, &to.target, to.service)? else {
            let unknown = |_| Refusal::unreachable(format!("The name {host} does not resolve."));
            let addresses = resolve(&to.target).await.map_err(unknown)?;
            if !to.allow_private {
                address::check(host, &addresses)?;
            }
            return connect(addresses).await.map_err(failed);
        };
        if !to.allow_private
            && let Ok(Ok(found)) = timeout(limits::LOOKUP_BEHIND_PROXY, resolve(&to.target)).await
        {
            address::check(host, &found)?;
        }
        let mut dialled = self.reach_proxy(&proxy).await?;
        match proxy.connect(&mut dialled.stream, &to.target).await? {
            200..300 => Ok(dialled),
            // Most proxies tunnel only to port 443, and want plain requests handed to them.
            400 | 403 | 405 | 501 if to.service == Service::Http => {
                let dialled = self.reach_proxy(&proxy).await?;
                Ok(Dialled { forwarder: Some(proxy), ..dialled })
            }
            status => Err(Refusal::unreachable(format!(
                "The host's proxy answered {status} when asked for {host}."
            ))),
        }
    }

    async fn reach_proxy(&self, proxy: &Proxy) -> Result<Dialled, Refusal> {
        let failed = |error| unreachable("the host's proxy", &error);
        let dialled =
            connect(resolve(&proxy.target).await.map_err(failed)?).await.map_err(failed)?;
        if !proxy.tls {
            return Ok(dialled);
        }
        let secured = self.secure(dialled, &proxy.target, None, Offer::Http1).await;
        secured.map_err(|_| Refusal::unreachable("TLS with the host's proxy failed."))
    }

    async fn secure(
        &self,
        dialled: Dialled,
        target: &Target,
        ca_pem: Option<&str>,
        offer: Offer,
    ) -> Result<Dialled, Refusal> {
        let name = ServerName::try_from(target.host.clone())
            .map_err(|_| Refusal::bad_request("The host's name is not valid."))?;
        let connector = TlsConnector::from(self.trust.client(ca_pem, offer).await?);
        let stream = connector
            .connect(name, dialled.stream)
            .await
            .map_err(|error| untrusted(target, &error))?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialled { stream: Box::new(stream), http2, ..dialled })
    }
}

async fn resolve(target: &Target) -> io::Result<Vec<SocketAddr>> {
    match address::literal(&target.host) {
        Some(all) => Ok(all.into_iter().map(|one| SocketAddr::new(one, target.port)).collect()),
        None => Ok(lookup_host((target.host.as_str(), target.port)).await?.collect()),
    }
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Dialled> {
    let socket = Socket::connect(addresses).await?;
    Ok(Dialled { probe: socket.probe(), stream: Box::new(socket), http2: false, forwarder: None })
}

fn unreachable(whom: &str, error: &io::Error) -> Refusal {
    Refusal::unreachable(format!("Could not connect to {whom}: {}.", error.kind()))
}

/// rustls quotes the certificate in its errors, so they are put in other words.
fn untrusted(Target { host, .. }: &Target, error: &io::Error) -> Refusal {
    let Some(Error::InvalidCertificate(flaw)) = error.get_ref().and_then(|it| it.downcast_ref())
    else {
        return Refusal::unreachable(format!("The TLS handshake with {host} failed."));
    };
    let flaw = match flaw {
        CertificateError::UnknownIssuer => {
            "has an unknown issuer, which the owner can add with --ca"
        }
        CertificateError::NotValidForNameContext { .. } => "is for another name",
        CertificateError::ExpiredContext { .. } => "has expired",
        _ => "is not valid",
    };
    Refusal::own(502, "upstream_untrusted", format!("The certificate of {host} {flaw}."))
}
