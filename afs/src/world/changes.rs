//! Tickets: each one that is begun is settled exactly once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::World;
use super::item::Item;
use super::mount::Mount;
use super::reading::content;
use crate::error::{Error, Result};
use crate::provider::{Access, Object};
use crate::{Change, Path, Refusal, Settlement, Ticket};

/// A change that has had no write for this long is settled, unless it is a draft.
const QUIET: Duration = Duration::from_secs(1);

/// The changes that are open, by the address of their item.
#[derive(Default)]
pub(super) struct Changes {
    items: HashMap<usize, Arc<Item>>,
    timer_runs: bool,
}

/// Writes to one file that share a ticket.
pub(super) struct Open {
    pub(super) ticket: Ticket,
    pub(super) path: Path,
    pub(super) bytes: u64,
    pub(super) written: Instant,
    /// None for a draft, of which nothing is in the source yet.
    object: Option<Arc<dyn Object>>,
}

/// An item's change, locked.
pub(super) type Turn = Option<Box<Open>>;

impl World {
    pub(super) fn begin(&self, change: &Change<'_>) -> Result<Ticket> {
        self.gate.begin(change).map_err(|refusal| match refusal {
            // What is changed was already found in reach, so this is about a name to be taken.
            Refusal::Absent => Error::Ungranted,
            other => other.into(),
        })
    }

    /// Makes a change of one step.
    pub(super) fn once<T>(
        &self,
        change: &Change<'_>,
        content: Option<[u8; 32]>,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let ticket = self.begin(change)?;
        let outcome = act();
        match &outcome {
            Ok(_) => self.gate.settle(ticket, Settlement { content, ..Settlement::default() }),
            Err(error) => self.fail(ticket, error),
        }
        outcome
    }

    /// Records the attempt at a change that cannot be made, whatever the gate says.
    pub(super) fn refuse<T>(&self, change: &Change<'_>, error: Error) -> Result<T> {
        self.once(change, None, || Err(error))
    }

    pub(super) fn fail(&self, ticket: Ticket, error: &Error) {
        let failure = Some(error.to_string());
        self.gate.settle(ticket, Settlement { failure, ..Settlement::default() });
    }

    /// Keeps a ticket for the writes to come.
    pub(super) fn keep_open(
        &self,
        item: &Arc<Item>,
        turn: &mut Turn,
        ticket: Ticket,
        path: Path,
        object: Option<Arc<dyn Object>>,
    ) {
        self.finish(item, turn, None);
        let written = Instant::now();
        *turn = Some(Box::new(Open { ticket, path, bytes: 0, written, object }));
        let mut changes = self.changes.lock();
        changes.items.insert(Arc::as_ptr(item).addr(), item.clone());
        if !changes.timer_runs {
            let world = self.me.clone();
            let timer = std::thread::Builder::new().name("world-quiet".into());
            // Without the thread, a change is still settled when its file or the world is closed.
            changes.timer_runs = timer.spawn(move || settle_when_quiet(&world)).is_ok();
        }
    }

    pub(super) fn open_changes(&self) -> usize {
        self.changes.lock().items.len()
    }

    /// The items that have an open change.
    pub(super) fn changing(&self) -> Vec<Arc<Item>> {
        self.changes.lock().items.values().cloned().collect()
    }

    /// Settles an item's change, if it has one.
    pub(super) fn finish(&self, item: &Arc<Item>, turn: &mut Turn, failure: Option<&Error>) {
        let Some(open) = turn.take() else { return };
        if let Some(object) = open.object {
            let hash = |stat| {
                // What the host has written since is not the sandbox's doing.
                let is_all_own = item.usage.lock().is_own(&stat)?;
                let written = is_all_own.then(|| object.hash_written(stat.size)).flatten();
                written.or_else(|| content(&*object, &stat))
            };
            let content = object.stat().ok().and_then(hash);
            let failure = failure.map(Error::to_string);
            self.gate.settle(open.ticket, Settlement { bytes: open.bytes, content, failure });
        } else {
            self.fail(open.ticket, failure.unwrap_or(&Error::Unclosed));
        }
        // Only now, so that whoever settles everything waits for this one too.
        self.changes.lock().items.remove(&Arc::as_ptr(item).addr());
    }

    /// Takes over the settling of an item's change.
    pub(super) fn take_ticket(&self, item: &Arc<Item>) -> Option<Ticket> {
        let mut turn = item.change.lock();
        self.changes.lock().items.remove(&Arc::as_ptr(item).addr());
        turn.take().map(|open| open.ticket)
    }

    /// The records that have an open change, with their paths.
    pub(super) fn drafted(&self) -> Vec<(Path, Arc<Item>)> {
        let with_path = |item: Arc<Item>| {
            let path = item.change.lock().as_ref()?.path.clone();
            Some((path, item))
        };
        self.changing().into_iter().filter(|item| item.is_record()).filter_map(with_path).collect()
    }

    /// Settles the open changes that are due, in one mount or in all.
    pub(super) fn settle_where(
        &self,
        mount: Option<&Arc<Mount>>,
        mut due: impl FnMut(&Open) -> bool,
    ) {
        let inside = |item: &Arc<Item>| mount.is_none_or(|mount| Arc::ptr_eq(mount, &item.mount));
        let shortcuts = self.shortcuts();
        for world in shortcuts.iter().map(|shortcut| &**shortcut).chain([self]) {
            for item in world.changing().into_iter().filter(inside) {
                let mut turn = item.change.lock();
                if turn.as_deref().is_some_and(&mut due) {
                    world.finish(&item, &mut turn, None);
                    drop(turn);
                    world.let_go_for(&item, Access::Write);
                }
            }
        }
    }
}

/// Runs only while changes are open. A new change is due later than any that is waited for, so
/// nothing has to wake it.
fn settle_when_quiet(world: &Weak<World>) {
    let mut next = Instant::now() + QUIET;
    loop {
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        let Some(world) = world.upgrade() else { return };
        let now = Instant::now();
        next = now + QUIET;
        world.settle_where(None, |open| {
            let due = open.written + QUIET;
            if due > now {
                next = next.min(due);
            }
            due <= now && open.object.is_some()
        });
        world.let_go_of_settled();
        let mut changes = world.changes.lock();
        if changes.items.is_empty() && world.lingering_writers().is_empty() {
            changes.timer_runs = false;
            return;
        }
    }
}
