//! The nodes that have been handed out, and the names under which they were found.
//!
//! A name here is only where to look: the host may have changed it since.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::item::Item;
use super::mount::Version;
use super::{Node, NodeId};
use crate::Path;
use crate::error::{Error, Result};
use crate::provider::{Form, Identity, Stat};

/// How many hard links of one file are remembered.
const MAX_NAMES: usize = 64;

/// Roughly the memory that a table may take, and what a node or a name takes beside its path.
const MAX_WEIGHT: usize = 512 << 20;
const NODE_WEIGHT: usize = 400;
const NAME_WEIGHT: usize = 80;

/// How many missing names a shortcut's kernel may keep.
const MAX_ABSENT: usize = 1 << 16;

pub(super) struct Table {
    slots: HashMap<NodeId, Slot>,
    by_key: HashMap<Key, NodeId>,
    by_name: BTreeMap<Path, NodeId>,
    /// The names, each in its folder, that a kernel may have as missing.
    absent: BTreeSet<Place>,
    weight: usize,
    /// How many references have been handed out, and how many when it last outgrew its limit.
    clock: u64,
    outgrown: u64,
}

/// A name in a folder.
type Place = (NodeId, Vec<u8>);

/// Stands for one object in one mount. Inode numbers derive from it, so they outlast the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key([u64; 2]);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Names {
    /// The most recently found first.
    pub(super) current: Vec<Path>,
    /// The one lost last. A node with no other is judged and recorded by it.
    pub(super) former: Path,
    /// Whether it was the world that took the last one away.
    pub(super) removed: bool,
}

struct Slot {
    node: Node,
    key: Key,
    references: u64,
    names: Names,
    told: Option<Stat>,
    /// The clock at its last reference.
    found: u64,
}

impl Key {
    /// `place` is the path of the mount, or of the frame or document itself.
    pub(super) fn new(place: &Path, stat: &Stat) -> Self {
        Self::of(place, stat.identity, stat.form)
    }

    pub(super) fn of(place: &Path, identity: Identity, form: Form) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(identity.0.map(u64::to_le_bytes).as_flattened());
        hasher.update(&[form as u8]).update(place.as_bytes());
        let mut halves = [[0; 8]; 2];
        hasher.finalize_xof().fill(halves.as_flattened_mut());
        Self(halves.map(u64::from_le_bytes))
    }
}

impl Names {
    pub(super) fn latest(&self) -> &Path {
        self.current.first().unwrap_or(&self.former)
    }
}

impl Table {
    pub(super) fn new() -> Self {
        Self::rooted(Node::Frame(Path::root()), Key([0; 2]), Path::root())
    }

    /// One whose root is `node`, at `path`.
    pub(super) fn rooted(node: Node, key: Key, path: Path) -> Self {
        let slots = HashMap::from([(NodeId::ROOT, Slot::new(node, key, path.clone()))]);
        let (by_key, by_name, absent, weight, clock, outgrown) = Default::default();
        let mut table = Self { slots, by_key, by_name, absent, weight, clock, outgrown };
        table.bind(NodeId::ROOT, path);
        table
    }

    pub(super) fn node(&self, id: NodeId) -> Result<Node> {
        self.slots.get(&id).map(|slot| slot.node.clone()).ok_or(Error::Stale)
    }

    pub(super) fn item(&self, id: NodeId) -> Option<&Item> {
        if let Node::Item(item) = &self.slots.get(&id)?.node { Some(item) } else { None }
    }

    /// The number that `key` would get, if it has none and `most` nodes are remembered already.
    pub(super) fn overflow(&self, key: Key, most: usize) -> Option<NodeId> {
        (self.slots.len() >= most && !self.by_key.contains_key(&key)).then(|| self.free_id(key))
    }

    pub(super) fn keyed(&self, key: Key) -> Option<NodeId> {
        self.by_key.get(&key).copied()
    }

    pub(super) fn names(&self, id: NodeId) -> Result<Names> {
        self.slots.get(&id).map(|slot| slot.names.clone()).ok_or(Error::Stale)
    }

