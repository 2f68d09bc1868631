//! A file that only grows: a line with its kind and version, then postcard records, each after its
//! length in four bytes. A record that a crash cut short is dropped.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How much is read at a time, which is far more than a record. A journal can be of any length.
const BATCH: u64 = 1 << 20;

pub(super) struct Journal<L> {
    file: File,
    heading: &'static str,
    /// Where the last whole record that was read or written ends.
    end: u64,
    is_torn: bool,
    lines: PhantomData<L>,
}

impl<L: Serialize + DeserializeOwned> Journal<L> {
    /// Opens or makes the journal in `folder`.
    pub(super) fn open(folder: &std::path::Path, heading: &'static str) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600);
        let file = options.open(folder.join("journal"))?;
        Ok(Self { file, heading, end: 0, is_torn: false, lines: PhantomData })
    }

    /// The next of the records that others have added, unless all have been read.
    pub(super) fn news(&mut self) -> io::Result<Option<Vec<L>>> {
        let unread = self.file.metadata()?.len().saturating_sub(self.end);
        let mut bytes = vec![0; unread.min(BATCH).try_into().map_err(damaged)?];
        self.file.read_exact_at(&mut bytes, self.end)?;
        let (mut rest, mut lines) = (bytes.as_slice(), Vec::new());
        if self.end == 0 && rest.len() >= self.heading.len() {
            rest = rest.strip_prefix(self.heading.as_bytes()).ok_or_else(|| damaged(()))?;
        }
        while let Some((size, after)) = rest.split_first_chunk()
            && let Some((record, after)) =
                after.split_at_checked(u32::from_le_bytes(*size) as usize)
            && !record.is_empty()
        {
            lines.push(postcard::from_bytes(record).map_err(damaged)?);
            rest = after;
        }
        let taken = (bytes.len() - rest.len()) as u64;
        // A record that is all there and fits no batch was not cut short, and must not be cut off.
        let size = rest.first_chunk().map_or(0, |size| u64::from(u32::from_le_bytes(*size)));
        if lines.is_empty() && size > 0 && taken + 4 + size <= unread {
            return Err(damaged(()));
        }
        self.end += taken;
        self.is_torn = !rest.is_empty();
        Ok((!lines.is_empty()).then_some(lines))
    }

    /// The caller has read all the news, and keeps other writers out.
    pub(super) fn add(&mut self, line: &L) -> io::Result<()> {
        if self.is_torn {
            self.file.set_len(self.end)?;
        }
        let record = postcard::to_stdvec(line).map_err(damaged)?;
        let size = u32::try_from(record.len()).map_err(damaged)?.to_le_bytes();
        let heading = if self.end == 0 { self.heading } else { "" };
        let bytes = [heading.as_bytes(), &size, &record].concat();
        self.is_torn = true;
        self.file.write_all(&bytes)?;
        (self.end, self.is_torn) = (self.end + bytes.len() as u64, false);
        Ok(())
    }

    /// Starts again. Nobody else may have it open.
    pub(super) fn empty(&mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        (self.end, self.is_torn) = (0, false);
        Ok(())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// Makes a folder and those above it, for this user alone, and serves it.
pub(super) fn own_folder(path: &std::path::Path) -> io::Result<crate::Folder> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // Its own message would name a host path.
    crate::Folder::open(path, &[]).map_err(|error| error.kind().into())
}

fn damaged<E>(_: E) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its journal is damaged, or a newer arc's")
}
