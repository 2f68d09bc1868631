//! Keeps out the pages of other sites.

use std::net::IpAddr;

use arc_aos::{Error, ErrorKind};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

use crate::failure::Answer;
use crate::listen::Transport;

pub(super) fn check(transport: &Transport, headers: &HeaderMap) -> Answer<()> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let host: Authority =
        host.parse().map_err(|_| Error::input("the request has no valid Host"))?;
    // A site can point its own name at this address, but has no certificate of this server's.
    let (is_own_name, own_origin) = match transport {
        Transport::Plain => (is_fixed(host.host()), format!("http://{host}")),
        Transport::Tls { .. } => (true, format!("https://{host}")),
        Transport::Proxied(url) => {
            let name = url.strip_prefix("https://").and_then(|it| it.parse::<Authority>().ok());
            let is_proxy = name.is_some_and(|name| name.host().eq_ignore_ascii_case(host.host()));
            (is_proxy || is_fixed(host.host()), url.clone())
        }
    };
    let refuse = |cause: String| Error::new(ErrorKind::NoAuthority, cause);
    if !is_own_name {
        return Err(refuse(format!("{} is not this server's name", host.host()))
            .fix("use its address, or start it with --tls-cert or --behind-proxy")
            .into());
    }
    let mut origins = headers.get_all(header::ORIGIN).iter();
    if origins.any(|origin| !origin.as_bytes().eq_ignore_ascii_case(own_origin.as_bytes())) {
        return Err(refuse("a page of another origin cannot use this server".into()).into());
    }
    Ok(())
}

/// Whether no DNS server has a say in where `host` leads.
fn is_fixed(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