    pub(super) fn latest(&self, id: NodeId) -> Option<&Path> {
        Some(self.slots.get(&id)?.names.latest())
    }

    /// Whether `path` is the name by which a node was last found.
    pub(super) fn is_named(&self, id: NodeId, path: &Path) -> bool {
        self.slots.get(&id).is_some_and(|slot| slot.names.current.first() == Some(path))
    }

    pub(super) fn told(&self, id: NodeId) -> Option<Stat> {
        self.slots.get(&id)?.told
    }

    pub(super) fn untell(&mut self, id: NodeId) {
        self.slots.get_mut(&id).into_iter().for_each(|slot| slot.told = None);
    }

    pub(super) fn folders(&self) -> Vec<NodeId> {
        self.slots
            .keys()
            .copied()
            .filter(|id| self.item(*id).is_some_and(Item::is_folder))
            .collect()
    }

    /// Every name that is known or missing, or those beneath `top`.
    pub(super) fn places(&self, top: Option<&Path>) -> Vec<Place> {
        let named = match top {
            Some(top) => self.subtree(top),
            None => self.by_name.iter().map(|(path, id)| (path.clone(), *id)).collect(),
        };
        let missing = named.iter().flat_map(|(_, id)| self.absent_in(*id)).cloned();
        let paths = named.iter().map(|(path, _)| path).filter(|path| Some(*path) != top);
        paths.filter_map(|path| self.place(path)).chain(missing).collect()
    }

    /// Notes that a kernel will keep `path` as missing, unless it keeps too many.
    pub(super) fn note_absent(&mut self, folder: NodeId, name: &[u8], path: &Path) -> bool {
        self.unbind(path);
        let has_room = self.absent.len() < MAX_ABSENT;
        self.absent.extend(has_room.then(|| (folder, name.into())));
        has_room
    }

    pub(super) fn note_present(&mut self, folder: NodeId, name: &[u8]) {
        if !self.absent.is_empty() {
            self.absent.remove(&(folder, name.into()));
        }
    }

    pub(super) fn is_absent(&self, folder: NodeId, name: &[u8]) -> bool {
        self.absent.contains(&(folder, name.into()))
    }

    /// Whether it has over `most` nodes, and has not said so lately.
    pub(super) fn outgrows(&mut self, most: usize) -> bool {
        let is_due = self.slots.len() > most && self.clock - self.outgrown > most as u64 / 8;
        self.outgrown = if is_due { self.clock } else { self.outgrown };
        is_due
    }

    /// The names of the `count` idle files that were looked up longest ago.
    pub(super) fn oldest_files(&self, count: usize) -> Vec<Place> {
        let mut idle: Vec<_> = self.slots.values().filter(|slot| slot.is_idle_file()).collect();
        idle.sort_unstable_by_key(|slot| slot.found);
        let paths = idle.iter().take(count).flat_map(|slot| &slot.names.current);
        paths.filter_map(|path| self.place(path)).collect()
    }

    pub(super) fn named(&self, path: &Path) -> Option<NodeId> {
        self.by_name.get(path).copied()
    }

    pub(super) fn all(&self) -> Vec<(NodeId, Node, Names)> {
        self.slots.iter().map(|(id, slot)| (*id, slot.node.clone(), slot.names.clone())).collect()
    }

    /// Every node but the root, with its key and its count of references.
    pub(super) fn held(&self) -> Vec<(NodeId, Key, u64, Names, Node)> {
        let slots = self.slots.iter().filter(|(id, _)| **id != NodeId::ROOT);
        slots
            .map(|(id, slot)| {
                (*id, slot.key, slot.references, slot.names.clone(), slot.node.clone())
            })
            .collect()
    }

