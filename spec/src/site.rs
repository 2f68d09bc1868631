//! Places on the network: what a mount opens, and where a request to it lies in the world.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::{Invalid, WorldPath, ensure};

const WEB: &str = "web";
const MAX_HOST: usize = 253;

/// What is spoken at a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// HTTP in TLS.
    Https,
    /// Plain HTTP.
    Http,
    /// Anything.
    Tcp,
}

/// Where one request goes. It has no query, and its path is decoded and resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    /// What is spoken.
    pub scheme: Scheme,
    /// A lower-case DNS name, or an IP address without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The path, which is `/` for a tunnel.
    pub path: WorldPath,
}

/// The source of a mount that is on the network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Site {
    /// Every DNS name, on the usual ports of HTTP and HTTPS.
    Web,
    /// Every name that ends with a dot and this URL's host, at or beneath its path.
    Beneath(Url),
    /// What is at or beneath this URL.
    At(Url),
}

impl Site {
    /// The ports that this opens on `host`, and what is spoken at each.
    pub fn ports(&self, host: &str) -> Vec<(u16, Scheme)> {
        let is_beneath = |domain: &str| {
            host.strip_suffix(domain).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
        };
        let is_name = || host.parse::<IpAddr>().is_err();
        match self {
            Self::Web if host.contains('.') && is_name() => {
                vec![(443, Scheme::Https), (80, Scheme::Http)]
            }
            Self::Beneath(url) if is_beneath(&url.host) && is_name() => {
                vec![(url.port, url.scheme)]
            }
            Self::At(url) if url.host == host => vec![(url.port, url.scheme)],
            _ => Vec::new(),
        }
    }

    /// Where `url` is in a world that has this mounted at `top`, if this opens it. Where the host
    /// can vary, it is the first name beneath `top`.
    pub fn place(&self, url: &Url, top: &WorldPath) -> Option<WorldPath> {
        self.ports(&url.host).contains(&(url.port, url.scheme)).then_some(())?;
        let rest =
            self.url().map_or(url.path.as_str().get(1..), |own| url.path.relative_to(&own.path))?;
        let host = if matches!(self, Self::At(_)) { "" } else { &url.host };
        [top.as_str(), host, rest]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/")
            .parse()
            .ok()
    }

    /// The URL that it was given as, without any `*.`.
    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Web => None,
            Self::Beneath(url) | Self::At(url) => Some(url),
        }
    }

    /// The host and port, if this names an address by itself: `localhost`, or an IP address.
    pub fn literal(&self) -> Option<(&str, u16)> {
        let Self::At(Url { host, port, .. }) = self else { return None };
        (host == "localhost" || host.parse::<IpAddr>().is_ok()).then_some((host, *port))
    }

    /// Whether this is a plain tunnel.
    pub fn is_tunnel(&self) -> bool {
        self.url().is_some_and(|url| url.scheme == Scheme::Tcp)
    }
}

impl Url {
    /// The scheme, host and port, as a URL spells them.
    pub fn origin(&self) -> String {
        let (name, usual) = self.scheme.describe();
        let host =
            if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if Some(self.port) == usual {
            format!("{name}://{host}")
        } else {
            format!("{name}://{host}:{}", self.port)
        }
    }
}

impl Scheme {
    /// Its name, and its usual port.
    fn describe(self) -> (&'static str, Option<u16>) {
        match self {
            Self::Https => ("https", Some(443)),
            Self::Http => ("http", Some(80)),
            Self::Tcp => ("tcp", None),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), if self.path.is_root() { "" } else { self.path.as_str() })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Web => f.write_str(WEB),
            Self::Beneath(url) => f.write_str(&url.to_string().replacen("://", "://*.", 1)),
            Self::At(url) => url.fmt(f),
        }
    }
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let schemes = [Scheme::Https, Scheme::Http, Scheme::Tcp];
        let split = schemes.into_iter().find_map(|scheme| {
            Some((scheme, text.strip_prefix(scheme.describe().0)?.strip_prefix("://")?))
        });
        let (scheme, rest) = split
            .ok_or_else(|| Invalid::new("a URL must start with https://, http:// or tcp://"))?;
        let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
        // It is not quoted, since what stands before an `@` is likely a password.
        ensure!(!authority.contains('@'), "a URL may not have a user or a password");
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'))
        {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
            None => (authority, scheme.describe().1),
        };
        let port = port
            .ok_or_else(|| Invalid::new(format!("{authority:?} needs a port from 1 to 65535")))?;
        ensure!(scheme != Scheme::Tcp || path == "/", "a tunnel has no path");
        Ok(Self { scheme, host: canonical_host(host)?, port, path: path.parse()? })
    }
}

impl FromStr for Site {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // It is not quoted, since a query often holds a key.
        ensure!(!text.contains(['?', '#']), "a site has no query and no fragment");
        match text.split_once("://") {
            _ if text == WEB => Ok(Self::Web),
            Some((scheme, rest)) if rest.starts_with("*.") => {
                let url: Url = format!("{scheme}://{}", &rest[2..]).parse()?;
                ensure!(url.host.parse::<IpAddr>().is_err(), "`*.` goes only before a name");
                Ok(Self::Beneath(url))
            }
            _ => text.parse().map(Self::At),
        }
    }
}

fn canonical_host(host: &str) -> Result<String, Invalid> {
    let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Some(address) = bracketed.and_then(|address| address.parse::<Ipv6Addr>().ok()) {
        return Ok(address.to_string());
    }
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    ensure!(
        host.len() <= MAX_HOST && host.split('.').all(is_label),
        "{host:?} is not a host name or an address"
    );
    Ok(host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_lies_beneath_its_mount_or_nowhere() {
        for (site, url, place) in [
            ("https://a.test", "https://a.test", Some("/m")),
            ("https://A.test:443/v1", "https://a.test/v1/x/y", Some("/m/x/y")),
            ("https://a.test/v1", "https://a.test/v10", None),
            ("https://a.test", "http://a.test", None),
            ("https://a.test", "https://a.test:444", None),
            ("https://a.test", "https://b.a.test", None),
            ("https://*.a.test/v1", "https://c.b.a.test/v1/x", Some("/m/c.b.a.test/x")),
            ("https://*.a.test", "https://a.test", None),
            ("https://*.a.test", "https://ba.test", None),
            ("http://*.0.0.1", "http://127.0.0.1", None),
            ("web", "http://a.test/x", Some("/m/a.test/x")),
            ("web", "https://a.test:8443", None),
            ("web", "http://localhost", None),
            ("web", "http://127.0.0.1", None),
            ("tcp://[0::1]:22", "tcp://[::1]:22", Some("/m")),
        ] {
            let found =
                site.parse::<Site>().unwrap().place(&url.parse().unwrap(), &"/m".parse().unwrap());
            assert_eq!(found.as_ref().map(WorldPath::as_str), place, "{url} in {site}");
        }
    }

    #[test]
    fn a_site_is_written_as_it_is_read() {
        for text in ["web", "https://*.a.test:8443/v1", "http://[::1]:8080", "tcp://a.test:22"] {
            assert_eq!(text.parse::<Site>().unwrap().to_string(), text);
        }
        for bad in [
            "ftp://a",
            "https://",
            "https://u:p@a",
            "https://a:0",
            "https://a/../b",
            "https://*",
            "https://a?b",
            "https://a/b?key=c",
            "tcp://a",
            "tcp://a:1/b",
            "http://::1",
        ] {
            assert!(bad.parse::<Site>().is_err(), "{bad}");
        }
    }
}
