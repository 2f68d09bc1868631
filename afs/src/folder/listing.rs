//! The names of folders that are being listed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::provider::{Identity, with_cursors};

/// How many unfinished listings are remembered. One that was dropped is read again.
const KEPT: usize = 16;

type Names = Arc<[(u64, Vec<u8>)]>;

/// The host's own offsets would not do as cursors: on an overlay they shift when a name is
/// removed, and on ext4 they betray the name that comes next, which may be hidden.
#[derive(Default)]
pub(super) struct Listings(Mutex<VecDeque<(Identity, Names)>>);

impl Listings {
    /// A folder's names, as they were when a listing of it last began.
    pub(super) fn kept(&self, folder: Identity) -> Option<Names> {
        self.0.lock().iter().find(|(own, _)| *own == folder).map(|(_, names)| names.clone())
    }

    pub(super) fn begin(&self, folder: Identity, opened: OwnedFd) -> io::Result<Names> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(opened)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(name.to_vec()),
            }
        }
        let names: Names = with_cursors(names).into();
        let mut kept = self.0.lock();
        kept.retain(|(own, _)| *own != folder);
        kept.truncate(KEPT - 1);
        kept.push_front((folder, names.clone()));
        Ok(names)
    }

    pub(super) fn end(&self, folder: Identity) {
        self.0.lock().retain(|(own, _)| *own != folder);
    }
}
