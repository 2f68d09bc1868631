//! Paths in the world, as grants and entries name them.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, Text, ensure, stored_as_string};

/// The longest path, in bytes of its stored spelling.
const MAX_PATH: usize = 32 << 10;
/// The most parts in a path. Hidden patterns are matched once for each.
const MAX_PARTS: usize = 2048;

/// An absolute, resolved path without `/world`: it has no empty, `.` or `..` part.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorldPath(Text);

impl WorldPath {
    /// Checks and spells a path.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Invalid> {
        Self::checked(Text::from_bytes(bytes))
    }

    /// The path's bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The stored spelling.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Whether this is `/`.
    pub fn is_root(&self) -> bool {
        self.as_str() == "/"
    }

    /// Whether a world describes itself here, so that nothing can be mounted.
    pub fn is_reserved(&self) -> bool {
        matches!(self.as_str().split('/').nth(1), Some("README.md" | ".self"))
    }

    /// Whether this is `folder`, or lies beneath it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.relative_to(folder).is_some()
    }

    /// Whether either path is within the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_within(other) || other.is_within(self)
    }

    /// What follows `folder` and its slash; empty for `folder` itself.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        let rest = self.as_str().strip_prefix(folder.as_str())?;
        if rest.is_empty() || folder.is_root() { Some(rest) } else { rest.strip_prefix('/') }
    }

    fn checked(text: Text) -> Result<Self, Invalid> {
        let path = text.as_str();
        ensure!(path.len() <= MAX_PATH, "a path is longer than {MAX_PATH} bytes");
        let count = || path.bytes().filter(|byte| *byte == b'/').count();
        ensure!(
            path.len() <= MAX_PARTS || count() <= MAX_PARTS,
            "a path has more than {MAX_PARTS} parts"
        );
        let Some(parts) = path.strip_prefix('/') else {
            return Err(Invalid::new(format!("the path {path:?} does not start with a slash")));
        };
        ensure!(
            parts.is_empty()
                || !parts
                    .as_bytes()
                    .split(|byte| *byte == b'/')
                    .any(|part| matches!(part, b"" | b"." | b"..")),
            "the path {path:?} has an empty, `.` or `..` part"
        );
        ensure!(!path.contains('\0'), "the path {path:?} has a NUL byte");
        Ok(Self(text))
    }
}

impl fmt::Display for WorldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for WorldPath {
    type Err = Invalid;

    fn from_str(spelling: &str) -> Result<Self, Invalid> {
        Self::checked(spelling.parse()?)
    }
}

stored_as_string!(WorldPath);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_resolved_paths_exist() {
        for bad in ["", "a", "/a/", "//a", "/a/../b", "/a/./b", "/..", "/a\0"] {
            assert!(bad.parse::<WorldPath>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn within_respects_whole_names() {
        let path = |text: &str| text.parse::<WorldPath>().unwrap();
        assert_eq!(path("/a/b/c").relative_to(&path("/a")), Some("b/c"));
        assert_eq!(path("/a").relative_to(&path("/a")), Some(""));
        assert_eq!(path("/a").relative_to(&path("/")), Some("a"));
        assert_eq!(path("/ab").relative_to(&path("/a")), None);
    }
}
