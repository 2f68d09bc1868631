//! Objects in an S3 bucket. Every request has a deadline, and each error is a sentence.

mod http;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{Request, Uri};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential, Checksum};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::signer::Url;
use object_store::{
    BackoffConfig, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use tokio::runtime::{Builder, Runtime};
use zeroize::Zeroizing;

use self::http::Transport;
use crate::error::{Error, Result};
use crate::tree::at_most;

const PATIENCE: Duration = Duration::from_secs(30);
/// A page has up to 1,000 objects, and a hostile store could send empty ones for ever.
const MAX_PAGES: usize = 4096;

/// How to reach an S3 service. Nothing is taken from the environment or from a metadata server.
#[derive(Default)]
pub struct S3 {
    /// An `http` or `https` URL, if not Amazon's.
    pub endpoint: Option<String>,
    /// If not `us-east-1`.
    pub region: Option<String>,
    /// The access key's ID.
    pub key_id: String,
    /// Its secret.
    pub secret: Zeroizing<String>,
    /// The session token of a temporary key.
    pub token: Option<Zeroizing<String>>,
    /// A PEM file of certificates to trust in place of the system's.
    pub roots: Option<PathBuf>,
    /// How long a request may take, and as long again for each MiB, if not 30 seconds.
    pub patience: Option<Duration>,
}

pub(crate) struct Bucket {
    store: AmazonS3,
    prefix: Path,
    patience: Duration,
}

impl S3 {
    /// Whether `name` can be that of a bucket or a region.
    pub fn is_name(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    }

    /// The service's URL.
    pub fn endpoint(&self) -> String {
        let country = if self.region().starts_with("cn-") { ".cn" } else { "" };
        let amazon = || format!("https://s3.{}.amazonaws.com{country}", self.region());
        self.endpoint.clone().unwrap_or_else(amazon)
    }

    /// Signs a request that the caller sends by itself.
    pub fn sign(&self, request: &mut Request<Bytes>) -> Result<()> {
        self.check_key()?;
        // The signer panics on these.
        if !Self::is_name(self.region()) || Url::parse(&request.uri().to_string()).is_err() {
            return Err(invalid("the S3 endpoint or region is malformed"));
        }
        let credential = AwsCredential {
            key_id: self.key_id.clone(),
            secret_key: self.secret.as_str().into(),
            token: self.token.as_deref().cloned(),
        };
        let mut signed = request.clone().map(Into::into);
        let signing =
            AwsAuthorizer::new(&credential, "s3", self.region()).try_authorize(&mut signed, None);
        drop(Zeroizing::new(credential.secret_key));
        *request.headers_mut() = signed.into_parts().0.headers;
        signing.map_err(|error| invalid(&cause(error)))
    }

    fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }

    /// These go in headers, where the signer panics on other bytes.
    fn check_key(&self) -> Result<()> {
        let is_word = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
        if !is_word(&self.key_id)
            || self.secret.is_empty()
            || self.token.as_ref().is_some_and(|token| !is_word(token))
        {
            return Err(invalid("S3 needs an access key's ID and its secret"));
        }
        Ok(())
    }
}

