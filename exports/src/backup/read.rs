//! Lists and restores backups, from a target that may be hostile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{FallocateFlags, fallocate};

use super::Target;
use super::format::{Extent, HEADS, Head, MAX_BACKUPS, MAX_MAP, Map, Name, PACK, Place};
use super::format::{in_object, pack_path, sealed};
use crate::bundle::{self, Key, Unpacked, unseal};
use crate::error::{At, Error, Result};
use crate::transfers::Transfers;

const MAX_HEAD: usize = 4096;
const BLOCK: usize = 256 << 10;

/// A backup that the keys open. Nothing here is signed.
#[derive(Clone, Debug)]
pub struct Listed {
    /// 16 hex digits.
    pub id: String,
    /// When it began, by its writer's clock.
    pub time: SystemTime,
    /// What its writer called it.
    pub label: String,
    /// The size that it declares.
    pub bytes: u64,
    place: Place,
}

/// What a target holds.
#[derive(Debug, Default)]
pub struct Listing {
    /// Of every series, newest first.
    pub backups: Vec<Listed>,
    /// How many are for other keys.
    pub foreign: usize,
    /// Why each of the rest cannot be read. Any of them may be newer than all of `backups`.
    pub unreadable: Vec<Error>,
}

/// Finds the backups that `key` opens.
pub fn list(target: &Target, key: &Key) -> Result<Listing> {
    let (mut places, mut listing) = (Vec::new(), Listing::default());
    target.list(HEADS, |path, _| places.extend(Place::parse(path)))?;
    if places.len() > MAX_BACKUPS {
        places.sort_unstable_by_key(|place| std::cmp::Reverse(place.number));
        places.truncate(MAX_BACKUPS);
        let what = format!("only {MAX_BACKUPS} of its backups are listed");
        listing.unreadable.push(Error::Limit(what));
    }
    places.sort_unstable();
    let mut jobs = places.into_iter().map(|place| move || Ok(listed(target, place, key)));
    std::thread::scope(|scope| {
        let mut downloads = Transfers::new(scope);
        while let Some(result) = downloads.next_of(&mut jobs)? {
            match result {
                Ok(backup) => listing.backups.extend(backup),
                Err(Error::NotForTheseKeys) => listing.foreign += 1,
                Err(error @ (Error::Target { .. } | Error::Invalid(_))) => return Err(error),
                Err(error) => listing.unreadable.push(error),
            }
        }
        Ok(())
    })?;
    // A series keeps its order, even if its writer's clock was put back.
    let mut timed: Vec<(SystemTime, Listed)> = Vec::new();
    for backup in listing.backups {
        let before = timed.last().filter(|(_, last)| last.place.series == backup.place.series);
        timed.push((before.map_or(backup.time, |(time, _)| backup.time.max(*time)), backup));
    }
    timed.sort_by_key(|(time, _)| *time);
    listing.backups = timed.into_iter().rev().map(|(_, backup)| backup).collect();
    Ok(listing)
}

/// Does for a backup what [`bundle::unpack`] does for a bundle, and leaves the caller the same
/// checks. Packs that are needed twice wait on the staging folder's file system meanwhile.
pub fn restore(
    target: &Target,
    backup: &Listed,
    key: &Key,
    staging: &Path,
    known: &[(&str, u32)],
    progress: impl FnMut(u64, u64),
) -> Result<Unpacked> {
    bundle::prepare(staging)?;
    let (packs, extents) = {
        let path = backup.place.map();
        let bytes = require(target, &path, MAX_MAP)?;
        let map = Map::parse(&bytes).map_err(in_object(&path))?;
        (map.packs.to_vec(), map.extents(key).map_err(in_object(&path))?)
    };
    let spool = Spool { file: tempfile::tempfile_in(staging).at(staging)?, folder: staging };
    let tar = Tar { target, key, series: backup.place.series, packs, extents, spool };
    bundle::unpack_tar(move |deliver| tar.read(deliver), staging, known, progress)
}

