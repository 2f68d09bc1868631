//! The monitor as one world's [`Gate`]: it knows who is asking, and speaks the log's words.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use arc_afs::{Act, Change, Gate, Kind, Path, Reach, Reading, Refusal, Settlement, Ticket, World};
use arc_spec::{
    Action, Cost, Denial, Did, Digest, Entry, FileKind, GrantId, Meter, Mount, Mounted, Outcome,
    SourceKind, State, Subject, WorldPath,
};
use parking_lot::Mutex;

use super::Monitor;
use super::books::{Price, Stop, ask};
use super::descent::Agent;
use super::sites;
use crate::kept::Body;

pub(crate) struct Door {
    pub(super) monitor: Arc<Monitor>,
    session: String,
    via: Option<&'static str>,
    /// Who is behind it, unless that is the computer itself.
    pub(super) agent: Option<Agent>,
    /// The runs that are live behind this door.
    runs: Mutex<Vec<String>>,
    last_use: Mutex<Option<Instant>>,
    /// The world that it is the gate of.
    pub(crate) world: OnceLock<Weak<World>>,
}

impl Door {
    /// The door of `session`'s sandbox, or of another way in.
    pub(crate) fn new(monitor: Arc<Monitor>, session: &str, via: Option<&'static str>) -> Self {
        let (runs, last_use, world) = Default::default();
        Self { monitor, session: session.into(), via, agent: None, runs, last_use, world }
    }

    pub(crate) fn session(&self) -> &str {
        &self.session
    }

    pub(crate) fn actor(&self) -> &Did {
        self.agent.as_ref().map_or(&self.monitor.did, |agent| &agent.did)
    }

