//! HTTP connections to upstreams, and their reuse.

use std::error::Error;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{HeaderMap, Method, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::dial::{Destination, Dialled, Dialler};
use crate::pipe::Pipe;
use crate::proxy::Proxy;
use crate::socket::Probe;
use crate::trust::Offer;
use crate::{Refusal, Service, limits};

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Shelf>>);

/// The use of one connection. Dropping the last closes it.
pub(crate) struct Link {
    sender: Sender,
    driver: Arc<Driver>,
    probe: Probe,
    forwarder: Option<Proxy>,
}

/// A request's head, apart from where it goes.
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
}

pub(crate) enum Failure {
    /// The upstream provably did not take the request. Here is its body, if it can be sent again.
    Untaken(Option<Pipe>),
    /// It may have.
    Lost(Refusal),
}

enum Sender {
    Http1(http1::SendRequest<Pipe>),
    Http2(http2::SendRequest<Pipe>),
}

struct Driver(AbortHandle);

#[derive(Default)]
struct Shelf {
    spares: Vec<Spare>,
    swept: bool,
}

struct Spare {
    to: Destination,
    link: Link,
    until: Instant,
}

impl Pool {
    /// A connection that is already open, if one is fit for use.
    pub(crate) fn take(&self, to: &Destination) -> Option<Link> {
        let mut shelf = self.0.lock();
        shelf.sweep();
        loop {
            let index = shelf.spares.iter().rposition(|it| it.to == *to && it.link.has_room())?;
            let link = &shelf.spares[index].link;
            if !link.is_stale() {
                return link.share().or_else(|| Some(shelf.spares.remove(index).link));
            }
            shelf.spares.remove(index);
        }
    }

    /// Offers a new connection to other requests, if it can carry several at once.
    pub(crate) fn share(&self, to: &Destination, link: &Link) {
        if let Some(link) = link.share() {
            self.shelve(to, link, limits::IDLE_HTTP2);
        }
    }

    /// Takes back a connection whose exchange ended cleanly.
    pub(crate) fn give_back(&self, to: &Destination, link: Link) {
        if let Sender::Http1(_) = link.sender {
            return self.shelve(to, link, limits::IDLE_HTTP1);
        }
        let same = |spare: &&mut Spare| Arc::ptr_eq(&spare.link.driver, &link.driver);
        if let Some(spare) = self.0.lock().spares.iter_mut().find(same) {
            spare.until = Instant::now() + limits::IDLE_HTTP2;
        }
    }

    pub(crate) fn clear(&self) {
        self.0.lock().spares.clear();
    }

