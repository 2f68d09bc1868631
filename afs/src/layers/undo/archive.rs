//! The records of a computer's latest runs: a folder for each run, and in it one for each source.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use parking_lot::Mutex;

use super::record::{INCOMPLETE, Line};
use super::{Record, SPACE, Shared};
use crate::layers::Place;

/// How many runs are kept before the one that is changing something.
const RUNS: usize = 20;
/// Saves measuring the record of a run that is over more than once.
const SIZE: &str = "size";

/// Where records are kept. Worlds that share one share the record of a run.
pub struct Archive {
    folder: PathBuf,
    open: Mutex<HashMap<PathBuf, Weak<Mutex<Record>>>>,
}

impl Archive {
    /// The archive in `folder`, which is made when something is first changed.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: Mutex::default() }
    }

    /// The runs that have records, latest first.
    pub fn runs(&self) -> Vec<String> {
        let timed = |run: PathBuf| Some((run.metadata().ok()?.modified().ok()?, run));
        let mut runs: Vec<_> = inside(&self.folder).filter_map(timed).collect();
        runs.sort();
        runs.iter().rev().filter_map(|(_, run)| Some(run.file_name()?.to_str()?.into())).collect()
    }

    /// The folders of a run's records.
    pub fn records(&self, run: &str) -> Vec<PathBuf> {
        inside(&self.folder.join(run)).collect()
    }

    /// Whether some of what a run changed cannot be put back.
    pub fn is_incomplete(&self, run: &str) -> bool {
        self.records(run).iter().any(|record| record.join(INCOMPLETE).exists())
    }

    fn forget(&self, run: &str) -> io::Result<()> {
        // A journal without its bytes would mislead, and bytes without their journal cannot.
        self.records(run).iter().for_each(|record| drop(fs::remove_file(record.join("journal"))));
        fs::remove_dir_all(self.folder.join(run))
    }

    pub(super) fn record(&self, run: &str, place: &Place) -> io::Result<Shared> {
        let (folder, mut open) = (self.folder.join(run).join(place.key()), self.open.lock());
        if let Some(record) = open.get(&folder).and_then(Weak::upgrade) {
            return Ok(record);
        }
        open.retain(|_, record| record.strong_count() > 0);
        let is_open = |run: &str| self.records(run).iter().any(|record| open.contains_key(record));
        let mut total = 0;
        for (age, old) in self.runs().iter().filter(|old| *old != run).enumerate() {
            total += self.records(old).iter().map(|record| size(record)).sum::<u64>();
            if (age >= RUNS || (age > 0 && total > SPACE)) && !is_open(old) {
                // What cannot be deleted now is tried again by the next run.
                let _ = self.forget(old);
            }
        }
        let _ = fs::remove_file(folder.join(SIZE));
        let mut record = Record::open(&folder)?;
        record.add(Line::Place(place.clone()))?;
        let record = Arc::new(Mutex::new(record));
        open.insert(folder, Arc::downgrade(&record));
        Ok(record)
    }
}

fn size(record: &Path) -> u64 {
    let stored = fs::read_to_string(record.join(SIZE)).ok().and_then(|text| text.parse().ok());
    stored.unwrap_or_else(|| {
        let files = inside(&record.join("kept")).filter_map(|file| file.symlink_metadata().ok());
        let size: u64 = files.map(|file| file.len()).sum();
        let _ = fs::write(record.join(SIZE), size.to_string());
        size
    })
}

fn inside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
