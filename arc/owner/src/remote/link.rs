//! Requests to one server, with one key. Its calls block.

use std::fmt;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_aos::control::Uplink;
use arc_aos::{Context, Error, Result};
use arc_gateway::{Client, Route, Target};
use arc_spec::{Scheme, Site, Text, Url};
use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::reports::wire::Fault;
use crate::{Source, words};

/// The most bytes in an answer that is read whole.
const MAX_ANSWER: u64 = 64 << 20;
/// The most characters that are shown of a server's reason.
const MAX_REASON: usize = 1024;
/// How long a server may take to begin its answer to a question.
const PATIENCE: Duration = Duration::from_secs(60);
const CHUNK: usize = 64 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// The way to a server.
pub struct Link {
    url: Url,
    pub(super) authorization: HeaderValue,
    route: Route,
    client: Client,
    pub(super) runtime: Arc<Runtime>,
}

/// An answer whose body is still arriving.
pub(crate) struct Reply {
    /// Its HTTP status.
    pub status: u16,
    server: String,
    body: Incoming,
    unread: Bytes,
    runtime: Arc<Runtime>,
}

pub(super) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

impl Link {
    /// Dials nothing yet. `ca` is more roots to believe, as PEM.
    pub fn new(url: &str, key: &str, ca: Option<String>, uplink: &Uplink) -> Result<Self> {
        // The URL is not quoted, since a key may have been typed into it.
        let malformed = || {
            Error::input("that is not a server's URL").fix("write it like https://box.example:8443")
        };
        let Ok(Site::At(url)) = url.trim().trim_end_matches('/').parse() else {
            return Err(malformed());
        };
        if url.scheme == Scheme::Tcp || !url.path.is_root() || url.host.contains('*') {
            return Err(malformed());
        }
        let mut authorization = HeaderValue::try_from(format!("Bearer {key}"))
            .map_err(|_| Error::input("that key is not one line of text"))?;
        authorization.set_sensitive(true);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            url,
            authorization,
            route: Route { ca_pem: ca, allow_private: true, ..Route::default() },
            client: Client::new(uplink.egress()),
            runtime: Arc::new(runtime.cannot("start", "a runtime")?),
        })
    }

    /// Whether the key crosses a network in the clear.
    pub fn is_in_clear(&self) -> bool {
        let host = &self.url.host;
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        self.url.scheme == Scheme::Http && !is_loopback
    }

    /// The names of the computers that the key reaches.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let all: Vec<Value> = self.get("/v1/computers")?;
        Ok(all.iter().filter_map(|one| words::name(one["name"].as_str()?).ok()).collect())
    }

    /// The error for a command that names no computer.
    pub fn unnamed(&self) -> Error {
        Error::input(format!("no computer on {self} belongs to a folder here"))
            .fix(format!("name one from `arc --host {self} ls`"))
    }

    pub(crate) fn lacks(&self, name: &str) -> Error {
        Error::input(format!("there is no computer named {name} on {self}"))
            .fix(format!("see `arc --host {self} ls`"))
    }

    /// A file or a folder of the server's, which only it can look for.
    pub(crate) fn source(&self, typed: &Path) -> Result<Source> {
        let bytes = typed.as_os_str().as_bytes();
        let file = bytes.strip_prefix(b"sqlite:");
        if !file.unwrap_or(bytes).starts_with(b"/") {
            let cause = format!("{} is on this machine, and not on {self}", typed.display());
            return Err(Error::input(cause)
                .fix("mount a volume: or a URL, or name a full path on the server"));
        }
        Ok(match file {
            Some(_) => Source::Service(Text::from_bytes(bytes)),
            None => Source::Host(typed.components().collect()),
        })
    }

    /// What the server said, marked as its word.
    pub(crate) fn quoting(&self, error: Error) -> Error {
        quote(&self.authority(), error)
    }

    /// Reads the JSON at `path`.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call("GET", path, &())
    }

    /// Sends JSON, or with `()` nothing, and reads JSON.
    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.ask(method, path, body)?.json()
    }

    /// The same, whatever the answer is.
    pub(crate) fn ask(&self, method: &str, path: &str, body: &impl Serialize) -> Result<Reply> {
        let body = serde_json::to_vec(body).map_err(Error::input)?;
        let body = if body == b"null" { Bytes::new() } else { body.into() };
        let kind = (!body.is_empty()).then_some("application/json");
        let sent = self.send(method, path, kind, Full::new(body));
        // A change may take as long as an image takes to fetch.
        let patience = if method == "GET" { PATIENCE } else { Duration::MAX };
        let answered = self.runtime.block_on(async { tokio::time::timeout(patience, sent).await });
        let silent = |_| self.lost(format_args!("it gave no answer in {} s", patience.as_secs()));
        answered.map_err(silent)?.map(|response| self.reply(response))
    }

    /// Posts all of `input`, unless the server answers first.
    pub(crate) fn upload(&self, path: &str, mut input: impl Read) -> Result<Reply> {
        let (sender, mut chunks) = tokio::sync::mpsc::channel::<Bytes>(4);
        let frames = futures_util::stream::poll_fn(move |context| {
            chunks.poll_recv(context).map(|it| it.map(|it| Ok::<_, io::Error>(Frame::data(it))))
        });
        let kind = Some("application/octet-stream");
        let mut answer = pin!(self.send("POST", path, kind, StreamBody::new(frames)));
        let response = loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            let read = input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
            if read.cannot("read", "the bundle")? == 0 {
                drop(sender);
                break self.runtime.block_on(answer);
            }
            let queued = pin!(sender.send(chunk.into()));
            match self.runtime.block_on(select(answer.as_mut(), queued)) {
                Either::Left((response, _)) => break response,
                Either::Right((Err(_), answer)) => break self.runtime.block_on(answer),
                Either::Right((Ok(()), _)) => {}
            }
        };
        response.map(|response| self.reply(response))
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Io>> {
        let target = Target { host: self.url.host.clone(), port: self.url.port };
        let unreachable = |refusal: arc_gateway::Refusal| {
            Error::failed(format!("cannot reach {self}: {}", refusal.message.trim_end_matches('.')))
                .fix("check the URL, and that `arc serve` runs there")
        };
        let stream = self.client.tunnel(&target, &self.route).await.map_err(unreachable)?;
        if self.url.scheme == Scheme::Http {
            return Ok(Box::new(stream));
        }
        let config = self.client.tls(&self.route, "http/1.1").await.map_err(unreachable)?;
        let name = ServerName::try_from(target.host).map_err(Error::input)?;
        let secured = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
        let secured = secured.map_err(|error| {
            Error::failed(format!("TLS with {self} failed: {error}"))
                .fix("if a private authority signed its certificate, name that with --host-ca FILE")
        })?;
        Ok(Box::new(secured))
    }

    /// The host and the port.
    pub(super) fn authority(&self) -> String {
        self.url.origin().rsplit('/').next().unwrap_or_default().into()
    }

    pub(super) fn lost(&self, error: impl fmt::Display) -> Error {
        Error::failed(format!("the connection to {self} broke: {error}"))
    }

    async fn send<B>(
        &self,
        method: &str,
        path: &str,
        kind: Option<&str>,
        body: B,
    ) -> Result<Response<Incoming>>
    where
        B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let request = Request::builder().method(method).uri(path).header(HOST, self.authority());
        let request = request.header(AUTHORIZATION, &self.authorization);
        let request = kind.into_iter().fold(request, |it, kind| it.header(CONTENT_TYPE, kind));
        let request = request.body(body).map_err(Error::input)?;
        let shaken = hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?));
        let (mut sender, connection) = shaken.await.map_err(|error| self.lost(error))?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|error| self.lost(error))
    }

    fn reply(&self, response: Response<Incoming>) -> Reply {
        Reply {
            status: response.status().as_u16(),
            server: self.authority(),
            body: response.into_body(),
            unread: Bytes::new(),
            runtime: self.runtime.clone(),
        }
    }
}

