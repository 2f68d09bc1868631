//! The host's own proxy: when it applies, and how to open a tunnel through it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::dial::Stream;
use crate::path::percent_decode;
use crate::{Egress, Refusal, Service, Target, address, limits};

pub(crate) struct Proxy {
    pub(crate) target: Target,
    pub(crate) tls: bool,
    /// The value of `Proxy-Authorization`.
    pub(crate) authorization: Option<String>,
}

impl Proxy {
    /// The proxy for `target`, if any. One that cannot be understood is never gone round.
    pub(crate) fn choose(
        egress: &Egress,
        target: &Target,
        service: Service,
    ) -> Result<Option<Self>, Refusal> {
        fn given(url: &Option<String>) -> Option<&str> {
            url.as_deref().map(str::trim).filter(|url| !url.is_empty())
        }
        let url = match service {
            Service::Http => given(&egress.http_proxy),
            Service::Https => given(&egress.https_proxy),
            Service::Tcp => given(&egress.https_proxy).or(given(&egress.http_proxy)),
        };
        let Some(url) = url else { return Ok(None) };
        let mut exceptions = given(&egress.no_proxy).unwrap_or_default().split([',', ' ']);
        if address::is_loopback(&target.host) || exceptions.any(|entry| exempts(entry, target)) {
            return Ok(None);
        }
        let unusable = || Refusal::unreachable("The host's proxy is not an http or https URL.");
        Self::parse(url).map(Some).ok_or_else(unusable)
    }

    /// Asks for a tunnel to `target`, and returns the proxy's status.
    pub(crate) async fn connect(
        &self,
        stream: &mut Stream,
        target: &Target,
    ) -> Result<u16, Refusal> {
        let failed = || Refusal::unreachable("The host's proxy did not answer in HTTP.");
        let authority = target.authority(None)?;
        let mut head = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n");
        if let Some(authorization) = &self.authorization {
            head += &format!("Proxy-Authorization: {authorization}\r\n");
        }
        head += "\r\n";
        stream.write_all(head.as_bytes()).await.map_err(|_| failed())?;
        stream.flush().await.map_err(|_| failed())?;

        // Byte by byte, since what follows belongs to the tunnel and SSH servers speak first.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") {
            if reply.len() >= limits::HEAD {
                return Err(failed());
            }
            reply.push(stream.read_u8().await.map_err(|_| failed())?);
        }
        let status = reply.get(9..12).filter(|_| reply.starts_with(b"HTTP/1."));
        status.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or_else(failed)
    }

    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let (target, service) =
            Target::of_url(&format!("{scheme}://{place}").parse::<Uri>().ok()?)?;
        let authorization = login.map(|login| {
            let mut pair = percent_decode(login.as_bytes());
            if !login.contains(':') {
                pair.push(b':');
            }
            format!("Basic {}", STANDARD.encode(pair))
        });
        Some(Self { target, tls: service == Service::Https, authorization })
    }
}

/// Whether one entry of `no_proxy` covers `target`.
fn exempts(entry: &str, target: &Target) -> bool {
    let entry = entry.to_ascii_lowercase();
    let with_port = entry.strip_suffix(&format!(":{}", target.port));
    let name = with_port.unwrap_or(&entry).trim_matches(['[', ']']);
    if name == "*" {
        return true;
    }
    if let Ok(address) = target.host.parse() {
        return match name.split_once('/').map(|(network, bits)| (network.parse(), bits.parse())) {
            Some((Ok(network), Ok(bits))) => address::is_within(address, network, bits),
            _ => name.parse() == Ok(address),
        };
    }
    let domain = name.trim_start_matches('*').trim_matches('.');
    let before = target.host.strip_suffix(domain);
    !domain.is_empty() && before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
}
