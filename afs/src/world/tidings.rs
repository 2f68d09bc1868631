//! Takes back from a shortcut's kernel what the host has changed.
//!
//! The world's own changes make events too. They are told apart by comparing the host's files with
//! what the world believes of them, since dropping a name that is right has its cost: a program
//! whose working folder it is loses its `getcwd`.

use std::collections::BTreeSet;

use super::item::{Item, Spot};
use super::lookout::{Stir, Tidings};
use super::mount::Version;
use super::table::Key;
use super::{NodeId, World};
use crate::provider::{Form, Stat};
use crate::{Path, Provider};

/// Past this many nodes, a quarter of the files that were looked up longest ago are dropped.
const MAX_NODES: usize = 200_000;
/// No file has this name. Dropping it waits for every lookup and listing in the folder, whose
/// nodes the kernel might otherwise not have yet.
const NO_NAME: &[u8] = b"/";

/// What a kernel is to drop.
#[derive(Default)]
struct Stale {
    names: BTreeSet<(NodeId, Vec<u8>)>,
    nodes: BTreeSet<NodeId>,
}

/// How a name differs from what a kernel may believe.
enum Finding {
    /// It was missing, or is a new name of this node, whose first folder will not hear of its edits.
    Made(Option<NodeId>),
    /// It leads elsewhere, or nowhere.
    Lost(Path),
    /// Its object has another version.
    Edited(NodeId, Version),
}

impl World {
    /// Watches a folder, before anything in it is looked at.
    pub(super) fn look_out(&self, id: NodeId, folder: &Item, spot: &Spot) {
        let Some(lean) = &self.lean else { return };
        let mut usage = folder.usage.lock();
        if usage.watch.is_none() {
            usage.watch = lean.lookout.watch(id, &*spot.object);
        }
    }

    /// Notes the version that a kernel is about to be told of.
    pub(super) fn note_told(&self, id: NodeId, item: &Item, stat: &Stat) {
        let Some(lean) = self.lean.as_ref().filter(|_| item.form != Form::Folder) else { return };
        let version = Version::of(stat);
        let has_news = *item.usage.lock().cached.get_or_insert(version) != version;
        // A kernel would keep the pages of a file that has its old size and time.
        if has_news && (stat.links > 1 || lean.lookout.is_blind()) {
            item.usage.lock().cached = Some(version);
            self.spoil(id);
        }
        if self.table.lock().outgrows(MAX_NODES) {
            lean.lookout.doubt(|tidings| tidings.is_crowded = true);
        }
    }

    /// Notes a version that the world itself has made, and so the kernel knows of.
    pub(super) fn follow(&self, item: &Item, before: &Stat, after: &Stat) {
        if self.lean.is_some() {
            let mut usage = item.usage.lock();
            if usage.cached == Some(Version::of(before)) {
                usage.cached = Some(Version::of(after));
            }
        }
    }

    /// Has a shortcut's kernel drop a file's pages soon.
    pub(super) fn spoil(&self, id: NodeId) {
        let note = |tidings: &mut Tidings| _ = tidings.spoiled.insert(id);
        self.lean.iter().for_each(|lean| lean.lookout.doubt(note));
    }

    /// Notes a name that the world has moved, which a kernel keeps for as long as it would have.
    pub(super) fn note_arrival(&self, parent: NodeId, name: &[u8]) {
        let note = |tidings: &mut Tidings| _ = tidings.strayed.insert((parent, name.into()));
        let blind = self.lean.iter().filter(|lean| lean.lookout.is_blind());
        blind.for_each(|lean| lean.lookout.doubt(note));
    }