    /// Takes back one of the nodes that an earlier table [`held`](Self::held).
    pub(super) fn put_back(
        &mut self,
        id: NodeId,
        key: Key,
        references: u64,
        names: Names,
        node: Node,
    ) {
        let Names { current, former, removed } = names;
        let mut slot = Slot { references, ..Slot::new(node, key, former) };
        slot.names.removed = removed;
        if self.slots.insert(id, slot).is_none() {
            self.weight += NODE_WEIGHT;
        }
        if !removed {
            self.by_key.insert(key, id);
        }
        current.into_iter().rev().for_each(|path| self.bind(id, path));
    }

    /// Hands out one reference to what was found at `path`. `fresh` serves if it has no node yet.
    pub(super) fn remember(
        &mut self,
        key: Key,
        path: Path,
        stat: &Stat,
        fresh: Node,
    ) -> Result<(NodeId, Node)> {
        self.make_room()?;
        let id = self.by_key.get(&key).copied().unwrap_or_else(|| self.free_id(key));
        self.by_key.insert(key, id);
        let slot = self.slots.entry(id).or_insert_with(|| {
            self.weight += NODE_WEIGHT;
            Slot::new(fresh.clone(), key, path.clone())
        });
        // A source that is attached again takes over the numbers that a kernel still holds.
        if let (Node::Item(old), Node::Item(new)) = (&slot.node, &fresh)
            && !Arc::ptr_eq(&old.mount, &new.mount)
        {
            slot.node = fresh;
        }
        slot.references = slot.references.saturating_add(1);
        self.clock += 1;
        (slot.told, slot.found) = (Some(*stat), self.clock);
        let node = slot.node.clone();
        // The host has moved a folder, and a kernel takes all that it knows of it along.
        if let Some(old) = slot.names.current.first().filter(|_| stat.form == Form::Folder).cloned()
            && !(path.is_within(&old) || old.is_within(&path))
        {
            self.rename(&old, &path, false);
        }
        let room = if stat.form == Form::Folder { 1 } else { MAX_NAMES };
        self.bind(id, path);
        if let Some(oldest) = self.slots.get(&id).and_then(|slot| slot.names.current.get(room)) {
            self.unbind(&oldest.clone());
        }
        Ok((id, node))
    }

    /// Notes which version's attributes were handed out, and returns whether that is news.
    pub(super) fn tell(&mut self, id: NodeId, stat: &Stat) -> bool {
        let differs = |old: Stat| Version::of(&old) != Version::of(stat);
        self.slots.get_mut(&id).is_some_and(|slot| slot.told.replace(*stat).is_none_or(differs))
    }

    pub(super) fn forget(&mut self, id: NodeId, count: u64) -> Option<Node> {
        let slot = self.slots.get_mut(&id).filter(|_| id != NodeId::ROOT)?;
        slot.references = slot.references.saturating_sub(count);
        if slot.references == 0 { self.evict(id) } else { None }
    }

    /// Follows the world's removal of a name. Returns its node, if that has no other.
    pub(super) fn remove(&mut self, key: Key, path: &Path, was_last: bool) -> Option<Node> {
        self.unbind(path);
        // The host may give the identity of what is gone to the next file.
        let id = if was_last { self.by_key.remove(&key)? } else { *self.by_key.get(&key)? };
        let slot = self.slots.get_mut(&id)?;
        if !was_last && !slot.names.current.is_empty() {
            return None;
        }
        let (node, outdated) = (slot.node.clone(), slot.names.current.clone());
        for name in outdated {
            self.unbind(&name);
        }
        let names = &mut self.slots.get_mut(&id)?.names;
        (names.former, names.removed) = (path.clone(), true);
        Some(node)
    }

    /// Follows a rename or an exchange.
    pub(super) fn rename(&mut self, from: &Path, to: &Path, exchange: bool) {
        let (moved, displaced) = (self.take_subtree(from), self.take_subtree(to));
        self.put_subtree(moved, from, to);
        if exchange {
            self.put_subtree(displaced, to, from);
        }
    }

