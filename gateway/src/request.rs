//! A request from the sandbox, as the warden sees it.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_LENGTH, EXPECT};
use hyper::http::request::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::path::{self, Readings};
use crate::pool::Head;
use crate::usage::{Estimate, Usage};
use crate::{Refusal, Service, Target, headers, limits};

/// A request or a tunnel that waits for admission.
pub struct Request {
    target: Target,
    service: Service,
    kind: RequestKind,
    readings: Readings,
    pub(crate) head: Head,
    pub(crate) upload: Upload,
    pub(crate) upgrade: Option<OnUpgrade>,
}

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// One reply.
    Plain,
    /// Messages both ways, although its method is GET.
    WebSocket,
    /// Bytes both ways.
    Tunnel,
}

impl Request {
    /// Where it goes.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// What is spoken there.
    pub fn service(&self) -> Service {
        self.service
    }

    /// What it asks for.
    pub fn kind(&self) -> RequestKind {
        self.kind
    }

    /// The method as written. Empty for a tunnel.
    pub fn method(&self) -> &str {
        if self.kind == RequestKind::Tunnel { "" } else { self.head.method.as_str() }
    }

    /// The path, decoded once, with a backslash as a slash and no dot or empty segments. It starts
    /// with a slash, and is only that for a tunnel.
    pub fn path(&self) -> &[u8] {
        &self.readings.normal
    }

    /// Other paths that an upstream might take it for, in the same form.
    pub fn other_readings(&self) -> &[Vec<u8>] {
        &self.readings.others
    }

    /// The path and query as written, and as they will be sent. Empty for a tunnel.
    pub fn raw_target(&self) -> &str {
        if self.kind == RequestKind::Tunnel { "" } else { self.head.target.as_str() }
    }

    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes())
    }

    /// The headers that will be sent, but for `Host`, with lower-case names and any placeholder.
    /// A route with a secret or a meter still narrows those that choose the reply's form.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
    }

    /// The body's length, if the client declared it. No more than this is ever sent.
    pub fn content_length(&self) -> Option<u64> {
        self.upload.declared
    }

    /// The most that a model could use for it, however a server reads its path. This reads the body.
    pub async fn estimate(&mut self) -> Result<Usage, Refusal> {
        let body = self.body().await?;
        let paths = self.other_readings().iter().map(Vec::as_slice).chain([self.path()]);
        Ok(Estimate::of(&body).usage_among(paths))
    }

    /// Reads the whole body, which is then sent from this copy. It may be cancelled and repeated.
    pub async fn body(&mut self) -> Result<Bytes, Refusal> {
        let late = |_| Refusal::own(408, "body_timeout", "The request's body came too slowly.");
        timeout(limits::BUFFERING, self.upload.buffer()).await.map_err(late)?
    }

    pub(crate) fn tunnel(target: Target) -> Self {
        let root = PathAndQuery::from_static("/");
        Self {
            target,
            service: Service::Tcp,
            kind: RequestKind::Tunnel,
            readings: Readings { normal: b"/".into(), others: Vec::new() },
            head: Head { method: Method::CONNECT, target: root, headers: HeaderMap::new() },
            upload: Upload::default(),
            upgrade: None,
        }
    }

    /// Takes `upload` only if the head is acceptable.
    pub(crate) fn parse(
        target: &Target,
        service: Service,
        parts: Parts,
        upload: &mut Upload,
    ) -> Result<Self, Refusal> {
        let Parts { method, uri, mut headers, mut extensions, .. } = parts;
        if ["CONNECT", "TRACE", "TRACK"].iter().any(|it| it.eq_ignore_ascii_case(method.as_str())) {
            let message = "CONNECT and TRACE are not passed on. Connect to the host directly.";
            return Err(Refusal::own(403, "method_refused", message));
        }
        let raw = uri.path_and_query().ok_or_else(|| Refusal::bad_request("There is no path."))?;
        let size: usize =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if size + raw.as_str().len() > limits::HEAD || headers.len() > limits::HEADERS {
            return Err(head_too_large());
        }
        let readings = path::read(raw.path())?;
        let kind = headers::outbound(&method, &mut headers)?;
        let upgrade = extensions.remove::<OnUpgrade>();
        if kind == RequestKind::WebSocket && (upload.present || upgrade.is_none()) {
            return Err(Refusal::bad_request("A WebSocket starts in HTTP/1.1, with no body."));
        }
        if let Some(length) = upload.declared {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        let head = Head { method, target: raw.clone(), headers };
        let upload = std::mem::take(upload);
        Ok(Self { target: target.clone(), service, kind, readings, head, upload, upgrade })
    }
}