    /// Looks at the state as the one behind this door, now.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&State, Subject<'_>) -> T) -> T {
        let books = self.monitor.books.lock();
        look(
            books.state(),
            Subject { actor: self.actor(), session: &self.session, time: books.now() },
        )
    }

    pub(crate) fn enter(&self, run: &str) {
        self.runs.lock().push(run.into());
    }

    pub(crate) fn leave(&self, run: &str) {
        self.runs.lock().retain(|live| live != run);
    }

    /// The live run that started last.
    pub(crate) fn latest_run(&self) -> Option<String> {
        self.runs.lock().last().cloned()
    }

    /// When something was last done behind this door.
    pub(crate) fn last_use(&self) -> Option<Instant> {
        *self.last_use.lock()
    }

    pub(crate) fn touch(&self) {
        *self.last_use.lock() = Some(Instant::now());
    }

    /// Settles the files that have been written, before a request or a call.
    pub(crate) async fn conclude(&self) {
        let world = self.world.get().and_then(Weak::upgrade);
        if let Some(world) = world.filter(|world| !world.is_concluded()) {
            let _ = tokio::task::spawn_blocking(move || world.conclude()).await;
        }
    }

    /// Shows the host's edits, before the sandbox gets input that may tell of them.
    pub(crate) async fn catch_up(&self) {
        let world = self.world.get().and_then(Weak::upgrade);
        if let Some(world) = world.filter(|world| !world.is_caught_up()) {
            let _ = tokio::task::spawn_blocking(move || world.catch_up()).await;
        }
    }

    /// The start of an entry about something that was done behind this door.
    pub(crate) fn blank(&self, action: Action) -> Entry {
        self.touch();
        let run = match self.runs.lock().as_slice() {
            [only] => Some(only.clone()),
            _ => None,
        };
        Entry { run, via: self.via.map(String::from), ..self.about(action) }
    }

    /// The start of an entry about the sandbox behind this door, or about one of its runs.
    pub(crate) fn about(&self, action: Action) -> Entry {
        Entry { actor: self.actor().clone(), ..self.monitor.entry(action, &self.session) }
    }

    /// The door of a sub-agent that was started behind this one.
    pub(super) fn opened_for(&self, agent: Agent) -> Self {
        Self { agent: Some(agent), ..Self::new(self.monitor.clone(), &self.session, None) }
    }

    fn entry(&self, action: Action, path: &Path, kind: Kind) -> Result<Entry, Refusal> {
        let kind = match kind {
            Kind::File => None,
            Kind::Folder => Some(FileKind::Folder),
            Kind::Symlink => Some(FileKind::Symlink),
            Kind::Special => Some(FileKind::Special),
        };
        Ok(Entry { path: Some(spell(path)?), kind, ..self.blank(action) })
    }

    fn admit(&self, entry: Entry, sure: Cost) -> Result<(u64, GrantId), Refusal> {
        // With no byte left to write, emptying a file could only lose it.
        let least = sure
            .combine(Cost::of(Meter::Write, (entry.action == Action::FileWrite).into()), u64::max);
        self.monitor.books.lock().admit(entry, Price { sure, least, ..Price::default() }).map_err(
            |stop| match stop {
                Stop::Denied(
                    Denial::NotMounted | Denial::NotGranted | Denial::Expired | Denial::Hidden,
                ) => Refusal::Absent,
                Stop::Denied(Denial::ReadOnly | Denial::Marked | Denial::Unapproved) => {
                    Refusal::ReadOnly
                }
                Stop::Denied(Denial::Across) => Refusal::Across,
                Stop::Denied(Denial::Pinned) => Refusal::Pinned,
                Stop::Denied(Denial::Budget) => Refusal::Budget,
                Stop::Unrecorded => Refusal::Unrecorded,
            },
        )
    }

    /// A name beneath a sensitive mount is as sensitive as a byte.
    fn reach_marking(&self, path: &WorldPath, is_folder: bool) -> Result<arc_spec::Reach, Refusal> {
        let mut books = self.monitor.books.lock();
        let (state, time) = (books.state(), books.now());
        let subject = Subject { actor: self.actor(), session: &self.session, time };
        let reach = state.reach(subject, path, is_folder);
        if reach == arc_spec::Reach::None {
            // The names in an HTTP mount are the asker's own, so they mark nothing.
            return Ok(sites::reach(state, subject, path, is_folder));
        }
        let is_beneath = |mounted: &&Mounted| {
            let Mount { options, path: top, .. } = &mounted.mount;
            options.sensitive && mounted.is_in(&self.session) && top != path && path.is_within(top)
        };
        if let Some(mounted) = state.mounts().iter().find(is_beneath) {
            let top = mounted.mount.path.clone();
            books
                .mark(&self.blank(Action::FileRead), top, time)
                .map_err(|_| Refusal::Unrecorded)?;
        }
        Ok(reach)
    }

    /// Keeps a marked computer from sending `mount`'s server even a name, as a lookup would.
    pub(crate) fn guard(self: &Arc<Self>, mount: &Mount, shelf: &arc_afs::Shelf) {
        // An HTTP mount's lookups send nothing, and the gateway judges its requests.
        let sends = mount.kind().is_remote() && !mount.is_site();
        if !sends || mount.options.sensitive || mount.options.cleared {
            return;
        }
        let (door, top) = (Arc::downgrade(self), Path::new(&mount.path.to_bytes()));
        shelf.guard(move |inner| {
            let door = door.upgrade().ok_or(std::io::ErrorKind::NotFound)?;
            if door.read(|state, _| state.mark().is_none()) {
                return Ok(());
            }
            let path = top.as_ref().and_then(|top| inner.rebase(&Path::root(), top));
            let entry = path.and_then(|path| door.entry(Action::FileRead, &path, Kind::File).ok());
            entry.into_iter().for_each(|entry| door.refuse(entry, Denial::Marked));
            let reason =
                "this computer has read sensitive material, and this source is not cleared";
            Err(std::io::Error::new(std::io::ErrorKind::PermissionDenied, reason))
        });
    }

    /// Stores the file that is about to be read, if its mount keeps such things.
    fn keep(&self, reading: &Reading<'_>, grant: GrantId) -> Result<(), Refusal> {
        const STEP: usize = 128 << 10;
        let keeps = self.monitor.read(|state| {
            state
                .held(grant)
                .and_then(|held| state.mount_of(held))
                .is_some_and(|mounted| mounted.mount.options.keep)
        });
        let Some(content) =
            reading.content.map(Digest).filter(|_| keeps && reading.kind == Kind::File)
        else {
            return Ok(());
        };
        let mut copy = Body::new(Some(&self.monitor.store));
        for offset in (0..reading.bytes).step_by(STEP) {
            copy.add(&(reading.read_at)(offset, STEP).unwrap_or_default())
                .map_err(|_| Refusal::Unrecorded)?;
        }
        // If the host has changed the file since, there is nothing of this version to keep.
        if copy.digest() == Some(content) {
            copy.finish().map_err(|_| Refusal::Unrecorded)
        } else {
            Ok(())
        }
    }
}

