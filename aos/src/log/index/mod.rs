//! Finds any entry of a long log, with its account and its audit path, without reading the rest.
//!
//! The log is cut into segments. Each is replayed once, as a verifier would, and the index keeps
//! where it ends, its root, what its entries are about, and the account after it. A reader checks
//! that those roots add up to the log's own, and each segment that it reads against its root.
//!
//! The index is as trusted as the summary. One that is missing or does not fit is made anew.

mod files;
mod grow;
mod paths;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use arc_spec::proof::Lineage;
use arc_spec::why::{Account, Why};
use arc_spec::{Entry, Hashes, Invalid, Subtrees};

use self::files::{Files, Mark};
pub(crate) use self::grow::{catch_up, is_worth_indexing};
pub use self::paths::rank;
use super::{History, damaged};
use crate::{Context, Error, Result};

/// A segment is a perfect subtree of this height.
const HEIGHT: u8 = 9;
const SEGMENT: u64 = 1 << HEIGHT;
/// How many segments are kept once they are read.
const MAX_LOADED: usize = 8;

/// The index of exactly one [`History`].
pub struct Index<'a> {
    history: &'a History,
    files: Files,
    /// One for each whole segment. The entries after the last are a segment with none.
    marks: Vec<Mark>,
    /// The tree whose leaves are their roots.
    roots: Hashes,
    loaded: RefCell<BTreeMap<u64, Rc<Segment>>>,
}

struct Segment {
    bytes: Vec<u8>,
    /// Where each line's newline is.
    ends: Vec<usize>,
    hashes: Hashes,
}

impl History {
    /// Its index, brought up to date.
    pub fn index(&self) -> Result<Index<'_>> {
        let stored = |anew| Index::of(self, Files::open(&self.store, anew)?);
        // Where it cannot be stored, as on a full disk, it is made for this once.
        stored(false).or_else(|_| stored(true)).or_else(|_| Index::of(self, Files::in_memory()?))
    }
}

impl<'a> Index<'a> {
    /// The line of the entry `seq`, without its newline.
    pub fn line(&self, seq: u64) -> Result<Vec<u8>> {
        self.lines_from(seq, |line| Ok(Some(line.to_vec())))?
            .ok_or_else(|| Error::input(format!("there is no entry {seq}")).fix("see `arc log`"))
    }

    /// The entry `seq`.
    pub fn entry(&self, seq: u64) -> Result<Entry> {
        self.parse(&self.line(seq)?)
    }

    /// The last entry of the change that began at `seq`, or else that entry itself.
    pub fn result_of(&self, seq: u64) -> Result<Entry> {
        if let Some(latest) = self.history.state().pending(seq) {
            return Ok(latest.clone());
        }
        let (first, field) = (self.entry(seq)?, format!(",\"began\":{seq},"));
        if first.outcome != arc_spec::Outcome::Pending || first.began.is_some() {
            return Ok(first);
        }
        let finder = memchr::memmem::Finder::new(&field);
        let result = self.lines_from(seq, |line| {
            let entry = finder.find(line).map(|_| self.parse(line)).transpose()?;
            Ok(entry.filter(|it| it.began == Some(seq) && it.outcome != arc_spec::Outcome::Pending))
        });
        Ok(result?.unwrap_or(first))
    }

    /// The account of the entry `seq`, whose basis is not whole.
    pub fn why(&self, seq: u64) -> Result<Why> {
        let mut why = self.account(seq, seq)?;
        why.recall(|place| self.files.note(place)).cannot("read", "the log's index")?;
        Ok(why)
    }

    /// The same with its whole basis, which takes reading all that its sandbox has done.
    pub fn whole_why(&self, seq: u64) -> Result<Why> {
        self.account(seq, self.account(seq, seq)?.activity.since.unwrap_or(seq))
    }

    /// What the log says of keys and leases.
    pub fn lineage(&self) -> Result<Lineage> {
        let (mut lineage, indexed) = (Lineage::default(), self.marks.len() as u64 * SEGMENT);
        let mut push = |line: &[u8]| lineage.push(line).map_err(|reason| self.broken(reason));
        for seq in self.files.head.lineage.iter().filter(|seq| **seq < indexed) {
            push(&self.line(*seq)?)?;
        }
        self.lines_from(indexed, |line| push(line).map(|()| None::<()>))?;
        Ok(lineage)
    }

