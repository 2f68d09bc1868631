//! Two folders listed as one. It relies on cursors that come from the names alone.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::provider::{Entry, Object, Stat, Visitor};

/// How many names are taken from each folder at a time.
const BATCH: usize = 128;

/// A name, and what each of the two folders has by it.
pub(super) struct Pair {
    pub(super) name: Vec<u8>,
    pub(super) stats: [Option<Stat>; 2],
}

/// `pick` says, for each name of a batch, what shows by it.
pub(super) fn list(
    folders: &[Option<Arc<dyn Object>>; 2],
    mut after: u64,
    pick: impl Fn(&[Pair]) -> io::Result<Vec<Option<Stat>>>,
    visit: &mut Visitor<'_>,
) -> io::Result<()> {
    loop {
        let (mut batch, mut end) = (std::collections::BTreeMap::new(), u64::MAX);
        for (side, folder) in folders.iter().enumerate() {
            let (Some(folder), mut room) = (folder, BATCH) else { continue };
            folder.list(after, &mut |Entry { name, cursor, stat }| {
                batch.entry((cursor, name.to_vec())).or_insert([None; 2])[side] = Some(stat);
                room -= 1;
                if room > 0 {
                    return ControlFlow::Continue(());
                }
                end = end.min(cursor);
                ControlFlow::Break(())
            })?;
        }
        let whole = batch.into_iter().take_while(|((cursor, _), _)| *cursor <= end);
        let (cursors, pairs): (Vec<u64>, Vec<Pair>) =
            whole.map(|((cursor, name), stats)| (cursor, Pair { name, stats })).unzip();
        for ((cursor, pair), stat) in cursors.into_iter().zip(&pairs).zip(pick(&pairs)?) {
            if stat.is_some_and(|stat| visit(Entry { name: &pair.name, cursor, stat }).is_break()) {
                return Ok(());
            }
        }
        if end == u64::MAX {
            return Ok(());
        }
        after = end;
    }
}
