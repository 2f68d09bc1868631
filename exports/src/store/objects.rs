//! Objects by their hash. The index is rebuilt from the packs' tables, and never stored.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;

use hashbrown::HashTable;
use zstd::bulk::{Compressor, Decompressor};

use super::Id;
use super::folder::Folder;
use super::pack::{Draft, MAX_OBJECT, Pack, Row, narrow};
use crate::error::{At, Error, Result};

pub(super) struct Objects {
    pub(super) folder: Folder,
    pub(super) packs: Vec<Pack>,
    /// Each object once, with its place in `packs`, in that order.
    pub(super) rows: Vec<(Row, u32)>,
    /// Places in `rows`. A map that held the rows itself would take three times the memory.
    index: HashTable<u32>,
    hasher: RandomState,
    draft: Option<Draft>,
    compressor: Compressor<'static>,
    /// The packs on disk may differ from `packs`, so reload before trusting the index to write.
    stale: bool,
}

impl Objects {
    pub(super) fn load(folder: Folder) -> Result<Self> {
        let mut objects = Self {
            folder,
            packs: Vec::new(),
            rows: Vec::new(),
            index: HashTable::new(),
            hasher: RandomState::new(),
            draft: None,
            compressor: Compressor::new(3).at("zstd")?,
            stale: true,
        };
        objects.reload()?;
        Ok(objects)
    }

    /// Runs a change. If it fails, forgets the objects that never reached a sealed pack.
    pub(super) fn change<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.stale {
            self.reload()?;
        }
        act(self).inspect_err(|_| {
            // The first error is the one to report, and the next change repeats both of these.
            let _ = self.folder.discard_draft();
            let _ = self.reload();
        })
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        self.stale = true;
        self.draft = None;
        self.packs.clear();
        self.rows.clear();
        self.index.clear();
        for name in self.folder.packs()? {
            let (pack, rows) = Pack::read(&self.folder, name)?;
            for row in rows {
                if !self.has(row.id) {
                    self.insert(row)?;
                }
            }
            self.packs.push(pack);
        }
        self.stale = false;
        Ok(())
    }

    pub(super) fn has(&self, id: Id) -> bool {
        self.find(id).is_some()
    }

    /// The object's place in `rows`.
    pub(super) fn place(&self, id: Id) -> Result<usize> {
        self.find(id).ok_or_else(|| fault(id, "is missing"))
    }

    /// Adds an object unless it is there, and returns the bytes that this took.
    pub(super) fn put(&mut self, id: Id, bytes: &[u8]) -> Result<u64> {
        if self.has(id) {
            return Ok(0);
        }
        let stored = self.compressor.compress(bytes).at("zstd")?;
        self.put_stored(id, &stored)?;
        Ok(stored.len() as u64)
    }

    pub(super) fn put_stored(&mut self, id: Id, stored: &[u8]) -> Result<()> {
        let mut draft = self.draft.take().map_or_else(|| Draft::new(&self.folder), Ok)?;
        self.insert(draft.add(&self.folder, id, stored)?)?;
        if self.draft.insert(draft).is_full() { self.seal() } else { Ok(()) }
    }

    pub(super) fn seal(&mut self) -> Result<()> {
        if let Some(draft) = self.draft.take() {
            self.packs.push(draft.seal(&self.folder)?);
        }
        Ok(())
    }

    pub(super) fn reader(&self) -> Result<Reader<'_>> {
        Ok(Reader { objects: self, decompressor: Decompressor::new().at("zstd")?, open: None })
    }

    fn find(&self, id: Id) -> Option<usize> {
        let same = |&place: &u32| self.rows[place as usize].0.id == id;
        self.index.find(self.hasher.hash_one(id), same).map(|&place| place as usize)
    }

    /// Indexes a row of the pack that will be pushed next.
    fn insert(&mut self, row: Row) -> Result<()> {
        let place = narrow(self.rows.len() as u64)?;
        self.rows.push((row, narrow(self.packs.len() as u64)?));
        let hash = |&place: &u32| self.hasher.hash_one(self.rows[place as usize].0.id);
        self.index.insert_unique(hash(&place), place, hash);
        Ok(())
    }
}

/// Reads objects, and checks each against its hash.
pub(super) struct Reader<'a> {
    objects: &'a Objects,
    decompressor: Decompressor<'static>,
    open: Option<(u32, File)>,
}

impl Reader<'_> {
    pub(super) fn get(&mut self, id: Id) -> Result<Vec<u8>> {
        Ok(self.read(id)?.0)
    }

    /// The object as it is in its pack.
    pub(super) fn stored(&mut self, id: Id) -> Result<Vec<u8>> {
        Ok(self.read(id)?.1)
    }

    fn read(&mut self, id: Id) -> Result<(Vec<u8>, Vec<u8>)> {
        let (row, place) = self.objects.rows[self.objects.place(id)?];
        let pack = self.objects.packs.get(place as usize).ok_or_else(|| fault(id, "is missing"))?;
        let path = self.objects.folder.pack_path(pack.name);
        let file = match self.open.take() {
            Some((open, file)) if open == place => file,
            _ => File::open(&path).at(&path)?,
        };
        let mut stored = vec![0; row.length as usize];
        file.read_exact_at(&mut stored, row.offset.into()).at(&path)?;
        self.open = Some((place, file));

        let length = zstd::zstd_safe::get_frame_content_size(&stored).ok().flatten();
        let length = length.map_or(0, |length| crate::tree::at_most(length, MAX_OBJECT));
        match self.decompressor.decompress(&stored, length) {
            Ok(bytes) if blake3::hash(&bytes) == id => Ok((bytes, stored)),
            _ => Err(fault(id, &format!("in {path:?} does not match its hash"))),
        }
    }
}

fn fault(id: Id, what: &str) -> Error {
    Error::damaged(format!("the object {} {what}", blake3::Hash::from_bytes(id)))
}
