//! One node's word that it lives, and which computers it has.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use arc_aos::client::Launcher;
use arc_aos::{Error, ErrorKind, Result, Store, ambient};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Fleet, Key, SILENCE};
use crate::Home;
use crate::faults::Explained;

/// How long a node trusts its own last word. The rest of [`SILENCE`] is for clocks that differ in speed.
const TERM: Duration = SILENCE.saturating_sub(Duration::from_secs(2));

/// One run of a node's server.
pub struct Member {
    /// Its store.
    pub fleet: Fleet,
    /// Its own home.
    pub home: Home,
    /// What heads call it.
    pub id: String,
    /// Whether it starts no sandbox.
    pub is_front: bool,
    pub(super) launcher: Launcher,
    presence: Mutex<Presence>,
    /// The computers that its last word named. Its holder is the one who speaks.
    said: Mutex<BTreeSet<Key>>,
    pulse: Mutex<Pulse>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Presence {
    pub address: String,
    /// Every head that names the node is among these.
    pub held: BTreeSet<Key>,
}

struct Pulse {
    until: Instant,
    /// How often it has gone silent for so long that another node may have taken something.
    lapses: u64,
    fault: Option<Error>,
}

impl Member {
    /// A node that others reach at `address`. It has spoken once when this returns.
    pub fn new(
        fleet: Fleet,
        home: Home,
        address: String,
        is_front: bool,
        launcher: Launcher,
    ) -> Result<Self> {
        let member = Self {
            fleet,
            home,
            id: ambient::new_id()?,
            is_front,
            launcher,
            presence: Presence { address, held: BTreeSet::new() }.into(),
            said: Mutex::default(),
            pulse: Pulse { until: Instant::now(), lapses: 0, fault: None }.into(),
        };
        member.beat().map(|()| member)
    }

    /// Says that it lives.
    pub fn beat(&self) -> Result<()> {
        self.speak(&mut self.said.lock())
    }

    /// Fails while the store has not heard from it for too long.
    pub fn check(&self) -> Result<()> {
        self.term().map(drop)
    }

    /// What names the computer in `store`.
    pub fn key_of(&self, store: &Store) -> Key {
        self.fleet.key(&self.home.label_of(store.home()), store.name())
    }

    /// The computers that it may be the holder of.
    pub fn held(&self) -> BTreeSet<Key> {
        self.presence.lock().held.clone()
    }

    /// Gives up one of those that it has no hold on, after a take or a removal that failed midway.
    pub fn disown(&self, key: &Key) -> Result<()> {
        let own = self.fleet.head(key)?.filter(|head| head.is_held_by(&self.id));
        if own.map_or(Ok(true), |head| self.fleet.free(key, head))? {
            self.forget(key);
        }
        Ok(())
    }

    /// Takes its word back for good, if it has no computer.
    pub fn leave(&self) -> Result<()> {
        // It must not speak again.
        std::mem::forget(self.said.lock());
        let own = self.held().is_empty().then(|| self.path());
        self.fleet.depot.remove(own.into_iter()).explained()
    }

    /// How much longer no node can take it for dead, and how often that has run out.
    pub(super) fn term(&self) -> Result<(Duration, u64)> {
        let Pulse { until, lapses, fault } = &*self.pulse.lock();
        let left = until.checked_duration_since(Instant::now()).ok_or_else(|| {
            let reason = fault.as_ref().map_or("it has not answered in time", |fault| &fault.cause);
            Error::new(ErrorKind::Busy, format!("this node cannot write to its store: {reason}"))
                .fix("try again, or try another node")
        })?;
        Ok((left, *lapses))
    }

    /// Names a computer before taking it, so that it is freed if this node dies.
    pub(super) fn announce(&self, key: &Key) -> Result<()> {
        self.check()?;
        self.presence.lock().held.insert(key.clone());
        let mut said = self.said.lock();
        if said.contains(key) { Ok(()) } else { self.check().and_then(|()| self.speak(&mut said)) }
    }

    pub(super) fn forget(&self, key: &Key) {
        self.presence.lock().held.remove(key);
    }

    fn speak(&self, said: &mut BTreeSet<Key>) -> Result<()> {
        let (began, presence) = (Instant::now(), self.presence.lock().clone());
        said.clear();
        let written = self.fleet.depot.write(&self.path(), &presence).explained();
        let mut pulse = self.pulse.lock();
        pulse.fault = written.clone().err();
        written?;
        pulse.lapses += u64::from(pulse.until < Instant::now());
        (pulse.until, *said) = (began + TERM, presence.held);
        Ok(())
    }

    fn path(&self) -> String {
        format!("nodes/{}", self.id)
    }
}
