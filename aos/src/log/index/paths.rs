//! Finds the entry that a path means: its last change, or else its last use.
//!
//! Each entry has two keys, for its `path` and its `to`: a part of that path's hash, and in the
//! lowest bits the entry's rank. Keys only say where to look.

use std::os::unix::fs::FileExt;

use arc_spec::{Action, Digest, Entry, Outcome, WorldPath};

use super::{Index, SEGMENT};
use crate::{Context, Result};

const RANKS: u32 = 0b111;
const CHANGE: u8 = 4;
/// The bytes of one entry's.
pub(super) const KEYS: usize = 8;
/// How many entries' keys are read at once.
const STEP: u64 = 16 << 10;

/// How well an entry answers a question about its path. Of the highest, the latest does best.
pub fn rank(entry: &Entry) -> u8 {
    match entry.action {
        _ if entry.outcome == Outcome::Denied || !entry.action.is_in_world() => 1,
        Action::FileRead | Action::FileList => 2,
        Action::FileAttr => 3,
        _ => CHANGE,
    }
}

pub(super) fn keys(entry: &Entry) -> impl Iterator<Item = u8> + use<> {
    let key =
        |path: &Option<WorldPath>| path.as_ref().map_or(0, |it| hash(it) | u32::from(rank(entry)));
    [key(&entry.path), key(&entry.to)].into_iter().flat_map(u32::to_le_bytes)
}

impl Index<'_> {
    /// The best entry about `path` of those that `count`.
    pub fn about(
        &self,
        path: &WorldPath,
        counts: impl Fn(&Entry) -> bool,
    ) -> Result<Option<Entry>> {
        let is_it = |entry: &Entry| {
            [&entry.path, &entry.to].into_iter().flatten().any(|own| own == path) && counts(entry)
        };
        let (wanted, mut end) = (hash(path), self.marks.len() as u64 * SEGMENT);
        let (mut candidates, mut seqs) = (Vec::new(), end..);
        let spelled = serde_json::json!(path).to_string();
        let finder = memchr::memmem::Finder::new(&spelled);
        self.lines_from(end, |line| {
            let (seq, entry) = (seqs.next(), finder.find(line).map(|_| self.parse(line)));
            candidates.extend(entry.transpose()?.map(|entry| rank(&entry)).zip(seq));
            Ok(None::<()>)
        })?;
        let mut keys = Vec::new();
        loop {
            // Nothing that is still to come ranks above a change, or is later.
            candidates.sort();
            while let Some((_, seq)) = candidates.pop_if(|(rank, _)| *rank == CHANGE || end == 0) {
                if let Some(entry) = Some(self.entry(seq)?).filter(is_it) {
                    return Ok(Some(entry));
                }
            }
            if end == 0 {
                return Ok(None);
            }
            let start = end.saturating_sub(STEP);
            keys.resize(usize::try_from(end - start).unwrap_or_default() * KEYS, 0);
            let read = self.files.keys.read_exact_at(&mut keys, start * KEYS as u64);
            read.cannot("read", "the log's index")?;
            let is_wanted = |key: &[u8; 4]| u32::from_le_bytes(*key) & !RANKS == wanted;
            let all = keys.as_chunks().0;
            // With no early exit, this is vectorised.
            if all.iter().fold(false, |any, key| any | is_wanted(key)) {
                let found = all.iter().zip(0..).filter(|(key, _)| is_wanted(key));
                candidates.extend(found.map(|(key, at)| (key[0] & 0b111, start + at / 2)));
            }
            end = start;
        }
    }
}

fn hash(path: &WorldPath) -> u32 {
    let [a, b, c, d, ..] = Digest::of(path.as_str().as_bytes()).0;
    u32::from_le_bytes([a, b, c, d]) & !RANKS
}
