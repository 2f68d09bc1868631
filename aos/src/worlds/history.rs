//! `/.self/history.jsonl`: the lines of the log that are this actor's permitted actions.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arc_afs::Document;
use arc_spec::{Action, Entry};
use parking_lot::Mutex;

use crate::log::Lines;
use crate::monitor::Door;
use crate::{Store, visit};

pub(super) struct History {
    store: Store,
    door: Arc<Door>,
    /// Built at first use, and extended as the log grows.
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    spans: Vec<Span>,
    /// How much of the log the spans cover.
    scanned: u64,
}

/// Lines that follow one another both in the log and in the document.
#[derive(Clone, Copy, Default)]
struct Span {
    in_document: u64,
    in_log: u64,
    length: u64,
}

impl History {
    pub(super) fn new(store: Store, door: Arc<Door>) -> Self {
        Self { store, door, index: Mutex::default() }
    }

    fn extend(&self, index: &mut Index) -> crate::Result<()> {
        let actor = self.door.read(|_, subject| subject.actor.clone());
        let is_visitor = self.door.blank(Action::FileRead).via.as_deref() == Some(visit::VIA);
        let is_own = |entry: Entry| {
            visit::may_know(&entry, &actor, self.door.session())
                && (is_visitor || entry.via.is_none())
        };
        let mut lines = Lines::open(&self.store, index.scanned)?;
        while let Some(line) = lines.next_line()? {
            let (in_log, length) = (index.scanned, line.len() as u64 + 1);
            index.scanned += length;
            if !Entry::parse(line).is_ok_and(is_own) {
                continue;
            }
            let in_document = index.size();
            match index.spans.last_mut().filter(|last| last.in_log + last.length == in_log) {
                Some(last) => last.length += length,
                None => index.spans.push(Span { in_document, in_log, length }),
            }
        }
        Ok(())
    }
}

impl Index {
    fn size(&self) -> u64 {
        self.spans.last().map_or(0, |last| last.in_document + last.length)
    }
}

impl Document for History {
    fn size(&self) -> io::Result<u64> {
        let mut index = self.index.lock();
        self.extend(&mut index).map_err(io::Error::other)?;
        Ok(index.size())
    }

    fn read_at(&self, mut offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut index = self.index.lock();
        // Extended on every read, it would never end for a reader whose own writes are recorded.
        if offset == 0 {
            self.extend(&mut index).map_err(io::Error::other)?;
        }
        let log = File::open(self.store.log())?;
        let first = index.spans.partition_point(|span| span.in_document + span.length <= offset);
        let mut bytes = Vec::new();
        for span in &index.spans[first..] {
            let (skipped, start) = (offset - span.in_document, bytes.len());
            let taken =
                usize::try_from(span.length - skipped).unwrap_or(usize::MAX).min(length - start);
            bytes.resize(start + taken, 0);
            log.read_exact_at(&mut bytes[start..], span.in_log + skipped)?;
            offset += taken as u64;
            if bytes.len() == length {
                break;
            }
        }
        Ok(bytes)
    }
}