    /// Gives all within `top` the key that its name has, where names are all that there is.
    pub(super) fn rekey(&mut self, top: &Path, key_of: impl Fn(&Path, Form) -> Option<Key>) {
        for (path, id) in self.take_subtree(top) {
            let key = self.item(id).and_then(|item| key_of(&path, item.form));
            if let (Some(key), Some(slot)) = (key, self.slots.get_mut(&id)) {
                self.by_key.remove(&std::mem::replace(&mut slot.key, key));
                self.by_key.insert(key, id);
            }
            self.bind(id, path);
        }
    }

    fn place(&self, path: &Path) -> Option<Place> {
        let (parent, name) = path.split()?;
        Some((self.named(&parent)?, name.into()))
    }

    fn absent_in(&self, folder: NodeId) -> impl Iterator<Item = &Place> {
        self.absent.range((folder, Vec::new())..).take_while(move |(own, _)| *own == folder)
    }

    pub(super) fn subtree(&self, top: &Path) -> Vec<(Path, NodeId)> {
        // `0` is the byte after `/`.
        let [first, end] = [b"/", b"0"].map(|last| [top.as_bytes(), last].concat());
        let beneath = (Bound::Included(first.as_slice()), Bound::Excluded(end.as_slice()));
        let found = self.by_name.range::<[u8], _>(beneath).chain(self.by_name.get_key_value(top));
        found.map(|(path, id)| (path.clone(), *id)).collect()
    }

    fn take_subtree(&mut self, top: &Path) -> Vec<(Path, NodeId)> {
        let taken = self.subtree(top);
        for (path, _) in &taken {
            self.unbind(path);
        }
        taken
    }

    fn put_subtree(&mut self, taken: Vec<(Path, NodeId)>, from: &Path, to: &Path) {
        for (path, id) in taken {
            if let Some(path) = path.rebase(from, to) {
                self.bind(id, path);
            }
        }
    }

    fn bind(&mut self, id: NodeId, path: Path) {
        if self.slots.get(&id).is_some_and(|slot| slot.names.current.first() == Some(&path)) {
            return;
        }
        self.unbind(&path);
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.names.current.insert(0, path.clone());
        slot.names.removed = false;
        self.weight += NAME_WEIGHT + path.as_bytes().len();
        self.by_name.insert(path, id);
    }

    fn unbind(&mut self, path: &Path) {
        let Some(id) = self.by_name.remove(path) else { return };
        self.weight -= NAME_WEIGHT + path.as_bytes().len();
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.names.current.retain(|name| name != path);
            slot.names.former = path.clone();
        }
    }

    fn evict(&mut self, id: NodeId) -> Option<Node> {
        let slot = self.slots.remove(&id)?;
        self.weight -= NODE_WEIGHT;
        for name in &slot.names.current {
            self.unbind(name);
        }
        for place in self.absent_in(id).cloned().collect::<Vec<_>>() {
            self.absent.remove(&place);
        }
        if self.by_key.get(&slot.key) == Some(&id) {
            self.by_key.remove(&slot.key);
        }
        Some(slot.node)
    }

    /// A kernel forgets only when it is short of memory itself. Told that a closed file's node is
    /// stale, it looks the name up again, so those can go without its consent.
    fn make_room(&mut self) -> Result<()> {
        if self.weight >= MAX_WEIGHT {
            let ids = self.slots.iter().filter(|(_, slot)| slot.is_idle_file()).map(|(id, _)| *id);
            for id in ids.collect::<Vec<_>>() {
                self.evict(id);
            }
        }
        if self.weight < MAX_WEIGHT { Ok(()) } else { Err(Error::TooMany) }
    }

    fn free_id(&self, key: Key) -> NodeId {
        // Some programs keep inode numbers in signed integers.
        let mut id = NodeId((key.0[0] >> 2).max(2));
        while self.slots.contains_key(&id) {
            id.0 += 1;
        }
        id
    }
}

impl Slot {
    fn new(node: Node, key: Key, former: Path) -> Self {
        let names = Names { current: Vec::new(), former, removed: false };
        Self { node, key, references: 0, names, told: None, found: 0 }
    }

    fn is_idle_file(&self) -> bool {
        matches!(&self.node, Node::Item(item) if item.is_idle_file())
    }
}
