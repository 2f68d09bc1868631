//! Streamable HTTP, by the gateway's rules for dialling and for secrets.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_gateway::Streamed;
use arc_spec::Mount;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, LOCATION};
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode, Uri};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::{Error as SseError, Sse, SseStream};

use super::unfit::Unfit;
use crate::outside::{Border, Upstream};
use crate::sources::json;
use crate::worlds::MAX_TOOL_BYTES;

const SESSION: &str = "mcp-session-id";
const EVENTS: &str = "text/event-stream";

type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, StreamableHttpError<io::Error>>;

#[derive(Clone)]
pub(super) struct Http {
    border: Arc<Border>,
    mount: Arc<Mount>,
    url: Arc<str>,
    upstream: Upstream,
}

impl Http {
    pub(super) fn new(border: &Arc<Border>, mount: &Mount, url: &str) -> crate::Result<Self> {
        let upstream = border.upstream(mount, url)?;
        Ok(Self {
            border: border.clone(),
            mount: Arc::new(mount.clone()),
            url: url.into(),
            upstream,
        })
    }

    /// Connections belong to the thread that made them, so each transport has a pool of its own.
    pub(super) fn transport(self) -> StreamableHttpClientTransport<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.clone());
        let fresh = Self::new(&self.border, &self.mount, &self.url).unwrap_or(self);
        StreamableHttpClientTransport::with_client(fresh, config)
    }

    fn request(&self, method: Method, session: Option<&str>, headers: Headers) -> Builder {
        let mut request = Request::builder().method(method).uri(&*self.url);
        request.headers_mut().into_iter().for_each(|all| all.extend(headers.clone()));
        if let Some(placeholder) = self.upstream.placeholder() {
            request = request.header(AUTHORIZATION, format!("Bearer {placeholder}"));
        }
        let request = request.header(ACCEPT, format!("application/json, {EVENTS}"));
        session.into_iter().fold(request, |request, session| request.header(SESSION, session))
    }

    async fn send(&self, request: Builder, body: Vec<u8>) -> Result<Streamed> {
        let request = request.body(Bytes::from(body)).map_err(failure)?;
        let has_session = request.headers().contains_key(SESSION);
        let mut again = request.clone();
        let mut reply = self.upstream.send(request).await.map_err(failure)?;
        if let Some(url) = self.respelled(&reply) {
            *again.uri_mut() = url;
            reply = self.upstream.send(again).await.map_err(failure)?;
        }
        if has_session && reply.status() == StatusCode::NOT_FOUND {
            return Err(StreamableHttpError::SessionExpired);
        }
        Ok(reply)
    }

    /// Web frameworks redirect to add or drop a last slash. Any other URL is not the owner's. The
    /// host is not compared, since one behind a proxy often does not know its own.
    fn respelled(&self, reply: &Streamed) -> Option<Uri> {
        let to = Uri::try_from(reply.headers().get(LOCATION)?.as_bytes()).ok()?;
        let other = self.url.strip_suffix('/').map_or_else(|| format!("{}/", self.url), Into::into);
        let is_repeat = matches!(reply.status().as_u16(), 307 | 308);
        other.parse().ok().filter(|other: &Uri| is_repeat && other.path() == to.path())
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let request = self.request(Method::POST, session.as_deref(), headers);
        let request = request.header(CONTENT_TYPE, "application/json");
        let reply = self.send(request, serde_json::to_vec(&message)?).await?;
        let (status, had_session) = (reply.status(), session.is_some());
        let session = reply.headers().get(SESSION).and_then(|id| Some(id.to_str().ok()?.into()));
        let JsonRpcMessage::Request(asked) = message else {
            return status
                .is_success()
                .then_some(StreamableHttpPostResponse::Accepted)
                .ok_or_else(|| refusal(status, None));
        };
        if status.is_success() && is_events(&reply) {
            let answers = events(reply).map(move |event| event.or_else(|it| unfit(it, &asked.id)));
            return Ok(StreamableHttpPostResponse::Sse(Box::pin(answers), session));
        }
        let body = Limited::new(reply.into_body(), MAX_TOOL_BYTES).collect().await;
        let cut = |_| {
            failure(format!("its answer broke off, or is over the limit of {MAX_TOOL_BYTES} bytes"))
        };
        let body = body.map_err(cut)?.to_bytes();
        json::measure(&body).map_err(|excess| failure(Unfit(excess)))?;
        let answer = match serde_json::from_slice(&body) {
            Ok(answer) if status.is_success() => answer,
            Err(_) if status.is_success() => return Err(failure("its server's answer is not MCP")),
            // In a session, this may mean that the server has forgotten it, so it counts as a break.
            Ok(JsonRpcMessage::Error(said))
                if matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)
                    && !had_session =>
            {
                ServerJsonRpcMessage::error(said.error, Some(asked.id))
            }
            Ok(JsonRpcMessage::Error(said)) => {
                return Err(refusal(status, Some(&said.error.message)));
            }
            _ => return Err(refusal(status, None)),
        };
        Ok(StreamableHttpPostResponse::Json(answer, session))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.send(self.request(Method::DELETE, Some(&session), headers), Vec::new()).await.map(drop)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse> {
        let request = self.request(Method::GET, session.as_deref(), headers);
        let request =
            last_event.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        match self.send(request, Vec::new()).await? {
            reply if reply.status().is_success() && is_events(&reply) => Ok(events(reply)),
            _ => Err(StreamableHttpError::ServerDoesNotSupportSse),
        }
    }
}

