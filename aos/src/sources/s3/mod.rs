//! Objects in an S3 bucket, as files. A folder is a prefix that some key has.

mod bucket;
mod listing;
mod requests;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use arc_afs::records::{About, MAX_RECORD, Named, Records};
use arc_afs::{Path, Provider, Shelf};
use hyper::Method;
use hyper::header::{CONTENT_LENGTH, ETAG, LAST_MODIFIED};
use jiff::fmt::rfc2822::DateTimeParser;

pub use self::bucket::Bucket;
use self::requests::Requests;
use super::{Opening, Source};
use crate::Result;

pub(super) const GUIDE: &str = "\
### Buckets

An `s3` mount has a file for each object, and outlives this computer. A file is fetched whole, and stored whole when you close it. Each step is a request, so build elsewhere and copy the results in. There are no links and no modes.
";

/// How long a transfer may take in all. A quiet server is given up on much sooner.
const PATIENCE: Duration = Duration::from_secs(300);
const MAX_KEY: usize = 1024;
/// The most keys that S3 lists at once.
const PAGE: usize = 1000;
/// A server could send pages with nothing to show for ever.
const MAX_PAGES: usize = 64;

struct Opened(Arc<dyn Provider>);

struct Objects {
    prefix: String,
    requests: Requests,
}

pub(super) fn open(opening: Opening) -> Result<Arc<dyn Source>> {
    let bucket = Bucket::of(&String::from_utf8_lossy(&opening.bound.to_bytes()))?;
    let objects =
        Objects { prefix: bucket.prefix.clone(), requests: Requests::new(opening, bucket)? };
    Ok(Arc::new(Opened(Arc::new(Shelf::new(Arc::new(objects))))))
}

impl Source for Opened {
    fn files(&self) -> Arc<dyn Provider> {
        self.0.clone()
    }
}

impl Records for Objects {
    fn about(&self, path: &Path) -> io::Result<About> {
        if is_top(path) {
            return Ok(About::Folder);
        }
        match self.head(&self.key(path)?)? {
            Some(file) => Ok(file),
            None if self.first_keys(&self.folder(path)?)?.is_empty() => {
                Err(ErrorKind::NotFound.into())
            }
            None => Ok(About::Folder),
        }
    }

    fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.requests.object(Method::GET, &self.key(path)?, &[], MAX_RECORD)?.into_body())
    }

    /// In the order of keys, where a folder's name has a slash after it.
    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        let prefix = self.folder(folder)?;
        let start = after.map(|name| self.last_key(&prefix, name)).transpose()?;
        let (mut entries, mut seen, mut token) = (Vec::new(), HashSet::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let from = token.as_deref().map(|token| ("continuation-token", token));
            let from = from.or(start.as_deref().map(|key| ("start-after", key)));
            let listing = self.requests.list(&prefix, from, (limit + 1).min(PAGE))?;
            for (key, about) in listing.keys {
                let Some(name) = name_in(&prefix, &key).filter(|_| Some(&key) > start.as_ref())
                else {
                    continue;
                };
                // A file hides a folder of its name, and may have been on an earlier page.
                let bare = format!("{prefix}{name}");
                let is_hidden = Some(&bare) <= start.as_ref() && self.head(&bare)?.is_some();
                if !is_hidden && seen.insert(bare) {
                    entries.push((name.into(), about));
                }
            }
            token = listing.next;
            if token.is_none() || entries.len() >= limit {
                entries.truncate(limit);
                return Ok(entries);
            }
        }
        Err(endless())
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.requests.object(Method::PUT, &self.key(path)?, bytes, 0).map(drop)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.mark(&self.folder(path)?)
    }

    fn delete(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let key = if is_folder { self.folder(path)? } else { self.key(path)? };
        if is_folder && self.first_keys(&key)?.iter().any(|inner| *inner != key) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.requests.object(Method::DELETE, &key, &[], 0)?;
        // A folder would otherwise go with its last key, from under `rm -r`.
        let above = key.trim_end_matches('/').trim_end_matches(|c| c != '/');
        if above != self.prefix && self.first_keys(above)?.is_empty() {
            self.mark(above)?;
        }
        Ok(())
    }

    fn can_hold(&self, path: &Path) -> io::Result<()> {
        self.key(path).map(drop)
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}

impl Objects {
    fn key(&self, path: &Path) -> io::Result<String> {
        let unfit = |why| io::Error::new(ErrorKind::InvalidInput, format!("a key must be {why}"));
        let beneath = str::from_utf8(&path.as_bytes()[1..]).map_err(|_| unfit("UTF-8"))?;
        // Some servers take one for a slash, which would lead past a pattern that hides a folder.
        if beneath.contains('\\') {
            return Err(unfit("free of backslashes"));
        }
        let key = format!("{}{beneath}", self.prefix);
        if key.len() <= MAX_KEY { Ok(key) } else { Err(unfit("at most 1,024 bytes")) }
    }

    /// What the keys in a folder start with. It is also the key that marks an empty one.
    fn folder(&self, path: &Path) -> io::Result<String> {
        Ok(self.key(path)? + if is_top(path) { "" } else { "/" })
    }

    fn mark(&self, folder: &str) -> io::Result<()> {
        self.requests.object(Method::PUT, folder, &[], 0).map(drop)
    }

    fn head(&self, key: &str) -> io::Result<Option<About>> {
        let reply = match self.requests.object(Method::HEAD, key, &[], 0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            reply => reply?,
        };
        let header = |name| reply.headers().get(name)?.to_str().ok();
        let size = header(CONTENT_LENGTH).and_then(|size| size.parse().ok());
        let size = size.ok_or_else(|| io::Error::other("the server gave no size"))?;
        let modified =
            header(LAST_MODIFIED).and_then(|time| DateTimeParser::new().parse_timestamp(time).ok());
        Ok(Some(listing::file(size, modified, header(ETAG))))
    }

    /// Enough of a folder's keys to tell whether it has any besides its mark.
    fn first_keys(&self, folder: &str) -> io::Result<Vec<String>> {
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        // A page may be short or empty and not the last, as where many versions were deleted.
        for _ in 0..MAX_PAGES {
            let from = token.as_deref().map(|token| ("continuation-token", token));
            let listing = self.requests.list(folder, from, 2)?;
            keys.extend(listing.keys.into_iter().map(|(key, _)| key));
            token = listing.next;
            if token.is_none() || keys.iter().any(|key| key != folder) {
                return Ok(keys);
            }
        }
        Err(endless())
    }

    /// The last key that the entry `name` stands for.
    fn last_key(&self, prefix: &str, name: &[u8]) -> io::Result<String> {
        let key = format!("{prefix}{}", String::from_utf8_lossy(name));
        let is_folder =
            self.head(&key)?.is_none() && !self.first_keys(&format!("{key}/"))?.is_empty();
        Ok(if is_folder { format!("{key}/{}", char::MAX) } else { key })
    }
}

fn endless() -> io::Error {
    io::Error::other("the server's listing does not end")
}

fn is_top(path: &Path) -> bool {
    path.as_bytes() == b"/"
}

/// The name that `key` has in the folder `prefix`, if a file can have that name.
fn name_in<'a>(prefix: &str, key: &'a str) -> Option<&'a str> {
    let rest = key.strip_prefix(prefix)?;
    let name = rest.strip_suffix('/').unwrap_or(rest);
    Path::new(format!("/{name}").as_bytes())?;
    (!name.is_empty() && !name.contains(['/', '\\'])).then_some(name)
}
