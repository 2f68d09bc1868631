//! A place for whole objects, each at `FOLDER/NAME`.

mod folder;

use std::fmt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::s3::{self, S3};

/// The most objects in one folder.
const MAX_OBJECTS: usize = 1 << 20;

/// A folder, or a prefix in an S3 bucket. It displays as it was named.
pub struct Target {
    place: String,
    kind: Kind,
}

enum Kind {
    Folder,
    Bucket(s3::Bucket),
}

impl Target {
    /// Reads `s3://BUCKET/PREFIX` or a folder's path, and touches neither yet.
    pub fn open(place: &str, s3: impl FnOnce() -> S3) -> Result<Self> {
        let kind = match place.split_once("://") {
            Some(("s3", rest)) => Kind::Bucket(s3::Bucket::new(rest, s3())?),
            None if !place.is_empty() => Kind::Folder,
            _ => {
                return Err(Error::Invalid(format!(
                    "{place:?} is not a folder or s3://BUCKET/PREFIX"
                )));
            }
        };
        Ok(Self { place: place.into(), kind })
    }

    /// The object is whole or absent, and durable once this returns.
    pub(super) fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        match &self.kind {
            Kind::Folder => folder::put(&self.file(path), &bytes),
            Kind::Bucket(bucket) => bucket.put(path, bytes).map_err(|cause| self.fault(cause)),
        }
    }

    pub(super) fn get(&self, path: &str, most: usize) -> Result<Option<Vec<u8>>> {
        let bytes = match &self.kind {
            Kind::Folder => folder::get(&self.file(path), most + 1)?,
            Kind::Bucket(bucket) => {
                let got = bucket.get(path, most + 1).map_err(|cause| self.fault(cause))?;
                got.map(|(bytes, _)| bytes)
            }
        };
        if bytes.as_ref().is_some_and(|bytes| bytes.len() > most) {
            return Err(Error::damaged(format!("the object {path} is too long")));
        }
        Ok(bytes)
    }

    /// Gives `visit` the path and the length of each object in a folder.
    pub(super) fn list(&self, folder: &str, mut visit: impl FnMut(&str, u64)) -> Result<()> {
        let mut count = 0;
        let mut each = |name: &str, length| {
            // Nothing else is arc's.
            if name.len() < 100
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
            {
                visit(&format!("{folder}/{name}"), length);
            }
            count += 1;
            count <= MAX_OBJECTS
        };
        match &self.kind {
            Kind::Folder => folder::list(&self.file(folder), &mut each)?,
            Kind::Bucket(bucket) => {
                let each = &mut |name: &str, length, _: &str| each(name, length);
                bucket.list(&format!("{folder}/"), each).map_err(|cause| self.fault(cause))?
            }
        }
        if count > MAX_OBJECTS {
            return Err(Error::Limit(format!("{self} has too many objects in {folder}")));
        }
        Ok(())
    }

    /// Removes objects of one folder, durably.
    pub(super) fn remove(&self, folder: &str, paths: impl Iterator<Item = String>) -> Result<()> {
        let mut paths = paths.peekable();
        if paths.peek().is_none() {
            return Ok(());
        }
        match &self.kind {
            Kind::Folder => folder::remove(&self.file(folder), paths.map(|path| self.file(&path))),
            Kind::Bucket(bucket) => bucket.remove(paths).map_err(|cause| self.fault(cause)),
        }
    }

    pub(super) fn fault(&self, cause: impl Into<String>) -> Error {
        Error::Target { place: self.place.clone(), cause: cause.into() }
    }

    fn file(&self, path: &str) -> std::path::PathBuf {
        Path::new(&self.place).join(path)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}
