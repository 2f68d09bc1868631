//! Where each chunk of the last backup is. No part of the format: a damaged one is ignored.
//!
//! The file is a row for each chunk, a row for each pack, the number of packs, and a keyed hash.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::format::{Extent, MAX_PACKS, Name, narrow};
use crate::error::{At, Result};

/// A chunk's ID and its [`Extent`].
const CHUNK_ROW: usize = 28;
const PACK_ROW: usize = 24;
/// Bounds the memory. Chunks past these, at some 150 GiB, are sent each time.
const MAX_CHUNKS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Pack {
    pub(super) name: Name,
    /// The bytes of tar in it.
    pub(super) plain: u32,
    /// The length of its object.
    pub(super) stored: u32,
}

/// Waits for other writers of the series, and holds them off while the file is open.
pub(super) fn lock(cache: &Path) -> Result<File> {
    if let Some(folder) = cache.parent() {
        fs::create_dir_all(folder).at(folder)?;
    }
    let path = cache.with_added_extension("lock");
    let file = create(&path)?;
    file.lock().at(&path)?;
    Ok(file)
}

#[derive(Default)]
pub(super) struct Known {
    /// Sorted rows.
    chunks: Vec<u8>,
    /// None for a pack that is not to be used again.
    packs: Vec<Option<Pack>>,
}

impl Known {
    /// Forgets packs that `is_there` denies, and those that are mostly dead, so that they can go.
    pub(super) fn load(path: &Path, key: &[u8; 32], is_there: impl Fn(&Pack) -> bool) -> Self {
        let Some(mut known) = Self::read(path, key) else { return Self::default() };
        let rows = known.chunks.as_chunks_mut::<CHUNK_ROW>().0;
        rows.sort_unstable();
        let mut live = vec![0u64; known.packs.len()];
        for extent in rows.iter().map(extent_of) {
            if let Some(live) = live.get_mut(extent.pack as usize) {
                *live += u64::from(extent.length);
            }
        }
        for (pack, live) in known.packs.iter_mut().zip(live) {
            *pack = pack.filter(|pack| live * 3 >= pack.plain.into() && is_there(pack));
        }
        known
    }

    /// A chunk may be in several places. The one at `wanted` keeps an extent in one piece.
    pub(super) fn find(&self, id: Name, wanted: Extent) -> Option<(Extent, Pack)> {
        let rows = self.chunks.as_chunks::<CHUNK_ROW>().0;
        let first = || rows.partition_point(|row| row[..id.len()] < id[..]);
        let at = rows.binary_search(&row(id, wanted)).unwrap_or_else(|_| first());
        let extent = extent_of(rows.get(at).filter(|row| row.starts_with(&id))?);
        Some((extent, (*self.packs.get(extent.pack as usize)?)?))
    }

    fn read(path: &Path, key: &[u8; 32]) -> Option<Self> {
        let file = File::open(path).ok()?;
        let most = MAX_CHUNKS * CHUNK_ROW + MAX_PACKS * PACK_ROW + 36;
        let mut bytes = Vec::with_capacity(crate::tree::at_most(file.metadata().ok()?.len(), most));
        file.take(most as u64).read_to_end(&mut bytes).ok()?;
        let (rest, hash) = bytes.split_last_chunk::<32>()?;
        let (rest, count) =
            rest.split_last_chunk().filter(|_| blake3::keyed_hash(key, rest) == *hash)?;
        let end = rest.len().checked_sub(u32::from_be_bytes(*count) as usize * PACK_ROW)?;
        let pack = |row: &[u8; PACK_ROW]| {
            let (name, lengths) = row.split_first_chunk()?;
            let (plain, stored) = (*lengths.first_chunk()?, *lengths.last_chunk()?);
            Some(Pack {
                name: *name,
                plain: u32::from_be_bytes(plain),
                stored: u32::from_be_bytes(stored),
            })
        };
        let packs = rest[end..].as_chunks().0.iter().map(pack).collect();
        bytes.truncate(end);
        Some(Self { chunks: bytes, packs })
    }
}

/// The next cache, written as the chunks go by.
pub(super) struct Draft {
    path: PathBuf,
    file: BufWriter<File>,
    hasher: blake3::Hasher,
    chunks: usize,
}

impl Draft {
    pub(super) fn new(cache: &Path, key: &[u8; 32]) -> Result<Self> {
        let path = cache.with_added_extension("draft");
        let file = BufWriter::new(create(&path)?);
        Ok(Self { path, file, hasher: blake3::Hasher::new_keyed(key), chunks: 0 })
    }

    pub(super) fn add(&mut self, id: Name, extent: Extent) -> Result<()> {
        self.chunks += 1;
        if self.chunks > MAX_CHUNKS { Ok(()) } else { self.write(&row(id, extent)) }
    }

    /// Not synced: a torn cache fails its hash.
    pub(super) fn save(mut self, cache: &Path, packs: &[Pack]) -> Result<()> {
        for Pack { name, plain, stored } in packs {
            self.write(&[&name[..], &plain.to_be_bytes(), &stored.to_be_bytes()].concat())?;
        }
        self.write(&narrow(packs.len())?.to_be_bytes())?;
        self.write(self.hasher.finalize().as_bytes())?;
        self.file.flush().at(&self.path)?;
        fs::rename(&self.path, cache).at(cache)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).at(&self.path)
    }
}

fn row(id: Name, extent: Extent) -> [u8; CHUNK_ROW] {
    let mut row = [0; CHUNK_ROW];
    row[..id.len()].copy_from_slice(&id);
    row[id.len()..].copy_from_slice(&extent.encode());
    row
}

fn extent_of(row: &[u8; CHUNK_ROW]) -> Extent {
    Extent::decode(&std::array::from_fn(|at| row[size_of::<Name>() + at]))
}

fn create(path: &Path) -> Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path).at(path)
}