impl Bucket {
    /// `place` is `BUCKET` or `BUCKET/PREFIX`.
    pub(crate) fn new(place: &str, s3: S3) -> Result<Self> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let (region, endpoint) = (s3.region(), s3.endpoint());
        let prefix =
            Path::parse(prefix).ok().filter(|_| S3::is_name(bucket) && S3::is_name(region));
        let prefix =
            prefix.ok_or_else(|| invalid("the S3 bucket, prefix or region is not a name"))?;
        s3.check_key()?;
        let is_plain = |uri: &Uri| {
            uri.host().is_some_and(|host| !host.is_empty()) && !endpoint.contains(['@', '?', '#'])
        };
        let transport =
            match endpoint.parse().ok().filter(is_plain).as_ref().and_then(Uri::scheme_str) {
                Some("http") => Transport::default(),
                Some("https") => Transport::tls(s3.roots.as_deref())?,
                _ => return Err(invalid("the S3 endpoint is not an http or https URL")),
            };
        let patience = s3.patience.unwrap_or(PATIENCE);
        let retry = RetryConfig {
            backoff: BackoffConfig::default(),
            max_retries: 5,
            retry_timeout: patience / 2,
        };
        let mut builder = AmazonS3Builder::new()
            .with_http_connector(transport)
            .with_endpoint(&endpoint)
            .with_bucket_name(bucket)
            .with_region(region)
            .with_access_key_id(&s3.key_id)
            .with_secret_access_key(s3.secret.as_str())
            .with_retry(retry);
        // A bucket with Object Lock takes no object without one. Not every other store knows of it.
        if endpoint.contains(".amazonaws.com") {
            builder = builder.with_checksum_algorithm(Checksum::SHA256);
        }
        if let Some(token) = &s3.token {
            builder = builder.with_token(token.as_str());
        }
        Ok(Self {
            store: builder.build().map_err(|error| invalid(&cause(error)))?,
            prefix,
            patience,
        })
    }

    pub(crate) fn put(&self, path: &str, bytes: Vec<u8>) -> Result<(), String> {
        let (path, length) = (self.path(path), bytes.len());
        run(self.within(length, self.store.put(&path, bytes.into())))?.map(drop).map_err(cause)
    }

    /// Writes only if the object's tag is `expected`, or with none, if there is no object. Returns
    /// the new tag, or nothing if that was not so.
    pub(crate) fn swap(
        &self,
        path: &str,
        bytes: Vec<u8>,
        expected: Option<&str>,
    ) -> Result<Option<String>, String> {
        use object_store::Error::{AlreadyExists, NotFound, Precondition};
        let mode = expected.map_or(PutMode::Create, |tag| {
            PutMode::Update(UpdateVersion { e_tag: Some(format!("\"{tag}\"")), version: None })
        });
        let (path, length) = (self.path(path), bytes.len());
        match run(self.within(length, self.store.put_opts(&path, bytes.into(), mode.into())))? {
            Ok(put) => Ok(Some(tag(put.e_tag.as_deref()).into())),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
            Err(NotFound { .. }) if expected.is_some() => Ok(None),
            Err(error) => Err(cause(error)),
        }
    }

    /// The tag of an object, which changes with its bytes.
    pub(crate) fn tag(&self, path: &str) -> Result<Option<String>, String> {
        match run(self.within(0, self.store.head(&self.path(path))))? {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(tag(found.map_err(cause)?.e_tag.as_deref()).into())),
        }
    }

    /// At most the first `most` bytes, and the tag.
    pub(crate) fn get(&self, path: &str, most: usize) -> Result<Option<(Vec<u8>, String)>, String> {
        run(async {
            let reply = match self.within(0, self.store.get(&self.path(path))).await? {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                reply => reply.map_err(cause)?,
            };
            let length = at_most(reply.meta.size, most);
            let tag = tag(reply.meta.e_tag.as_deref()).to_owned();
            let (mut bytes, mut blocks) = (Vec::with_capacity(length), reply.into_stream());
            let read = async {
                while bytes.len() < length
                    && let Some(block) = blocks.next().await
                {
                    let block = block.map_err(cause)?;
                    bytes.extend_from_slice(&block[..block.len().min(length - bytes.len())]);
                }
                Ok(Some((bytes, tag)))
            };
            self.within(length, read).await?
        })
    }

    /// Gives `visit` the rest of the name, the length and the tag of each object whose path has this
    /// `start`, in order, while it returns true.
    pub(crate) fn list(
        &self,
        start: &str,
        visit: &mut dyn FnMut(&str, u64, &str) -> bool,
    ) -> Result<(), String> {
        let (folder, begun) = start.rsplit_once('/').unwrap_or_default();
        let (prefix, mut page_token) = (format!("{}/{begun}", self.path(folder)), None);
        for _ in 0..MAX_PAGES {
            let options = PaginatedListOptions { page_token, ..<_>::default() };
            let page = run(self.within(0, self.store.list_paginated(Some(&prefix), options)))?
                .map_err(cause)?;
            let mut names = page.result.objects.iter().filter_map(|object| {
                let name = object.location.as_ref().strip_prefix(&prefix)?;
                Some((name, object.size, tag(object.e_tag.as_deref())))
            });
            page_token = page.page_token;
            if !names.all(|(name, length, tag)| visit(name, length, tag)) || page_token.is_none() {
                return Ok(());
            }
        }
        Err("its list of objects does not end".into())
    }

    pub(crate) fn remove(&self, mut paths: impl Iterator<Item = String>) -> Result<(), String> {
        loop {
            let some: Vec<_> = paths.by_ref().take(200).map(|path| Ok(self.path(&path))).collect();
            if some.is_empty() {
                return Ok(());
            }
            let removals = self.store.delete_stream(stream::iter(some).boxed()).collect::<Vec<_>>();
            for result in run(self.within(0, removals))? {
                result.map_err(cause)?;
            }
        }
    }

    fn path(&self, path: &str) -> Path {
        self.prefix.parts().chain(path.split('/').map(Into::into)).collect()
    }

    async fn within<T>(&self, bytes: usize, work: impl Future<Output = T>) -> Result<T, String> {
        let limit = self.patience.saturating_mul(1 + u32::try_from(bytes >> 20).unwrap_or(0));
        let late = |_| format!("it is too slow: a request was not done in {limit:?}");
        tokio::time::timeout(limit, work).await.map_err(late)
    }
}

fn run<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    /// It has no thread. Whichever caller is waiting drives every connection.
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build());
    RUNTIME.as_ref().map_err(ToString::to_string)?.block_on(work)
}

/// Some stores quote a tag in a header and not in a list.
fn tag(quoted: Option<&str>) -> &str {
    quoted.unwrap_or_default().trim_matches('"')
}

/// The innermost error, or an S3 reply's code and message, made safe for a terminal.
fn cause(error: object_store::Error) -> String {
    let errors =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let text = errors.last().map(ToString::to_string).unwrap_or_default();
    let field = |name: &str| text.split_once(&format!("<{name}>"))?.1.split('<').next();
    let text = match (field("Code"), field("Message")) {
        (Some(code), message) => format!("it answered {code}: {}", message.unwrap_or("no reason")),
        _ => text.clone(),
    };
    text.chars().take(300).flat_map(char::escape_debug).collect()
}

fn invalid(what: &str) -> Error {
    Error::Invalid(what.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_in_china_has_its_own_domain() {
        let endpoint =
            |region: &str| S3 { region: Some(region.into()), ..S3::default() }.endpoint();
        assert_eq!(endpoint("eu-west-1"), "https://s3.eu-west-1.amazonaws.com");
        assert_eq!(endpoint("cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn");
    }
}
