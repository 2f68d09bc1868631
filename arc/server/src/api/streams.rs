//! Answers that are sent as they are made.

use std::time::Duration;

use arc_aos::{Error, Result};
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::failure::Answer;

pub(super) const LINES: &str = "application/x-ndjson";
/// About how much is sent at a time.
pub(super) const CHUNK: usize = 64 << 10;
/// How long a stream is quiet at most, since a proxy would take it for dead.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(20);

/// Lines of JSON, and an empty one whenever there has long been none. An error breaks it off.
pub(super) fn lines(chunks: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Response {
    let beating = stream::unfold(Box::pin(chunks), |mut chunks| async {
        let next = tokio::time::timeout(HEARTBEAT, chunks.next()).await;
        Some((next.unwrap_or_else(|_| Some(Ok(b"\n".into())))?, chunks))
    });
    ([(header::CONTENT_TYPE, LINES)], Body::from_stream(beating)).into_response()
}

pub(super) fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value).map_err(Error::failed)?;
    line.push(b'\n');
    Ok(line)
}

/// What the blocking call `make` writes. If that fails early, the status says so.
pub(super) async fn written(
    kind: &'static str,
    make: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + Send + 'static,
) -> Answer<Response> {
    let (sender, mut chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut chunk = Vec::new();
        let made = make(&mut |bytes| {
            chunk.extend(bytes);
            if chunk.len() < CHUNK {
                return Ok(());
            }
            let sent = sender.blocking_send(Ok(std::mem::take(&mut chunk)));
            sent.map_err(|_| Error::failed("the client has gone"))
        });
        let _ = sender.blocking_send(made.map(|()| chunk));
    });
    let first = chunks.recv().await.transpose()?;
    let all = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    Ok(([(header::CONTENT_TYPE, kind)], Body::from_stream(all)).into_response())
}