    fn shelve(&self, to: &Destination, link: Link, idle: Duration) {
        let mut shelf = self.0.lock();
        if shelf.spares.len() >= limits::POOLED {
            shelf.spares.remove(0);
        }
        shelf.spares.push(Spare { to: to.clone(), link, until: Instant::now() + idle });
        if !std::mem::replace(&mut shelf.swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

impl Link {
    pub(crate) async fn open(
        dialler: &Dialler,
        to: &Destination,
        offer: Offer,
    ) -> Result<Self, Refusal> {
        let Dialled { stream, probe, http2, forwarder } = dialler.dial(to, offer).await?;
        let stream = TokioIo::new(stream);
        let failed = |_| Refusal::unreachable("The upstream closed the connection at once.");
        let (sender, driver) = if http2 {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(limits::UPSTREAM_WINDOW)
                // Room for every stream, so that one which nobody reads cannot hold up the rest.
                .initial_connection_window_size(limits::UPSTREAM_WINDOW * limits::UPSTREAM_STREAMS)
                .max_header_list_size(limits::PARSED_HEAD)
                .handshake(stream)
                .await
                .map_err(failed)?;
            (Sender::Http2(sender), tokio::spawn(connection).abort_handle())
        } else {
            let (sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .max_buf_size(limits::PARSED_HEAD as usize)
                .max_headers(limits::PARSED_HEADERS)
                .handshake(stream)
                .await
                .map_err(failed)?;
            (Sender::Http1(sender), tokio::spawn(connection.with_upgrades()).abort_handle())
        };
        Ok(Self { sender, driver: Arc::new(Driver(driver)), probe, forwarder })
    }

    /// Sends a request to `to`, whatever its headers say, and waits for the head of the reply.
    pub(crate) async fn send(
        &mut self,
        to: &Destination,
        head: &Head,
        body: Pipe,
    ) -> Result<Response<Incoming>, Failure> {
        let copy = body.copy();
        let request = self.address(to, head, body).ok_or(Failure::Untaken(None))?;
        let sent = match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).await,
            Sender::Http2(sender) => sender.try_send_request(request).await,
        };
        sent.map_err(|mut failure| match (failure.take_message(), failure.into_error()) {
            (Some(request), _) => Failure::Untaken(Some(request.into_body())),
            (None, error) if was_turned_away(&error) => Failure::Untaken(copy),
            (None, error) if error.is_parse() => {
                Failure::Lost(Refusal::upstream("The upstream's reply is not HTTP, or too large."))
            }
            (None, _) => Failure::Lost(Refusal::upstream(
                "The connection ended with no answer. The request may have taken effect.",
            )),
        })
    }

    fn address(&self, to: &Destination, head: &Head, body: Pipe) -> Option<hyper::Request<Pipe>> {
        let authority = to.authority().ok()?;
        let mut headers = HeaderMap::with_capacity(head.headers.len() + 2);
        let http1 = matches!(self.sender, Sender::Http1(_));
        if http1 {
            headers.insert(HOST, HeaderValue::from_str(authority.as_str()).ok()?);
            if body.size_hint().exact().is_none() && !head.headers.contains_key(CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        for (name, value) in &head.headers {
            headers.append(name, value.clone());
        }
        if let Some(login) = self.forwarder.as_ref().and_then(|it| it.authorization.as_ref()) {
            headers.insert(PROXY_AUTHORIZATION, HeaderValue::from_str(login).ok()?);
        }
        let mut uri = Uri::builder().path_and_query(head.target.clone());
        if !http1 || self.forwarder.is_some() {
            let scheme = if to.service == Service::Https { Scheme::HTTPS } else { Scheme::HTTP };
            uri = uri.scheme(scheme).authority(authority);
        }
        let mut request = hyper::Request::new(body);
        *request.method_mut() = head.method.clone();
        *request.uri_mut() = uri.build().ok()?;
        *request.headers_mut() = headers;
        Some(request)
    }

    fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let sender = Sender::Http2(sender.clone());
        Some(Self {
            sender,
            driver: self.driver.clone(),
            probe: self.probe.clone(),
            forwarder: None,
        })
    }

    fn has_room(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(_) => {
                Arc::strong_count(&self.driver) <= limits::UPSTREAM_STREAMS as usize
            }
        }
    }

    /// In HTTP/1 nothing is due between requests, so whatever arrives is a farewell.
    fn is_stale(&self) -> bool {
        match self.sender {
            Sender::Http1(_) => self.probe.is_readable(),
            Sender::Http2(_) => self.probe.is_closed(),
        }
    }

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Shelf {
    fn sweep(&mut self) {
        let now = Instant::now();
        self.spares.retain(|spare| now < spare.until && !spare.link.is_closed());
    }
}

/// Closes idle connections, and ends with the last so that an idle keeper has no timer running.
async fn sweep(shelf: Weak<Mutex<Shelf>>) {
    loop {
        sleep(limits::IDLE_HTTP1).await;
        let Some(shelf) = shelf.upgrade() else { return };
        let mut shelf = shelf.lock();
        shelf.sweep();
        if shelf.spares.is_empty() {
            shelf.swept = false;
            return;
        }
    }
}

/// The two ways in which HTTP/2 promises that a stream was not processed (RFC 9113, 8.7).
fn was_turned_away(error: &hyper::Error) -> bool {
    let Some(error) = error.source().and_then(|it| it.downcast_ref::<h2::Error>()) else {
        return false;
    };
    let promise =
        if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(promise)
}
