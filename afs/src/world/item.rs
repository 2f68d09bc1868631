//! Something in a mount: finding it by name, finding it again, and holding it open.

use std::cmp::Reverse;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::changes::Open;
use super::lookout::Watch;
use super::mount::{Mount, Version};
use super::sighting::Sighting;
use super::table::Key;
use super::{Attributes, Node, NodeId, World};
use crate::error::{Error, Result};
use crate::provider::{Access, Form, Found, Identity, Object, Stat};
use crate::shelf::Sheet;
use crate::{Path, Provider, Reach};

/// How many objects a world holds to save finding them again, and how many it holds in all.
pub(super) const PINS_FOR_SPEED: usize = 128;
pub(super) const PINS_IN_ALL: usize = 512;

pub(super) struct Item {
    pub(super) mount: Arc<Mount>,
    pub(super) identity: Identity,
    pub(super) form: Form,
    /// Also held while a version is made or recorded, so that no read sees half of a write.
    pub(super) change: Mutex<Option<Box<Open>>>,
    pub(super) usage: Mutex<Usage>,
}

/// What opening and closing have hinted at.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) handles: u32,
    pub(super) writers: u32,
    pub(super) pin: Option<Pin>,
    /// The world took its last name, so the pin is the only way to it and stays until it is
    /// forgotten.
    pub(super) orphaned: bool,
    /// The version of which the kernel may have pages.
    pub(super) cached: Option<Version>,
    /// What is in memory of a shelf's file, while it is open.
    pub(super) sheet: Option<Arc<Sheet>>,
    pub(super) last_writer: Option<u64>,
    /// It was open for writing when its machine was hibernated, and a draft does not outlast that.
    pub(super) has_lost_draft: bool,
    /// A folder's, in a shortcut.
    pub(super) watch: Option<Watch>,
    pub(super) sighting: Option<Sighting>,
    /// Its change was settled on the guess that it had been closed.
    pub(super) is_concluded: bool,
    /// The size and the time that the world last left it with.
    pub(super) left: Option<(u64, SystemTime)>,
    /// Somebody else has written it between two of the world's writes.
    pub(super) is_shared: bool,
}

/// Counts a world's pins, each of which may be a descriptor.
#[derive(Default)]
pub(super) struct Pins(Arc<AtomicUsize>);

pub(super) struct Pin {
    pub(super) object: Arc<dyn Object>,
    count: Arc<AtomicUsize>,
}

/// An item as one operation found it.
pub(super) struct Spot {
    pub(super) path: Path,
    pub(super) reach: Reach,
    pub(super) standing: Standing,
    pub(super) object: Arc<dyn Object>,
    pub(super) stat: Stat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is at the spot's path.
    Named,
    /// The world removed it.
    Removed,
    /// The host removed it. Handles go on, but whoever came by name should look again.
    Replaced,
}

/// What a search by name came to.
pub(super) enum Search {
    Found(Found),
    Failed(Error),
    OutOfReach { is_folder: bool },
}

impl World {
    pub(super) fn item(&self, id: NodeId) -> Option<Arc<Item>> {
        if let Ok(Node::Item(item)) = self.node(id) { Some(item) } else { None }
    }

    /// Finds an item again, by the name that gives the most reach.
    pub(super) fn locate(&self, provider: &dyn Provider, id: NodeId, item: &Item) -> Result<Spot> {
        if let Some(spot) = self.recall(id, item) {
            return Ok(spot);
        }
        let (era, names) = (self.era(), self.table.lock().names(id)?);
        let is_folder = item.form == Form::Folder;
        let is_named = !names.current.is_empty();
        let known = if is_named { &names.current } else { std::slice::from_ref(&names.former) };
        let mut shown: Vec<_> =
            known.iter().filter_map(|path| Some((self.shown(path, is_folder)?, path))).collect();
        shown.sort_by_key(|(reach, _)| Reverse(*reach));
        let Some(&(best_reach, best_path)) = shown.first() else {
            self.gate.missed(names.latest(), is_folder);
            return Err(Error::ABSENT);
        };
        let pinned = || item.usage.lock().pin.as_ref().map(|pin| pin.object.clone());
        let mut failure = Error::Stale;
        for &(reach, path) in shown.iter().filter(|_| is_named) {
            match provider.find(&item.mount.inner(path)?) {
                Ok(Found { object, stat }) if item.is(&stat) => {
                    self.note_sighting(item, era, path, reach);
                    let (path, object) = (path.clone(), pinned().unwrap_or(object));
                    return Ok(Spot { path, reach, standing: Standing::Named, object, stat });
                }
                Err(error) if error.kind() != ErrorKind::NotFound => failure = error.into(),
                Ok(_) | Err(_) => {}
            }
        }
        let Some(object) = pinned() else { return Err(failure) };
        let stat = object.stat()?;
        let standing = match (names.removed, stat.links) {
            (true, _) => Standing::Removed,
            (false, 0) => Standing::Replaced,
            // It has a name that the gate was not asked about.
            (false, _) => return Err(failure),
        };
        Ok(Spot { path: best_path.clone(), reach: best_reach, standing, object, stat })
    }

