//! Carries files into and out of a sandbox, a piece at a time.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_aos::{Error, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Multipart, Query, Request};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::write::GzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Visitor, in_sandbox};
use super::dialect::{gone, refusal};
use super::files::last_name;
use super::lifecycle::uncut;
use super::spool::Spool;
use crate::failure::{Answer, Failure};

/// The most bytes in one file that is written, after any inflating.
const MAX_FILE: u64 = 16 << 30;
const MAX_FILES: usize = 10_000;
/// The most of a form that is held while its parser looks for a file's bytes.
const MAX_AHEAD: usize = 4 << 20;

type Pieces<'a> = stream::BoxStream<'a, Result<Bytes>>;

#[derive(Deserialize)]
pub(super) struct Target {
    path: Option<String>,
    #[serde(default)]
    username: String,
}

/// A failure after the first byte cuts the response short, so no client takes a part for the whole.
pub(super) async fn download(visitor: Visitor, Query(target): Query<Target>) -> Answer<Response> {
    visitor.check_user(&target.username)?;
    let mut errand = visitor.errand("read", &resolve(target.path.as_deref())?, None).await?;
    errand.entry().await?;
    let bytes = stream::try_unfold(errand, async |mut errand| {
        let next = errand.bytes().await.map_err(|failure| failure.error);
        next.map(|next| next.map(|bytes| (bytes, errand)))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(bytes)).into_response())
}

/// The body is one file, or a form of any number.
pub(super) async fn upload(
    visitor: Visitor,
    Query(target): Query<Target>,
    request: Request,
) -> Answer<Json<Value>> {
    visitor.check_user(&target.username)?;
    let headers = request.headers();
    let header = |name| headers.get(name).map(|value| value.as_bytes());
    let is_form = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with(b"multipart/"));
    let is_gzip = match header(CONTENT_ENCODING) {
        None | Some(b"identity") => false,
        Some(b"gzip") if !is_form => true,
        Some(_) => return Err(Error::input("only a lone file may be encoded, as gzip").into()),
    };
    if is_form {
        return visitor.write_form(target.path.as_deref(), request).await.map(Json);
    }
    let body = request.into_body().into_data_stream().map_err(cut_short).boxed();
    Ok(Json(json!([visitor.write(&resolve(target.path.as_deref())?, body, is_gzip).await?])))
}

impl Visitor {
    async fn write_form(&self, path: Option<&str>, request: Request) -> Answer<Value> {
        let ahead = Arc::new(AtomicUsize::new(0));
        let counted = ahead.clone();
        let count = move |chunk: Result<Bytes, axum::Error>| match chunk? {
            chunk if counted.fetch_add(chunk.len(), Ordering::Relaxed) < MAX_AHEAD => Ok(chunk),
            _ => Err(axum::Error::new("the headers of a part are too long")),
        };
        let request = request.map(|body| Body::from_stream(body.into_data_stream().map(count)));
        let mut form = Multipart::from_request(request, &()).await.map_err(cut_short)?;
        let mut written = Vec::new();
        while let Some(field) = form.next_field().await.map_err(cut_short)? {
            if written.len() == MAX_FILES {
                return Err(too_large(format!("one request writes up to {MAX_FILES} files")));
            }
            ahead.store(0, Ordering::Relaxed);
            // The parser leaves this one escape of a quoted string as it is.
            let name = field.file_name().map(|name| name.replace(r"\\", r"\"));
            let path = resolve(path.or(name.as_deref()))?;
            let bytes = field.map_err(cut_short).inspect(|_| ahead.store(0, Ordering::Relaxed));
            written.push(self.write(&path, bytes.boxed(), false).await?);
        }
        Ok(written.into())
    }

    async fn write(&self, path: &str, bytes: Pieces<'_>, is_gzip: bool) -> Answer<Value> {
        let mut halt = self.sandbox.shared.halt.subscribe();
        let spool = Spool::new(&self.sandbox.computer.store().folder())?;
        let spool = tokio::select! {
            spool = receive(spool, bytes, is_gzip) => spool?,
            _ = halt.changed() => return Err(gone()),
        };
        let (visitor, path) = (self.clone(), path.to_owned());
        uncut(async move {
            let errand = visitor.errand("write", &path, None).await?;
            let input = errand.live.input()?;
            tokio::try_join!(spool.pour(input), errand.finish())?;
            Ok(json!({"name": last_name(&path), "path": path, "type": "file"}))
        })
        .await
    }
}

async fn receive(mut spool: Spool, mut bytes: Pieces<'_>, is_gzip: bool) -> Answer<Spool> {
    let (mut inflater, mut size) = (is_gzip.then(|| GzDecoder::new(Vec::new())), 0);
    while let Some(mut chunk) = bytes.try_next().await? {
        while !chunk.is_empty() {
            let piece = match &mut inflater {
                Some(inflater) => inflate(inflater, &mut chunk).map_err(cut_short)?,
                None => std::mem::take(&mut chunk).into(),
            };
            size += piece.len() as u64;
            if size > MAX_FILE {
                return Err(too_large(format!("a file is over {MAX_FILE} bytes")));
            }
            spool = spool.add(&piece).await?;
        }
    }
    let rest = inflater.map(GzDecoder::finish).transpose().map_err(cut_short)?;
    spool.add(&rest.unwrap_or_default()).await
}

/// Takes what it can from `chunk`, which inflates to one small buffer at most.
fn inflate(inflater: &mut GzDecoder<Vec<u8>>, chunk: &mut Bytes) -> io::Result<Vec<u8>> {
    match inflater.write(chunk)? {
        0 => return Err(io::Error::other("there are bytes after the end of the gzip stream")),
        taken => drop(chunk.split_to(taken)),
    }
    Ok(std::mem::take(inflater.get_mut()))
}

fn resolve(path: Option<&str>) -> Result<String> {
    in_sandbox(path.ok_or_else(|| Error::input("the request names no path"))?)
}

fn cut_short(error: impl std::fmt::Display) -> Error {
    Error::input(format!("the upload is malformed or incomplete: {error}"))
}

fn too_large(cause: String) -> Failure {
    refusal(StatusCode::PAYLOAD_TOO_LARGE, cause)
}
