//! Small files, as one file of their changes, which a [`Ribbon`](super::Ribbon) can then hold.
//!
//! A record is two lengths, a path and the file's bytes. The longest length stands for a deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{At, Error, Result};

const DELETED: u32 = u32::MAX;
const MAX_FILE: u32 = 64 << 20;
/// How many bytes of old records may pile up, besides as many as are live.
const SLACK: u64 = 256 << 10;
/// A file that changed this recently could change again and keep its times.
const TICK: Duration = Duration::from_millis(50);

/// The changes to some files beneath one folder.
pub struct Journal {
    path: PathBuf,
    file: File,
    length: u64,
    live: BTreeMap<String, Version>,
}

/// Where a file's latest bytes are in the journal, and how the file looked when they were its own.
struct Version {
    start: u64,
    length: u32,
    stamp: Option<[i128; 4]>,
}

impl Journal {
    /// Opens the file at `path`, or makes it.
    pub fn open(path: &Path) -> Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(path).at(path)?;
        let end = file.metadata().at(path)?.len();
        let mut journal = Self { path: path.into(), file, length: 0, live: BTreeMap::new() };
        while journal.length < end {
            let number = |at| -> Result<u32> {
                let bytes = journal.read(journal.length + at, 4)?;
                Ok(u32::from_le_bytes(bytes.try_into().unwrap_or_default()))
            };
            let (named, length) = (number(0)?, number(4)?);
            let name = String::from_utf8(journal.read(journal.length + 8, named)?).ok();
            let is_beneath = |name: &String| {
                Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
            };
            let name = name.filter(is_beneath).ok_or_else(|| Error::damaged("a journal's path"))?;
            journal.pass(name, length);
        }
        Ok(journal)
    }

    /// How many bytes it has.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Whether a new one would be less than half as long.
    pub fn is_stale(&self) -> bool {
        let size = |(name, it): (&String, &Version)| 8 + name.len() as u64 + u64::from(it.length);
        self.length > 2 * self.live.iter().map(size).sum::<u64>() + SLACK
    }

    /// Starts it anew, with no files.
    pub fn clear(&mut self) -> Result<()> {
        (self.length, self.live) = Default::default();
        self.file.set_len(0).at(&self.path)
    }

    /// Records how the files of these `names` beneath `folder` are now, each as it is named. Any
    /// other that it has, and that is not `spared`, counts as deleted.
    pub fn record(
        &mut self,
        folder: &Path,
        names: impl Iterator<Item = io::Result<String>>,
        spared: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        for name in names {
            let name = name.at(folder)?;
            let path = folder.join(&name);
            match self.look_at(&path, &name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                looked => drop(looked.map(|()| seen.insert(name)).at(path)?),
            }
        }
        let gone = self.live.keys().filter(|name| !seen.contains(*name) && !spared(name));
        let gone: Vec<_> = gone.cloned().collect();
        gone.into_iter().try_for_each(|name| self.append(name, None)).at(&self.path)
    }

    /// Whether it has the file `name`.
    pub fn has(&self, name: &str) -> bool {
        self.live.contains_key(name)
    }

    /// Writes each of its files beneath `folder`, unless that is there already.
    pub fn replay(&self, folder: &Path) -> Result<()> {
        for (name, version) in &self.live {
            let (path, bytes) = (folder.join(name), self.read(version.start, version.length)?);
            if std::fs::read(&path).is_ok_and(|found| found == bytes) {
                continue;
            }
            let write = || {
                let above = path.parent().unwrap_or(folder);
                DirBuilder::new().recursive(true).mode(0o700).create(above)?;
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(0o600);
                options.open(&path)?.write_all(&bytes)
            };
            write().at(&path)?;
        }
        Ok(())
    }

    fn look_at(&mut self, path: &Path, name: &str) -> io::Result<()> {
        let (stamp, known) = (stamp(&path.symlink_metadata()?), self.live.get(name));
        if stamp.is_some() && known.is_some_and(|known| known.stamp == stamp) {
            return Ok(());
        }
        // One that is written in place is locked meanwhile.
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        file.lock_shared()?;
        file.take(u64::from(MAX_FILE) + 1).read_to_end(&mut bytes)?;
        if known.is_none_or(|it| self.read(it.start, it.length).ok().as_ref() != Some(&bytes)) {
            self.append(name.into(), Some(&bytes))?;
        }
        self.live.get_mut(name).into_iter().for_each(|version| version.stamp = stamp);
        Ok(())
    }

    fn append(&mut self, name: String, bytes: Option<&[u8]>) -> io::Result<()> {
        let count = |bytes: &[u8]| {
            let fitting = u32::try_from(bytes.len()).ok().filter(|length| *length <= MAX_FILE);
            fitting.ok_or(io::ErrorKind::FileTooLarge)
        };
        let (named, length) = (count(name.as_bytes())?, bytes.map_or(Ok(DELETED), count)?);
        let lengths = [named, length].map(u32::to_le_bytes).concat();
        let record = [&lengths, name.as_bytes(), bytes.unwrap_or_default()].concat();
        self.file.write_all_at(&record, self.length).map(|()| self.pass(name, length))
    }

    /// Moves past one record.
    fn pass(&mut self, name: String, length: u32) {
        self.length += 8 + name.len() as u64;
        if length == DELETED {
            self.live.remove(&name);
        } else {
            self.live.insert(name, Version { start: self.length, length, stamp: None });
            self.length += u64::from(length);
        }
    }

    fn read(&self, start: u64, length: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(MAX_FILE) as usize];
        self.file.read_exact_at(&mut bytes, start).at(&self.path).map(|()| bytes)
    }
}

/// What any later change of a file would alter, if there is such a thing yet.
fn stamp(found: &Metadata) -> Option<[i128; 4]> {
    let age = SystemTime::now().duration_since(found.modified().ok()?).ok()?;
    let (seconds, nanos) = (found.ctime().into(), found.ctime_nsec().into());
    (age > TICK).then_some([found.ino().into(), found.len().into(), seconds, nanos])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_journal_replays_to_the_files_as_they_last_were() {
        let [from, to, own] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let mut journal = Journal::open(&own.path().join("journal")).unwrap();
        let mut record = |names: &[&str]| {
            let names = names.iter().map(|name| Ok((*name).into()));
            journal.record(from.path(), names, |name| name == "spared").unwrap();
            journal.length()
        };
        fs::create_dir(from.path().join("in")).unwrap();
        for name in ["in/changed", "deleted", "spared", "empty"] {
            fs::write(from.path().join(name), if name == "empty" { "" } else { "one" }).unwrap();
        }
        let length = record(&["in/changed", "deleted", "spared", "empty", "absent"]);
        assert_eq!(record(&["in/changed", "deleted", "empty"]), length);
        fs::write(from.path().join("in/changed"), "two").unwrap();
        record(&["in/changed", "empty"]);

        Journal::open(&own.path().join("journal")).unwrap().replay(to.path()).unwrap();
        let found = ["in/changed", "deleted", "spared", "empty"]
            .map(|name| fs::read_to_string(to.path().join(name)).ok());
        assert_eq!(found, [Some("two".into()), None, Some("one".into()), Some(String::new())]);
    }

    #[test]
    fn a_path_that_leaves_the_folder_is_refused() {
        let own = tempfile::tempdir().unwrap();
        let path = own.path().join("journal");
        Journal::open(&path).unwrap().append("../out".into(), Some(b"x")).unwrap();
        assert!(matches!(Journal::open(&path), Err(Error::Damaged(_))));
    }
}