    /// The path of `name` in a folder that is still where it was.
    pub(super) fn path_in(
        &self,
        provider: &dyn Provider,
        id: NodeId,
        folder: &Item,
        name: &[u8],
    ) -> Result<Path> {
        if folder.form != Form::Folder {
            return Err(Error::NotFolder);
        }
        if let Some(path) = self.recall_path(id, folder) {
            return path.join(name);
        }
        let spot = self.locate(provider, id, folder)?;
        self.look_out(id, folder, &spot);
        if spot.standing == Standing::Named { spot.path.join(name) } else { Err(Error::ABSENT) }
    }

    /// Finds what is at `path`, and tells the gate if that is out of reach.
    pub(super) fn find(
        &self,
        provider: &dyn Provider,
        mount: &Mount,
        path: &Path,
    ) -> Result<Found> {
        match self.search(provider, mount, path) {
            Search::Found(found) => Ok(found),
            Search::Failed(error) => Err(error),
            Search::OutOfReach { is_folder } => {
                self.gate.missed(path, is_folder);
                Err(Error::ABSENT)
            }
        }
    }

    pub(super) fn search(&self, provider: &dyn Provider, mount: &Mount, path: &Path) -> Search {
        let as_file = self.shown(path, false).is_some();
        let as_folder = || self.shown(path, true).is_some();
        // The host is not asked, so not even the time taken tells whether it exists.
        if !as_file && !as_folder() {
            return Search::OutOfReach { is_folder: false };
        }
        match mount.inner(path).and_then(|inner| Ok(provider.find(&inner)?)) {
            Ok(found) if found.stat.form == Form::Folder && as_folder() => Search::Found(found),
            Ok(found) if found.stat.form == Form::Folder => Search::OutOfReach { is_folder: true },
            _ if !as_file => Search::OutOfReach { is_folder: false },
            Ok(found) => Search::Found(found),
            Err(error) => Search::Failed(error),
        }
    }

    /// The reach of a path that exists for the guest.
    pub(super) fn shown(&self, path: &Path, is_folder: bool) -> Option<Reach> {
        let least = if is_folder { Reach::Passage } else { Reach::Read };
        Some(self.gate.reach(path, is_folder)).filter(|reach| *reach >= least)
    }

    /// Hands out a reference to what was found at `path`.
    pub(super) fn remember(
        &self,
        mount: &Arc<Mount>,
        path: Path,
        stat: Stat,
    ) -> Result<(Attributes, Node)> {
        let fresh = Node::Item(Arc::new(Item::new(mount, &stat)));
        let key = Key::new(&mount.path, &stat);
        let (id, node) = self.table.lock().remember(key, path, &stat, fresh)?;
        if let Node::Item(item) = &node {
            self.note_told(id, item, &stat);
        }
        // A shelf calls a file empty if only a fetch can tell its size.
        let lasting = mount.shelf.is_none() || stat.form == Form::Folder || stat.size > 0;
        Ok((Attributes { node: id, stat, lasting }, node))
    }
}

impl Item {
    pub(super) fn new(mount: &Arc<Mount>, Stat { identity, form, .. }: &Stat) -> Self {
        let (change, usage) = Default::default();
        Self { mount: mount.clone(), identity: *identity, form: *form, change, usage }
    }

    pub(super) fn is_folder(&self) -> bool {
        self.form == Form::Folder
    }

    pub(super) fn is_idle_file(&self) -> bool {
        self.form != Form::Folder && self.usage.try_lock().is_some_and(|usage| usage.handles == 0)
    }

    pub(super) fn is_record(&self) -> bool {
        self.form == Form::File && self.mount.shelf.is_some()
    }

    /// In a shelf, a node is whatever has its name.
    pub(super) fn is(&self, stat: &Stat) -> bool {
        stat.form == self.form && (stat.identity == self.identity || self.mount.shelf.is_some())
    }
}

impl Usage {
    pub(super) fn take(&mut self, access: Access) {
        self.handles = self.handles.saturating_add(1);
        self.writers = self.writers.saturating_add((access == Access::Write).into());
    }

    pub(super) fn let_go(&mut self, access: Access) {
        self.handles = self.handles.saturating_sub(1);
        self.writers = self.writers.saturating_sub((access == Access::Write).into());
        self.is_concluded &= self.writers > 0;
    }

    pub(super) fn note_edit(&mut self, before: &Stat, after: &Stat) {
        self.is_shared |= self.is_own(before).is_none();
        self.left = Some((after.size, after.modified));
    }

    pub(super) fn note_times(&mut self, before: &Stat, after: &Stat) {
        if self.left.is_some() && self.is_own(before).is_some() {
            self.note_edit(before, after);
        }
    }

    /// Whether only the world has written it. There is no answer if somebody else wrote last.
    pub(super) fn is_own(&self, stat: &Stat) -> Option<bool> {
        self.left.is_none_or(|left| left == (stat.size, stat.modified)).then_some(!self.is_shared)
    }

    pub(super) fn hold_sheet(&mut self, sheet: &Arc<Sheet>, access: Access) {
        self.take(access);
        self.sheet = Some(sheet.clone());
        if access == Access::Write {
            (self.has_lost_draft, self.last_writer) = (false, None);
        }
    }
}

impl Pins {
    /// Holds `object`, unless `limit` are held already.
    pub(super) fn take(&self, object: &Arc<dyn Object>, limit: usize) -> Option<Pin> {
        let more = |count| (count < limit).then_some(count + 1);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).ok()?;
        Some(Pin { object: object.clone(), count: self.0.clone() })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}
