//! Resolved paths.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::ByteBuf;

use crate::error::{Error, Result};

/// The longest name, in bytes.
pub(crate) const MAX_NAME: usize = 255;

/// The longest path, in bytes: what Linux resolves in one call. It also bounds depth.
pub(crate) const MAX_PATH: usize = 4095;

/// An absolute path with no empty, `.` or `..` part.
///
/// The gate's paths start at the world's root, without `/world`. A provider's start at its own top.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Arc<[u8]>);

impl Path {
    /// Checks a path. It has at most 4,095 bytes, and 255 in each name.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let names = bytes.strip_prefix(b"/")?;
        let resolved = names.is_empty()
            || names.split(|byte| *byte == b'/').all(|name| check_name(name).is_ok());
        (resolved && bytes.len() <= MAX_PATH).then(|| Self(bytes.into()))
    }

    /// The path's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The path `/`.
    pub fn root() -> Self {
        Self(b"/".as_slice().into())
    }

    /// Whether it has no names.
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The path of `name` in this folder, if that is one name and fits.
    pub fn child(&self, name: &[u8]) -> Option<Self> {
        self.join(name).ok()
    }

    /// Its names, from the top.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.stem().split(|byte| *byte == b'/').skip(1)
    }

    pub(crate) fn join(&self, name: &[u8]) -> Result<Self> {
        check_name(name)?;
        Self::concat(&[self.stem(), b"/", name]).ok_or(Error::TooLong)
    }

    /// The folder above and the last name, unless this is the root.
    pub fn split(&self) -> Option<(Self, &[u8])> {
        let slash = self.stem().iter().rposition(|byte| *byte == b'/')?;
        Some((Self(self.0[..slash.max(1)].into()), &self.0[slash + 1..]))
    }

    /// How many names it has.
    pub(crate) fn depth(&self) -> usize {
        self.stem().iter().filter(|byte| **byte == b'/').count()
    }

    /// The deepest path that both are within.
    pub fn shared_with(&self, other: &Self) -> Self {
        let mut shared = self.clone();
        while let Some((above, _)) = shared.split().filter(|_| !other.is_within(&shared)) {
            shared = above;
        }
        shared
    }

    /// Whether this is `folder`, or lies beneath it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.after(folder).is_some()
    }

    /// The name in `folder` that this path goes through.
    pub(crate) fn name_in(&self, folder: &Self) -> Option<&[u8]> {
        self.after(folder)?.split(|byte| *byte == b'/').nth(1)
    }

    /// Where this is once `from` has become `to`, if it is within `from` and still fits.
    pub fn rebase(&self, from: &Self, to: &Self) -> Option<Self> {
        match self.after(from)? {
            [] => Some(to.clone()),
            rest => Self::concat(&[to.stem(), rest]),
        }
    }

    /// What follows `folder`: nothing, or a slash and names.
    fn after(&self, folder: &Self) -> Option<&[u8]> {
        self.stem().strip_prefix(folder.stem()).filter(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// The bytes to which a slash and a name can be added.
    fn stem(&self) -> &[u8] {
        if self.is_root() { &[] } else { &self.0 }
    }

    fn concat(parts: &[&[u8]]) -> Option<Self> {
        let bytes = parts.concat();
        (bytes.len() <= MAX_PATH).then(|| Self(bytes.into()))
    }
}

impl Borrow<[u8]> for Path {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Path {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Self::new(&ByteBuf::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("no path"))
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

fn check_name(name: &[u8]) -> Result<()> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
        Err(Error::Invalid)
    } else if name.len() > MAX_NAME {
        Err(Error::TooLong)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> Path {
        Path::new(text.as_bytes()).unwrap()
    }

    #[test]
    fn only_resolved_paths_exist() {
        let (wide, deep) = (format!("/{}", "n".repeat(256)), "/n".repeat(2048));
        for bad in ["", "a", "/a/", "//a", "/a/../b", "/a/./b", "/..", "/a\0", &wide, &deep] {
            assert_eq!(Path::new(bad.as_bytes()), None, "{bad:?}");
        }
    }

    #[test]
    fn paths_compare_by_whole_names() {
        assert!(path("/a/b").is_within(&path("/a")) && path("/a").is_within(&Path::root()));
        assert!(!path("/ab").is_within(&path("/a")) && !Path::root().is_within(&path("/a")));
        assert_eq!(path("/a/b/c").name_in(&path("/a")), Some(b"b".as_slice()));
        assert_eq!(path("/a").name_in(&path("/a")), None);
        assert_eq!(path("/a").split(), Some((Path::root(), b"a".as_slice())));
        assert_eq!(Path::root().split(), None);
        assert_eq!(path("/a/b").rebase(&path("/a"), &Path::root()), Some(path("/b")));
        assert_eq!(path("/a").rebase(&path("/a"), &Path::root()), Some(Path::root()));
        assert_eq!(path("/b").rebase(&Path::root(), &path("/a")), Some(path("/a/b")));
    }
}
