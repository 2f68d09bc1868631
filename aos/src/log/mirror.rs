//! An owner's copy of a log that another host writes. Nothing gets into it before it has been
//! replayed, and its head found signed by the host that holds the lease.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;

use arc_spec::State;
use arc_spec::checkpoint::Checkpoint;

use super::{History, Position, Seal};
use crate::{Context, Error, ErrorKind, Result, Store, files};

/// A mirror that is being added to. Until [`commit`](Self::commit), its readers see no change.
pub struct Mirror {
    store: Store,
    state: Option<State>,
    position: Position,
    /// The bytes that were in it.
    stored: u64,
    arriving: BufWriter<File>,
}

impl Mirror {
    /// Opens the mirror in `store`, or starts one. It waits for anybody else who adds to it.
    pub fn open(store: &Store) -> Result<Self> {
        files::make_folder(&store.folder())?;
        let path = store.mirror_mark();
        let arriving = files::options().read(true).create(true).open(&path).and_then(|file| {
            file.lock()?;
            file.set_len(0).map(|()| file)
        });
        let arriving = BufWriter::new(arriving.cannot("write", path.display())?);
        // The checkpoint is stored last, so without one the first fetch was cut off.
        let history = store.checkpoint().exists().then(|| History::open(store)).transpose()?;
        let (state, position) =
            history.map_or((None, Position::default()), |it| (Some(it.state), it.position));
        Ok(Self { store: store.clone(), state, position, stored: position.length, arriving })
    }

    /// What its entries add up to, with those that were pushed.
    pub fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    /// The bytes of those entries.
    pub fn length(&self) -> u64 {
        self.position.length
    }

    /// Replays one more line, given without its newline.
    pub fn push(&mut self, line: &[u8]) -> Result<()> {
        let seq = self.state.as_ref().map_or(0, State::size);
        let replayed = match &mut self.state {
            Some(state) => state.replay(line),
            none => State::begin(line).map(|first| *none = Some(first)),
        };
        replayed.map_err(|reason| unverified(format!("entry {seq}: {reason}")))?;
        self.position.pass(line);
        let written = self.arriving.write_all(line).and_then(|()| self.arriving.write_all(b"\n"));
        written.cannot("write", self.store.mirror_mark().display())
    }

    /// Stores what was pushed, if `checkpoint` signs exactly that history.
    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let state = self.state.as_ref().ok_or_else(|| unverified("it is empty"))?;
        checkpoint.verify(state).map_err(unverified)?;
        let signed = std::fs::read_to_string(self.store.checkpoint()).unwrap_or_default();
        if signed == checkpoint.text() {
            return Ok(());
        }
        let mut append = || {
            let mut log = files::options().create(true).append(true).open(self.store.log())?;
            log.set_len(self.stored)?;
            self.arriving.rewind()?;
            io::copy(self.arriving.get_mut(), &mut log)?;
            self.arriving.get_ref().set_len(0).map(|()| log)
        };
        let log = Arc::new(append().cannot("write", self.store.log().display())?);
        let seal = Seal::signed(log, state, self.position, checkpoint.text().into())?;
        seal.sync(&self.store).and_then(|()| seal.store(&self.store))
    }
}

fn unverified(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unverified, reason)
}