pub(crate) fn head_too_large() -> Refusal {
    let message = format!(
        "A request may have {} headers, and {} bytes in them and its URL.",
        limits::HEADERS,
        limits::HEAD
    );
    Refusal::own(431, "head_too_large", message)
}

/// A request's body: what has been read of it, then the rest.
#[derive(Default)]
pub(crate) struct Upload {
    whole: Bytes,
    partial: BytesMut,
    rest: Option<Incoming>,
    declared: Option<u64>,
    present: bool,
    broken: bool,
    /// The client sends nothing until the first read tells it to continue.
    unasked: bool,
    memory: Option<Arc<Semaphore>>,
    held: Vec<OwnedSemaphorePermit>,
    reserved: usize,
}

impl Upload {
    pub(crate) fn new(headers: &HeaderMap, body: Incoming, memory: Arc<Semaphore>) -> Self {
        let length = body.size_hint().exact();
        let present = !body.is_end_stream() && length != Some(0);
        Self {
            declared: length.filter(|_| headers.contains_key(CONTENT_LENGTH)),
            rest: present.then_some(body),
            present,
            unasked: headers.contains_key(EXPECT),
            memory: Some(memory),
            ..Self::default()
        }
    }

    pub(crate) fn whole(body: Bytes, is_declared: bool) -> Self {
        let declared = is_declared.then_some(body.len() as u64);
        Self { declared, present: !body.is_empty(), whole: body, ..Self::default() }
    }

    /// Whether the next piece is sure to come without a word from the upstream.
    pub(crate) fn is_forthcoming(&self) -> bool {
        self.declared.is_some() || self.rest.is_none()
    }

    pub(crate) fn is_over(&self) -> bool {
        self.rest.is_none() && self.whole.is_empty() && self.partial.is_empty()
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        if !self.whole.is_empty() {
            Ok(Some(std::mem::take(&mut self.whole)))
        } else if !self.partial.is_empty() {
            Ok(Some(std::mem::take(&mut self.partial).freeze()))
        } else {
            self.read().await
        }
    }

    /// Reads what is left for a while, as many clients look at no reply until they have sent all.
    pub(crate) async fn discard(self) {
        let Some(mut rest) = self.rest.filter(|_| !self.unasked && !self.broken) else { return };
        drop((self.whole, self.partial, self.held));
        let read = async { while let Some(Ok(_)) = rest.frame().await {} };
        let _ = timeout(limits::DISCARDING, read).await;
    }

    async fn buffer(&mut self) -> Result<Bytes, Refusal> {
        if self.declared.is_some_and(|length| length > limits::BUFFERED_BODY as u64) {
            return Err(body_too_large());
        }
        loop {
            self.reserve()?;
            let Some(bytes) = self.read().await? else { break };
            self.partial.extend_from_slice(&bytes);
        }
        if !self.partial.is_empty() {
            self.whole = std::mem::take(&mut self.partial).freeze();
        }
        Ok(self.whole.clone())
    }

    /// Accounts for what has been buffered.
    fn reserve(&mut self) -> Result<(), Refusal> {
        if self.partial.len() > limits::BUFFERED_BODY {
            return Err(body_too_large());
        }
        while self.reserved < self.partial.len() {
            let slice = self.memory.clone().and_then(|memory| memory.try_acquire_owned().ok());
            self.held.push(slice.ok_or_else(|| Refusal::busy("large requests are held"))?);
            self.reserved += limits::SLICE;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Option<Bytes>, Refusal> {
        self.unasked = false;
        while !self.broken {
            let Some(rest) = &mut self.rest else { return Ok(None) };
            match rest.frame().await {
                // Trailers are dropped: they would be headers that the warden never saw.
                Some(Ok(frame)) => {
                    if rest.is_end_stream() {
                        self.rest = None;
                    }
                    if let Ok(bytes) = frame.into_data() {
                        return Ok(Some(bytes));
                    }
                }
                Some(Err(_)) => self.broken = true,
                None => self.rest = None,
            }
        }
        Err(Refusal::bad_request("The request's body broke off."))
    }
}

fn body_too_large() -> Refusal {
    let most = limits::BUFFERED_BODY >> 20;
    let message = format!("This request must be read whole first, so it may have {most} MiB.");
    Refusal::own(413, "body_too_large", message)
}
