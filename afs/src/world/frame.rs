//! What is in no mount: documents, and the folders that lead to them and to the mounts.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::item::Search;
use super::mount::Mount;
use super::table::Key;
use super::{Attributes, Node, NodeId, World};
use crate::Path;
use crate::error::{Error, Result};
use crate::provider::{Form, Identity, Stat, with_cursors};

/// A generated, read-only file. It may change at any time, is never cached, and is read without
/// asking the gate.
pub trait Document: Send + Sync {
    /// Its length now. A listing does not ask for it.
    fn size(&self) -> io::Result<u64>;

    /// Up to `length` bytes from `offset`, and none only at the end.
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
}

#[derive(Default)]
pub(super) struct Layout {
    pub(super) mounts: BTreeMap<Path, Arc<Mount>>,
    pub(super) documents: BTreeMap<Path, Arc<Page>>,
}

pub(super) struct Page {
    pub(super) document: Arc<dyn Document>,
    /// A listing must give some size, and the kernel clips copies to the last that it was given.
    last_size: AtomicU64,
}

impl Page {
    pub(super) fn new(document: Arc<dyn Document>) -> Self {
        Self { document, last_size: AtomicU64::new(0) }
    }
}

impl World {
    /// Hands out a reference to what is at `path`, whose parent is a frame. If that is out of
    /// reach, `missed` learns whether it is a folder.
    pub(super) fn look_in_frame(
        &self,
        path: Path,
        missed: impl FnOnce(bool),
    ) -> Result<Attributes> {
        let mount = self.layout.read().mounts.get(&path).cloned();
        if let Some(mount) = mount {
            let provider = mount.enter()?;
            return match self.search(&*provider, &mount, &path) {
                Search::Found(found) => Ok(self.remember(&mount, path, found.stat)?.0),
                Search::Failed(error) => Err(error),
                Search::OutOfReach { is_folder } => {
                    missed(is_folder);
                    Err(Error::ABSENT)
                }
            };
        }
        let (node, stat) = if let Ok(page) = self.page(&path) {
            let size = page.last_size.load(Ordering::Relaxed);
            (Node::Document(path.clone()), self.own_stat(Form::File, size))
        } else if self.frame_shows(&path) {
            (Node::Frame(path.clone()), self.own_stat(Form::Folder, 0))
        } else {
            missed(false);
            return Err(Error::ABSENT);
        };
        let (id, _) = self.table.lock().remember(Key::new(&path, &stat), path, &stat, node)?;
        Ok(Attributes { node: id, stat, lasting: stat.form == Form::Folder })
    }

    /// The names that may be in a frame, with their cursors.
    pub(super) fn frame_names(&self, frame: &Path) -> Vec<(u64, Vec<u8>)> {
        let layout = self.layout.read();
        let paths = layout.mounts.keys().chain(layout.documents.keys());
        with_cursors(paths.filter_map(|path| path.name_in(frame)).map(<[u8]>::to_vec))
    }

    pub(super) fn frame_shows(&self, frame: &Path) -> bool {
        let beneath = |path: &Path| path.name_in(frame).is_some();
        let layout = self.layout.read();
        let always = frame.is_root() || layout.documents.keys().any(beneath);
        let leads_to_mount = layout.mounts.keys().any(beneath);
        drop(layout);
        always || (leads_to_mount && self.shown(frame, true).is_some())
    }

    pub(super) fn stat_frame(&self, node: NodeId, frame: &Path) -> Result<Attributes> {
        if !self.frame_shows(frame) {
            return Err(Error::ABSENT);
        }
        Ok(Attributes { node, stat: self.own_stat(Form::Folder, 0), lasting: true })
    }

    pub(super) fn stat_document(&self, node: NodeId, path: &Path) -> Result<Attributes> {
        let page = self.page(path)?;
        let size = page.document.size()?;
        page.last_size.store(size, Ordering::Relaxed);
        Ok(Attributes { node, stat: self.own_stat(Form::File, size), lasting: false })
    }

    pub(super) fn page(&self, path: &Path) -> Result<Arc<Page>> {
        self.layout.read().documents.get(path).cloned().ok_or(Error::ABSENT)
    }

    fn own_stat(&self, form: Form, size: u64) -> Stat {
        Stat {
            identity: Identity([0; 3]),
            form,
            // With 0o555 the kernel would refuse a change by itself, and nothing would record it.
            mode: if form == Form::Folder { 0o755 } else { 0o444 },
            // For a folder, 1 tells `find` that the count of subfolders is unknown.
            links: 1,
            size,
            // With fewer, `tar` and `cp` would take the file for a hole.
            blocks: size.div_ceil(512),
            accessed: self.born,
            modified: self.born,
            changed: self.born,
        }
    }
}
