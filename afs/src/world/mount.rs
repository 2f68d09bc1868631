//! A provider at a path: its revocation barrier, and what of it has been recorded as read.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::{
    Condvar, MappedRwLockReadGuard, MappedRwLockWriteGuard, Mutex, RwLock, RwLockReadGuard,
    RwLockWriteGuard,
};

use crate::error::{Error, Result};
use crate::provider::{Identity, Stat};
use crate::shelf::GRACE;
use crate::{Path, Provider, Shelf};

/// How many versions are sure to be remembered as read. One that was dropped is recorded again.
const MAX_SEEN: usize = 400_000;

/// How many fetches a budget may refuse in a period, before no more are made in it.
const MAX_OVERDRAFTS: usize = 8;
const OVERDRAFT_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Mount {
    pub(super) path: Path,
    pub(super) shelf: Option<Shelf>,
    /// An operation holds this from before it asks the gate until it is done. Each mount has its
    /// own, so that a slow provider delays no other.
    barrier: RwLock<Option<Arc<dyn Provider>>>,
    is_retired: AtomicBool,
    /// Whether a shortcut is mounted over it.
    pub(super) is_covered: AtomicBool,
    /// A shelf's source may never answer, so a revocation does not wait at its barrier. It waits
    /// for this, which is held while bytes are delivered, and for the changes being sent.
    crossing: RwLock<()>,
    sending: Mutex<Vec<Path>>,
    sent: Condvar,
    overdrafts: Mutex<Vec<Instant>>,
    /// The newer and the older generation.
    seen: Mutex<[HashMap<Identity, Version>; 2]>,
}

/// The right to take a name away.
pub(super) enum Alone<'a> {
    Locked(MappedRwLockWriteGuard<'a, Arc<dyn Provider>>),
    /// A shelf orders the changes to each file by itself.
    Shelved(MappedRwLockReadGuard<'a, Arc<dyn Provider>>),
}

/// A change to a shelf that is about to be sent, or has not been answered.
pub(super) struct Sending<'a>(&'a Mount, Path);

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

    /// A record's times say little, so 128 bits of a hash take their place.
    pub(super) fn of_record(path: &Path, content: [u8; 32]) -> Self {
        let mut words = [[0; 8]; 2];
        let mut hasher = blake3::Hasher::new();
        hasher.update(&content).update(path.as_bytes());
        hasher.finalize_xof().fill(words.as_flattened_mut());
        let [size, nanos] = words.map(u64::from_le_bytes);
        Self { size, modified: UNIX_EPOCH, changed: UNIX_EPOCH + Duration::from_nanos(nanos) }
    }
}

impl Mount {
    pub(super) fn new(path: Path, provider: Arc<dyn Provider>) -> Self {
        Self {
            shelf: provider.as_shelf().cloned(),
            barrier: RwLock::new(Some(provider)),
            is_retired: AtomicBool::new(false),
            ..Self::retired(path)
        }
    }

    /// Stands for a mount that was detached while its nodes were saved.
    pub(super) fn retired(path: Path) -> Self {
        Self {
            path,
            shelf: None,
            barrier: RwLock::new(None),
            is_retired: AtomicBool::new(true),
            is_covered: AtomicBool::new(false),
            crossing: RwLock::default(),
            sending: Mutex::default(),
            sent: Condvar::new(),
            overdrafts: Mutex::default(),
            seen: Mutex::default(),
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub(super) fn enter(&self) -> Result<MappedRwLockReadGuard<'_, dyn Provider>> {
        RwLockReadGuard::try_map(self.barrier.read(), Option::as_deref).map_err(|_| Error::ABSENT)
    }

    /// For taking a name away: no other operation may act on, or record, a path that has moved.
    pub(super) fn enter_alone(&self) -> Result<Alone<'_>> {
        let alone = if self.shelf.is_some() {
            RwLockReadGuard::try_map(self.barrier.read(), Option::as_ref).ok().map(Alone::Shelved)
        } else {
            RwLockWriteGuard::try_map(self.barrier.write(), Option::as_mut).ok().map(Alone::Locked)
        };
        alone.ok_or(Error::ABSENT)
    }

    /// For delivering a record's bytes, from before the gate is asked.
    pub(super) fn cross(&self) -> RwLockReadGuard<'_, ()> {
        self.crossing.read()
    }

    /// For changing `path` in a shelf, from before the gate is asked.
    pub(super) fn send(&self, path: &Path) -> Sending<'_> {
        self.sending.lock().push(path.clone());
        Sending(self, path.clone())
    }

    /// Waits up to `patience` for the changes being sent that `counts`. Returns whether they ended.
    pub(super) fn has_sent(&self, patience: Duration, counts: impl Fn(&Path) -> bool) -> bool {
        let mut awaited = self.sending.lock().clone();
        awaited.retain(counts);
        let goes_on = |now: &mut Vec<Path>| now.iter().any(|path| awaited.contains(path));
        !self.sent.wait_while_for(&mut self.sending.lock(), goes_on, patience).timed_out()
    }

    /// Waits for the operations in flight: in a shelf, only for changes to what `has_ended`.
    pub(super) fn drain(&self, has_ended: impl Fn(&Path) -> bool) {
        let Some(shelf) = &self.shelf else { return drop(self.barrier.write()) };
        drop(self.crossing.write());
        while !self.has_sent(GRACE / 10, &has_ended) {
            shelf.line().hurry();
        }
    }

    /// Notes that a budget refused what had been fetched.
    pub(super) fn overdraw(&self) {
        self.overdrafts.lock().push(Instant::now());
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        let mut overdrafts = self.overdrafts.lock();
        overdrafts.retain(|time| time.elapsed() < OVERDRAFT_PERIOD);
        overdrafts.len() >= MAX_OVERDRAFTS
    }

    /// Gives fetches another chance, as there may be a new budget.
    pub(super) fn forgive(&self) {
        self.overdrafts.lock().clear();
    }

    /// Waits for the operations in flight, and admits no more.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
        self.shelf.iter().for_each(Shelf::close);
        self.drain(|_| true);
        *self.barrier.write() = None;
        *self.seen.lock() = Default::default();
    }

    /// A world path as the provider names it.
    pub(super) fn inner(&self, path: &Path) -> Result<Path> {
        path.rebase(&self.path, &Path::root()).ok_or(Error::ABSENT)
    }

    pub(super) fn has_seen(&self, stat: &Stat) -> bool {
        self.has_seen_version(stat.identity, Version::of(stat))
    }

    pub(super) fn has_seen_version(&self, identity: Identity, version: Version) -> bool {
        self.seen.lock().iter().find_map(|half| half.get(&identity)) == Some(&version)
    }

    pub(super) fn see(&self, stat: &Stat) {
        self.see_version(stat.identity, Version::of(stat));
    }

    pub(super) fn see_version(&self, identity: Identity, version: Version) {
        let [newer, older] = &mut *self.seen.lock();
        if newer.len() >= MAX_SEEN {
            *older = std::mem::take(newer);
        }
        newer.insert(identity, version);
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

impl Deref for Alone<'_> {
    type Target = Arc<dyn Provider>;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Locked(provider) => provider,
            Self::Shelved(provider) => provider,
        }
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        let mut sending = self.0.sending.lock();
        if let Some(index) = sending.iter().position(|path| *path == self.1) {
            sending.swap_remove(index);
        }
        self.0.sent.notify_all();
    }
}
