//! Trees on disk, as a sequence of entries: a folder, then its children in byte order.

mod build;
mod open;
mod remove;
mod walk;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) use build::{Builder, NewFile};
pub use open::sync_tree;
pub use remove::remove_tree;
pub use walk::Choose;
pub(crate) use walk::{Source, Unopened, walk, walk_chosen};

/// The most names in a path. Each open folder costs a descriptor and a stack frame.
pub(crate) const MAX_DEPTH: usize = 256;
pub(crate) const MAX_NAME: usize = 255;
pub(crate) const MAX_PATH: usize = MAX_DEPTH * (MAX_NAME + 1);
/// The most bytes of attribute names and values on one entry.
pub(crate) const MAX_ATTRIBUTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Entry {
    /// Names joined by `/`. Empty for the top.
    pub(crate) path: Vec<u8>,
    pub(crate) kind: Kind,
    pub(crate) meta: Meta,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Folder,
    /// With its length.
    File(u64),
    Symlink(Vec<u8>),
    /// Another name for the earlier entry at this path.
    HardLink(Vec<u8>),
    Fifo,
    /// The character device 0:0, by which overlayfs hides a name. It reaches no driver.
    Whiteout,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Meta {
    pub(crate) mode: u32,
    pub(crate) seconds: i64,
    pub(crate) nanos: u32,
    pub(crate) attributes: Attributes,
}

/// Extended attributes, sorted by name.
pub(crate) type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

impl Kind {
    /// The mode bits that a tree keeps. Set-ID bits are dropped when reading too, so that a
    /// restored tree has the root of its snapshot.
    pub(crate) fn mode_mask(&self) -> u32 {
        if *self == Self::Folder { 0o7777 } else { 0o1777 }
    }

    /// The bytes of content.
    pub(crate) fn length(&self) -> u64 {
        if let Self::File(length) = self { *length } else { 0 }
    }
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|block| block == &ZEROS[..block.len()])
}

/// `length`, or `most` if that is less.
pub(crate) fn at_most(length: u64, most: usize) -> usize {
    usize::try_from(length).map_or(most, |length| length.min(most))
}
