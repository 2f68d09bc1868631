//! What a keeper on a node of a fleet knows of that node's hold on its computer.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::tether::Tether;
use crate::{Result, Store};

pub(crate) struct Mooring {
    tether: Tether,
    store: Store,
    standing: Mutex<Standing>,
}

#[derive(Clone, Copy)]
struct Standing {
    /// When another node may take the computer.
    until: Instant,
    /// Whether the last that was asked of the server failed, and how often anything has.
    has_failed: bool,
    failures: u64,
}

impl Mooring {
    /// That of a computer on a node, which must hold it.
    pub(super) fn of(store: &Store) -> Result<Option<Self>> {
        let Some(tether) = Tether::of(store.home()) else { return Ok(None) };
        let standing = Standing { until: tether.check(store)?, has_failed: false, failures: 0 };
        Ok(Some(Self { tether, store: store.clone(), standing: standing.into() }))
    }

    /// For how long another node may have had the computer.
    pub(crate) fn adrift(&self) -> Option<Duration> {
        Instant::now().checked_duration_since(self.standing.lock().until)
    }

    /// How often the store has failed it, unless it is failing now.
    pub(crate) fn calm(&self) -> Option<u64> {
        let Standing { until, has_failed, failures } = *self.standing.lock();
        (!has_failed && Instant::now() < until).then_some(failures)
    }

    /// Asks whether the node still has the computer. After a failure, only a write shows that all
    /// is well. It blocks.
    pub(crate) fn renew(&self) {
        let has_failed = self.standing.lock().has_failed;
        let until = self.note(self.tether.check(&self.store));
        until.iter().for_each(|until| self.standing.lock().until = *until);
        if has_failed && until.is_ok() && self.commit().is_ok() {
            self.standing.lock().has_failed = false;
        }
    }

    /// Makes all entries so far survive the loss of the node. It blocks.
    pub(super) fn commit(&self) -> Result<()> {
        self.note(self.tether.commit(&self.store))
    }

    fn note<T>(&self, answer: Result<T>) -> Result<T> {
        answer.inspect_err(|_| {
            let mut standing = self.standing.lock();
            (standing.has_failed, standing.failures) = (true, standing.failures + 1);
        })
    }
}
