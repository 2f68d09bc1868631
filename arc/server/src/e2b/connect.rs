//! The streams of the Connect protocol, with its JSON codec. A unary call is plain JSON.
//!
//! Each message is a byte of flags, four bytes of length, and then JSON. The last one of a response
//! says how the call ended.

use std::convert::Infallible;
use std::time::Duration;

use arc_aos::Error;
use axum::body::{Body, BodyDataStream};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::dialect::{refusal, sandbox_error};
use crate::app::App;
use crate::failure::{Answer, Failure};

pub(super) const STREAM: &str = "application/connect+json";
/// The largest message from a client.
pub(super) const MAX_MESSAGE: usize = 16 << 20;
const LAST: u8 = 2;
/// The SDKs give up on a stream that is silent for a minute.
const KEEPALIVE: Duration = Duration::from_secs(20);

/// The messages of a request.
pub(super) struct Messages {
    body: BodyDataStream,
    buffer: BytesMut,
}

/// How long a client has said that its call may take.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub length: Duration,
    since: Instant,
}

impl Messages {
    pub(super) fn new(body: Body) -> Self {
        Self { body: body.into_data_stream(), buffer: BytesMut::new() }
    }

    pub(super) async fn first<T: DeserializeOwned>(&mut self) -> Answer<T> {
        self.next().await?.ok_or_else(|| malformed("it has no message"))
    }

    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Answer<Option<T>> {
        loop {
            if let [flags, a, b, c, d, ref rest @ ..] = self.buffer[..] {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flags != 0 {
                    return Err(malformed("a message is compressed, or has no envelope"));
                } else if length > MAX_MESSAGE {
                    return Err(malformed(format!("a message is over {MAX_MESSAGE} bytes")));
                } else if let Some(json) = rest.get(..length) {
                    let message = serde_json::from_slice(json).map_err(malformed);
                    self.buffer.advance(5 + length);
                    return message.map(Some);
                }
            }
            match self.body.next().await {
                Some(chunk) => self.buffer.extend_from_slice(&chunk.map_err(malformed)?),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(malformed("it ends within a message")),
            }
        }
    }
}

impl Patience {
    pub(super) fn of(headers: &HeaderMap) -> Answer<Option<Self>> {
        let Some(header) = headers.get("connect-timeout-ms") else { return Ok(None) };
        let digits = header.to_str().ok().filter(|digits| digits.len() <= 10);
        let millis = digits.and_then(|digits| digits.parse().ok());
        let millis = millis.ok_or_else(|| malformed("its timeout is not up to ten digits"))?;
        let length = Duration::from_millis(millis);
        Ok((millis > 0).then(|| Self { length, since: Instant::now() }))
    }
}

/// A response of `messages`, which ends with them, at their first failure or at the client's
/// deadline.
pub(super) fn respond(
    app: App,
    patience: Option<Patience>,
    keepalive: Value,
    messages: impl Stream<Item = Answer<Value>> + Send + 'static,
) -> Response {
    let late = async move {
        match patience {
            Some(Patience { length, since }) => tokio::time::sleep_until(since + length).await,
            None => std::future::pending().await,
        }
    };
    let messages = messages.map_err(move |it| Failure::new(it.status, app.told(it.error)));
    let start = Some((Box::pin(messages), Box::pin(late), keepalive));
    let frames = stream::unfold(start, async |state| {
        let (mut messages, mut late, keepalive) = state?;
        let next = tokio::select! {
            biased;
            () = &mut late => Some(Err(refusal(StatusCode::GATEWAY_TIMEOUT, "the call's time is up"))),
            next = messages.next() => next,
            () = tokio::time::sleep(KEEPALIVE) => Some(Ok(keepalive.clone())),
        };
        Some(match next.transpose() {
            Ok(Some(message)) => (frame(0, &message), Some((messages, late, keepalive))),
            end => (last_frame(end.err().as_ref()), None),
        })
    });
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

/// A response of one message, or of a failure alone.
pub(super) fn whole(outcome: Result<&Value, &Failure>) -> Response {
    let message = outcome.map(|message| frame(0, message)).unwrap_or_default();
    ([(CONTENT_TYPE, STREAM)], [message, last_frame(outcome.err())].concat()).into_response()
}

fn last_frame(failure: Option<&Failure>) -> Vec<u8> {
    frame(LAST, &failure.map_or(json!({}), |failure| json!({"error": sandbox_error(failure)})))
}

fn frame(flags: u8, message: &Value) -> Vec<u8> {
    let json = message.to_string();
    let length = u32::try_from(json.len()).unwrap_or(u32::MAX).to_be_bytes();
    [&[flags][..], &length, json.as_bytes()].concat()
}

fn malformed(reason: impl std::fmt::Display) -> Failure {
    Error::input(format!("the request is malformed: {reason}")).into()
}
