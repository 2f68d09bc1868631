//! Requests to an HTTP mount. Each is admitted and recorded as if the sandbox had sent it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use arc_spec::Url;
use bytes::Bytes;
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, LOCATION, USER_AGENT,
};
use hyper::{Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::names;
use crate::outside::Border;
use crate::sources::fetching::{gather, refused};

/// The most of a failed reply that its reason quotes.
const MAX_QUOTED: usize = 16 << 10;

pub(super) struct Requests {
    pub border: Arc<Border>,
    pub base: Url,
    /// What stands for the mount's secret.
    pub placeholder: Option<String>,
}

/// The input of the mount's program.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    method: Option<String>,
    path: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<Value>,
}

impl Requests {
    /// The GET of `target`.
    pub(super) fn get(&self, target: &[u8]) -> io::Result<Request<Bytes>> {
        let request = Request::get(names::url(&self.base, target)).body(Bytes::new());
        request.map_err(|_| invalid("the path is too long for a URL"))
    }

    /// The request that the program's input describes.
    pub(super) fn read(&self, input: &[u8]) -> io::Result<Request<Bytes>> {
        let Input { method, path, headers, body } = crate::sources::json::parse(input)
            .map_err(|error| invalid(format!("its input is not as --help says: {error}")))?;
        let mut request = self.get(path.as_bytes())?;
        let method = method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.into());
        *request.method_mut() = Method::try_from(method.to_ascii_uppercase().as_str())
            .map_err(|_| invalid("the method is not one word"))?;
        for (name, value) in headers {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let unfit = || invalid(format!("the header {name:?} cannot be sent"));
            let (name, value) = header.ok_or_else(unfit)?;
            request.headers_mut().try_insert(name, value).map_err(|_| unfit())?;
        }
        *request.body_mut() = match body {
            None => Bytes::new(),
            Some(Value::String(text)) => text.into(),
            Some(json) => {
                offer(&mut request, CONTENT_TYPE, "application/json");
                json.to_string().into()
            }
        };
        Ok(request)
    }

    /// The body of a reply of 2xx, of at most `most` bytes, of which each MiB may take `patience`.
    /// The wait for its head is for the caller to bound.
    pub(super) async fn send(
        &self,
        mut request: Request<Bytes>,
        most: usize,
        patience: Duration,
    ) -> io::Result<Vec<u8>> {
        offer(&mut request, USER_AGENT, "arc");
        offer(&mut request, ACCEPT, "*/*");
        if let Some(key) = &self.placeholder {
            let holds_key = |value: &HeaderValue| value.to_str().is_ok_and(|it| it.contains(key));
            if !request.headers().values().any(holds_key) {
                offer(&mut request, AUTHORIZATION, &format!("Bearer {key}"));
            }
        }
        let reply = self.border.request(request).await.map_err(refused)?;
        let reply = gather(reply, most, patience).await?;
        if reply.status().is_success() { Ok(reply.into_body()) } else { Err(failed(&reply)) }
    }
}

/// Adds a header, unless the request has its own.
fn offer(request: &mut Request<Bytes>, name: HeaderName, value: &str) {
    if let (Ok(entry), Ok(value)) = (request.headers_mut().try_entry(name), value.try_into()) {
        _ = entry.or_try_insert(value);
    }
}

fn failed(reply: &Response<Vec<u8>>) -> io::Error {
    let kind = match reply.status() {
        StatusCode::NOT_FOUND | StatusCode::GONE => ErrorKind::NotFound,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    let location = reply.headers().get(LOCATION).and_then(|value| value.to_str().ok());
    let location = location.map_or(String::new(), |place| format!(", Location: {place}"));
    let body = String::from_utf8_lossy(&reply.body()[..reply.body().len().min(MAX_QUOTED)]);
    io::Error::new(kind, format!("HTTP {}{location}\n{body}", reply.status()).trim_end())
}

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason.into())
}
