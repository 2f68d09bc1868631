//! A host folder whose changes can be taken back, run by run.

mod archive;
mod record;
mod revert;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::inotify::WatchFlags;
use rustix::io::Errno;

pub use self::archive::Archive;
pub use self::record::{Record, SPACE};
use super::trees::{MAX_PATHS, look, rebase, walk, weight};
use super::{Place, State};
use crate::provider::{
    Access, Edit, Form, Found, Identity, Moment, New, Object, Rename, Space, Stat, Visitor,
};
use crate::{Folder, Path, Provider};

/// Changes a host folder, and first keeps what the change would lose. Until then it does nothing.
pub struct Undoable(Arc<Watch>);

struct Watch {
    host: Folder,
    archive: Arc<Archive>,
    place: Place,
    run: Box<dyn Fn() -> String + Send + Sync>,
    /// The run that last changed something.
    latest: Mutex<Option<(String, Shared)>>,
}

type Shared = Arc<Mutex<Record>>;

struct Watched {
    watch: Arc<Watch>,
    /// Where it was found.
    path: Path,
    object: Arc<dyn Object>,
    /// The record that has yet to store how this was left.
    owed: Mutex<Option<Shared>>,
}

impl Undoable {
    /// `run` names the run that a change belongs to, by a word that can name a file.
    pub fn new(
        host: Folder,
        archive: Arc<Archive>,
        place: Place,
        run: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Watch { host, archive, place, run: Box::new(run), latest: Mutex::default() }))
    }

    fn watched(&self, path: &Path, Found { object, stat }: Found) -> Found {
        let (watch, path) = (self.0.clone(), path.clone());
        Found { object: Arc::new(Watched { watch, path, object, owed: Mutex::default() }), stat }
    }
}

impl Watch {
    fn record(&self) -> io::Result<Shared> {
        let (run, mut latest) = ((self.run)(), self.latest.lock());
        if let Some((_, record)) = latest.as_ref().filter(|(own, _)| *own == run) {
            return Ok(record.clone());
        }
        let record = self.archive.record(&run, &self.place)?;
        *latest = Some((run, record.clone()));
        Ok(record)
    }
}

impl Provider for Undoable {
    fn find(&self, path: &Path) -> io::Result<Found> {
        self.0.host.find(path).map(|found| self.watched(path, found))
    }

    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found> {
        let record = self.0.record()?;
        let made = self.0.host.make(path, new)?;
        record.lock().note_after(path, Some(&made.stat))?;
        Ok(self.watched(path, made))
    }

    fn link(&self, from: &Path, identity: Identity, to: &Path) -> io::Result<()> {
        let (host, record) = (&self.0.host, self.0.record()?);
        let mut record = record.lock();
        // An edit by the new name changes the old one too.
        let stat = host.find(from)?.stat;
        record.note_before(from, &stat)?;
        host.link(from, identity, to)?;
        record.note_after(to, Some(&stat))
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let (host, record) = (&self.0.host, self.0.record()?);
        let mut record = record.lock();
        let (moved, other) = (host.find(from)?, look(host, to)?);
        let is_vain =
            |other: &Found| how == Rename::Keep || other.stat.identity == moved.stat.identity;
        if to.is_within(from) || from.is_within(to) || other.as_ref().is_some_and(is_vain) {
            return host.rename(from, to, how);
        }
        // Each path that changes: what it has now, and what it will have.
        let mut paths = BTreeMap::<Path, [Option<Stat>; 2]>::new();
        let mut arriving = 0;
        let mut carry = |from: &Path, to: &Path| {
            walk(host, from)?.into_iter().try_for_each(|(path, stat)| {
                let there = rebase(&path, from, to)?;
                arriving += weight(&there);
                if arriving > MAX_PATHS {
                    return Err(Errno::NOSPC.into());
                }
                paths.entry(there).or_default()[1] = Some(stat);
                paths.entry(path).or_default()[0] = Some(stat);
                io::Result::Ok(())
            })
        };
        let is_listed =
            carry(from, to).is_ok() && (how != Rename::Exchange || carry(to, from).is_ok());
        if !is_listed || !record.has_room_for(paths.keys()) {
            host.rename(from, to, how)?;
            return record.note_gap();
        }
        let replaced = other.filter(|_| how == Rename::Replace);
        if let Some(replaced) = &replaced {
            record.excuse_refresh(to, replaced)?;
            paths.entry(to.clone()).or_default()[0] = Some(replaced.stat);
        }
        for (path, [old, _]) in &paths {
            old.iter().try_for_each(|old| record.note_before(path, old))?;
        }
        record.losing(host, to, replaced.as_ref(), || host.rename(from, to, how))?;
        paths.iter().try_for_each(|(path, [_, new])| record.note_after(path, new.as_ref()))?;
        replaced.map_or(Ok(()), |replaced| record.note_removal(&replaced.stat))
    }

    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let (host, record) = (&self.0.host, self.0.record()?);
        let (mut record, found) = (record.lock(), host.find(path)?);
        record.excuse_refresh(path, &found)?;
        record.note_before(path, &found.stat)?;
        record.losing(host, path, Some(&found), || host.remove(path, is_folder))?;
        record.note_after(path, None)?;
        record.note_removal(&found.stat)
    }

    fn space(&self) -> io::Result<Space> {
        self.0.host.space()
    }

    fn is_watchable(&self) -> bool {
        self.0.host.is_watchable()
    }
}

