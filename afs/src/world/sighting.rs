//! Spares a shortcut the search for what it has just found. It is told when a grant ends, and soon
//! after the host moves anything, so until then an item is where it was and has the same reach.
//!
//! Every change still passes the gate, and every name is still resolved from the mount's top.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::item::{Item, Spot, Standing};
use super::{NodeId, World};
use crate::provider::Access;
use crate::{Path, Reach};

/// Where an item was last found.
#[derive(Clone)]
pub(super) struct Sighting {
    era: u64,
    path: Path,
    reach: Reach,
}

impl World {
    /// It is to be read before a search, whose result then holds until it ends.
    pub(super) fn era(&self) -> u64 {
        self.lean.as_ref().map_or(0, |lean| lean.era.load(Ordering::SeqCst))
    }

    pub(super) fn end_era(&self) {
        self.lean.iter().for_each(|lean| _ = lean.era.fetch_add(1, Ordering::SeqCst));
    }

    pub(super) fn note_sighting(&self, item: &Item, era: u64, path: &Path, reach: Reach) {
        if self.is_shortcut() {
            let old =
                item.usage.lock().sighting.replace(Sighting { era, path: path.clone(), reach });
            // What is held of it has the old path, by which its changes would be noted.
            if old.is_some_and(|old| old.path != *path) {
                self.let_go_for(item, Access::Read);
            }
        }
    }

    /// The item, if it is held and has been sighted.
    pub(super) fn recall(&self, id: NodeId, item: &Item) -> Option<Spot> {
        let Sighting { path, reach, .. } = self.sighting(id, item)?;
        let object = Arc::clone(&item.usage.lock().pin.as_ref()?.object);
        let stat = object.stat().ok().filter(|stat| stat.links > 0)?;
        Some(Spot { path, reach, standing: Standing::Named, object, stat })
    }

    /// The path of a folder that has been sighted, and is watched.
    pub(super) fn recall_path(&self, id: NodeId, folder: &Item) -> Option<Path> {
        let sighting = self.sighting(id, folder)?;
        folder.usage.lock().watch.is_some().then_some(sighting.path)
    }

    fn sighting(&self, id: NodeId, item: &Item) -> Option<Sighting> {
        let sighting = self.vouches_for_names().then(|| item.usage.lock().sighting.clone())??;
        // A passage is listed with no record, so it must be noticed at once when it becomes more.
        let holds = sighting.era == self.era() && sighting.reach >= Reach::Read;
        (holds && self.table.lock().is_named(id, &sighting.path)).then_some(sighting)
    }
}
