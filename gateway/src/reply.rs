//! Passing a reply to the client: decode, scrub, meter, carry.

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_LENGTH;
use hyper::{HeaderMap, Response, StatusCode};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::decode::{Decoder, illegible};
use crate::pipe::{Feed, Pipe};
use crate::progress::Progress;
use crate::scrub::{Echoes, Scrubber};
use crate::{Direction, Pass, Refusal, headers, limits};

/// The way back to the client. The head goes out as late as costs no time, so that a refusal can
/// still take its place.
pub(crate) struct Outlet {
    client: Option<oneshot::Sender<Response<Pipe>>>,
    status: StatusCode,
    headers: HeaderMap,
    feed: Option<Feed>,
}

/// What would tell the client that the reply is complete. It waits until the exchange is settled.
#[derive(Default)]
pub(crate) struct Ending {
    bytes: Bytes,
    trailers: Option<HeaderMap>,
}

/// Passes on all of `response` but its ending.
pub(crate) async fn relay<P: Pass>(
    progress: &Progress<P>,
    response: Response<Incoming>,
    inspected: bool,
    echoes: &Echoes,
    outlet: &mut Outlet,
) -> Result<Ending, Refusal> {
    let (mut head, mut body) = response.into_parts();
    if !headers::has_plain_framing(&head.headers) {
        return Err(illegible());
    }
    let empty = body.is_end_stream();
    let mut decoder = match inspected.then(|| Decoder::for_reply(&mut head.headers)) {
        Some(Err(refusal)) if !empty => return Err(refusal),
        Some(Ok(decoder)) => decoder,
        _ => None,
    };
    headers::inbound(&mut head.headers);
    echoes.scrub_headers(&mut head.headers);
    let bodiless = matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let mut remaining = if bodiless { Some(0) } else { body.size_hint().exact() };
    remaining = remaining.filter(|_| decoder.is_none());
    if !empty {
        // The client's framing follows what is read here, not what a header claims.
        head.headers.remove(CONTENT_LENGTH);
        head.headers.extend(remaining.filter(|_| !bodiless).map(|it| (CONTENT_LENGTH, it.into())));
    }
    outlet.prepare(head.status, head.headers);

    let mut scrubber = Scrubber::new(echoes);
    let mut ending = Ending::default();
    loop {
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => {
                if remaining != Some(0) {
                    outlet.start(Bytes::new());
                }
                body.frame().await
            }
        };
        let Some(frame) = frame else { break };
        let frame = frame.map_err(|_| Refusal::upstream("The upstream's reply broke off."))?;
        let mut input = frame.into_data().unwrap_or_else(|frame| {
            ending.trailers = frame.into_trailers().ok();
            Bytes::new()
        });
        while !input.is_empty() && remaining != Some(0) {
            let plain = match &mut decoder {
                Some(decoder) => decoder.step(&mut input)?,
                None => std::mem::take(&mut input),
            };
            remaining = remaining.map(|left| left.saturating_sub(plain.len() as u64));
            let bytes = pass(progress, scrubber.push(plain))?;
            if remaining == Some(0) {
                ending.bytes = bytes;
            } else {
                outlet.send(bytes).await;
            }
            if !input.is_empty() {
                yield_now().await;
            }
        }
    }

    let inside = decoder.map(Decoder::finish).transpose()?.unwrap_or_default();
    for bytes in [scrubber.push(inside), scrubber.finish()] {
        if !bytes.is_empty() {
            ending.bytes = [ending.bytes, pass(progress, bytes)?].concat().into();
        }
    }
    if let Some(trailers) = &mut ending.trailers {
        echoes.scrub_headers(trailers);
    }
    Ok(ending)
}

/// The meter reads scrubbed bytes, since a model's name goes into the log. It reads them first,
/// since tokens are spent whether or not the client may see them.
fn pass<P: Pass>(progress: &Progress<P>, bytes: Bytes) -> Result<Bytes, Refusal> {
    progress.meter(|meter| meter.received(&bytes));
    progress.carry(Direction::Received, &bytes)?;
    Ok(bytes)
}

impl Outlet {
    pub(crate) fn new(client: oneshot::Sender<Response<Pipe>>) -> Self {
        Self { client: Some(client), status: StatusCode::OK, headers: HeaderMap::new(), feed: None }
    }

    pub(crate) fn prepare(&mut self, status: StatusCode, headers: HeaderMap) {
        (self.status, self.headers) = (status, headers);
    }

    /// Sends `refusal` as the reply if none has begun, and otherwise breaks the reply off.
    pub(crate) fn refuse(self, refusal: &Refusal) {
        if let Some(client) = self.client {
            let _ = client.send(refusal.response());
        } else if let Some(feed) = self.feed {
            feed.cut(refusal);
        }
    }

    pub(crate) async fn finish(mut self, Ending { bytes, trailers }: Ending) {
        if self.client.is_some() && trailers.is_none() {
            return self.respond(Pipe::whole(bytes));
        }
        let deliver = async {
            self.send(bytes).await;
            if let Some(feed) = self.feed {
                feed.end(trailers).await;
            }
        };
        let _ = timeout(limits::QUIET, deliver).await;
    }

    /// A client that has left is noticed elsewhere. Until then its bytes are dropped.
    async fn send(&mut self, bytes: Bytes) {
        match &self.feed {
            Some(feed) => drop(feed.send(bytes).await),
            None => self.start(bytes),
        }
    }

    fn start(&mut self, first: Bytes) {
        if self.client.is_some() {
            let (feed, body) = Pipe::starting_with(first);
            self.feed = Some(feed);
            self.respond(body);
        }
    }

    /// The reply is built anew, so the upstream's status text never reaches the client.
    fn respond(&mut self, body: Pipe) {
        let mut response = Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = std::mem::take(&mut self.headers);
        if let Some(client) = self.client.take() {
            let _ = client.send(response);
        }
    }
}
