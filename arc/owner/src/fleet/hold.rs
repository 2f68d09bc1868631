//! A node's right to one computer, and how it keeps the head up to date.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_aos::client::Connection;
use arc_aos::{Context, Error, ErrorKind, Result, Store};
use arc_exports::replica::{Forest, Journal, Object, Rack, Ribbon};
use arc_spec::Time;
use parking_lot::Mutex;

use super::cache::Cache;
use super::layout::{self, LATE_PAPERS};
use super::taking::Mark;
use super::{Head, Key, Member};
use crate::computer::quiesce;
use crate::faults::Explained;
use crate::reports::Shown;
use crate::{Computer, Home};

/// No count of lapses is this.
const UNSURE: u64 = u64::MAX;

/// One generation of one computer.
pub struct Hold {
    pub(super) member: Arc<Member>,
    pub(super) key: Key,
    pub(super) store: Store,
    pub(super) mark: Mark,
    pub(super) cache: Cache,
    pub(super) desk: Mutex<Desk>,
    /// Held while trees are read and sent, which must not hold up the log.
    saving: Mutex<()>,
    /// The node's count of lapses when the head was last seen to be its own.
    lapses: AtomicU64,
    is_over: AtomicBool,
}

/// How much of a computer to put under its head.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Depth {
    /// Its log, its messages, its settings and its secrets.
    Papers,
    /// Also how lists show it.
    Card,
    /// Also its disks, and all its other trees.
    Trees,
}

/// What it takes to write the head.
pub(super) struct Desk {
    pub head: Head,
    journal: Journal,
    /// As much of the journal as is stored.
    papers: Ribbon,
    /// Objects that the head no longer names.
    garbage: Vec<Object>,
    /// Whether an earlier holder, or this one, may have left objects that no head named.
    inherits_orphans: bool,
    has_orphans: bool,
}

impl Hold {
    /// The computer.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What names it.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Whether it has been let go, or another node has been found to have it.
    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// Whether the computer's folder is still the one that was taken.
    pub fn has_folder(&self) -> bool {
        Mark::of(&self.store).as_ref() == Some(&self.mark)
    }

    /// How much longer no other node can take the computer.
    pub fn check(&self) -> Result<Duration> {
        // Nobody waits for a front's silence.
        if self.member.is_front {
            let tag = self.member.fleet.depot.tag(&self.key.path()).explained()?;
            if tag != self.desk.lock().head.tag {
                self.lapses.store(UNSURE, SeqCst);
            }
        }
        if self.member.term()?.1 != self.lapses.load(SeqCst) {
            self.store_up_to(Depth::Papers)?;
        }
        let (left, lapses) = self.member.term()?;
        let is_sure = !self.is_over() && lapses == self.lapses.load(SeqCst);
        is_sure.then_some(left).ok_or_else(|| self.lost())
    }

    /// Puts the computer under its head, as far as it has changed.
    pub fn store_up_to(&self, depth: Depth) -> Result<()> {
        let _still = (depth == Depth::Trees).then(|| self.still()).transpose()?;
        self.write_out(depth, true, |_| Ok(()))
    }

    /// Says when a computer that a front has will need another node.
    pub fn set_due(&self, due: Option<Time>) -> Result<()> {
        self.write_out(Depth::Papers, true, |head| self.remind(head, due))
    }

    /// Whether its lease has ended, so that it can only be read.
    pub fn has_moved(&self) -> bool {
        self.desk.lock().head.shown().is_some_and(|shown| shown.state == "moved")
    }

    /// Deletes the objects that the head no longer needs.
    pub fn tidy(&self) -> Result<()> {
        let (garbage, needed) = {
            let mut desk = self.desk.lock();
            (std::mem::take(&mut desk.garbage), desk.inherits_orphans.then(|| desk.head.objects()))
        };
        let sweep =
            |needed: std::collections::BTreeSet<_>| self.rack().sweep(|it| needed.contains(it));
        let tidied = self.rack().remove(garbage.into_iter()).and(needed.map_or(Ok(()), sweep));
        let mut desk = self.desk.lock();
        desk.inherits_orphans = false;
        desk.has_orphans |= tidied.is_err();
        tidied.explained()
    }

