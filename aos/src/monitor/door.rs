//! The monitor as one world's [`Gate`]: it knows who is asking, and speaks the log's words.

use std::sync::Arc;

use arc_afs::{Act, Change, Gate, Kind, Path, Reach, Reading, Refusal, Settlement, Ticket};
use arc_spec::{Action, Cost, Denial, Digest, Entry, FileKind, Outcome, State, Subject, WorldPath};
use parking_lot::Mutex;

use super::Monitor;
use super::books::{Stop, ask};

pub(crate) struct Door {
    monitor: Arc<Monitor>,
    session: String,
    via: Option<&'static str>,
    /// The runs that are live behind this door.
    runs: Mutex<Vec<String>>,
}

impl Door {
    /// The door of `session`'s sandbox, or of another way in.
    pub(crate) fn new(monitor: Arc<Monitor>, session: &str, via: Option<&'static str>) -> Self {
        Self { monitor, session: session.into(), via, runs: Mutex::default() }
    }

    pub(crate) fn session(&self) -> &str {
        &self.session
    }

    /// Looks at the state as the one behind this door, now.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&State, Subject<'_>) -> T) -> T {
        let books = self.monitor.books.lock();
        look(
            books.state(),
            Subject { actor: &self.monitor.did, session: &self.session, time: books.now() },
        )
    }

    pub(crate) fn enter(&self, run: &str) {
        self.runs.lock().push(run.into());
    }

    pub(crate) fn leave(&self, run: &str) {
        self.runs.lock().retain(|live| live != run);
    }

    fn entry(&self, action: Action, path: &Path, kind: Kind) -> Result<Entry, Refusal> {
        let kind = match kind {
            Kind::File => None,
            Kind::Folder => Some(FileKind::Folder),
            Kind::Symlink => Some(FileKind::Symlink),
            Kind::Special => Some(FileKind::Special),
        };
        let run = match self.runs.lock().as_slice() {
            [only] => Some(only.clone()),
            _ => None,
        };
        let entry = self.monitor.entry(action, &self.session);
        Ok(Entry { run, via: self.via.map(String::from), path: Some(spell(path)?), kind, ..entry })
    }

    fn admit(&self, entry: Entry, bytes: u64) -> Result<u64, Refusal> {
        self.monitor.books.lock().admit(entry, bytes).map_err(|stop| match stop {
            Stop::Denied(
                Denial::NotMounted | Denial::NotGranted | Denial::Expired | Denial::Hidden,
            ) => Refusal::Absent,
            Stop::Denied(Denial::ReadOnly) => Refusal::ReadOnly,
            Stop::Denied(Denial::Across) => Refusal::Across,
            Stop::Denied(Denial::Pinned) => Refusal::Pinned,
            Stop::Denied(Denial::Budget) => Refusal::Budget,
            Stop::Unrecorded => Refusal::Unrecorded,
        })
    }
}

impl Gate for Door {
    fn reach(&self, path: &Path, is_folder: bool) -> Reach {
        match spell(path)
            .map(|path| self.read(|state, subject| state.reach(subject, &path, is_folder)))
        {
            Err(_) | Ok(arc_spec::Reach::None) => Reach::None,
            Ok(arc_spec::Reach::Passage) => Reach::Passage,
            Ok(arc_spec::Reach::Read) => Reach::Read,
            Ok(arc_spec::Reach::Write) => Reach::Write,
        }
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
        let action = if reading.kind == Kind::Folder { Action::FileList } else { Action::FileRead };
        let entry = self.entry(action, reading.path, reading.kind)?;
        self.admit(Entry { content: reading.content.map(Digest), ..entry }, reading.bytes).map(drop)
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
        self.admit(Entry { outcome: Outcome::Pending, to, ..entry }, change.bytes).map(Ticket)
    }

    fn extend(&self, ticket: &Ticket, bytes: u64) -> bool {
        self.monitor.books.lock().extend(ticket.0, bytes).is_some()
    }

    fn settle(&self, ticket: Ticket, settlement: Settlement) {
        let Settlement { bytes, content, failure } = settlement;
        let outcome = if failure.is_some() { Outcome::Failed } else { Outcome::Ok };
        let mut books = self.monitor.books.lock();
        if let Some(entry) = books.close(ticket.0, outcome, bytes) {
            // If there is no room, the entry is owed, and that stops every later action.
            let _ = books.report(Entry { content: content.map(Digest), reason: failure, ..entry });
        }
    }
}

/// A path that the log cannot spell does not exist.
fn spell(path: &Path) -> Result<WorldPath, Refusal> {
    WorldPath::from_bytes(path.as_bytes()).map_err(|_| Refusal::Absent)
}
