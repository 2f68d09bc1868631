//! The bytes of a listing: each entry of a tree in order, and after a file its pieces.

use super::Id;
use crate::error::{Error, Result};
use crate::tree::{Entry, Kind, MAX_ATTRIBUTES, MAX_PATH, Meta};

/// What a root object starts with, before the IDs of the listing's chunks.
pub(super) const ROOT_MAGIC: &[u8] = b"arctree1";

/// A stretch of a file: a chunk, or zeros if it has no ID.
pub(super) struct Piece {
    pub(super) length: u64,
    pub(super) id: Option<Id>,
}

impl Piece {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.push(if self.id.is_some() { b'c' } else { b'z' });
        out.extend(self.length.to_le_bytes());
        out.extend(self.id.iter().flatten());
    }
}

pub(super) fn encode(Entry { path, kind, meta }: &Entry, out: &mut Vec<u8>) {
    put_bytes(out, path);
    out.extend(meta.mode.to_le_bytes());
    out.extend(meta.seconds.to_le_bytes());
    out.extend(meta.nanos.to_le_bytes());
    out.extend((meta.attributes.len() as u64).to_le_bytes());
    for (name, value) in &meta.attributes {
        put_bytes(out, name);
        put_bytes(out, value);
    }
    out.push(match kind {
        Kind::Folder => b'd',
        Kind::File(_) => b'f',
        Kind::Symlink(_) => b'l',
        Kind::HardLink(_) => b'h',
        Kind::Fifo => b'p',
        Kind::Whiteout => b'w',
    });
    match kind {
        Kind::File(length) => out.extend(length.to_le_bytes()),
        Kind::Symlink(target) | Kind::HardLink(target) => put_bytes(out, target),
        Kind::Folder | Kind::Fifo | Kind::Whiteout => {}
    }
}

/// Reads a listing from its chunks, holding one at a time.
pub(super) struct Decoder<I> {
    chunks: I,
    chunk: Vec<u8>,
    at: usize,
    /// The bytes of the current file that no piece has covered yet.
    uncovered: u64,
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Decoder<I> {
    pub(super) fn new(chunks: I) -> Self {
        Self { chunks, chunk: Vec::new(), at: 0, uncovered: 0 }
    }

    pub(super) fn entry(&mut self) -> Result<Option<Entry>> {
        while self.piece()?.is_some() {}
        if !self.fill()? {
            return Ok(None);
        }
        let path = self.bytes(MAX_PATH)?;
        let mut meta = Meta {
            mode: u32::from_le_bytes(self.array()?),
            seconds: i64::from_le_bytes(self.array()?),
            nanos: u32::from_le_bytes(self.array()?),
            attributes: Vec::new(),
        };
        let mut room = MAX_ATTRIBUTES;
        for _ in 0..self.number()? {
            let (name, value) = (self.bytes(room)?, self.bytes(room)?);
            room = room.checked_sub(name.len().max(1) + value.len()).ok_or_else(malformed)?;
            meta.attributes.push((name, value));
        }
        let kind = match &self.array()? {
            b"d" => Kind::Folder,
            b"f" => Kind::File(self.number()?),
            b"l" => Kind::Symlink(self.bytes(MAX_PATH)?),
            b"h" => Kind::HardLink(self.bytes(MAX_PATH)?),
            b"p" => Kind::Fifo,
            b"w" => Kind::Whiteout,
            _ => return Err(malformed()),
        };
        self.uncovered = kind.length();
        Ok(Some(Entry { path, kind, meta }))
    }

    /// The next piece of the last entry.
    pub(super) fn piece(&mut self) -> Result<Option<Piece>> {
        if self.uncovered == 0 {
            return Ok(None);
        }
        let piece = match (&self.array()?, self.number()?) {
            (b"c", length @ 1..) => Piece { length, id: Some(self.array()?) },
            (b"z", length @ 1..) => Piece { length, id: None },
            _ => return Err(malformed()),
        };
        self.uncovered = self.uncovered.checked_sub(piece.length).ok_or_else(malformed)?;
        Ok(Some(piece))
    }

    fn bytes(&mut self, most: usize) -> Result<Vec<u8>> {
        let length = usize::try_from(self.number()?).ok().filter(|length| *length <= most);
        let mut bytes = vec![0; length.ok_or_else(malformed)?];
        self.read(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        self.read(&mut array)?;
        Ok(array)
    }

    fn read(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            if !self.fill()? {
                return Err(malformed());
            }
            let (now, later) = into.split_at_mut(into.len().min(self.chunk.len() - self.at));
            now.copy_from_slice(&self.chunk[self.at..][..now.len()]);
            self.at += now.len();
            into = later;
        }
        Ok(())
    }

    /// Returns false at the end of the listing.
    fn fill(&mut self) -> Result<bool> {
        while self.at == self.chunk.len() {
            let Some(chunk) = self.chunks.next() else { return Ok(false) };
            (self.chunk, self.at) = (chunk?, 0);
        }
        Ok(true)
    }
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend(bytes);
}

pub(super) fn malformed() -> Error {
    Error::damaged("a snapshot's listing is malformed")
}