    /// Stores all of the computer and lets it go, unless it has a keeper. `due` says when it will
    /// next need a node. Returns whether it has gone.
    pub fn release(&self, due: impl FnOnce() -> Result<Option<Time>>) -> Result<bool> {
        let _still = self.still()?;
        let Some(_lock) = self.store.try_lock()? else { return Ok(false) };
        let _ = self.tidy();
        let (due, is_tidy) = (due()?, !self.desk.lock().has_orphans);
        let let_go = |head: &mut Head| {
            (head.holder, head.is_tidy) = (None, is_tidy);
            self.remind(head, due)
        };
        // It may have been let go all the same.
        self.write_out(Depth::Trees, true, let_go)
            .inspect_err(|_| self.lapses.store(UNSURE, SeqCst))?;
        self.member.forget(&self.key);
        let roots = self.desk.lock().head.forest.roots.clone();
        self.cache.shelve(&self.store, Some(roots))?;
        let _ = self.tidy();
        Cache::prune(&self.member.home, self.member.held().len()).map(|()| true)
    }

    /// Ends the keeper, and takes the folder out of the home. What is not under the head is lost.
    pub fn abandon(&self) -> Result<()> {
        self.is_over.store(true, SeqCst);
        let _lock = self.has_folder().then(|| quiesce(&self.store)).transpose()?;
        let _all_done = (self.saving.lock(), self.desk.lock());
        if self.has_folder() { self.cache.shelve(&self.store, None) } else { Ok(()) }
    }

    /// Deletes the computer, from the store and from this node.
    pub fn remove(&self) -> Result<()> {
        let _saving = self.saving.lock();
        let lock = quiesce(&self.store)?;
        self.bury()?;
        drop(lock);
        Computer::remove(&self.store)
    }

    pub(super) fn new(
        member: &Arc<Member>,
        store: Store,
        head: Head,
        (cache, journal): (Cache, Journal),
        inherits_orphans: bool,
    ) -> Result<Self> {
        let (papers, mark) = (head.papers.clone(), Mark::new(&head)?);
        let desk = Desk {
            head,
            journal,
            papers,
            garbage: Vec::new(),
            inherits_orphans,
            has_orphans: false,
        };
        Ok(Self {
            key: member.key_of(&store),
            member: member.clone(),
            store,
            mark,
            cache,
            desk: desk.into(),
            saving: Mutex::default(),
            lapses: UNSURE.into(),
            is_over: false.into(),
        })
    }

    /// Notes that the head was its own when the node had had so many lapses.
    pub(super) fn sure_at(self, lapses: u64) -> Self {
        Self { lapses: lapses.into(), ..self }
    }

    /// Empties the head, and deletes its objects.
    pub(super) fn bury(&self) -> Result<()> {
        let mut desk = self.desk.lock();
        let Head { id, generation, wakes, tag, .. } = desk.head.clone();
        let empty = Head { id, generation, wakes, tag, is_removed: true, ..Head::default() };
        self.replace(&mut desk, empty).inspect_err(|_| self.lapses.store(UNSURE, SeqCst))?;
        self.member.forget(&self.key);
        let after = Rack { generation: generation + 1, ..self.rack() };
        // It is gone either way.
        let _ = (after.sweep(|_| false), self.cache.discard());
        Ok(())
    }

    /// Unless it `is_marked`, the folder is a new one.
    pub(super) fn write_out(
        &self,
        depth: Depth,
        is_marked: bool,
        amend: impl FnOnce(&mut Head) -> Result<()>,
    ) -> Result<()> {
        let write = || {
            let forest = (depth == Depth::Trees).then(|| self.send_trees()).transpose()?;
            let card = (depth != Depth::Papers).then(|| self.card()).transpose()?;
            let mut desk = self.desk.lock();
            let lapses = self.member.term()?.1;
            if self.is_over() {
                return Err(self.lost());
            }
            let mut next = self.send_papers(&mut desk, forest.is_some())?;
            next.forest = forest.unwrap_or(next.forest);
            (next.card, next.triggers) = card.unwrap_or((next.card, next.triggers));
            if is_marked && !self.has_folder() {
                return Err(self.lost());
            }
            amend(&mut next)?;
            if next != desk.head || lapses != self.lapses.load(SeqCst) {
                self.replace(&mut desk, next)?;
                self.lapses.store(lapses, SeqCst);
            }
            Ok(())
        };
        self.member.check()?;
        write().inspect_err(|_| self.desk.lock().has_orphans = true)
    }

