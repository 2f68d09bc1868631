//! Remembers each file's part of the listing, with the `stat` that it was read under.
//!
//! Records are in the walk's order, so the old file is read and the new one written in step with
//! the walk, and neither is held in memory. A hash of the records ends the file.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Stat;

use super::listing::put_bytes;
use crate::error::{At, Result};
use crate::tree::{Source, names};

/// Keys the hash, so a cache of another format reads as damaged and is ignored.
const FORMAT: &str = "arc stat cache 1";

/// Past this many files, one sync of the file system is quicker than one for each.
const SINGLE_SYNCS: u32 = 32;

pub(super) struct Cache {
    path: PathBuf,
    old: Option<BufReader<io::Take<File>>>,
    /// The first old record that the walk has not passed: path, stamp and listing bytes.
    next: Option<[Vec<u8>; 3]>,
    new: BufWriter<Hashed>,
    draft: PathBuf,
    /// The new file's own metadata, which tells the time by the file system's clock.
    began: fs::Metadata,
    reads: u32,
}

impl Cache {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let draft = path.with_added_extension("draft");
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).at(folder)?;
        }
        let file = super::folder::create(&draft).at(&draft)?;
        let began = file.metadata().at(&draft)?;
        let hashed = Hashed { file, hasher: blake3::Hasher::new_derive_key(FORMAT) };
        let new = BufWriter::with_capacity(64 << 10, hashed);
        let old = checked(path).map(|old| BufReader::with_capacity(64 << 10, old));
        let mut cache = Self { path: path.into(), old, next: None, new, draft, began, reads: 0 };
        cache.next = cache.read_record();
        Ok(cache)
    }

    pub(super) fn find(&mut self, path: &[u8], stat: &Stat) -> Option<Vec<u8>> {
        loop {
            let order = names(&self.next.as_ref()?[0]).cmp(names(path));
            if order == Ordering::Greater {
                return None;
            }
            let [_, old_stamp, record] = self.next.take()?;
            self.next = self.read_record();
            if order == Ordering::Equal {
                return (old_stamp == stamp(stat)).then_some(record);
            }
        }
    }

    /// A write through a shared mapping moves a file's times only if the page was clean. Cleaning
    /// the pages before reading them means that any later write is noticed.
    pub(super) fn before_reading(&mut self, source: &Source) -> Result<()> {
        self.reads = self.reads.saturating_add(1);
        match self.reads.cmp(&SINGLE_SYNCS) {
            Ordering::Less => source.file.sync_data().at(&source.path),
            Ordering::Equal => rustix::fs::syncfs(&source.file).at(&source.path),
            Ordering::Greater => Ok(()),
        }
    }

    pub(super) fn remember(&mut self, path: &[u8], stat: &Stat, record: &[u8]) -> Result<()> {
        // A file changed in the clock's current tick could change again and keep its times.
        // Another file system's tick may be as long as two seconds.
        let margin = if stat.st_dev == self.began.dev() { 0 } else { 2 };
        let changed = (stat.st_ctime.saturating_add(margin), i128::from(stat.st_ctime_nsec));
        if changed >= (self.began.ctime(), self.began.ctime_nsec().into()) {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(path.len() + record.len() + 160);
        for field in [path, &stamp(stat), record] {
            put_bytes(&mut bytes, field);
        }
        self.new.write_all(&bytes).at(&self.draft)
    }

    /// Not synced: a torn cache fails its hash.
    pub(super) fn save(mut self) -> Result<()> {
        self.new.flush().at(&self.draft)?;
        let Hashed { file, hasher } = self.new.get_mut();
        file.write_all(hasher.finalize().as_bytes()).at(&self.draft)?;
        fs::rename(&self.draft, &self.path).at(&self.path)
    }

    fn read_record(&mut self) -> Option<[Vec<u8>; 3]> {
        let old = self.old.as_mut()?;
        let mut field = || {
            let mut length = [0; 8];
            old.read_exact(&mut length).ok()?;
            let length = usize::try_from(u64::from_le_bytes(length)).ok();
            let mut bytes = vec![0; length.filter(|length| *length <= super::pack::MAX_OBJECT)?];
            old.read_exact(&mut bytes).ok().map(|()| bytes)
        };
        Some([field()?, field()?, field()?])
    }
}

struct Hashed {
    file: File,
    hasher: blake3::Hasher,
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The records of a cache file whose hash is right.
fn checked(path: &Path) -> Option<io::Take<File>> {
    let mut file = File::open(path).ok()?;
    let length = file.metadata().ok()?.len().checked_sub(32)?;
    let mut hasher = blake3::Hasher::new_derive_key(FORMAT);
    hasher.update_reader((&file).take(length)).ok()?;
    let mut hash = [0; 32];
    file.read_exact(&mut hash).ok()?;
    file.rewind().ok()?;
    (hasher.finalize() == hash).then(|| file.take(length))
}

/// The change time is what matters, since no program can set it. The rest guards a moved clock.
fn stamp(stat: &Stat) -> Vec<u8> {
    let fields: [i128; 8] = [
        stat.st_dev.into(),
        stat.st_ino.into(),
        stat.st_mode.into(),
        stat.st_size.into(),
        stat.st_mtime.into(),
        stat.st_mtime_nsec.into(),
        stat.st_ctime.into(),
        stat.st_ctime_nsec.into(),
    ];
    fields.iter().flat_map(|field| field.to_le_bytes().into_iter().take(8)).collect()
}
