//! Adds to a log. An entry is checked, then written, and only then counts.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arc_spec::identity::Birth;
use arc_spec::{Action, Did, Entry, Lease, Order, Outcome, SecretKey, SignedOrder, State, Time};

use super::{Custody, History, Position, Seal};
use crate::{Context, Error, ErrorKind, Result, Store, ambient, files};

/// The one writer of a log. Its holder has the keeper's lock.
pub(crate) struct Writer {
    store: Store,
    file: Arc<File>,
    key: SecretKey,
    state: State,
    position: Position,
    /// How many entries the last seal covered.
    sealed: u64,
    /// Set once the file can no longer be trusted to hold what `state` says.
    broken: Option<Error>,
    /// For the next entries, since asking the kernel for each would show.
    salts: Vec<[u8; 16]>,
}

/// The first line of a new computer's log, and its first lease, to `host`. Bundles of it are
/// encrypted to `recipients`.
pub fn beginning(
    birth: Birth,
    host: Did,
    owner_key: &SecretKey,
    recipients: Vec<String>,
) -> Result<(String, SignedOrder)> {
    let identity = birth.verify().map_err(Error::failed)?;
    let first = Entry {
        time: ambient::now(),
        birth: Some(Box::new(birth)),
        salt: hex::encode(ambient::random::<16>()?),
        ..Entry::new(identity.owner, Action::ComputerCreate, Outcome::Ok)
    };
    let line = first.to_line().map_err(Error::failed)?;
    let state = State::begin(&line).map_err(Error::failed)?;
    let lease = Order::Lease(Lease { recipients, ..Lease::new(host, 1, state.tree()) });
    let lease = lease.sign(&identity.did, state.next_serial(), owner_key).map_err(Error::failed)?;
    Ok((String::from_utf8(line).map_err(Error::failed)?, lease))
}

/// Starts a log with such a [`beginning`].
pub fn create(store: &Store, birth: &str, lease: SignedOrder) -> Result<()> {
    files::write(&store.log(), format!("{birth}\n").as_bytes())?;
    append(store, |state| Ok(vec![state.entry_for(lease)]))
}

/// Adds entries durably, where no keeper can run: the caller has the lock, or the computer has no
/// name yet. What a dead keeper left open is closed first, if this host holds the lease.
pub fn append(store: &Store, entries: impl FnOnce(&State) -> Result<Vec<Entry>>) -> Result<()> {
    let history = History::open(store)?;
    let is_own = history.custody()? == Custody::Held && !store.name().starts_with('.');
    let mut writer = Writer::resume(history)?;
    let loose_ends = if is_own { writer.state.loose_ends("the keeper died") } else { Vec::new() };
    for entry in loose_ends {
        writer.append(entry, ambient::now())?;
    }
    for entry in entries(&writer.state)? {
        writer.append(entry, ambient::now())?;
    }
    writer.seal()?.map_or(Ok(()), |seal| seal.sync(store).and_then(|()| seal.store(store)))
}

impl Writer {
    /// Opens the log of a computer that this host holds the lease of.
    pub(crate) fn open(store: &Store) -> Result<Self> {
        let (history, name) = (History::open(store)?, store.name());
        let (cause, fix) = match history.custody()? {
            Custody::Held => return Self::resume(history),
            Custody::Moved => (
                format!("{name} has moved, and this host's lease has ended"),
                "import its bundle, or export it again",
            ),
            Custody::Copy => (
                format!("{name} is a copy, and this host has no lease"),
                "fork it, or as its owner, import it with --take-over",
            ),
        };
        Err(Error::new(ErrorKind::NoAuthority, cause).fix(fix))
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// The bytes in the log.
    pub(crate) fn length(&self) -> u64 {
        self.position.length
    }

    /// Writes `entry` and returns its `seq`. It survives this process at once, and a power cut
    /// after the next seal.
    pub(crate) fn append(&mut self, entry: Entry, now: Time) -> Result<u64> {
        self.check_sound()?;
        let salt = loop {
            match self.salts.pop() {
                Some(salt) => break salt,
                None => self.salts = ambient::random::<512>()?.as_chunks().0.into(),
            }
        };
        let entry = self.state.place(entry, now, salt);
        let seq = entry.seq;
        let mut line = entry.to_line().map_err(Error::input)?;
        let step = self.state.check(entry).map_err(Error::input)?;
        line.push(b'\n');
        if let Err(error) = (&*self.file).write_all(&line) {
            self.broken = self.drop_partial_line().err();
            return Err(error).cannot("write", self.store.log().display());
        }
        line.pop();
        self.state.commit(step, &line);
        self.position.pass(&line);
        Ok(seq)
    }

    /// Whether there are entries that no seal covers.
    pub(crate) fn is_dirty(&self) -> bool {
        self.sealed < self.state.size()
    }

    /// Signs the head, if it has moved. The slow part, storing it, needs no access to the writer.
    pub(crate) fn seal(&mut self) -> Result<Option<Seal>> {
        if !self.is_dirty() {
            return Ok(None);
        }
        self.sealed = self.state.size();
        Seal::new(self.file.clone(), &self.state, self.position, &self.key).map(Some)
    }

    /// The file, to sync without holding the writer.
    pub(crate) fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    /// Makes all entries durable now.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.file
            .sync_data()
            .cannot("sync", self.store.log().display())
            .inspect_err(|error| self.break_with(error.clone()))
    }

    /// Fails once the file can no longer be trusted.
    pub(crate) fn check_sound(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Refuses every later entry.
    pub(crate) fn break_with(&mut self, error: Error) {
        self.broken = Some(error);
    }

    fn resume(History { store, state, position, .. }: History) -> Result<Self> {
        let file = files::options()
            .append(true)
            .open(store.log())
            .cannot("write", store.log().display())?;
        let (key, sealed) = (store.host_key()?, state.size());
        let (file, salts) = (Arc::new(file), Vec::new());
        let writer = Self { store, file, key, state, position, sealed, broken: None, salts };
        writer.drop_partial_line()?;
        Ok(writer)
    }

    fn drop_partial_line(&self) -> Result<()> {
        let length = self.position.length;
        let cut = |found: u64| if found > length { self.file.set_len(length) } else { Ok(()) };
        self.file
            .metadata()
            .and_then(|file| cut(file.len()))
            .cannot("repair", self.store.log().display())
    }
}
