//! A provider at a path: its revocation barrier, and what of it has been recorded as read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use crate::error::{Error, Result};
use crate::provider::{Identity, Stat};
use crate::{Path, Provider};

/// How many versions are sure to be remembered as read. One that was dropped is recorded again.
const MAX_SEEN: usize = 400_000;

pub(super) struct Mount {
    pub(super) path: Path,
    /// An operation holds this from before it asks the gate until it is done. Each mount has its
    /// own, so that a slow provider delays no other.
    barrier: RwLock<Option<Arc<dyn Provider>>>,
    /// The newer and the older generation.
    seen: Mutex<[HashMap<Identity, Version>; 2]>,
}

/// Differs whenever the content may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    size: u64,
    modified: SystemTime,
    changed: SystemTime,
}

impl Version {
    pub(super) fn of(stat: &Stat) -> Self {
        Self { size: stat.size, modified: stat.modified, changed: stat.changed }
    }
}

impl Mount {
    pub(super) fn new(path: Path, provider: Arc<dyn Provider>) -> Self {
        Self { path, barrier: RwLock::new(Some(provider)), seen: Mutex::default() }
    }

    /// Stands for a mount that was detached while its nodes were saved.
    pub(super) fn retired(path: Path) -> Self {
        Self { path, barrier: RwLock::new(None), seen: Mutex::default() }
    }

    pub(super) fn enter(&self) -> Result<MappedRwLockReadGuard<'_, dyn Provider>> {
        RwLockReadGuard::try_map(self.barrier.read(), Option::as_deref).map_err(|_| Error::ABSENT)
    }

    /// For taking a name away: no other operation may act on, or record, a path that has moved.
    pub(super) fn enter_alone(&self) -> Result<MappedRwLockWriteGuard<'_, Arc<dyn Provider>>> {
        RwLockWriteGuard::try_map(self.barrier.write(), Option::as_mut).map_err(|_| Error::ABSENT)
    }

    /// Waits for the operations in flight.
    pub(super) fn drain(&self) {
        drop(self.barrier.write());
    }

    /// Waits for the operations in flight, and admits no more.
    pub(super) fn retire(&self) {
        *self.barrier.write() = None;
        *self.seen.lock() = Default::default();
    }

    /// A world path as the provider names it.
    pub(super) fn inner(&self, path: &Path) -> Result<Path> {
        path.rebase(&self.path, &Path::root()).ok_or(Error::ABSENT)
    }

    pub(super) fn has_seen(&self, stat: &Stat) -> bool {
        let seen = self.seen.lock();
        seen.iter().find_map(|half| half.get(&stat.identity)) == Some(&Version::of(stat))
    }

    pub(super) fn see(&self, stat: &Stat) {
        let [newer, older] = &mut *self.seen.lock();
        if newer.len() >= MAX_SEEN {
            *older = std::mem::take(newer);
        }
        newer.insert(stat.identity, Version::of(stat));
    }

    pub(super) fn unsee(&self, identity: Identity) {
        for half in &mut *self.seen.lock() {
            half.remove(&identity);
        }
    }

    /// What the world itself did to something that it has read tells it nothing new.
    pub(super) fn carry(&self, before: &Stat, after: &Stat) {
        if self.has_seen(before) {
            self.see(after);
        }
    }

    /// As [`carry`](Self::carry), after a change of names, which leaves the content alone.
    pub(super) fn carry_unedited(&self, before: &Stat, after: &Stat) {
        if (before.size, before.modified) == (after.size, after.modified) {
            self.carry(before, after);
        }
    }
}
