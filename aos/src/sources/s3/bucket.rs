//! How a place in a bucket is spelled: `s3://BUCKET/PREFIX?endpoint=URL&region=REGION`.

use std::fmt;

use arc_exports::backup::S3;
use arc_spec::Site;

use crate::{Error, Result};

/// A prefix in a bucket, and the service that has it. It displays as a source.
#[derive(Debug, Clone)]
pub struct Bucket {
    pub(super) name: String,
    /// Empty, or names that each end with a slash.
    pub(super) prefix: String,
    endpoint: Option<String>,
    region: Option<String>,
}

impl Bucket {
    /// Reads a source. No error quotes it, since a key may have been typed into it.
    pub fn of(source: &str) -> Result<Self> {
        let wrong = |what: &str| {
            Error::input(format!("an s3:// source {what}")).fix(
                "write it like 's3://BUCKET/PREFIX?endpoint=https://HOST&region=REGION', and give its key with --secret",
            )
        };
        let rest = source.strip_prefix("s3://").unwrap_or_default();
        let (place, settings) = rest.split_once('?').unwrap_or((rest, ""));
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        if !S3::is_name(name) || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(wrong("starts with the name of a bucket"));
        }
        let names = || prefix.split_terminator('/');
        if names().any(|name| matches!(name, "" | "." | "..") || name.contains(char::is_control)) {
            return Err(wrong("has an empty name, `.`, `..` or a control character in its prefix"));
        }
        let prefix = names().flat_map(|name| [name, "/"]).collect();
        let mut bucket = Self { name: name.into(), prefix, endpoint: None, region: None };
        for setting in settings.split_terminator('&') {
            match setting.split_once('=') {
                Some(("region", region)) if bucket.region.is_none() && S3::is_name(region) => {
                    bucket.region = Some(region.into());
                }
                Some(("endpoint", url)) if bucket.endpoint.is_none() => {
                    let unfit = || wrong("has an endpoint that is not an http or https origin");
                    bucket.endpoint = Some(origin(url).ok_or_else(unfit)?);
                }
                _ => return Err(wrong("takes only an `endpoint` and a `region`, once each")),
            }
        }
        Ok(bucket)
    }

    /// The same, with the endpoint and the region of `usual` where it names none.
    pub fn or(self, usual: S3) -> Result<Self> {
        let endpoint = self.endpoint.or(usual.endpoint);
        let region = self.region.or(usual.region);
        if endpoint.iter().chain(&region).any(|setting| setting.contains('&')) {
            return Err(Error::input("the S3 endpoint or region has an `&` in it"));
        }
        Self::of(&Self { endpoint, region, ..self }.to_string())
    }

    /// Its service, with no key.
    pub(crate) fn service(&self) -> S3 {
        S3 { endpoint: self.endpoint.clone(), region: self.region.clone(), ..S3::default() }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}", format!("{}/{}", self.name, self.prefix).trim_end_matches('/'))?;
        let settings = [("endpoint", &self.endpoint), ("region", &self.region)];
        let given = settings.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        given
            .zip(['?', '&'])
            .try_for_each(|((name, value), sign)| write!(f, "{sign}{name}={value}"))
    }
}

fn origin(text: &str) -> Option<String> {
    match text.trim_end_matches('/').parse() {
        Ok(ref site @ Site::At(ref url)) if !site.is_tunnel() && url.path.is_root() => {
            Some(url.origin())
        }
        _ => None,
    }
}
