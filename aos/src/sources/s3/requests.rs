//! Signed requests to one bucket. Each has a deadline, and blocks.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use arc_exports::backup::S3;
use bytes::Bytes;
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::Bucket;
use super::listing::{Listing, field};
use crate::Result;
use crate::outside::Upstream;
use crate::sources::Opening;
use crate::sources::fetching::{gather, wait};

/// How long the server may be quiet. An upload gets as long again for each MiB.
const PATIENCE: Duration = Duration::from_secs(15);
/// The wait before each repeat of a request that the server was too busy for.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
/// How long a decrypted key is used before the store is asked again.
const KEY_LIFETIME: Duration = Duration::from_secs(1);
/// A page of the longest keys, all escaped, is under half of this.
const MAX_XML: usize = 8 << 20;
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub(super) struct Requests {
    opening: Opening,
    bucket: Bucket,
    url: String,
    upstream: Upstream,
    signer: Mutex<Option<(Instant, S3)>>,
}

impl Requests {
    pub(super) fn new(opening: Opening, bucket: Bucket) -> Result<Self> {
        let url = format!("{}/{}", bucket.service().endpoint(), bucket.name);
        // The key signs, and is never sent, so there is nothing to swap or to scrub.
        let mut keyless = opening.mount.clone();
        keyless.options.secret = None;
        let upstream = opening.border.upstream(&keyless, &url)?;
        Ok(Self { opening, bucket, url, upstream, signer: Mutex::default() })
    }

    /// Asks something of one object, for a reply of at most `most` bytes.
    pub(super) fn object(
        &self,
        method: Method,
        key: &str,
        body: &[u8],
        most: usize,
    ) -> io::Result<Response<Vec<u8>>> {
        let url = format!("{}/{}", self.url, utf8_percent_encode(key, IN_PATH));
        self.send(method, &url, body, most.max(MAX_XML))
    }

    /// Lists the folder `prefix`. `from` is a `start-after` or a `continuation-token`.
    pub(super) fn list(
        &self,
        prefix: &str,
        from: Option<(&str, &str)>,
        limit: usize,
    ) -> io::Result<Listing> {
        let mut url = format!("{}?list-type=2&encoding-type=url&max-keys={limit}", self.url);
        for (name, value) in [("delimiter", "/"), ("prefix", prefix)].into_iter().chain(from) {
            url += &format!("&{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        let reply = self.send(Method::GET, &url, &[], MAX_XML)?;
        Listing::read(&String::from_utf8_lossy(reply.body()))
            .ok_or_else(|| io::Error::other("the server's reply is no listing of a bucket"))
    }

    /// S3 fails some sound requests, and expects them again. Each one here may be repeated.
    fn send(
        &self,
        method: Method,
        url: &str,
        body: &[u8],
        most: usize,
    ) -> io::Result<Response<Vec<u8>>> {
        let attempt = || self.attempt(method.clone(), url, body, most);
        let mut reply = match attempt() {
            // The connection broke, as one that was kept may.
            Err(error) if error.kind() == ErrorKind::Other => attempt(),
            reply => reply,
        }?;
        for pause in PAUSES {
            if !matches!(reply.status().as_u16(), 429 | 500 | 502..=504) {
                break;
            }
            std::thread::sleep(pause);
            reply = attempt()?;
        }
        if reply.status().is_success() { Ok(reply) } else { Err(self.failure(&reply)) }
    }

    fn attempt(
        &self,
        method: Method,
        url: &str,
        body: &[u8],
        most: usize,
    ) -> io::Result<Response<Vec<u8>>> {
        let patience = PATIENCE * (1 + u32::try_from(body.len() >> 20).unwrap_or(0));
        let request = Request::builder().method(method).uri(url).body(Bytes::copy_from_slice(body));
        let mut request = request.map_err(|_| ErrorKind::InvalidFilename)?;
        self.sign(&mut request)?;
        let upstream = self.upstream.clone();
        wait(&self.opening.runtime, async move {
            let late = |_| io::Error::new(ErrorKind::TimedOut, "the S3 server gave no answer");
            let reply = timeout(patience, upstream.send(request)).await.map_err(late)?;
            gather(reply.map_err(io::Error::other)?, most, PATIENCE).await
        })
    }

    fn sign(&self, request: &mut Request<Bytes>) -> io::Result<()> {
        let denied = |reason: String| io::Error::new(ErrorKind::PermissionDenied, reason);
        let Opening { border, mount, .. } = &self.opening;
        let mut known = self.signer.lock();
        let (since, signer) = match known.take().filter(|it| it.0.elapsed() < KEY_LIFETIME) {
            Some(fresh) => fresh,
            None => {
                let Some(secret) = border.secret(mount).map_err(denied)? else { return Ok(()) };
                let mut parts = secret.expose().splitn(3, ':').map(String::from);
                let (key_id, secret) = (parts.next(), parts.next());
                let (key_id, secret) = (key_id.unwrap_or_default(), secret.unwrap_or_default());
                let token = parts.next().map(Into::into);
                (
                    Instant::now(),
                    S3 { key_id, secret: secret.into(), token, ..self.bucket.service() },
                )
            }
        };
        signer.sign(request).map_err(|error| {
            denied(format!("{error}; the owner must set the mount's secret to KEY_ID:SECRET"))
        })?;
        *known = Some((since, signer));
        Ok(())
    }

    /// Only the reply's code is passed on, since the rest may quote the key.
    fn failure(&self, reply: &Response<Vec<u8>>) -> io::Error {
        let (status, text) = (reply.status(), String::from_utf8_lossy(reply.body()));
        let is_word =
            |code: &&str| code.len() < 64 && code.bytes().all(|b| b.is_ascii_alphabetic());
        let code = field(&text, "Code").filter(is_word).or(status.canonical_reason());
        let (kind, hint) = match status {
            StatusCode::NOT_FOUND if code != Some("NoSuchBucket") => (ErrorKind::NotFound, ""),
            StatusCode::FORBIDDEN if self.opening.mount.options.secret.is_none() => {
                (ErrorKind::PermissionDenied, "; the owner can give the mount a key with --secret")
            }
            StatusCode::FORBIDDEN => (ErrorKind::PermissionDenied, ""),
            _ if status.is_redirection() => (ErrorKind::Other, "; the mount's region may be wrong"),
            _ => (ErrorKind::Other, ""),
        };
        let (status, code) = (status.as_u16(), code.unwrap_or_default());
        io::Error::new(kind, format!("the S3 server answered {status} {code}{hint}"))
    }
}