    pub(super) fn hear_tidings(&self) {
        let Some(lean) = &self.lean else { return };
        let (tidings, _alone) = lean.lookout.hear();
        let Tidings { mut folders, spoiled, strayed, has_moved_folder, anything, is_crowded } =
            tidings;
        if has_moved_folder || anything {
            self.end_era();
        }
        let mut stale = Stale { names: strayed, nodes: spoiled };
        if anything {
            for (folder, name) in self.table.lock().places(None) {
                folders.entry(folder).or_default().names.insert(name);
            }
            folders.values_mut().for_each(|stir| stir.itself = true);
            stale.nodes.extend(self.table.lock().folders());
        }
        if is_crowded {
            stale.names.extend(self.table.lock().oldest_files(MAX_NODES / 4));
        }
        if let Some(root) = self.item(NodeId::ROOT).filter(|_| !folders.is_empty()) {
            // Whoever looked at the host before it changed has then told the table.
            root.mount.drain(|_| false);
            for (folder, stir) in folders {
                self.examine(&root, folder, stir, &mut stale);
            }
        }
        for watcher in self.present_watchers() {
            stale.names.iter().for_each(|(parent, name)| watcher.drop_name(*parent, name));
            stale.nodes.iter().for_each(|node| watcher.drop_node(*node));
        }
    }

    fn examine(&self, root: &Item, folder: NodeId, stir: Stir, stale: &mut Stale) {
        stale.nodes.extend(stir.itself.then_some(folder));
        if let Some(item) = self.item(folder).filter(|_| stir.is_gone) {
            // On an overlay, the next folder that is made may pass for this one.
            drop(item.usage.lock().watch.take());
            item.usage.lock().sighting = None;
            let table = self.table.lock();
            let path = table.latest(folder).filter(|path| table.named(path) == Some(folder));
            stale.names.extend(path.into_iter().flat_map(|path| table.places(Some(path))));
        }
        for name in stir.names {
            let finding = |provider: &dyn Provider| self.compare(provider, root, folder, &name);
            // A change of the world's own may be half-made, unless nothing else is going on.
            if root.mount.enter().ok().and_then(|provider| finding(&*provider)).is_none() {
                continue;
            }
            let Ok(alone) = root.mount.enter_alone() else { return };
            match finding(&**alone) {
                None => {}
                Some(Finding::Made(twin)) => {
                    self.table.lock().note_present(folder, &name);
                    stale.names.insert((folder, name));
                    stale.nodes.extend(twin);
                }
                Some(Finding::Edited(id, version)) => {
                    self.item(id).iter().for_each(|item| item.usage.lock().cached = Some(version));
                    stale.names.insert((folder, NO_NAME.into()));
                    stale.nodes.insert(id);
                }
                Some(Finding::Lost(path)) => {
                    self.end_era();
                    let mut table = self.table.lock();
                    // A file that is removed keeps its pages, for whoever has it open. One that is
                    // moved may now be out of reach.
                    let is_moved = stir.moved.contains(&name);
                    for (_, id) in table.subtree(&path) {
                        if is_moved || table.item(id).is_some_and(Item::is_folder) {
                            table.untell(id);
                            stale.nodes.insert(id);
                        }
                    }
                    let beneath = table.places(Some(&path));
                    stale.names.extend(beneath.into_iter().chain([(folder, name)]));
                }
            }
        }
    }

    fn compare(
        &self,
        provider: &dyn Provider,
        root: &Item,
        folder: NodeId,
        name: &[u8],
    ) -> Option<Finding> {
        let table = self.table.lock();
        let path = table.latest(folder)?.join(name).ok()?;
        let (known, was_absent) = (table.named(&path), table.is_absent(folder, name));
        drop(table);
        let known = known.and_then(|id| Some((id, self.item(id)?)));
        let found = provider.find(&root.mount.inner(&path).ok()?).ok().map(|found| found.stat);
        match (known, found) {
            (None, found) => {
                let stat = found?;
                let twin = (stat.form != Form::Folder && stat.links > 1)
                    .then(|| self.table.lock().keyed(Key::new(&root.mount.path, &stat)))
                    .flatten();
                (was_absent || twin.is_some()).then_some(Finding::Made(twin))
            }
            (Some((id, item)), Some(stat)) if item.is(&stat) => {
                let (version, usage) = (Version::of(&stat), item.usage.lock());
                // A folder's own watch tells of it, and without one it is not kept for long.
                (!item.is_folder() && usage.cached != Some(version))
                    .then_some(Finding::Edited(id, version))
            }
            (Some(_), _) => Some(Finding::Lost(path)),
        }
    }
}
