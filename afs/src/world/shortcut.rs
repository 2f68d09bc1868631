//! A second world of one folder, which the host's own kernel mounts over that folder's place.
//!
//! That kernel tells of no opening or closing, and keeps names, attributes, listings and pages for
//! long. So what a sandbox has seen once costs it no further request. In return, the shortcut
//! [watches the folder](super::lookout) and [guesses what is open](super::lingering).
//!
//! A kernel stops telling of openings for a whole connection, and records need them. Hence two.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::item::{Item, Search};
use super::lingering::Lingering;
use super::lookout::Lookout;
use super::table::{Key, Table};
use super::{Attributes, Node, World};
use crate::Path;
use crate::provider::Form;

/// Each takes threads, and one of the user's few inotify instances.
const MAX_SHORTCUTS: usize = 8;

/// A world whose root is one mount of another. It has that world's gate, and ends with its grants.
pub struct Shortcut(pub(crate) Arc<World>);

/// What only a shortcut has.
pub(super) struct Lean {
    pub(super) main: Weak<World>,
    pub(super) lookout: Arc<Lookout>,
    pub(super) lingering: Mutex<Lingering>,
    /// Goes up when a grant ends, or the host takes a name away.
    pub(super) era: AtomicU64,
}

impl World {
    /// A shortcut for the mount at `path`, if that shows, can be watched and has none over it.
    ///
    /// A kernel takes it off when the mount's name goes, and another is then to be had.
    pub fn shortcut(&self, path: &Path) -> Option<Shortcut> {
        let mount = self.layout.read().mounts.get(path).cloned()?;
        let provider = mount.enter().ok().filter(|provider| provider.is_watchable())?;
        if mount.is_covered.load(Ordering::SeqCst) || self.shortcuts().len() >= MAX_SHORTCUTS {
            return None;
        }
        let Search::Found(top) = self.search(&*provider, &mount, path) else { return None };
        let (main, lookout) = (self.me.clone(), Arc::new(Lookout::new().ok()?));
        let root = Node::Item(Arc::new(Item::new(&mount, &top.stat)));
        let table = Table::rooted(root, Key::new(path, &top.stat), path.clone());
        let (lingering, era) = Default::default();
        let lean = Lean { main, lookout: lookout.clone(), lingering, era };
        let world = Self::with(self.gate.clone(), table, Some(lean));
        lookout.post(Arc::downgrade(&world)).ok()?;
        let mut shortcuts = self.shortcuts.lock();
        shortcuts.retain(|shortcut| shortcut.strong_count() > 0);
        shortcuts.push(Arc::downgrade(&world));
        mount.is_covered.store(true, Ordering::SeqCst);
        Some(Shortcut(world))
    }

    /// Has every kernel drop what the host has changed by now.
    pub fn catch_up(&self) {
        self.shortcuts().iter().for_each(|shortcut| shortcut.hear_tidings());
    }

    /// Whether there is nothing to [catch up](Self::catch_up) on. This does not block.
    pub fn is_caught_up(&self) -> bool {
        self.shortcuts().iter().flat_map(|it| &it.lean).all(|lean| lean.lookout.is_quiet())
    }

    pub(crate) fn is_shortcut(&self) -> bool {
        self.lean.is_some()
    }

    /// Whether a kernel will be told when a name that it is given now goes, or comes.
    pub(crate) fn vouches_for_names(&self) -> bool {
        self.lean.as_ref().is_some_and(|lean| !lean.lookout.is_blind())
    }

    /// The same for these attributes.
    pub(crate) fn vouches_for(&self, Attributes { node, stat, .. }: &Attributes) -> bool {
        let is_watched = |item: &Item| item.usage.lock().watch.is_some();
        self.vouches_for_names()
            && match stat.form {
                Form::Folder => self.item(*node).is_some_and(|item| is_watched(&item)),
                // A change by another name is told to that name's folder alone.
                _ => stat.links == 1,
            }
    }

    pub(super) fn shortcuts(&self) -> Vec<Arc<Self>> {
        self.shortcuts.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