fn is_events(reply: &Streamed) -> bool {
    let kind = reply.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    kind.is_some_and(|kind| kind.starts_with(EVENTS.as_bytes()))
}

/// The parser would hold an event of any length. The stream ends with its first error.
fn events(reply: Streamed) -> BoxedSseResponse {
    let held = Arc::new(AtomicUsize::new(0));
    let count = {
        let held = held.clone();
        move |piece: io::Result<Bytes>| {
            let piece = piece?;
            if held.fetch_add(piece.len(), Ordering::Relaxed) > MAX_TOOL_BYTES {
                return Err(io::Error::other(Unfit(format!("more than {MAX_TOOL_BYTES} bytes"))));
            }
            Ok(piece)
        }
    };
    let measure = move |event: Sse| {
        held.store(0, Ordering::Relaxed);
        let data = event.data.as_deref().unwrap_or_default();
        let measured = json::measure(data.as_bytes());
        let unfit = |excess| SseError::Body(io::Error::other(Unfit(excess)).into());
        measured.map(|()| event).map_err(unfit)
    };
    let events = SseStream::from_bytes_stream(reply.into_body().into_data_stream().map(count));
    let events = Box::pin(events.map(move |event| event.and_then(&measure)));
    Box::pin(stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let event = events.next().await?;
        let rest = event.is_ok().then_some(events);
        Some((event, rest))
    }))
}

/// Answers the request `id` with a limit that was passed. Any other error is a break, after which
/// the client library may take the stream up again.
fn unfit(error: SseError, id: &RequestId) -> std::result::Result<Sse, SseError> {
    let SseError::Body(cause) = &error else { return Err(error) };
    let inner = cause.downcast_ref().and_then(io::Error::get_ref);
    let Some(unfit) = inner.and_then(|it| it.downcast_ref::<Unfit>()) else { return Err(error) };
    let data = Some(unfit.answer_to(id.clone()));
    Ok(Sse { data, ..Sse::default() })
}

fn refusal(status: StatusCode, said: Option<&str>) -> StreamableHttpError<io::Error> {
    let said = said.map(|said| format!(": {said:.1000}")).unwrap_or_default();
    let fix = match status.as_u16() {
        300..=399 => "; the owner can mount the URL that it has moved to",
        401 | 403 => "; the owner can give it a token with --secret",
        _ => "",
    };
    failure(format!("its server answered HTTP {status}{said}{fix}"))
}

fn failure(reason: impl ToString) -> StreamableHttpError<io::Error> {
    StreamableHttpError::Client(io::Error::other(reason.to_string()))
}
