//! Requests of the host's own, by the same address rule and proxies as a sandbox's. They block.

use std::io::{self, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Response, Uri};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::dial::{Destination, Dialler};
use crate::pipe::Pipe;
use crate::pool::{Head, Link};
use crate::trust::Offer;
use crate::{Egress, Refusal, Route, Target};

/// One request: a POST if it has a body, and else a GET. Redirects are not followed.
pub struct Errand<'a> {
    /// Where it goes.
    pub url: &'a str,
    /// Its headers, by their names in lower case.
    pub headers: &'a [(&'static str, &'a str)],
    /// Its body.
    pub body: Option<String>,
    /// Whether the host may be at an address that is not public.
    pub allow_private: bool,
    /// How long the reply's head may take, and then each piece of its body.
    pub patience: Duration,
}

/// A reply, which reads as its body.
pub struct Fetched {
    response: Response<Incoming>,
    piece: Bytes,
    patience: Duration,
    _link: Link,
    runtime: Background,
}

/// A lookup that hangs must not hold up the drop.
struct Background(Option<Runtime>);

impl Errand<'_> {
    /// Whether `url` is one that can be asked.
    pub fn takes(url: &str) -> bool {
        let is_bare = |url: &Uri| url.authority().is_some_and(|host| !host.as_str().contains('@'));
        url.parse().is_ok_and(|url| Target::of_url(&url).is_some() && is_bare(&url))
    }

    /// Sends it.
    pub fn run(self, egress: Egress) -> Result<Fetched, Refusal> {
        let invalid = || Refusal::bad_request("The URL or a header is not valid.");
        let url: Uri = self.url.parse().map_err(|_| invalid())?;
        let (target, service) = Target::of_url(&url).ok_or_else(invalid)?;
        let route = Route { allow_private: self.allow_private, ..Route::default() };
        let to = Destination::new(&target, service, &route);
        let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static("arc"))]);
        for (name, value) in self.headers {
            headers.insert(*name, value.parse().map_err(|_| invalid())?);
        }
        let method = if self.body.is_some() { Method::POST } else { Method::GET };
        let head =
            Head { method, target: url.path_and_query().cloned().ok_or_else(invalid)?, headers };
        let ask = async {
            let mut link = Link::open(&Dialler::new(egress), &to, Offer::Http1).await?;
            let body = Pipe::whole(self.body.map(Bytes::from).unwrap_or_default());
            let response = link.send(&to, &head, body).await;
            Ok((response.map_err(|_| Refusal::upstream("There was no usable answer."))?, link))
        };
        let runtime =
            Background(tokio::runtime::Builder::new_current_thread().enable_all().build().ok());
        let answer = runtime.wait(self.patience, ask);
        let (response, link) =
            answer.ok_or_else(|| Refusal::timeout("The answer took too long."))??;
        Ok(Fetched { response, piece: Bytes::new(), patience: self.patience, _link: link, runtime })
    }
}

impl Fetched {
    /// Its status.
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    /// One of its headers.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }
}

impl Read for Fetched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let frame = self.runtime.wait(self.patience, self.response.body_mut().frame());
            let Some(frame) = frame.ok_or(io::ErrorKind::TimedOut)? else { return Ok(0) };
            self.piece = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        (&mut self.piece).reader().read(buffer)
    }
}

impl Background {
    fn wait<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.0.as_ref()?.block_on(async { timeout(patience, work).await.ok() })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
