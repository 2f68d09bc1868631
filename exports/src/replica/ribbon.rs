//! A file that only grows: a few large objects, and its last bytes as they are.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::depot::{expand, shrink};
use super::{Object, Rack};
use crate::error::{At, Error, Result};
use crate::transfers::Transfers;
use crate::tree::at_most;

/// The most bytes that are in no object. Each is written again with every change.
const MAX_TAIL: u64 = 32 << 10;
const MAX_SEGMENT: u64 = 8 << 20;

/// The start of a file, as far as it is stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ribbon {
    segments: Vec<Segment>,
    #[serde(with = "serde_bytes")]
    tail: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Segment {
    object: Object,
    length: u64,
    hash: [u8; 32],
}

impl Ribbon {
    /// How many bytes it has.
    pub fn length(&self) -> u64 {
        self.spilled() + self.tail.len() as u64
    }

    /// Those that it needs.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.segments.iter().map(|segment| segment.object)
    }

    /// Takes in the file at `path`, which starts with it, up to `end`.
    ///
    /// A new segment swallows the last ones while they are no longer than it. So there are few, and
    /// each byte is sent at most nine times.
    pub fn extend(&mut self, rack: Rack<'_>, path: &Path, end: u64) -> Result<()> {
        if end <= self.length() {
            return Ok(());
        }
        let (file, mut start) = (File::open(path).at(path)?, self.spilled());
        while end - start > MAX_TAIL {
            let stop = end.min(start + MAX_SEGMENT);
            let fits = |last: &mut Segment, start: u64| {
                last.length <= stop - start && last.length + stop - start <= MAX_SEGMENT
            };
            while let Some(last) = self.segments.pop_if(|last| fits(last, start)) {
                start -= last.length;
            }
            let bytes = read(&file, start, stop - start).at(path)?;
            let (hash, object) = (blake3::hash(&bytes).into(), rack.put(shrink(&bytes)?)?);
            self.segments.push(Segment { object, length: stop - start, hash });
            start = stop;
        }
        self.tail = read(&file, start, end - start).at(path)?;
        Ok(())
    }

    /// Whether the file at `path` starts with it.
    pub fn starts(&self, path: &Path) -> bool {
        File::open(path).is_ok_and(|file| {
            self.placed().all(|(start, segment)| segment.is_at(&file, start))
                && read(&file, self.spilled(), self.tail.len() as u64)
                    .is_ok_and(|it| it == self.tail)
        })
    }

    /// Makes the file at `path` equal to it, fetching only the segments that this lacks.
    pub fn fetch(&self, rack: Rack<'_>, path: &Path) -> Result<()> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path);
        let file = &file.at(path)?;
        let lacking = self.placed().filter(|(start, segment)| !segment.is_at(file, *start));
        let mut jobs = lacking.map(|(start, segment)| {
            move || {
                let bytes = expand(&rack.get(segment.object)?)?;
                if blake3::hash(&bytes) != segment.hash {
                    return Err(Error::damaged("a segment does not match its hash"));
                }
                file.write_all_at(&bytes, start).at(path)
            }
        });
        std::thread::scope(|scope| {
            let mut transfers = Transfers::new(scope);
            while transfers.next_of(&mut jobs)?.is_some() {}
            Ok::<_, Error>(())
        })?;
        file.write_all_at(&self.tail, self.spilled()).at(path)?;
        file.set_len(self.length()).at(path)
    }

    fn spilled(&self) -> u64 {
        self.segments.iter().map(|segment| segment.length).sum()
    }

    /// Each segment, after where it starts.
    fn placed(&self) -> impl Iterator<Item = (u64, &Segment)> {
        self.segments.iter().scan(0, |end, segment| {
            *end += segment.length;
            Some((*end - segment.length, segment))
        })
    }
}

impl Segment {
    fn is_at(&self, file: &File, start: u64) -> bool {
        read(file, start, self.length).is_ok_and(|bytes| blake3::hash(&bytes) == self.hash)
    }
}

fn read(file: &File, start: u64, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; at_most(length, usize::MAX)];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}
