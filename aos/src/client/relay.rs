//! Stands in for the keeper of a run that is on another machine, so that a client follows that run
//! as it does any other.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use arc_guest::protocol::{self, MAX_CHUNK, Stream, TerminalSize};

use super::{Attached, Connection};
use crate::control::{Ending, Joined, Reply, Steer};
use crate::{Context, Result, Store};

/// The keeper's end of an [`Attached`]. One thread may tell while another listens.
pub struct Relay(UnixStream);

/// What the client does to the run.
pub enum Steering {
    /// Writes to it.
    Input(Vec<u8>),
    /// Ends its input.
    InputEnd,
    /// Resizes its terminal.
    Resize(TerminalSize),
    /// Signals it.
    Signal(i32),
    /// Reads one of its outputs no more.
    CloseOutput(Stream),
}

impl Relay {
    /// A run of the computer that `store` mirrors.
    pub fn new(store: &Store, joined: Joined) -> Result<(Self, Attached)> {
        let (own, theirs) = UnixStream::pair().cannot("make", "a socket")?;
        let connection = Connection { store: store.clone(), stream: BufReader::new(theirs) };
        Ok((Self(own), Attached::new(connection, joined)?))
    }

    /// What the client does next, until it lets go.
    pub fn listen(&self) -> Option<Steering> {
        Some(match protocol::read(&mut &self.0).ok()?? {
            Steer::Input(bytes) => Steering::Input(bytes.into_vec()),
            Steer::Resize(size) => Steering::Resize(size),
            Steer::Signal(signal) => Steering::Signal(signal),
            Steer::CloseOutput(stream) => Steering::CloseOutput(stream),
            Steer::InputEnd | Steer::CloseInput => Steering::InputEnd,
        })
    }

    /// Passes on the run's output.
    pub fn output(&self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        bytes
            .chunks(MAX_CHUNK)
            .try_for_each(|chunk| self.tell(&Reply::Output(stream, chunk.to_vec().into())))
    }

    /// Lets the client send this many more bytes of input.
    pub fn credit(&self, bytes: u32) -> io::Result<()> {
        self.tell(&Reply::Credit(bytes))
    }

    /// Says how the run ended, or why that is not known. A client that has let go ignores that.
    pub fn end(&self, ending: Result<Ending>) {
        let _ = self.tell(&ending.map_or_else(Reply::Failed, Reply::Ended));
        let _ = self.0.shutdown(Shutdown::Write);
    }

    fn tell(&self, reply: &Reply) -> io::Result<()> {
        (&self.0).write_all(&protocol::encode(reply)?)
    }
}
