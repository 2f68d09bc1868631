//! Reads a snapshot: to restore it, to search it, or to name its objects.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;

use super::listing::{Decoder, ROOT_MAGIC, malformed};
use super::objects::{Objects, Reader};
use super::{Id, Root};
use crate::error::Result;
use crate::tree::{Builder, Kind, as_path, at_most};

pub(super) fn restore(
    objects: &Objects,
    root: Root,
    dest: &Path,
    owner: Option<(u32, u32)>,
) -> Result<()> {
    let (mut listing, mut reader) = (listing(objects, root)?, objects.reader()?);
    let mut builder = Builder::new(dest, owner)?;
    while let Some(entry) = listing.entry()? {
        let Some(mut file) = builder.add(entry)? else { continue };
        let mut offset = 0;
        while let Some(piece) = listing.piece()? {
            if let Some(id) = piece.id {
                file.write(&chunk(&mut reader, id, piece.length)?, offset)?;
            }
            offset += piece.length;
        }
        file.finish()?;
    }
    builder.finish()
}

pub(super) fn search(
    objects: &Objects,
    root: Root,
    needles: &[&[u8]],
) -> Result<Vec<(usize, PathBuf)>> {
    let finders = needles.iter().map(Finder::new).enumerate();
    let finders: Vec<_> = finders.filter(|(_, finder)| !finder.needle().is_empty()).collect();
    let Some(longest) = finders.iter().map(|(_, finder)| finder.needle().len()).max() else {
        return Ok(Vec::new());
    };
    let (mut listing, mut reader) = (listing(objects, root)?, objects.reader()?);
    let mut hits = Vec::new();
    while let Some(entry) = listing.entry()? {
        let mut found = BTreeSet::new();
        // A needle may span folders, and belongs to the entry in whose name it ends.
        let name = memchr::memrchr(b'/', &entry.path).unwrap_or(0);
        for (index, finder) in &finders {
            let start = name.saturating_sub(finder.needle().len() - 1);
            found.extend(finder.find(&entry.path[start..]).map(|_| *index));
        }
        let mut scan = |bytes: &[u8]| {
            found.extend(finders.iter().filter_map(|(at, finder)| finder.find(bytes).map(|_| *at)));
        };
        if let Kind::Symlink(target) = &entry.kind {
            scan(target);
        }
        for (name, value) in &entry.meta.attributes {
            scan(name);
            scan(value);
        }
        let mut window = Vec::new();
        while let Some(piece) = listing.piece()? {
            window.drain(..window.len().saturating_sub(longest - 1));
            match piece.id {
                Some(id) => window.extend(chunk(&mut reader, id, piece.length)?),
                None => window.resize(window.len() + at_most(piece.length, longest), 0),
            }
            scan(&window);
        }
        hits.extend(found.into_iter().map(|index| (index, as_path(&entry.path).to_owned())));
    }
    Ok(hits)
}

/// Calls `visit` for every object that the snapshot needs, perhaps more than once.
pub(super) fn each_object(
    objects: &Objects,
    root: Root,
    mut visit: impl FnMut(Id) -> Result<()>,
) -> Result<()> {
    let mut listing = listing(objects, root)?;
    while listing.entry()?.is_some() {
        while let Some(piece) = listing.piece()? {
            piece.id.map(&mut visit).transpose()?;
        }
    }
    listing_ids(&mut objects.reader()?, root)?.into_iter().chain([root]).try_for_each(visit)
}

fn listing(
    objects: &Objects,
    root: Root,
) -> Result<Decoder<impl Iterator<Item = Result<Vec<u8>>>>> {
    let mut reader = objects.reader()?;
    Ok(Decoder::new(listing_ids(&mut reader, root)?.into_iter().map(move |id| reader.get(id))))
}

fn listing_ids(reader: &mut Reader<'_>, root: Root) -> Result<Vec<Id>> {
    match reader.get(root)?.strip_prefix(ROOT_MAGIC).map(<[u8]>::as_chunks) {
        Some((ids, [])) => Ok(ids.to_vec()),
        _ => Err(malformed()),
    }
}

fn chunk(reader: &mut Reader<'_>, id: Id, length: u64) -> Result<Vec<u8>> {
    Some(reader.get(id)?).filter(|bytes| bytes.len() as u64 == length).ok_or_else(malformed)
}
