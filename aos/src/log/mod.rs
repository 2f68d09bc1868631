//! A computer's log on disk.
//!
//! `log.jsonl` is the truth, and only grows by whole lines. So anyone may read it while the keeper
//! writes, and needs no lock.

mod index;
mod lines;
mod mirror;
mod proving;
mod seal;
mod writer;

use std::fs::File;

use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::{Invalid, State};

pub use self::index::{Index, rank};
pub(crate) use self::index::{catch_up, is_worth_indexing};
pub use self::lines::Lines;
pub use self::mirror::Mirror;
pub(crate) use self::seal::Seal;
use self::seal::{Position, Stored};
pub(crate) use self::writer::Writer;
pub use self::writer::{append, beginning, create};
use crate::tether::Tether;
use crate::{Context, Error, ErrorKind, Result, Store};

/// A log, as far as it went when it was opened.
pub struct History {
    store: Store,
    file: File,
    state: State,
    position: Position,
    /// The checkpoint that was stored then.
    signed: Option<Checkpoint>,
}

/// Whether a host may add to a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Custody {
    /// It holds the lease.
    Held,
    /// It has given the lease up.
    Moved,
    /// It never had it.
    Copy,
}

impl History {
    /// Starts from the summary, if it fits the log, and replays the rest.
    pub fn open(store: &Store) -> Result<Self> {
        // Read first: the log is never behind what they say.
        let Stored { summary, checkpoint } = Stored::read(store)?;
        // Of a mirror, only what its server has signed counts.
        let end = checkpoint.as_ref().filter(|_| store.is_mirror()).map(Checkpoint::size);
        let file = File::open(store.log()).cannot("open", store.log().display())?;
        let summary = summary.filter(|(state, position)| position.fits(&file, state));
        let (mut state, mut position) =
            summary.map_or((None, Position::default()), |(state, at)| (Some(state), at));
        let mut lines = Lines::open(store, position.length)?;
        while end.is_none_or(|end| state.as_ref().map_or(0, State::size) < end)
            && let Some(line) = lines.next_line()?
        {
            let seq = state.as_ref().map_or(0, State::size);
            let state = match &mut state {
                Some(state) => state.replay(line).map(|()| state),
                none => State::begin(line).map(|first| none.insert(first)),
            };
            let checked = state.and_then(|state| agrees(checkpoint.as_ref(), state));
            checked.map_err(|reason| match arc_spec::Entry::later_format(line) {
                Some(_) => Error::failed(format!("in the log of {}, {reason}", store.name()))
                    .fix("upgrade arc"),
                None => damaged(store, format!("entry {seq}: {reason}")),
            })?;
            position.pass(line);
        }
        let state = state.ok_or_else(|| damaged(store, "it is empty".into()))?;
        match checkpoint.as_ref().map(Checkpoint::size).filter(|size| *size > state.size()) {
            Some(size) => Err(damaged(
                store,
                format!("{size} entries were signed, and {} are left", state.size()),
            )),
            None => Ok(Self { store: store.clone(), file, state, position, signed: checkpoint }),
        }
    }

    /// Whose it is.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What the entries add up to.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The bytes in the log.
    pub fn length(&self) -> u64 {
        self.position.length
    }

    /// Whether this host may add to the log, or of a mirror, whether its server may.
    pub fn custody(&self) -> Result<Custody> {
        let own = (!self.store.is_mirror()).then(|| self.store.host_key()).transpose()?;
        Ok(match self.state.lease() {
            Some(lease)
                if own.is_none_or(|key| key.did() == lease.host)
                    && !self.store.copy_mark().exists() =>
            {
                if self.state.is_sealed() {
                    Custody::Moved
                } else {
                    Custody::Held
                }
            }
            _ => Custody::Copy,
        })
    }

    /// Signs the head. A copy and a mirror have the checkpoint that came with them.
    pub fn checkpoint(&self) -> Result<String> {
        if let Some(signed) = self.signed.as_ref().filter(|_| self.store.is_mirror()) {
            return Ok(signed.text().into());
        }
        if self.store.copy_mark().exists() {
            return std::fs::read_to_string(self.store.checkpoint())
                .cannot("read", self.store.checkpoint().display());
        }
        // A signed entry that a power cut then took back would make this host look like a cheat.
        self.file.sync_data().cannot("sync", self.store.log().display())?;
        Tether::of(self.store.home()).map_or(Ok(()), |tether| self.commit(&tether))?;
        checkpoint::sign(&self.state, &self.store.host_key()?).map_err(no_lease)
    }

    /// So would one that was lost with its node.
    fn commit(&self, tether: &Tether) -> Result<()> {
        tether.commit(&self.store)?;
        // The node may have lost the computer since this was opened, and then taken it anew.
        let log = File::open(self.store.log()).cannot("open", self.store.log().display())?;
        let is_same = self.position.fits(&log, &self.state);
        let changed = || Error::new(ErrorKind::Busy, "it has changed nodes").fix("try again");
        is_same.then_some(()).ok_or_else(changed)
    }

    /// Reads its lines, from the first.
    pub fn each_line(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut lines = Lines::open(&self.store, 0)?;
        let unreadable = |seq| damaged(&self.store, format!("entry {seq} cannot be read"));
        (0..self.state.size())
            .try_for_each(|seq| visit(lines.next_line()?.ok_or_else(|| unreadable(seq))?))
    }
}

fn agrees(checkpoint: Option<&Checkpoint>, state: &State) -> Result<(), Invalid> {
    checkpoint
        .filter(|checkpoint| checkpoint.size() == state.size())
        .map_or(Ok(()), |checkpoint| checkpoint.verify(state))
}

fn damaged(store: &Store, reason: String) -> Error {
    Error::new(ErrorKind::Unverified, format!("the log of {} is damaged: {reason}", store.name()))
        .fix(format!("restore {} from a backup", store.folder().display()))
}

fn no_lease(reason: Invalid) -> Error {
    Error::new(ErrorKind::NoAuthority, reason).fix("use the home that the computer was made in")
}