    fn of(history: &'a History, mut files: Files) -> Result<Self> {
        let count = history.state().size() / SEGMENT;
        grow::extend(&history.store, &mut files, count)?;
        let (marks, mut roots) = (files.marks(count)?, Hashes::default());
        files.unlock();
        marks.iter().for_each(|mark| roots.push_hash(mark.root));
        let index = Self { history, files, marks, roots, loaded: RefCell::default() };
        if index.root() != Ok(history.state().tree().root()) {
            return Err(index.broken("it does not end at its signed head"));
        }
        Ok(index)
    }

    /// Goes through the entries from the start of the segment that has `from`.
    fn account(&self, seq: u64, from: u64) -> Result<Why> {
        self.line(seq)?;
        let mut account = match self.mark_before(from / SEGMENT) {
            Some(mark) => self.files.account(mark, seq)?,
            None => Account::new(seq),
        };
        self.lines_from(from - from % SEGMENT, |line| {
            account.note(&self.parse(line)?, line);
            Ok(account.is_complete().then_some(()))
        })?;
        account.finish().ok_or_else(|| self.broken(format!("entry {seq} is not in its place")))
    }

    /// The first thing that `look` finds in the lines from `seq` on.
    fn lines_from<T>(
        &self,
        seq: u64,
        mut look: impl FnMut(&[u8]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for number in seq / SEGMENT..=self.marks.len() as u64 {
            let segment = self.segment(number)?;
            for (_, line) in (number * SEGMENT..).zip(segment.lines()).filter(|(at, _)| *at >= seq)
            {
                if let Some(found) = look(line)? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    fn segment(&self, number: u64) -> Result<Rc<Segment>> {
        if let Some(segment) = self.loaded.borrow().get(&number) {
            return Ok(segment.clone());
        }
        let mark = self.mark_before(number + 1);
        let start = self.mark_before(number).map_or(0, |mark| mark.end);
        let end = mark.map_or(u64::MAX, |mark| mark.end).min(self.history.length());
        let length = end.saturating_sub(start).min(SEGMENT * (arc_spec::MAX_LINE as u64 + 1));
        let mut bytes = vec![0; length.try_into().unwrap_or_default()];
        let log = self.history.store.log();
        self.history.file.read_exact_at(&mut bytes, start).cannot("read", log.display())?;
        let segment = Rc::new(Segment::new(bytes));
        if mark.is_some_and(|mark| segment.hashes.root() != Ok(mark.root)) {
            let first = number * SEGMENT;
            return Err(
                self.broken(format!("one of the {SEGMENT} entries from {first} was changed"))
            );
        }
        let mut loaded = self.loaded.borrow_mut();
        if loaded.len() >= MAX_LOADED {
            loaded.pop_first();
        }
        loaded.insert(number, segment.clone());
        Ok(segment)
    }

    fn mark_before(&self, number: u64) -> Option<&Mark> {
        self.marks.get(usize::try_from(number.checked_sub(1)?).ok()?)
    }

    fn parse(&self, line: &[u8]) -> Result<Entry> {
        Entry::parse(line).map_err(|reason| self.broken(reason))
    }

    fn broken(&self, reason: impl ToString) -> Error {
        damaged(&self.history.store, reason.to_string())
    }
}

impl Subtrees for Index<'_> {
    fn size(&self) -> u64 {
        self.history.state().size()
    }

    fn subtree(&self, level: u8, index: u64) -> Result<[u8; 32], Invalid> {
        if let Some(level) = level.checked_sub(HEIGHT) {
            return self.roots.subtree(level, index);
        }
        let each = SEGMENT >> level;
        self.segment(index / each).map_err(Invalid::new)?.hashes.subtree(level, index % each)
    }
}

impl Segment {
    fn new(bytes: Vec<u8>) -> Self {
        let ends = memchr::memchr_iter(b'\n', &bytes).collect();
        let (mut segment, mut hashes) =
            (Self { bytes, ends, hashes: Hashes::default() }, Hashes::default());
        segment.lines().for_each(|line| hashes.push(line));
        segment.hashes = hashes;
        segment
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end + 1));
        starts.zip(&self.ends).map(|(start, end)| &self.bytes[start..*end])
    }
}