impl Reply {
    /// Itself, or the reason that the server gives for refusing.
    pub(crate) fn accepted(mut self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let body = self.whole().unwrap_or_default();
        Err(refusal(&self.server, self.status, &body))
    }

    /// Its body, if it was accepted.
    pub(crate) fn bytes(self) -> Result<Vec<u8>> {
        self.accepted()?.whole()
    }

    /// The same, as JSON. No body is `null`.
    pub(crate) fn json<T: DeserializeOwned>(self) -> Result<T> {
        let (server, body) = (self.server.clone(), self.bytes()?);
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|error| not_arc(&server, format!("what arc cannot read: {error}")))
    }

    fn whole(&mut self) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        let read = self.take(MAX_ANSWER + 1).read_to_end(&mut body);
        if read.cannot("read the answer of", &self.server)? as u64 > MAX_ANSWER {
            return Err(Error::failed(format!("the answer of {} is too long", self.server)));
        }
        Ok(body)
    }
}

impl Read for Reply {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(frame) = self.runtime.block_on(self.body.frame()) else { return Ok(0) };
            self.unread = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        let length = buffer.len().min(self.unread.len());
        buffer[..length].copy_from_slice(&self.unread.split_to(length));
        Ok(length)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin())
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Bytes as one name in a route, or one value in its query.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    percent_encode(bytes.as_ref(), ESCAPED).to_string()
}

/// A server's reason starts with its name, so that it does not pass for arc's own word.
pub(super) fn quote(server: &str, Error { kind, cause, fix }: Error) -> Error {
    let fix = fix.map(|fix| format!("{fix:.MAX_REASON$}"));
    Error { kind, cause: format!("{server}: {cause:.MAX_REASON$}"), fix }
}

pub(super) fn refusal(server: &str, status: u16, body: &[u8]) -> Error {
    let mut body: Value = serde_json::from_slice(body).unwrap_or_default();
    match body.get_mut("error").map(|error| serde_json::from_value::<Fault>(error.take())) {
        Some(Ok(fault)) => quote(server, fault.into()),
        _ => not_arc(server, format_args!("status {status}")),
    }
}

pub(super) fn not_arc(server: &str, what: impl fmt::Display) -> Error {
    Error::failed(format!("{server} answered with {what}"))
        .fix("check that this is an `arc serve`, of the same version")
}
