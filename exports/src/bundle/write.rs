//! Writes a bundle.

use std::io::{ErrorKind, Read, Write};
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::envelope::Sealer;
use super::pax::{self, BLOCK, Header, MAX_EXTENTS};
use super::{Lock, MANIFEST, MAX_MANIFEST, MAX_SIGNATURE, Manifest, OPENING, Opening};
use super::{Part, Parts, SIGNATURE, Size, VERSION};
use crate::error::{At, Error, Result};
use crate::tree::{Choose, Entry, Kind, Meta, Source, Unopened, at_most, walk, walk_chosen};

const BUFFER: usize = 256 << 10;

/// Where a tar goes.
pub(crate) trait Sink {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Writes parts one after another. Until [`finish`](Self::finish), the output reads as cut short.
pub struct Writer<'a> {
    sink: Box<dyn Sink + 'a>,
    /// Tar bytes that are not yet hashed or compressed.
    buffer: Vec<u8>,
    hasher: blake3::Hasher,
    parts: Parts,
    declared: Size,
    used: Size,
    progress: Box<dyn FnMut(u64, u64) + 'a>,
    /// A part was started and not completed, so the tar cannot go on.
    broken: bool,
}

impl<'a> Writer<'a> {
    /// Starts a bundle whose parts come to at most `declared`.
    ///
    /// `progress` gets the bytes done so far, and the bytes declared.
    pub fn new(
        out: impl Write + Send + 'a,
        lock: &Lock,
        declared: Size,
        progress: impl FnMut(u64, u64) + 'a,
    ) -> Result<Self> {
        let workers = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self::to(Sealer::new(Box::new(out), lock, workers)?, declared, progress)
    }

    pub(crate) fn to(
        sink: impl Sink + 'a,
        declared: Size,
        progress: impl FnMut(u64, u64) + 'a,
    ) -> Result<Self> {
        let mut writer = Self {
            sink: Box::new(sink),
            buffer: Vec::new(),
            hasher: blake3::Hasher::new(),
            parts: Parts::default(),
            declared,
            used: Size::default(),
            progress: Box::new(progress),
            broken: false,
        };
        writer.own_file(OPENING, &json(&Opening { arc_bundle: VERSION, size: declared })?);
        Ok(writer)
    }

    /// Adds a part that is one file.
    pub fn bytes(&mut self, part: Part<impl AsRef<str>>, bytes: &[u8]) -> Result<()> {
        self.file(part, bytes, bytes.len() as u64)
    }

