//! Unpacks a bundle that may be hostile.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::mpsc;

use serde_json::Value;

use super::envelope::Sealed;
use super::pax::{self, BLOCK, Header};
use super::stream::Stream;
use super::{Key, MANIFEST, MAX_MANIFEST, MAX_SIGNATURE, Manifest, OPENING, Opening};
use super::{Part, Parts, SIGNATURE, Size, VERSION};
use crate::error::{At, Error, Result};
use crate::tree::{Builder, Kind, NewFile, as_path, at_most, is_zero, remove_tree};

/// A bundle that is whole. Nothing says who made it until `signature` is checked.
#[derive(Debug)]
pub struct Unpacked {
    /// The parts that are now in the staging folder, in order.
    pub parts: Vec<Part>,
    /// Optional parts that were left out, as unknown or too new.
    pub skipped: Vec<Part>,
    /// What the writer put in the manifest.
    pub about: Value,
    /// The bytes that were signed. They cover `about` and every part.
    pub manifest: Vec<u8>,
    /// What the writer's `sign` returned.
    pub signature: String,
}

/// Puts each part at `staging/NAME`, and checks the whole stream and its hash.
///
/// - `keys` is told whether the bundle wants a passphrase.
/// - `staging` is created, or must be empty. A failure leaves it empty. Nobody else may write to it.
/// - `known` gives part names, or prefixes that end in `/`, with the highest version of each.
/// - `progress` gets the bytes done so far, and the bytes declared.
///
/// The caller then checks the signature, calls [`sync_tree`](crate::sync_tree), and renames.
pub fn unpack(
    input: impl Read + Send,
    keys: impl FnOnce(bool) -> Option<Key>,
    staging: &Path,
    known: &[(&str, u32)],
    progress: impl FnMut(u64, u64),
) -> Result<Unpacked> {
    prepare(staging)?;
    let sealed = Sealed::new(input)?;
    let key = keys(sealed.has_passphrase).ok_or(Error::NotForTheseKeys)?;
    unpack_tar(move |deliver| sealed.open(&key, deliver), staging, known, progress)
}

pub(crate) fn prepare(staging: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(staging).at(staging)?;
    if fs::read_dir(staging).at(staging)?.next().is_some() {
        return Err(Error::Invalid(format!("the staging folder {staging:?} is not empty")));
    }
    Ok(())
}

/// Unpacks the tar that `source` delivers in blocks, from a thread of its own, until told to stop.
pub(crate) fn unpack_tar(
    source: impl FnOnce(&mut dyn FnMut(Vec<u8>) -> bool) -> Result<()> + Send,
    staging: &Path,
    known: &[(&str, u32)],
    mut progress: impl FnMut(u64, u64),
) -> Result<Unpacked> {
    let (sender, receiver) = mpsc::sync_channel(32);
    let decrypt = move || {
        if let Err(error) = source(&mut |block| sender.send(Ok(block)).is_ok()) {
            // If nobody listens, the reader has its own error to report.
            let _ = sender.send(Err(error));
        }
    };
    let result = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, decrypt).at("a new thread")?;
        let mut stream = Stream::new(receiver);
        let (declared, used) = (opening(&mut stream)?, Size::default());
        let (folders, progress) = (BTreeSet::new(), &mut progress);
        Unpacker { stream, staging, known, declared, used, folders, progress }.run()
    });
    result.inspect_err(|_| {
        for entry in fs::read_dir(staging).into_iter().flatten().flatten() {
            let _ = remove_tree(&entry.path());
        }
    })
}

struct Unpacker<'a> {
    stream: Stream,
    staging: &'a Path,
    known: &'a [(&'a str, u32)],
    declared: Size,
    used: Size,
    /// The folders that have been made to hold parts.
    folders: BTreeSet<String>,
    progress: &'a mut dyn FnMut(u64, u64),
}

