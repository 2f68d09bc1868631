//! Adds to an index the segments that its log has completed.

use arc_spec::Tree;
use arc_spec::proof::Lineage;
use arc_spec::why::Inquiry;

use super::files::{Files, Mark};
use super::{SEGMENT, paths};
use crate::log::{Lines, damaged};
use crate::{Context, Result, Store};

/// How many segments a keeper adds before it lets a reader have its turn.
const STRIDE: u64 = 128;
/// No entry has this number, so an inquiry into it goes on for good.
const NO_ENTRY: u64 = u64::MAX;

/// Whether a log that has grown from `before` entries to `size` has completed a segment.
pub(crate) fn is_worth_indexing(before: u64, size: u64) -> bool {
    before / SEGMENT < size / SEGMENT
}

/// Indexes a log of `size` entries, so that no reader has to.
pub(crate) fn catch_up(store: &Store, size: u64) -> Result<()> {
    let (count, mut is_behind) = (size / SEGMENT, true);
    while is_behind {
        let mut files = Files::open(store, false)?;
        let next = count.min(files.head.segments + STRIDE);
        extend(store, &mut files, next)?;
        is_behind = next < count;
    }
    Ok(())
}

/// Makes it have at least `count` segments.
pub(super) fn extend(store: &Store, files: &mut Files, count: u64) -> Result<()> {
    if files.head.segments >= count {
        return Ok(());
    }
    let (mut inquiry, start) = match files.last()? {
        Some((mark, state)) => (Inquiry::resume(state, files.account(&mark, NO_ENTRY)?), mark.end),
        None => (Inquiry::new(NO_ENTRY), 0),
    };
    let mut lines = Lines::open(store, start)?;
    for number in files.head.segments..count {
        let (mut tree, mut keys) = (Tree::default(), Vec::new());
        for seq in number * SEGMENT..(number + 1) * SEGMENT {
            let broken = |reason: String| damaged(store, format!("entry {seq}: {reason}"));
            let line = lines.next_line()?.ok_or_else(|| broken("it cannot be read".into()))?;
            let replayed = inquiry.replay_and(line, |entry| keys.extend(paths::keys(entry)));
            replayed.map_err(|reason| broken(reason.to_string()))?;
            tree.push(line);
            files.head.lineage.extend(Lineage::needs(line).then_some(seq));
        }
        let mut add = || {
            let account = inquiry.store(|note| files.add_note(note))?;
            files.add_segment(&Mark { end: lines.offset(), account, root: tree.root() }, &keys)
        };
        add().cannot("write", "the log's index")?;
    }
    inquiry.state().map_or(Ok(()), |state| files.commit(state))
}