    /// Adds a part that is one file: the next `length` bytes of `reader`.
    pub fn file(
        &mut self,
        part: Part<impl AsRef<str>>,
        mut reader: impl Read,
        length: u64,
    ) -> Result<()> {
        let name = part.name.as_ref();
        let comment = Some(self.begin(&part)?);
        self.entry(&Header { comment, ..plain_file(name, length) }, |buffer, _| {
            match reader.read_exact(buffer) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    Err(Error::Changed(name.into()))
                }
                result => result.at(name),
            }
        })?;
        self.broken = false;
        Ok(())
    }

    /// Adds the folder `source` as a part, less the relative paths in `exclude`.
    pub fn tree(
        &mut self,
        part: Part<impl AsRef<str>>,
        source: &Path,
        exclude: &[PathBuf],
    ) -> Result<()> {
        self.walked(part, |visit| walk(source, exclude, visit))
    }

    /// Adds as a part what `choose` takes of the folder or file `source`.
    pub fn chosen(
        &mut self,
        part: Part<impl AsRef<str>>,
        source: &Path,
        choose: Choose<'_>,
    ) -> Result<()> {
        self.walked(part, |visit| walk_chosen(source, choose, visit))
    }

    /// Ends the bundle with a manifest that holds `about`, and with what `sign` makes of that
    /// manifest's bytes. Flushes the output, but does not sync it.
    pub fn finish(
        mut self,
        about: serde_json::Value,
        sign: impl FnOnce(&[u8]) -> String,
    ) -> Result<()> {
        self.check_whole()?;
        self.drain()?;
        let (parts, blake3) = (std::mem::take(&mut self.parts.list), self.hasher.finalize());
        let manifest =
            json(&Manifest { arc_bundle: VERSION, parts, blake3: blake3.to_string(), about })?;
        // Reading back finds an `about` that nests deeper than a reader parses.
        if manifest.len() > MAX_MANIFEST || serde_json::from_slice::<Manifest>(&manifest).is_err() {
            return Err(Error::Limit("the manifest is over 1 MiB, or nests too deeply".into()));
        }
        let signature = sign(&manifest);
        if signature.len() > MAX_SIGNATURE {
            return Err(Error::Limit("the signature is over 64 KiB".into()));
        }
        self.own_file(MANIFEST, &manifest);
        self.own_file(SIGNATURE, signature.as_bytes());
        self.buffer.extend([0; 2 * BLOCK]);
        self.drain()?;
        self.sink.finish()
    }

    fn walked(
        &mut self,
        part: Part<impl AsRef<str>>,
        walk: impl FnOnce(&mut dyn FnMut(Entry, Option<Unopened<'_>>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let top = part.name.as_ref().as_bytes();
        let in_part = |path: &[u8]| match path {
            [] => top.to_vec(),
            _ => [top, b"/", path].concat(),
        };
        let mut comment = Some(self.begin(&part)?);
        walk(&mut |mut entry, file| {
            entry.path = in_part(&entry.path);
            if let Kind::HardLink(target) = &mut entry.kind {
                *target = in_part(target);
            }
            let mut header = Header { entry, comment: comment.take(), extents: Vec::new() };
            let Some(file) = file else { return self.entry(&header, |_, _| Ok(())) };
            let source;
            (source, header.entry.meta.attributes) = file.open()?;
            header.extents = extents(&source)?;
            self.entry(&header, |buffer, offset| source.read(buffer, offset))
        })?;
        self.broken = false;
        Ok(())
    }

    /// Returns the comment that marks the part's first entry.
    fn begin(&mut self, part: &Part<impl AsRef<str>>) -> Result<Vec<u8>> {
        self.check_whole()?;
        self.broken = true;
        let name = part.name.as_ref().to_owned();
        let part = Part { name, version: part.version, required: part.required };
        let comment = json(&part)?;
        self.parts.add(part).map_err(|error| match error {
            Error::Damaged(why) => Error::Invalid(why),
            other => other,
        })?;
        Ok(comment)
    }

    fn check_whole(&self) -> Result<()> {
        if self.broken {
            return Err(Error::Invalid("an earlier part of this bundle failed".into()));
        }
        Ok(())
    }

    /// Writes an entry, whose content `read` gives by offset.
    fn entry(
        &mut self,
        header: &Header,
        mut read: impl FnMut(&mut [u8], u64) -> Result<()>,
    ) -> Result<()> {
        let before = self.used.bytes;
        self.used.count(header.entry.kind.length(), self.declared)?;
        header.encode(&mut self.buffer);
        for extent in &header.extents {
            let mut offset = extent.start;
            while offset < extent.end {
                if self.buffer.len() >= BUFFER {
                    self.drain()?;
                    (self.progress)(before + offset, self.declared.bytes);
                }
                let (held, length) = (self.buffer.len(), at_most(extent.end - offset, BUFFER));
                self.buffer.resize(held + length, 0);
                read(&mut self.buffer[held..], offset)?;
                offset += length as u64;
            }
        }
        self.buffer.resize(self.buffer.len() + pax::padding(header.stored()), 0);
        (self.progress)(self.used.bytes, self.declared.bytes);
        if self.buffer.len() >= BUFFER { self.drain() } else { Ok(()) }
    }

    fn own_file(&mut self, name: &str, bytes: &[u8]) {
        plain_file(name, bytes.len() as u64).encode(&mut self.buffer);
        self.buffer.extend(bytes);
        self.buffer.resize(self.buffer.len() + pax::padding(bytes.len() as u64), 0);
    }

    fn drain(&mut self) -> Result<()> {
        self.hasher.update(&self.buffer);
        self.sink.write(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

fn plain_file(name: &str, length: u64) -> Header {
    // GNU tar warns of a time of zero.
    let meta = Meta { mode: 0o600, seconds: 1, ..Meta::default() };
    let entry = Entry { path: name.into(), kind: Kind::File(length), meta };
    Header { entry, comment: None, extents: std::iter::once(0..length).collect() }
}

fn extents(source: &Source) -> Result<Vec<Range<u64>>> {
    let (mut extents, mut offset) = (Vec::new(), 0);
    while let Some(data) = source.data_from(offset)? {
        // The last extent that fits takes the rest, holes and all.
        offset = if extents.len() + 1 == MAX_EXTENTS { source.length } else { data.end };
        extents.push(data.start..offset);
    }
    Ok(extents)
}

fn json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))
}
