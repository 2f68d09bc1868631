//! One small request of the host's own, by the same rules and proxies as a sandbox's.

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Uri};
use tokio::time::timeout;

use crate::dial::{Destination, Dialler};
use crate::pipe::Pipe;
use crate::pool::{Head, Link};
use crate::trust::Offer;
use crate::{Egress, Refusal, Route, Target, limits};

/// Whether `url` is one that [`errand`] can ask.
pub fn is_url(url: &str) -> bool {
    let is_bare = |url: &Uri| url.authority().is_some_and(|host| !host.as_str().contains('@'));
    url.parse().is_ok_and(|url| Target::of_url(&url).is_some() && is_bare(&url))
}

/// POSTs `body`, or with none GETs, and returns the reply's status and text.
pub async fn errand(
    egress: Egress,
    url: &str,
    body: Option<String>,
    allow_private: bool,
) -> Result<(u16, String), Refusal> {
    let invalid = || Refusal::bad_request("The URL is not valid.");
    let url: Uri = url.parse().map_err(|_| invalid())?;
    let (target, service) = Target::of_url(&url).ok_or_else(invalid)?;
    let to = Destination::new(&target, service, &Route { allow_private, ..Route::default() });
    let head = Head {
        method: if body.is_some() { Method::POST } else { Method::GET },
        target: url.path_and_query().cloned().ok_or_else(invalid)?,
        headers: HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static("arc"))]),
    };
    let broke = || Refusal::upstream("There was no usable answer.");
    let ask = async {
        let mut link = Link::open(&Dialler::new(egress), &to, Offer::Http1).await?;
        let body = Pipe::whole(body.map(Bytes::from).unwrap_or_default());
        let reply = link.send(&to, &head, body).await.map_err(|_| broke())?;
        let status = reply.status().as_u16();
        let text = Limited::new(reply.into_body(), limits::ERRAND_REPLY).collect().await;
        Ok((status, String::from_utf8_lossy(&text.map_err(|_| broke())?.to_bytes()).into()))
    };
    timeout(limits::ERRAND, ask).await.map_err(|_| Refusal::timeout("The answer took too long."))?
}