/// How much of an object a change can lose.
#[derive(PartialEq)]
enum Loss {
    Bytes,
    Mode,
    Times,
}

impl Watched {
    fn change(&self, loss: Loss, act: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let shared = self.watch.record()?;
        // Held throughout, or a second writer would look like the owner.
        let mut record = shared.lock();
        let before = Found { object: self.object.clone(), stat: self.object.stat()? };
        let is_here = |found: Found| found.stat.identity == before.stat.identity;
        if record.knows(&before.stat) {
            record.check_untouched(&before.stat)?;
        } else if loss == Loss::Times || before.stat.links == 0 {
            return act();
        } else if look(&self.watch.host, &self.path)?.is_some_and(is_here) {
            record.note_before(&self.path, &before.stat)?;
        } else {
            // It was opened and then moved before this run began.
            return record.note_gap().and_then(|()| act());
        }
        if loss == Loss::Bytes {
            record.keep_copy(&before)?;
        }
        let outcome = act();
        record.note_edit(State::of(&self.object.stat()?));
        drop(record);
        let earlier = self.owed.lock().replace(shared.clone());
        self.store(earlier.filter(|earlier| !Arc::ptr_eq(earlier, &shared)));
        outcome
    }

    /// If this fails, the file counts as changed since, which loses nothing.
    fn store(&self, record: Option<Shared>) {
        if let Some((record, stat)) =
            record.and_then(|record| Some((record, self.object.stat().ok()?)))
        {
            let _ = record.lock().note_left(&Found { object: self.object.clone(), stat });
        }
    }
}

impl Object for Watched {
    fn stat(&self) -> io::Result<Stat> {
        let stat = self.object.stat()?;
        let latest = self.watch.latest.lock().as_ref().map(|(_, record)| record.clone());
        let is_kept = stat.form != Form::Folder
            && stat.links == 1
            && latest.is_some_and(|record| record.lock().has_last_name(stat.identity));
        Ok(if is_kept { Stat { links: 0, ..stat } } else { stat })
    }

    fn hold(&self, access: Access) -> io::Result<()> {
        let owed = self.owed.lock().take_if(|_| access == Access::Read);
        self.store(owed);
        self.object.hold(access)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.object.read(offset, length)
    }

    fn edit(&self, edit: Edit<'_>) -> io::Result<()> {
        self.change(Loss::Bytes, || self.object.edit(edit))
    }

    fn hash_written(&self, size: u64) -> Option<[u8; 32]> {
        self.object.hash_written(size)
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.change(Loss::Mode, || self.object.set_mode(mode))
    }

    fn set_times(&self, accessed: Option<Moment>, modified: Option<Moment>) -> io::Result<()> {
        self.change(Loss::Times, || self.object.set_times(accessed, modified))
    }

    fn sync(&self, data_only: bool) -> io::Result<()> {
        self.object.sync(data_only)
    }

    fn target(&self) -> io::Result<Vec<u8>> {
        self.object.target()
    }

    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        self.object.list(after, visit)
    }

    fn watch(&self, inotify: BorrowedFd<'_>, events: WatchFlags) -> io::Result<Option<i32>> {
        self.object.watch(inotify, events)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let owed = self.owed.get_mut().take();
        self.store(owed);
    }
}
