//! One encrypted stream of named parts: an age file that holds a zstd tar, with a signed manifest
//! last. `spec/bundle.md` gives its bytes.

mod envelope;
mod keys;
mod pax;
mod stream;
mod unpack;
mod write;

use std::collections::BTreeSet;
use std::ops::{Add, AddAssign};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
pub use crate::tree::Choose;
pub use envelope::relock;
pub(crate) use envelope::{seal, unseal};
pub use keys::{Key, Lock, identity_from_seed, new_identity, recipient_of};
pub use unpack::{Unpacked, unpack};
pub(crate) use unpack::{prepare, unpack_tar};
pub(crate) use write::Sink;
pub use write::Writer;

/// A file or a tree in a bundle. A [`Writer`] takes any kind of string as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part<Name = String> {
    /// A relative path of up to 8 names and 1,024 bytes. No part is inside another.
    pub name: Name,
    /// The version of the part's own format.
    pub version: u32,
    /// Whether a reader that does not know the part must refuse the bundle, or may skip it.
    pub required: bool,
}

/// How much a bundle's parts unpack to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// The length of all regular files, holes included.
    pub bytes: u64,
    /// Files, folders and links. A part that is one file is one entry.
    pub entries: u64,
}

impl Size {
    /// The size of a part that is one file.
    pub fn of_file(bytes: u64) -> Self {
        Self { bytes, entries: 1 }
    }

    /// Counts one more entry against `declared`.
    fn count(&mut self, bytes: u64, declared: Self) -> Result<()> {
        let bytes = self.bytes.checked_add(bytes).filter(|bytes| *bytes <= declared.bytes);
        let bytes = bytes.filter(|_| self.entries < declared.entries);
        *self = Self { bytes: bytes.ok_or(Error::PastDeclaredSize)?, entries: self.entries + 1 };
        Ok(())
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            entries: self.entries.saturating_add(other.entries),
        }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The size of the part that [`Writer::tree`] would make. Reads no file's content.
pub fn measure(source: &Path, exclude: &[PathBuf]) -> Result<Size> {
    let mut size = Size::default();
    crate::tree::walk(source, exclude, |entry, _| {
        size += Size::of_file(entry.kind.length());
        Ok(())
    })?;
    Ok(size)
}

/// The size of the part that [`Writer::chosen`] would make.
pub fn measure_chosen(source: &Path, choose: Choose<'_>) -> Result<Size> {
    let mut size = Size::default();
    crate::tree::walk_chosen(source, choose, |entry, _| {
        size += Size::of_file(entry.kind.length());
        Ok(())
    })?;
    Ok(size)
}

const VERSION: u32 = 1;
const OPENING: &str = "arc-bundle.json";
const MANIFEST: &str = "arc-manifest.json";
const SIGNATURE: &str = "arc-manifest.sig";
const MAX_MANIFEST: usize = 1 << 20;
const MAX_SIGNATURE: usize = 64 << 10;
const MAX_PARTS: usize = 4096;
/// What errors call the caller's stream.
const STREAM: &str = "the bundle";

#[derive(Serialize, Deserialize)]
struct Opening {
    arc_bundle: u32,
    size: Size,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    arc_bundle: u32,
    parts: Vec<Part>,
    blake3: String,
    about: serde_json::Value,
}

/// The parts so far. The writer and the reader hold them to the same rules.
#[derive(Default)]
struct Parts {
    list: Vec<Part>,
    names: BTreeSet<String>,
}

impl Parts {
    fn add(&mut self, part: Part) -> Result<()> {
        let name = &part.name;
        if name.split('/').any(|name| matches!(name, "" | "." | "..") || name.contains('\0')) {
            return Err(Error::Outside(name.into()));
        }
        let long = name.len() > 1024 || name.split('/').any(|name| name.len() > 255);
        if long || name.split('/').count() > 8 || self.list.len() >= MAX_PARTS {
            return Err(Error::Limit("too many parts, or a part's name is too long".into()));
        }
        let taken =
            |name| self.names.contains(name) || [OPENING, MANIFEST, SIGNATURE].contains(&name);
        let inside = format!("{name}/");
        let holds = self.names.range(inside.clone()..).next();
        if inside.match_indices('/').any(|(at, _)| taken(&name[..at]))
            || holds.is_some_and(|other| other.starts_with(&inside))
        {
            return Err(Error::damaged(format!("the part {name:?} repeats or overlaps another")));
        }
        self.names.insert(name.clone());
        self.list.push(part);
        Ok(())
    }
}