impl Unpacker<'_> {
    fn run(mut self) -> Result<Unpacked> {
        let (mut all, mut parts, mut skipped) = (Parts::default(), Vec::new(), Vec::new());
        let mut builder: Option<Builder> = None;
        let (hash, header) = loop {
            let hash = self.stream.hasher();
            let header = Header::read(&mut self.stream)?;
            if let Some(comment) = &header.comment {
                builder.take().map(Builder::finish).transpose()?;
                let part: Part = serde_json::from_slice(comment)
                    .map_err(|_| Error::damaged("a part's label is malformed"))?;
                all.add(part.clone())?;
                builder = self.builder(&part)?;
                if builder.is_some() { &mut parts } else { &mut skipped }.push(part);
            } else if header.entry.path == MANIFEST.as_bytes() {
                break (hash.finalize(), header);
            }
            self.entry(header, all.list.last(), builder.as_mut())?;
        };
        builder.map(Builder::finish).transpose()?;

        let manifest = own_file(&mut self.stream, &header, MANIFEST, MAX_MANIFEST)?;
        let header = Header::read(&mut self.stream)?;
        let signature = own_file(&mut self.stream, &header, SIGNATURE, MAX_SIGNATURE)?;
        if !is_zero(&self.stream.exactly(2 * BLOCK)?) || !self.stream.at_end()? {
            return Err(Error::damaged("something follows its signature"));
        }
        let (Ok(listed), Ok(signature)) =
            (serde_json::from_slice::<Manifest>(&manifest), String::from_utf8(signature))
        else {
            return Err(Error::damaged("its manifest or signature is malformed"));
        };
        if (listed.arc_bundle, listed.parts, listed.blake3) != (VERSION, all.list, hash.to_string())
        {
            return Err(Error::damaged("its contents do not match its manifest"));
        }
        Ok(Unpacked { parts, skipped, about: listed.about, manifest, signature })
    }

    /// Returns none for a part to skip.
    fn builder(&mut self, part: &Part) -> Result<Option<Builder>> {
        let fits =
            |name: &str| name == part.name || name.ends_with('/') && part.name.starts_with(name);
        let closest = self.known.iter().filter(|(name, _)| fits(name)).max_by_key(|it| it.0.len());
        match closest {
            Some(&(_, known)) if part.version <= known => {
                // Each folder above it is created exclusively, so that none is an earlier part's
                // link, even on a file system that ignores case.
                for (end, _) in part.name.match_indices('/') {
                    if self.folders.insert(part.name[..end].to_owned()) {
                        let path = self.staging.join(&part.name[..end]);
                        DirBuilder::new().mode(0o700).create(&path).at(&path)?;
                    }
                }
                Builder::new(&self.staging.join(&part.name), None).map(Some)
            }
            _ if !part.required => Ok(None),
            Some(&(_, known)) => {
                let what = format!("the bundle's part {:?}", part.name);
                Err(Error::Newer { what, found: part.version, known })
            }
            None => Err(Error::UnknownPart(part.name.clone())),
        }
    }

    fn entry(
        &mut self,
        header: Header,
        part: Option<&Part>,
        builder: Option<&mut Builder>,
    ) -> Result<()> {
        let stored = header.stored();
        let Header { mut entry, extents, .. } = header;
        let within =
            |path: &[u8]| match part.and_then(|part| path.strip_prefix(part.name.as_bytes())) {
                Some([]) => Ok(Vec::new()),
                Some([b'/', rest @ ..]) if !rest.is_empty() => Ok(rest.to_vec()),
                _ => Err(Error::Outside(as_path(path).to_owned())),
            };
        entry.path = within(&entry.path)?;
        if let Kind::HardLink(target) = &mut entry.kind {
            *target = within(target)?;
        }
        let before = self.used.bytes;
        self.used.count(entry.kind.length(), self.declared)?;

        let mut file = builder.map(|builder| builder.add(entry)).transpose()?.flatten();
        for extent in extents {
            let mut offset = extent.start;
            while offset < extent.end {
                let bytes = self.stream.some(extent.end - offset)?;
                file.as_mut().map(|file| file.write(bytes, offset)).transpose()?;
                offset += bytes.len() as u64;
                (self.progress)(before + offset, self.declared.bytes);
            }
        }
        file.map(NewFile::finish).transpose()?;
        (self.progress)(self.used.bytes, self.declared.bytes);
        pax::skip_padding(&mut self.stream, stored)
    }
}

fn opening(stream: &mut Stream) -> Result<Size> {
    let header = match Header::read(stream) {
        Ok(header) if header.entry.path == OPENING.as_bytes() => header,
        Err(error) if stream.failed() => return Err(error),
        _ => return Err(Error::NotABundle),
    };
    let malformed = || Error::damaged("its first entry is malformed");
    let bytes = own_file(stream, &header, OPENING, 4096)?;
    // The version is read alone, since a later format may change all the rest.
    let value: Value = serde_json::from_slice(&bytes).map_err(|_| malformed())?;
    match value["arc_bundle"].as_u64().and_then(|version| u32::try_from(version).ok()) {
        Some(VERSION) => {
            Ok(serde_json::from_slice::<Opening>(&bytes).map_err(|_| malformed())?.size)
        }
        Some(found) if found > VERSION => {
            Err(Error::Newer { what: "the bundle".into(), found, known: VERSION })
        }
        _ => Err(malformed()),
    }
}

/// Reads one of the container's own three files.
fn own_file(stream: &mut Stream, header: &Header, name: &str, most: usize) -> Result<Vec<u8>> {
    let length = header.stored();
    if header.entry.path != name.as_bytes() || header.entry.kind != Kind::File(length) {
        return Err(Error::damaged(format!("{name} is missing")));
    }
    if length > most as u64 {
        return Err(Error::Limit(format!("{name} is over {most} bytes")));
    }
    let bytes = stream.exactly(at_most(length, most))?;
    pax::skip_padding(stream, length)?;
    Ok(bytes)
}
