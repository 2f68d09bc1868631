//! Unpacks a layer, within bounds.

mod tree;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) use tree::{MAX_DEPTH, is_opaque};

use crate::digest::Hashed;
use crate::error::{At, reason};
use crate::{Digest, Error, Result};

/// The most that an image may be, packed or unpacked.
pub(crate) const MAX_IMAGE: u64 = 128 << 30;
/// The most bytes in the headers of one entry, which the tar reader holds in memory.
const MAX_HEADER: u64 = 1 << 20;

/// How much more an image may write. Each file costs a block besides its content.
pub(crate) struct Budget {
    whole: u64,
    left: u64,
}

/// Bounds what a tar reader takes while it looks for the next entry.
#[derive(Default)]
pub(crate) struct Allowance(Cell<Option<u64>>);

pub(crate) struct Allowed<'a, R>(&'a Allowance, R);

#[derive(PartialEq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
    Zstd,
}

/// Unpacks `blob` as the new folder `root`, and returns the digest of its tar stream.
pub(crate) fn layer(
    blob: File,
    root: &Path,
    owner: (u32, u32),
    budget: &mut Budget,
) -> Result<Digest> {
    let mut stream = Hashed::new(decompress(blob).map_err(corrupt)?);
    let (mut tree, allowance) = (tree::Tree::new(root, owner)?, Allowance::default());
    let mut archive = tar::Archive::new(allowance.over(&mut stream));
    let mut entries = archive.entries().map_err(corrupt)?;
    while let Some(entry) = allowance.header(|| entries.next()) {
        let mut entry = entry.map_err(corrupt)?;
        let long = entry.pax_extensions().map_err(corrupt)?.into_iter().flatten().flatten();
        let long: usize =
            long.map(|field| field.key_bytes().len() + field.value_bytes().len()).sum();
        budget.spend(entry.size().saturating_add((long + entry.path_bytes().len()) as u64))?;
        tree.add(&mut entry, budget)?;
        io::copy(&mut entry, &mut io::sink()).map_err(corrupt)?;
    }
    tree.finish()?;
    copy(&mut stream, &mut io::sink(), root, corrupt, |count| budget.spend(count))?;
    Ok(stream.finish().0)
}

/// Goes by the content, so that a blob unpacks in one way whatever a manifest calls it.
pub(crate) fn decompress(file: File) -> io::Result<Box<dyn Read>> {
    let packing = Packing::of(&file)?;
    let file = BufReader::with_capacity(1 << 16, file);
    Ok(match packing {
        Packing::Plain => Box::new(file),
        Packing::Gzip => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(file))),
        Packing::Zstd => Box::new(BufReader::new(zstd::Decoder::with_buffer(file)?)),
    })
}

/// Copies to the store's file at `path`, and tells a fault of the source from one of the disk.
pub(crate) fn copy(
    mut from: impl Read,
    to: &mut impl Write,
    path: &Path,
    unreadable: impl Fn(io::Error) -> Error,
    mut each: impl FnMut(u64) -> Result<()>,
) -> Result<u64> {
    let (mut buffer, mut total) = ([0; 1 << 16], 0);
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok(total),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map_err(&unreadable)?,
        };
        each(count as u64)?;
        to.write_all(&buffer[..count]).at(path)?;
        total += count as u64;
    }
}

impl Packing {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let mut start = [0; 4];
        file.read_at(&mut start, 0)?;
        Ok(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // A frame, or a frame to skip.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Self::Zstd,
            _ => Self::Plain,
        })
    }
}

impl Budget {
    /// Far above what real images unpack to, and far below what a small one could be made to.
    pub(crate) fn for_packed(size: u64) -> Self {
        let whole = size.saturating_mul(100).saturating_add(1 << 30).min(MAX_IMAGE);
        Self { whole, left: whole }
    }

    pub(crate) fn spend(&mut self, bytes: u64) -> Result<()> {
        let past = || Error::Limit(format!("it unpacks to more than {} MiB", self.whole >> 20));
        self.left = self.left.checked_sub(bytes).ok_or_else(past)?;
        Ok(())
    }

    pub(crate) fn spent(&self) -> u64 {
        self.whole - self.left
    }
}

impl Allowance {
    pub(crate) fn over<R>(&self, reader: R) -> Allowed<'_, R> {
        Allowed(self, reader)
    }

    pub(crate) fn header<T>(&self, next: impl FnOnce() -> T) -> T {
        self.0.set(Some(MAX_HEADER));
        let entry = next();
        self.0.set(None);
        entry
    }
}

impl<R: Read> Read for Allowed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.1.read(buffer)?;
        if let Some(left) = self.0.0.get() {
            let long = || io::Error::other("an entry's header is too long");
            self.0.0.set(Some(left.checked_sub(count as u64).ok_or_else(long)?));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for Allowed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.1.seek(to)
    }
}

fn corrupt(error: io::Error) -> Error {
    Error::Corrupt(format!("a layer is corrupt: {:.200}", reason(error)))
}
