//! The nodes that have been handed out, and the names under which they were found.
//!
//! A name here is only where to look: the host may have changed it since.

use std::collections::{BTreeMap, HashMap};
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

pub(super) struct Table {
    slots: HashMap<NodeId, Slot>,
    by_key: HashMap<Key, NodeId>,
    by_name: BTreeMap<Path, NodeId>,
    weight: usize,
}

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
    told: Option<Version>,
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
        let root = Slot::new(Node::Frame(Path::root()), Key([0; 2]), Path::root());
        let slots = HashMap::from([(NodeId::ROOT, root)]);
        let mut table = Self { slots, by_key: HashMap::new(), by_name: BTreeMap::new(), weight: 0 };
        table.bind(NodeId::ROOT, Path::root());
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

    pub(super) fn names(&self, id: NodeId) -> Result<Names> {
        self.slots.get(&id).map(|slot| slot.names.clone()).ok_or(Error::Stale)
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
        slot.told = Some(Version::of(stat));
        let node = slot.node.clone();
        let room = if stat.form == Form::Folder { 1 } else { MAX_NAMES };
        self.bind(id, path);
        if let Some(oldest) = self.slots.get(&id).and_then(|slot| slot.names.current.get(room)) {
            self.unbind(&oldest.clone());
        }
        Ok((id, node))
    }

    /// Notes which version's attributes were handed out, and returns whether that is news.
    pub(super) fn tell(&mut self, id: NodeId, stat: &Stat) -> bool {
        let version = Version::of(stat);
        self.slots.get_mut(&id).is_some_and(|slot| slot.told.replace(version) != Some(version))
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

    fn take_subtree(&mut self, top: &Path) -> Vec<(Path, NodeId)> {
        // `0` is the byte after `/`.
        let [first, end] = [b"/", b"0"].map(|last| [top.as_bytes(), last].concat());
        let beneath = (Bound::Included(first.as_slice()), Bound::Excluded(end.as_slice()));
        let found = self.by_name.range::<[u8], _>(beneath).chain(self.by_name.get_key_value(top));
        let taken: Vec<_> = found.map(|(path, id)| (path.clone(), *id)).collect();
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
        if self.by_key.get(&slot.key) == Some(&id) {
            self.by_key.remove(&slot.key);
        }
        Some(slot.node)
    }

    /// A kernel forgets only when it is short of memory itself. Told that a closed file's node is
    /// stale, it looks the name up again, so those can go without its consent.
    fn make_room(&mut self) -> Result<()> {
        if self.weight >= MAX_WEIGHT {
            let idle = |slot: &Slot| matches!(&slot.node, Node::Item(item) if item.is_idle_file());
            let ids = self.slots.iter().filter(|(_, slot)| idle(slot)).map(|(id, _)| *id);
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
        Self { node, key, references: 0, names, told: None }
    }
}
