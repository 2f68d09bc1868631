//! The kernels that cache a world, and taking back from them what is out of reach.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::item::Item;
use super::table::Table;
use super::{Node, NodeId, World};
use crate::Path;
use crate::provider::Form;

/// A cache of a world. Its methods may wait for operations on the world.
pub(crate) trait Watcher: Send + Sync {
    /// Drops a node's attributes and pages, also where they are mapped.
    fn drop_node(&self, node: NodeId);

    /// Drops a name, and all beneath it.
    fn drop_name(&self, parent: NodeId, name: &[u8]);

    /// Gives a cache that is told by message a short time to say that it has obeyed.
    fn confirm(&self) {}
}

#[derive(Default)]
pub(super) struct Watchers {
    present: Vec<Arc<dyn Watcher>>,
    /// How many have shared the present table.
    joined: usize,
}

impl World {
    pub(crate) fn watch(&self, watcher: Arc<dyn Watcher>) {
        let mut watchers = self.watchers.lock();
        watchers.present.push(watcher);
        watchers.joined += 1;
    }

    /// A kernel that goes away gives back no reference and closes no file.
    pub(crate) fn unwatch(&self, watcher: &Arc<dyn Watcher>) {
        let mut watchers = self.watchers.lock();
        watchers.present.retain(|other| !Arc::ptr_eq(other, watcher));
        if watchers.present.is_empty() {
            watchers.joined = 0;
            let table = std::mem::replace(&mut *self.table.lock(), Table::new());
            drop(watchers);
            drop(table);
            self.settle();
        }
    }

    pub(super) fn present_watchers(&self) -> Vec<Arc<dyn Watcher>> {
        self.watchers.lock().present.clone()
    }

    /// The world keeps track of the pages of one kernel only.
    pub(super) fn has_one_watcher(&self) -> bool {
        self.watchers.lock().joined <= 1
    }

    /// Has every watcher drop the nodes and names that are no longer shown, and no others.
    pub(super) fn sweep(&self) {
        self.invalidate(false);
    }

    /// As [`sweep`](Self::sweep), and drops every node too, since the host may have changed any.
    pub(crate) fn drop_caches(&self) {
        self.invalidate(true);
    }

    fn invalidate(&self, every_node: bool) {
        self.shortcuts().iter().for_each(|shortcut| shortcut.invalidate(every_node));
        let mounts: Vec<_> = self.layout.read().mounts.values().cloned().collect();
        for mount in mounts.iter().filter(|mount| mount.is_covered.load(Ordering::SeqCst)) {
            mount.is_covered.store(self.shown(&mount.path, true).is_some(), Ordering::SeqCst);
        }
        // Its listings may have more names than they should, or fewer.
        let is_listed = |item: &Item| self.is_shortcut() && item.is_folder();
        let known = self.table.lock().all();
        let (mut nodes, mut paths) = (Vec::new(), HashSet::new());
        for (id, node, names) in known {
            let (kept, lost): (Vec<_>, Vec<_>) =
                names.current.iter().partition(|path| self.still_shows(&node, path));
            if kept.is_empty() && !(lost.is_empty() && self.still_shows(&node, &names.former)) {
                nodes.push(id);
                if let Node::Item(item) = &node {
                    item.mount.unsee(item.identity);
                    item.usage.lock().pin.take_if(|_| item.mount.is_retired());
                    // A kernel drops no name while a request in its folder is unanswered.
                    item.mount.shelf.iter().for_each(|shelf| shelf.line().hurry());
                }
            } else if matches!(&node, Node::Item(item) if every_node || is_listed(item)) {
                nodes.push(id);
            }
            paths.extend(lost.into_iter().cloned());
        }
        let tops = paths.iter().filter_map(Path::split).filter(|(up, _)| !paths.contains(up));
        let names: Vec<_> =
            tops.filter_map(|(up, name)| Some((self.table.lock().named(&up)?, name))).collect();
        for watcher in self.present_watchers() {
            // Pages first: dropping a name has to wait for whoever is busy in its folder.
            nodes.iter().for_each(|node| watcher.drop_node(*node));
            names.iter().for_each(|(parent, name)| watcher.drop_name(*parent, name));
            if !(nodes.is_empty() && names.is_empty()) {
                watcher.confirm();
            }
        }
    }

    fn still_shows(&self, node: &Node, path: &Path) -> bool {
        match node {
            Node::Frame(_) => self.frame_shows(path),
            Node::Document(_) => self.page(path).is_ok(),
            Node::Item(item) => {
                !item.mount.is_retired() && self.shown(path, item.form == Form::Folder).is_some()
            }
        }
    }
}
