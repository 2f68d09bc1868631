//! Which headers cross the gateway.

use hyper::header::{
    ACCEPT_CHARSET, ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, COOKIE, HeaderName, HeaderValue,
    TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::{HeaderMap, Method};

use crate::{Refusal, RequestKind};

/// Checks a request's headers and removes those that are not for the upstream.
pub(crate) fn outbound(method: &Method, headers: &mut HeaderMap) -> Result<RequestKind, Refusal> {
    if is_safe(method) && headers.keys().any(|name| is_among(name, &METHOD_OVERRIDES)) {
        return Err(Refusal::bad_request("A GET or HEAD may not override its method."));
    }
    if !has_plain_framing(headers) {
        return Err(Refusal::bad_request("The only transfer coding that is passed on is chunked."));
    }
    // An offer of h2c can be ignored: the client then goes on in HTTP/1.1.
    let offers: Vec<_> = tokens(headers, &UPGRADE).filter(|offer| offer != "h2c").collect();
    let kind = match offers.as_slice() {
        [] => RequestKind::Plain,
        [offer] if offer == "websocket" && method == Method::GET => RequestKind::WebSocket,
        _ => return Err(Refusal::bad_request("The only upgrade is to a WebSocket, by GET.")),
    };
    let trailers = tokens(headers, &TE).any(|coding| coding == "trailers");

    remove_hop_by_hop(headers);
    remove_where(headers, |name| is_among(name, &WITHHELD));
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if kind == RequestKind::WebSocket {
        offer_websocket(headers);
    }
    // HTTP/2 may split the cookies, and HTTP/1 may not.
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
    Ok(kind)
}

/// Removes the headers of a reply that are not for the client.
pub(crate) fn inbound(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    remove_hop_by_hop(headers);
    headers.remove("alt-svc");
}

/// Asks for a reply in a form that the gateway can read.
pub(crate) fn ask_for_legible(headers: &mut HeaderMap) {
    let gzip = tokens(headers, &ACCEPT_ENCODING).any(|coding| coding == "gzip");
    headers
        .insert(ACCEPT_ENCODING, HeaderValue::from_static(if gzip { "gzip" } else { "identity" }));
    headers.remove(ACCEPT_CHARSET);
    headers.remove("grpc-accept-encoding");
    headers.remove("connect-accept-encoding");
}

/// Asks for all of a reply, since pieces of an echoed secret would each pass the scrubber.
pub(crate) fn ask_for_whole(headers: &mut HeaderMap) {
    remove_where(headers, |name| is_among(name, &RANGES));
}

pub(crate) fn offer_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// hyper removes the chunks and leaves any other transfer coding in place.
pub(crate) fn has_plain_framing(headers: &HeaderMap) -> bool {
    tokens(headers, &TRANSFER_ENCODING).all(|coding| coding == "chunked")
}

pub(crate) fn is_safe(method: &Method) -> bool {
    method == Method::GET || method == Method::HEAD
}

/// The items of a list header, in lower case.
pub(crate) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = String> + use<'a> {
    let items =
        headers.get_all(name).into_iter().flat_map(|it| it.as_bytes().split(|&b| b == b','));
    let items = items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty());
    items.map(|item| String::from_utf8_lossy(item).to_ascii_lowercase())
}

pub(crate) fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// What the gateway sets or answers itself, and what some servers take for the real host or path.
const WITHHELD: [&str; 15] = [
    "content-length",
    "expect",
    "forwarded",
    "host",
    "sec-websocket-extensions",
    "trailer",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method", "x-http-method-override", "x-method-override"];
const RANGES: [&str; 5] = ["if-range", "range", "request-range", "x-ms-range", "x-range"];

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: std::collections::HashSet<_> = tokens(headers, &CONNECTION).collect();
    remove_where(headers, |name| is_among(name, &HOP_BY_HOP) || named.contains(name.as_str()));
}

/// CGI and its heirs read an underscore as a hyphen.
fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    let name = name.as_str();
    names.contains(&name) || name.contains('_') && names.contains(&name.replace('_', "-").as_str())
}