    /// The head, with the small files and the log as they are now.
    fn send_papers(&self, desk: &mut Desk, with_late: bool) -> Result<Head> {
        let (folder, log) = (self.store.folder(), self.store.log());
        if with_late && desk.journal.is_stale() {
            desk.papers = Ribbon::default();
            desk.journal.clear().explained()?;
        }
        let is_spared = |name: &str| !with_late && LATE_PAPERS.contains(&name);
        let names = layout::papers(&folder).filter(|name| !name.as_deref().is_ok_and(is_spared));
        desk.journal.record(&folder, names, is_spared).explained()?;
        let end = layout::log_end(&log).cannot("read", log.display())?;
        let mut next = Head { papers: desk.papers.clone(), ..desk.head.clone() };
        let journal = self.cache.journal_file();
        next.papers.extend(self.rack(), &journal, desk.journal.length()).explained()?;
        next.log.extend(self.rack(), &log, end).explained()?;
        Ok(next)
    }

    /// A disk that has changed is read once more while its sandbox is held still.
    fn send_trees(&self) -> Result<Forest> {
        let (old, folder) = (self.desk.lock().head.forest.clone(), self.store.folder());
        let (mut grove, mut roots) = (self.cache.grove()?, BTreeMap::new());
        for (name, session) in layout::trees(&self.store) {
            let mut root = grove.read(&folder, &name);
            if let Some(session) =
                session.filter(|_| root.as_ref().ok() != old.roots.get(&name) || root.is_err())
                && let Some(keeper) = Connection::existing(&self.store)?
            {
                let held = keeper.hold(&session, false)?;
                root = grove.read(&folder, &name);
                held.close();
            }
            roots.insert(name, root.explained()?);
        }
        grove.send(self.rack(), &old, roots).explained()
    }

    /// The reminder comes before the head that needs it.
    fn remind(&self, head: &mut Head, due: Option<Time>) -> Result<()> {
        let before = head.due;
        head.set_due(due);
        let new = head.reminder(&self.key).filter(|_| head.due != before);
        new.iter().try_for_each(|due| self.member.fleet.remind(due))
    }

    fn card(&self) -> Result<(String, Vec<String>)> {
        let computer = Computer::open(Home::at(self.store.home())?, self.store.clone())?;
        let shown = Shown { keeper_pid: None, ..Shown::of(&computer, self.member.launcher)? };
        let triggers = computer.triggers()?.into_iter().map(|trigger| trigger.id).collect();
        Ok((serde_json::to_string(&shown).map_err(Error::failed)?, triggers))
    }

    /// A write that seemed to fail may have landed, and a head may have been freed and not yet
    /// taken. While it is of this generation, no other node has run the computer.
    fn replace(&self, desk: &mut Desk, mut next: Head) -> Result<()> {
        let fleet = &self.member.fleet;
        let is_own = |found: &Head| {
            (&found.id, found.generation) == (&self.mark.id, self.mark.generation)
                && found.holder.as_ref().is_none_or(|holder| *holder == self.member.id)
        };
        for _ in 0..3 {
            if fleet.swap(&self.key, &mut next)? {
                desk.garbage.extend(desk.head.objects().difference(&next.objects()));
                self.is_over.fetch_or(next.holder.is_none(), SeqCst);
                (desk.papers, desk.head) = (next.papers.clone(), next);
                return Ok(());
            }
            let Some(found) = fleet.read_head(&self.key)?.filter(is_own) else {
                self.is_over.store(true, SeqCst);
                return Err(self.lost());
            };
            // The reminder that came with its freeing is answered.
            if found.holder.is_none() && next.runner().is_some() {
                next.wakes = found.wakes + 1;
            }
            next.tag = found.tag;
        }
        Err(Error::new(ErrorKind::Busy, "the store keeps refusing a write").fix("try again"))
    }

    /// Keeps snapshots from being taken, restored or removed.
    fn still(&self) -> Result<(parking_lot::MutexGuard<'_, ()>, File)> {
        Ok((self.saving.lock(), arc_aos::files::lock(&self.store.folder())?))
    }

    fn rack(&self) -> Rack<'_> {
        Rack {
            depot: &self.member.fleet.depot,
            id: &self.mark.id,
            generation: self.mark.generation,
        }
    }

    fn lost(&self) -> Error {
        let cause = format!("this node no longer has {}", self.store.name());
        Error::new(ErrorKind::Busy, cause).fix("try again")
    }
}
