//! A prefix in a bucket, whose objects are encrypted and bound to their paths.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::error::{At, Error, Result};
use crate::random;
use crate::s3::{Bucket, S3};

/// The first byte of every object.
const VERSION: u8 = 1;
const NONCE: usize = 24;
const MAX_OBJECT: usize = 48 << 20;
/// How many write at once, and how often, to see that one alone succeeds.
const RIVALS: usize = 4;
const RACES: usize = 3;

/// Tells one write of an object from any other.
pub type Tag = String;

/// How many requests there were, by their verb and by the first name in their path.
pub type Requests = BTreeMap<(&'static str, String), u64>;

/// It displays as it was named.
pub struct Depot {
    place: String,
    bucket: Bucket,
    cipher: XChaCha20Poly1305,
    naming: Zeroizing<[u8; 32]>,
    requests: Mutex<Requests>,
}

impl Depot {
    /// Reads `s3://BUCKET/PREFIX`, and does not touch it yet. Its keys are made from `secret`.
    pub fn open(place: &str, s3: S3, secret: &[u8]) -> Result<Self> {
        let unfit = || Error::Invalid(format!("{place:?} is not s3://BUCKET/PREFIX"));
        let place = place.trim_end_matches('/');
        let key = |purpose| Zeroizing::new(blake3::derive_key(purpose, secret));
        Ok(Self {
            bucket: Bucket::new(place.strip_prefix("s3://").ok_or_else(unfit)?, s3)?,
            place: place.into(),
            cipher: XChaCha20Poly1305::new((&*key("arc fleet 1 objects")).into()),
            naming: key("arc fleet 1 names"),
            requests: Mutex::default(),
        })
    }

    /// Stands for `name` in a path, and does not give it away.
    pub fn alias(&self, name: &str) -> String {
        hex::encode(&blake3::keyed_hash(&self.naming, name.as_bytes()).as_bytes()[..12])
    }

    /// Those that have been made of it, not counting their repeats.
    pub fn requests(&self) -> Requests {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// How it fails at conditional writes, if it is seen to.
    pub fn flaw(&self) -> Result<Option<&'static str>> {
        let path = &format!("probes/{}", hex::encode(random::<8>()?));
        let swap = |expected: Option<&str>| self.swap(path, &(), expected);
        let probe = || {
            let Some(mut tag) = swap(None)? else { return Ok(Some("it refuses a first write")) };
            if swap(None)?.is_some() || swap(Some("0"))?.is_some() {
                return Ok(Some("it ignores If-Match or If-None-Match"));
            }
            for _ in 0..RACES {
                let outcomes = std::thread::scope(|scope| {
                    let rivals = [(); RIVALS].map(|()| scope.spawn(|| swap(Some(&tag))));
                    rivals.map(|it| {
                        it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    })
                });
                let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
                match &Vec::from_iter(outcomes.into_iter().flatten())[..] {
                    [] => return Ok(Some("it refuses a write whose condition holds")),
                    [won] => tag.clone_from(won),
                    _ => return Ok(Some("of writes that come at once, it takes more than one")),
                }
            }
            Ok((self.tag(path)? != Some(tag)).then_some("it answers with an older write"))
        };
        let (flaw, removed) = (probe()?, self.remove([path.clone()].into_iter()));
        if flaw.is_some() { Ok(flaw) } else { removed.map(|()| None) }
    }

    /// The value that [`Self::swap`] or [`Self::write`] stored.
    pub fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<(T, Tag)>> {
        let Some((bytes, tag)) = self.get(path)? else { return Ok(None) };
        let value = postcard::from_bytes(&expand(&bytes)?);
        Ok(Some((value.map_err(|_| Error::damaged(format!("{path} is malformed")))?, tag)))
    }

    /// Stores a value, in place of any other.
    pub fn write(&self, path: &str, value: &impl Serialize) -> Result<()> {
        self.put(path, encode(value)?)
    }

    /// Stores a value only if the object's tag is `expected`, or with none, if there is no object.
    ///
    /// After an error it may be stored all the same, now or later. So may it if no tag is returned,
    /// since a request whose answer was lost is repeated.
    pub fn swap(
        &self,
        path: &str,
        value: &impl Serialize,
        expected: Option<&str>,
    ) -> Result<Option<Tag>> {
        let sealed = self.seal(path, encode(value)?)?;
        self.ask("put", path, |bucket| bucket.swap(path, sealed, expected))
    }

    /// The tag of an object, if it is there.
    pub fn tag(&self, path: &str) -> Result<Option<Tag>> {
        self.ask("head", path, |bucket| bucket.tag(path))
    }

    /// The rest of each path that has this `start`, in order, up to the first that is not `wanted`.
    pub fn list(&self, start: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, Tag)>> {
        let mut found = Vec::new();
        let mut visit = |name: &str, _, tag: &str| {
            wanted(name).then(|| found.push((name.into(), tag.into()))).is_some()
        };
        self.ask("list", start, |bucket| bucket.list(start, &mut visit)).map(|()| found)
    }

    /// Deletes objects, which need not exist.
    pub fn remove(&self, paths: impl Iterator<Item = String>) -> Result<()> {
        let mut paths = paths.peekable();
        let Some(first) = paths.peek().cloned() else { return Ok(()) };
        self.ask("delete", &first, |bucket| bucket.remove(paths))
    }

    pub(super) fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let sealed = self.seal(path, bytes)?;
        self.ask("put", path, |bucket| bucket.put(path, sealed))
    }

    pub(super) fn get(&self, path: &str) -> Result<Option<(Vec<u8>, Tag)>> {
        let Some((sealed, tag)) = self.ask("get", path, |bucket| bucket.get(path, MAX_OBJECT))?
        else {
            return Ok(None);
        };
        let what = format!("{self}/{path}");
        if let Some(found) = sealed.first().filter(|found| **found > VERSION) {
            return Err(Error::Newer { what, found: (*found).into(), known: VERSION.into() });
        }
        let open = || {
            let (nonce, msg) = sealed.strip_prefix(&[VERSION])?.split_first_chunk::<NONCE>()?;
            self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: path.as_bytes() }).ok()
        };
        let foreign = || Error::damaged(format!("{what} was not written with this key"));
        Ok(Some((open().ok_or_else(foreign)?, tag)))
    }

    /// The nonce is random, so that no tag ever comes back.
    fn seal(&self, path: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (nonce, payload) = (random::<NONCE>()?, Payload { msg: &bytes, aad: path.as_bytes() });
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), payload).ok();
        let sealed = sealed.map(|sealed| [&[VERSION][..], &nonce, &sealed].concat());
        let large = || Error::Limit(format!("{path} would be over {MAX_OBJECT} bytes"));
        sealed.filter(|sealed| sealed.len() <= MAX_OBJECT).ok_or_else(large)
    }

    fn ask<T>(
        &self,
        verb: &'static str,
        path: &str,
        request: impl FnOnce(&Bucket) -> Result<T, String>,
    ) -> Result<T> {
        let kind = (verb, path.split('/').next().unwrap_or_default().into());
        *self.requests.lock().unwrap_or_else(PoisonError::into_inner).entry(kind).or_default() += 1;
        request(&self.bucket).map_err(|cause| Error::Target { place: self.place.clone(), cause })
    }
}

impl fmt::Display for Depot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

pub(super) fn shrink(bytes: &[u8]) -> Result<Vec<u8>> {
    if bytes.len() > MAX_OBJECT {
        return Err(Error::Limit(format!("an object would be over {MAX_OBJECT} bytes")));
    }
    zstd::bulk::compress(bytes, 1).at("zstd")
}

pub(super) fn expand(bytes: &[u8]) -> Result<Vec<u8>> {
    let length = zstd::zstd_safe::get_frame_content_size(bytes).ok().flatten().unwrap_or(0);
    zstd::bulk::decompress(bytes, crate::tree::at_most(length, MAX_OBJECT)).at("zstd")
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    shrink(&postcard::to_stdvec(value).map_err(|error| Error::Invalid(error.to_string()))?)
}
