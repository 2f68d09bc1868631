//! A pack file: compressed objects, then a table of them whose hash is the file's name.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Id;
use super::folder::Folder;
use crate::error::{At, Error, Result};

/// The most bytes in an object. Only a root object can pass 1 MiB.
pub(super) const MAX_OBJECT: usize = 16 << 20;

const MAGIC: &[u8] = b"arcpack1";
const ROW: usize = 36;
const FULL_BYTES: u64 = 16 << 20;
const FULL_ROWS: usize = 1 << 16;

/// Where an object's compressed bytes are in its pack.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) id: Id,
    pub(super) offset: u32,
    pub(super) length: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Pack {
    pub(super) name: Id,
    pub(super) rows: usize,
    pub(super) bytes: u64,
}

impl Pack {
    pub(super) fn read(folder: &Folder, name: Id) -> Result<(Self, Vec<Row>)> {
        let path = folder.pack_path(name);
        let damaged = || Error::damaged(format!("the pack {path:?} has a bad table"));
        let file = File::open(&path).at(&path)?;
        let bytes = file.metadata().at(&path)?.len();
        let mut count = [0; 4];
        file.read_exact_at(&mut count, bytes.checked_sub(4).ok_or_else(damaged)?).at(&path)?;
        let count = u32::from_le_bytes(count) as usize;
        if count > FULL_ROWS {
            return Err(damaged());
        }
        let mut table = vec![0; count * ROW];
        let start = bytes.checked_sub(table.len() as u64 + 4).ok_or_else(damaged)?;
        file.read_exact_at(&mut table, start).at(&path)?;
        if blake3::hash(&table) != name {
            return Err(damaged());
        }
        let mut end = MAGIC.len() as u64;
        let row = |row: &[u8; ROW]| {
            let length = u32::from_le_bytes(*row.last_chunk()?);
            let offset = u32::try_from(end).ok()?;
            end += u64::from(length);
            let fits = length as usize <= 2 * MAX_OBJECT;
            fits.then_some(Row { id: *row.first_chunk()?, offset, length })
        };
        let rows: Option<Vec<_>> = table.as_chunks().0.iter().map(row).collect();
        let rows = rows.filter(|_| end == start).ok_or_else(damaged)?;
        Ok((Self { name, rows: count, bytes }, rows))
    }
}

/// A pack that is being written.
pub(super) struct Draft {
    file: File,
    unwritten: Vec<u8>,
    table: Vec<u8>,
    length: u64,
}

impl Draft {
    pub(super) fn new(folder: &Folder) -> Result<Self> {
        let (unwritten, length) = (MAGIC.to_vec(), MAGIC.len() as u64);
        Ok(Self { file: folder.draft()?, unwritten, table: Vec::new(), length })
    }

    pub(super) fn add(&mut self, folder: &Folder, id: Id, stored: &[u8]) -> Result<Row> {
        let row = Row { id, offset: narrow(self.length)?, length: narrow(stored.len() as u64)? };
        self.table.extend(id);
        self.table.extend(row.length.to_le_bytes());
        self.length += stored.len() as u64;
        self.unwritten.extend(stored);
        if self.unwritten.len() >= 256 << 10 {
            folder.append(&mut self.file, &self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(row)
    }

    pub(super) fn is_full(&self) -> bool {
        self.length >= FULL_BYTES || self.table.len() >= FULL_ROWS * ROW
    }

    pub(super) fn seal(mut self, folder: &Folder) -> Result<Pack> {
        let (name, rows) = (blake3::hash(&self.table).into(), self.table.len() / ROW);
        self.unwritten.extend(&self.table);
        self.unwritten.extend(narrow(rows as u64)?.to_le_bytes());
        folder.append(&mut self.file, &self.unwritten)?;
        folder.publish(&self.file, &folder.pack_path(name))?;
        Ok(Pack { name, rows, bytes: self.length + self.table.len() as u64 + 4 })
    }
}

pub(super) fn narrow(number: u64) -> Result<u32> {
    u32::try_from(number).map_err(|_| Error::Limit("the store has too many objects".into()))
}