impl Gate for Door {
    fn reach(&self, path: &Path, is_folder: bool) -> Reach {
        let reach = spell(path).and_then(|path| self.reach_marking(&path, is_folder));
        reach.map_or(Reach::None, reach_in_world)
    }

    fn missed(&self, path: &Path, is_folder: bool) {
        let kind = if is_folder { Kind::Folder } else { Kind::File };
        let Ok(entry) = self.entry(Action::FileRead, path, kind) else { return };
        let mut books = self.monitor.books.lock();
        let decided = ask(&entry, Cost::default(), books.now(), |subject, request| {
            books.state().authorize(subject, request)
        });
        // A path that the grants allow can still be out of reach, as arc's own home is.
        books.refuse(entry, decided.err().unwrap_or(Denial::Hidden));
    }

    fn read(&self, reading: &Reading<'_>) -> Result<(), Refusal> {
        if self.is_on_site(&spell(reading.path)?) {
            // The request that fetched it was recorded and charged.
            return Ok(());
        }
        let action = if reading.kind == Kind::Folder { Action::FileList } else { Action::FileRead };
        let entry = self.entry(action, reading.path, reading.kind)?;
        let entry = Entry { content: reading.content.map(Digest), ..entry };
        let (_, grant) = self.admit(entry, Cost::of(Meter::Read, reading.bytes))?;
        self.keep(reading, grant)
    }

    fn begin(&self, change: &Change<'_>) -> Result<Ticket, Refusal> {
        let action = match change.act {
            Act::Write => Action::FileWrite,
            Act::Create => Action::FileCreate,
            Act::Attr => Action::FileAttr,
            Act::Link => Action::FileLink,
            Act::Rename => Action::FileRename,
            Act::Exchange => Action::FileExchange,
            Act::Delete => Action::FileDelete,
        };
        let (entry, to) =
            (self.entry(action, change.path, change.kind)?, change.to.map(spell).transpose()?);
        if entry.path.as_ref().is_some_and(|path| self.is_on_site(path)) {
            self.refuse(Entry { to, ..entry }, Denial::ReadOnly);
            return Err(Refusal::ReadOnly);
        }
        let entry = Entry { outcome: Outcome::Pending, to, ..entry };
        let (seq, grant) = self.admit(entry, Cost::of(Meter::Write, change.bytes))?;
        // A change to a node's own folder does not go back if the node is lost.
        let is_on_host = |state: &State| {
            let mounted = state.held(grant).and_then(|held| state.mount_of(held));
            mounted.is_some_and(|mounted| mounted.mount.kind() == SourceKind::Host)
        };
        if self.monitor.mooring.is_some()
            && self.monitor.read(is_on_host)
            && let Err(error) = self.monitor.commit()
        {
            let failure = Some(error.cause);
            self.settle(Ticket(seq), Settlement { bytes: 0, content: None, failure });
            return Err(Refusal::Unrecorded);
        }
        Ok(Ticket(seq))
    }

    fn extend(&self, ticket: &Ticket, bytes: u64) -> bool {
        self.monitor.books.lock().extend(ticket.0, Meter::Write, bytes).is_ok()
    }

    fn secure(&self, _: &Ticket) -> Result<(), Refusal> {
        self.monitor.sync().map_err(|_| Refusal::Unrecorded)
    }

    fn settle(&self, ticket: Ticket, settlement: Settlement) {
        let Settlement { bytes, content, failure } = settlement;
        let outcome = if failure.is_some() { Outcome::Failed } else { Outcome::Ok };
        let mut books = self.monitor.books.lock();
        if let Some(entry) = books.close(ticket.0, outcome, Cost::of(Meter::Write, bytes)) {
            let content = books.recordable(&entry, content.map(Digest));
            // If there is no room, the entry is owed, and that stops every later action.
            let _ = books.report(Entry { content, reason: failure, ..entry });
        }
    }
}

/// The grants' answer, in the world's words.
pub(crate) fn reach_in_world(reach: arc_spec::Reach) -> Reach {
    match reach {
        arc_spec::Reach::None => Reach::None,
        arc_spec::Reach::Passage => Reach::Passage,
        arc_spec::Reach::Read => Reach::Read,
        arc_spec::Reach::Write => Reach::Write,
    }
}

/// A path that the log cannot spell does not exist.
fn spell(path: &Path) -> Result<WorldPath, Refusal> {
    WorldPath::from_bytes(path.as_bytes()).map_err(|_| Refusal::Absent)
}
