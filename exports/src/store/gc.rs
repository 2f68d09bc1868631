//! Garbage collection: roots go before their objects, and a pack only after its copy is durable.

use std::ops::Range;

use super::objects::Objects;
use super::pack::{Draft, Pack};
use super::{Id, Root, read};
use crate::error::Result;

pub(super) fn collect(objects: &mut Objects, keep: &[Root]) -> Result<u64> {
    let mut live = vec![false; objects.rows.len()];
    for root in keep {
        read::each_object(objects, *root, |id| objects.place(id).map(|place| live[place] = true))?;
    }
    let before = size(objects);
    objects.folder.keep_roots(keep)?;
    sweep(objects, &live)?;
    objects.reload()?;
    Ok(before.saturating_sub(size(objects)))
}

fn sweep(objects: &Objects, live: &[bool]) -> Result<()> {
    let folder = &objects.folder;
    let live_rows =
        |pack| indexed(objects, pack).filter(|&row| live[row]).map(|row| objects.rows[row].0.id);
    let mut reader = objects.reader()?;

    // An interrupted collection leaves objects twice. The copy that stays must be durable and sound.
    folder.sync_packs()?;
    for (at, pack) in objects.packs.iter().enumerate() {
        let own = indexed(objects, at);
        if own.len() < pack.rows {
            for row in Pack::read(folder, pack.name)?.1 {
                let place = objects.place(row.id)?;
                if live[place] && !own.contains(&place) {
                    reader.get(row.id)?;
                }
            }
        }
    }

    // Wholly dead packs go first, so that a full disk has room for the rewriting.
    let mut mixed = Vec::new();
    for (at, pack) in objects.packs.iter().enumerate() {
        match live_rows(at).count() {
            0 => folder.remove(&folder.pack_path(pack.name))?,
            rows if rows < pack.rows => mixed.push((at, pack.name)),
            _ => {}
        }
    }

    let mut draft: Option<Draft> = None;
    let (mut written, mut copied) = (Vec::new(), Vec::new());
    let mut seal = |draft: Option<Draft>, copied: &mut Vec<Id>| {
        written.extend(draft.map(|draft| draft.seal(folder)).transpose()?.map(|pack| pack.name));
        folder.sync_packs()?;
        // A new pack with the same table as an old one has replaced it under the same name.
        let mut old = copied.drain(..).filter(|name| !written.contains(name));
        old.try_for_each(|name| folder.remove(&folder.pack_path(name)))
    };
    for (at, name) in mixed {
        for id in live_rows(at) {
            let mut pack = draft.take().map_or_else(|| Draft::new(folder), Ok)?;
            pack.add(folder, id, &reader.stored(id)?)?;
            if draft.insert(pack).is_full() {
                seal(draft.take(), &mut copied)?;
            }
        }
        copied.push(name);
    }
    seal(draft, &mut copied)
}

/// The places in the index of the objects that are read from this pack.
fn indexed(objects: &Objects, pack: usize) -> Range<usize> {
    let start = |pack| objects.rows.partition_point(|(_, place)| (*place as usize) < pack);
    start(pack)..start(pack + 1)
}

fn size(objects: &Objects) -> u64 {
    objects.packs.iter().map(|pack| pack.bytes).sum()
}
