//! The nodes that a kernel knows, kept while its machine is hibernated.
//!
//! They carry no authority: each operation on one asks the gate, and finds it anew by name.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::item::{Item, Usage};
use super::mount::Mount;
use super::table::{Key, Names};
use super::{Node, NodeId, World};
use crate::Path;
use crate::provider::{Form, Identity};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedNode {
    id: NodeId,
    key: Key,
    references: u64,
    names: Names,
    what: What,
}

#[derive(Serialize, Deserialize)]
enum What {
    Frame(Path),
    Document(Path),
    Item { mount: Path, identity: Identity, form: Form, handles: u32, writers: u32 },
}

impl World {
    pub(crate) fn save_nodes(&self) -> Vec<SavedNode> {
        let held = self.table.lock().held();
        let save = |(id, key, references, names, node)| {
            let what = match node {
                Node::Frame(path) => What::Frame(path),
                Node::Document(path) => What::Document(path),
                Node::Item(item) => {
                    let Item { identity, form, .. } = *item;
                    let Usage { handles, writers, .. } = *item.usage.lock();
                    What::Item { mount: item.mount.path.clone(), identity, form, handles, writers }
                }
            };
            SavedNode { id, key, references, names, what }
        };
        held.into_iter().map(save).collect()
    }

    /// Takes them back into a world that no kernel has used yet, and whose mounts are attached.
    pub(crate) fn restore_nodes(&self, nodes: Vec<SavedNode>) {
        let mut mounts = self.layout.read().mounts.clone();
        for SavedNode { id, key, references, names, what } in nodes {
            let node = match what {
                What::Frame(path) => Node::Frame(path),
                What::Document(path) => Node::Document(path),
                What::Item { mount, identity, form, handles, writers } => {
                    let gone = |path: &Path| Arc::new(Mount::retired(path.clone()));
                    let mount = mounts.entry(mount).or_insert_with_key(gone).clone();
                    let usage = match mount.shelf {
                        Some(_) => Usage { has_lost_draft: writers > 0, ..Usage::default() },
                        None => Usage { handles, writers, ..Usage::default() },
                    };
                    Node::Item(Arc::new(Item {
                        mount,
                        identity,
                        form,
                        change: Mutex::default(),
                        usage: Mutex::new(usage),
                    }))
                }
            };
            self.table.lock().put_back(id, key, references, names, node);
        }
    }
}