/// Returns none for a head that was pruned since it was listed.
fn listed(target: &Target, place: Place, key: &Key) -> Result<Option<Listed>> {
    let path = place.head();
    let Some(bytes) = target.get(&path, sealed(MAX_HEAD))? else { return Ok(None) };
    let head = unseal(&bytes, key, MAX_HEAD).and_then(|head| Head::parse(&head));
    let Head { microseconds, bytes, label, .. } = head.map_err(in_object(&path))?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds);
    Ok(Some(Listed { id: hex::encode(place.id), time, label, bytes, place }))
}

fn require(target: &Target, path: &str, most: usize) -> Result<Vec<u8>> {
    target.get(path, most)?.ok_or_else(|| Error::damaged(format!("the object {path} is missing")))
}

struct Tar<'a> {
    target: &'a Target,
    key: &'a Key,
    series: Name,
    packs: Vec<Name>,
    extents: Vec<Extent>,
    spool: Spool<'a>,
}

impl Tar<'_> {
    /// Downloads each pack once, a few ahead of its first use.
    fn read(&self, deliver: &mut dyn FnMut(Vec<u8>) -> bool) -> Result<()> {
        let mut uses = vec![(0u32, 0); self.packs.len()];
        for extent in &self.extents {
            let (count, end) = &mut uses[extent.pack as usize];
            (*count, *end) = (*count + 1, (extent.offset + extent.length).max(*end));
        }
        let ends: Vec<_> = uses.iter().map(|(_, end)| *end as usize).collect();
        let mut jobs =
            self.packs.iter().zip(ends).map(|(pack, end)| move || self.fetch(*pack, end));
        std::thread::scope(|scope| {
            let (mut downloads, mut fetched) = (Transfers::new(scope), 0);
            for &Extent { pack, offset, length } in &self.extents {
                let left = &mut uses[pack as usize].0;
                *left -= 1;
                let fresh = if pack == fetched { downloads.next_of(&mut jobs)? } else { None };
                fetched = fetched.max(pack + 1);
                if let Some(plain) = fresh.as_ref().filter(|_| *left > 0) {
                    self.spool.keep(pack, plain)?;
                }
                let end = (offset + length) as usize;
                for start in (offset as usize..end).step_by(BLOCK) {
                    let range = start..end.min(start + BLOCK);
                    let block = match &fresh {
                        Some(plain) => plain[range].to_vec(),
                        None => self.spool.read(pack, range)?,
                    };
                    if !deliver(block) {
                        return Ok(());
                    }
                }
                if *left == 0 && fresh.is_none() {
                    self.spool.free(pack);
                }
            }
            Ok(())
        })
    }

    /// The first `length` bytes of a pack.
    fn fetch(&self, pack: Name, length: usize) -> Result<Vec<u8>> {
        let path = pack_path(self.series, pack);
        let bytes = require(self.target, &path, sealed(PACK))?;
        let mut plain = unseal(&bytes, self.key, PACK).map_err(in_object(&path))?;
        if plain.len() < length {
            return Err(in_object(&path)(Error::CutShort));
        }
        plain.truncate(length);
        Ok(plain)
    }
}

/// A sparse file without a name, with a slot for each pack.
struct Spool<'a> {
    file: File,
    folder: &'a Path,
}

impl Spool<'_> {
    fn keep(&self, pack: u32, plain: &[u8]) -> Result<()> {
        self.file.write_all_at(plain, slot(pack)).at(self.folder)
    }

    fn read(&self, pack: u32, range: std::ops::Range<usize>) -> Result<Vec<u8>> {
        let mut block = vec![0; range.len()];
        self.file.read_exact_at(&mut block, slot(pack) + range.start as u64).at(self.folder)?;
        Ok(block)
    }

    fn free(&self, pack: u32) {
        // Without holes, the space comes back at the end instead.
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, punch, slot(pack), PACK as u64);
    }
}

fn slot(pack: u32) -> u64 {
    u64::from(pack) * PACK as u64
}
