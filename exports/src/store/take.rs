//! Turns a tree into objects.

use std::path::{Path, PathBuf};

use fastcdc::v2020::FastCDC;

use super::cache::Cache;
use super::listing::{self, Decoder, Piece, ROOT_MAGIC};
use super::objects::Objects;
use super::pack::MAX_OBJECT;
use super::{Id, Snapshot};
use crate::error::{Error, Result};
use crate::tree::{Entry, Kind, Source, Unopened, at_most, is_zero, walk};

/// The least, usual and most bytes in a chunk. Changing them changes every root.
type Sizes = (usize, usize, usize);
const CONTENT: Sizes = (64 << 10, 256 << 10, 1 << 20);
const LISTING: Sizes = (4 << 10, 16 << 10, 64 << 10);

/// Zeros are found by content in aligned blocks, since file systems differ in where holes are.
const BLOCK: usize = 64 << 10;

/// A file whose record is longer, at some 25 GiB, is read each time.
const MAX_RECORD: usize = 4 << 20;

/// With no `objects`, only computes the root.
pub(super) fn take(
    objects: Option<&mut Objects>,
    mut cache: Option<&mut Cache>,
    source: &Path,
    exclude: &[PathBuf],
) -> Result<Snapshot> {
    let mut taker = Taker { objects, root: ROOT_MAGIC.to_vec(), ..Taker::default() };
    let (mut files, mut bytes) = (0, 0u64);
    walk(source, exclude, |entry, file| {
        files += u64::from(entry.kind != Kind::Folder);
        bytes = bytes.saturating_add(entry.kind.length());
        match file {
            Some(file) => taker.file(entry, &file, cache.as_deref_mut())?,
            None => listing::encode(&entry, &mut taker.listing),
        }
        taker.cut_listing(LISTING.2)
    })?;
    taker.cut_listing(1)?;
    let root = std::mem::take(&mut taker.root);
    Ok(Snapshot { root: taker.put(&root)?, files, bytes, added: taker.added })
}

#[derive(Default)]
struct Taker<'a> {
    objects: Option<&'a mut Objects>,
    added: u64,
    root: Vec<u8>,
    /// The end of the listing, not yet cut into chunks.
    listing: Vec<u8>,
    /// The same for the current file.
    content: Vec<u8>,
    /// The current file's entry and pieces, for the cache.
    record: Vec<u8>,
}

impl Taker<'_> {
    fn file(
        &mut self,
        mut entry: Entry,
        file: &Unopened<'_>,
        mut cache: Option<&mut Cache>,
    ) -> Result<()> {
        let known = cache.as_mut().and_then(|cache| cache.find(&entry.path, file.stat));
        if let Some(record) = known.filter(|record| self.has_chunks(record).unwrap_or(false)) {
            self.listing.extend(&record);
            self.record = record;
        } else {
            let source;
            (source, entry.meta.attributes) = file.open()?;
            cache.as_mut().map(|cache| cache.before_reading(&source)).transpose()?;
            self.record.clear();
            listing::encode(&entry, &mut self.record);
            self.listing.extend(&self.record);
            self.read(&source)?;
        }
        match cache {
            Some(cache) if self.record.len() <= MAX_RECORD => {
                cache.remember(&entry.path, file.stat, &self.record)
            }
            _ => Ok(()),
        }
    }

    /// The cache outlives collections, and may have been made with another store.
    fn has_chunks(&self, record: &[u8]) -> Result<bool> {
        let mut decoder = Decoder::new(std::iter::once(Ok(record.to_vec())));
        decoder.entry()?;
        while let Some(piece) = decoder.piece()? {
            if piece.id.zip(self.objects.as_ref()).is_some_and(|(id, objects)| !objects.has(id)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read(&mut self, source: &Source) -> Result<()> {
        // Everything before `offset` has been looked at, and the last `zeros` bytes of it are zero.
        let (mut offset, mut zeros) = (0, 0);
        while let Some(data) = source.data_from(offset)? {
            let start = (data.start - data.start % BLOCK as u64).max(offset);
            zeros += start - offset;
            offset = start;
            while offset < data.end {
                if zeros > 0 {
                    self.cut_content(1)?;
                }
                let (held, length) = (self.content.len(), at_most(source.length - offset, BLOCK));
                self.content.resize(held + length, 0);
                source.read(&mut self.content[held..], offset)?;
                offset += length as u64;
                if is_zero(&self.content[held..]) {
                    self.content.truncate(held);
                    zeros += length as u64;
                } else {
                    self.piece(Piece { length: std::mem::take(&mut zeros), id: None })?;
                    self.cut_content(CONTENT.2)?;
                }
            }
        }
        self.cut_content(1)?;
        self.piece(Piece { length: zeros + (source.length - offset), id: None })
    }

    /// Cuts chunks while `least` bytes are held. A cut is final once a largest chunk is in view.
    fn cut_content(&mut self, least: usize) -> Result<()> {
        let mut held = std::mem::take(&mut self.content);
        while held.len() >= least {
            let length = first_chunk(&held, CONTENT);
            let id = self.put(&held[..length])?;
            self.piece(Piece { length: length as u64, id: Some(id) })?;
            held.drain(..length);
        }
        self.content = held;
        Ok(())
    }

    fn cut_listing(&mut self, least: usize) -> Result<()> {
        let mut held = std::mem::take(&mut self.listing);
        while held.len() >= least {
            let length = first_chunk(&held, LISTING);
            let id = self.put(&held[..length])?;
            self.root.extend(id);
            held.drain(..length);
        }
        self.listing = held;
        if self.root.len() > MAX_OBJECT {
            return Err(Error::Limit("the tree has too many entries".into()));
        }
        Ok(())
    }

    fn piece(&mut self, piece: Piece) -> Result<()> {
        if piece.length > 0 {
            piece.encode(&mut self.listing);
            if self.record.len() <= MAX_RECORD {
                piece.encode(&mut self.record);
            }
        }
        self.cut_listing(LISTING.2)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<Id> {
        let id = blake3::hash(bytes).into();
        if let Some(objects) = &mut self.objects {
            self.added += objects.put(id, bytes)?;
        }
        Ok(id)
    }
}

fn first_chunk(bytes: &[u8], (least, usual, most): Sizes) -> usize {
    FastCDC::new(bytes, least, usual, most).next().map_or(bytes.len(), |chunk| chunk.length)
}
