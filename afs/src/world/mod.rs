//! One tree of providers and documents, as a gate projects it.
//!
//! Operations name nodes, as a kernel does, and each one finds its node anew: by a name that the
//! gate still shows, and that still leads to the same object. Opening and closing are only hints.
//!
//! Locks nest in this order: a mount's barrier, a record's turn, an item's change, and then any
//! other. The gate is called under none but the first three, and a kernel is notified under none.

mod by_path;
mod changes;
mod drafts;
mod frame;
mod item;
mod lingering;
mod lookout;
mod mount;
mod naming;
mod reading;
mod saved;
mod shelved;
mod shortcut;
mod sighting;
mod table;
mod tidings;
mod watch;
mod writing;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::by_path::Child;
use self::changes::Changes;
pub use self::frame::Document;
use self::frame::{Layout, Page};
use self::item::{Item, Pins};
use self::mount::Mount;
#[cfg(test)]
pub(crate) use self::reading::MAX_HASHED;
pub(crate) use self::reading::{Listed, MAX_TRANSFER};
pub(crate) use self::saved::SavedNode;
pub(crate) use self::shelved::StandIn;
use self::shortcut::Lean;
pub use self::shortcut::Shortcut;
use self::table::Table;
pub(crate) use self::watch::Watcher;
use self::watch::Watchers;
pub(crate) use self::writing::{Caching, Opening, Settings};
use crate::error::{Error, Result};
use crate::provider::Stat;
use crate::{Gate, Path, Provider, Reach};

/// All that one sandbox can reach beyond its disk.
///
/// [`detach`](Self::detach), [`narrowed`](Self::narrowed), [`settle`](Self::settle) and
/// [`close`](Self::close) call the gate and wait for operations that do, so their caller must hold
/// no lock that the gate takes.
pub struct World {
    me: Weak<Self>,
    gate: Arc<dyn Gate>,
    born: SystemTime,
    closed: AtomicBool,
    layout: RwLock<Layout>,
    table: Mutex<Table>,
    changes: Mutex<Changes>,
    watchers: Mutex<Watchers>,
    pins: Pins,
    shortcuts: Mutex<Vec<Weak<Self>>>,
    /// Set if this is itself a [`Shortcut`].
    lean: Option<Lean>,
}

/// Names a node for as long as it is remembered. It is also the inode number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub(crate) u64);

/// A node and what it looks like.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attributes {
    pub(crate) node: NodeId,
    pub(crate) stat: Stat,
    /// Whether `stat` may be cached for a moment.
    pub(crate) lasting: bool,
}

#[derive(Clone)]
enum Node {
    /// A folder that exists only to lead to mounts and documents.
    Frame(Path),
    Document(Path),
    /// Something in a mount.
    Item(Arc<Item>),
}

impl NodeId {
    pub(crate) const ROOT: Self = Self(1);
}

impl World {
    /// An empty world.
    pub fn new(gate: Arc<dyn Gate>) -> Arc<Self> {
        Self::with(gate, Table::new(), None)
    }

    fn with(gate: Arc<dyn Gate>, table: Table, lean: Option<Lean>) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            gate,
            born: SystemTime::now(),
            closed: AtomicBool::new(false),
            layout: RwLock::default(),
            table: Mutex::new(table),
            changes: Mutex::default(),
            watchers: Mutex::default(),
            pins: Pins::default(),
            shortcuts: Mutex::default(),
            lean,
        })
    }

    /// Shows a document at `path`, which is in no mount.
    pub fn describe(&self, path: Path, document: Arc<dyn Document>) {
        self.layout.write().documents.insert(path, Arc::new(Page::new(document)));
    }

    /// Puts a provider at `path`, where it shows as far as the gate's reach says.
    ///
    /// The path is not the root and overlaps no other mount's. A mount at the very same path is
    /// [detached](Self::detach) first.
    pub fn attach(&self, path: Path, provider: Arc<dyn Provider>) {
        self.detach(&path);
        let mut layout = self.layout.write();
        if !self.is_closed() {
            layout.mounts.insert(path.clone(), Arc::new(Mount::new(path, provider)));
        }
    }

    /// Takes away the mount at `path`, with the guarantees of [`narrowed`](Self::narrowed).
    pub fn detach(&self, path: &Path) {
        let Some(mount) = self.layout.write().mounts.remove(path) else { return };
        mount.retire();
        self.settle_where(Some(&mount), |_| true);
        self.sweep();
    }

    /// Puts in force that the gate now allows less.
    ///
    /// On return, no operation that passed the gate earlier is in flight, changes that may not go
    /// on are settled, and every kernel has been told to drop what is out of reach.
    pub fn narrowed(&self) {
        self.shortcuts().iter().for_each(|shortcut| shortcut.end_era());
        let mounts: Vec<_> = self.layout.read().mounts.values().cloned().collect();
        for mount in mounts {
            mount.drain(|path| {
                self.gate.reach(path, false).max(self.gate.reach(path, true)) < Reach::Write
            });
        }
        self.settle_where(None, |open| !self.gate.extend(&open.ticket, open.bytes));
        self.sweep();
    }

    /// Puts in force that the gate now allows more.
    pub fn widened(&self) {
        // Only a shortcut's kernel keeps listings, and none keeps a name as missing for want of a grant.
        self.shortcuts().iter().for_each(|shortcut| shortcut.sweep());
        self.shelves().iter().for_each(|(mount, _)| mount.forgive());
    }

    /// Settles every open change.
    pub fn settle(&self) {
        self.finish_sending();
        self.settle_where(None, |_| true);
        self.shortcuts().iter().for_each(|shortcut| shortcut.let_go_of_settled());
    }

    /// Settles every open change, and refuses everything from now on.
    pub fn close(&self) {
        self.finish_sending();
        self.closed.store(true, Ordering::SeqCst);
        self.shortcuts().iter().for_each(|shortcut| shortcut.closed.store(true, Ordering::SeqCst));
        let layout = std::mem::take(&mut *self.layout.write());
        for mount in layout.mounts.values() {
            mount.retire();
        }
        self.settle();
        self.sweep();
    }

    /// Gives back `count` of the references that lookups, listings and new names handed out.
    pub(crate) fn forget(&self, id: NodeId, count: u64) {
        let forgotten = self.table.lock().forget(id, count);
        if let Some(Node::Item(item)) = &forgotten {
            self.let_go(item);
        }
        // Closing a removed file frees its blocks, which is too slow to do under the lock.
        drop(forgotten);
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    fn node(&self, id: NodeId) -> Result<Node> {
        if self.is_closed() { Err(Error::Closed) } else { self.table.lock().node(id) }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.settle();
        self.lean.iter().for_each(|lean| lean.lookout.dismiss());
    }
}
