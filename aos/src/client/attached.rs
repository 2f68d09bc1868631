//! A client's hold on a run: its output, its input and its signals.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use arc_guest::protocol::{self, MAX_CHUNK, Stream, TerminalSize};
use parking_lot::{Condvar, Mutex};

use super::Connection;
use crate::control::{Ending, Joined, Reply, Steer};
use crate::{Context, Result};

/// A run that this client sees.
pub struct Attached {
    connection: Connection,
    joined: Joined,
    controls: Controls,
}

/// Steers a run from any thread. Once the run has ended, its calls do nothing.
#[derive(Clone)]
pub struct Controls(Arc<Shared>);

/// A run's standard input, which ends when this is dropped. Writes wait for the run to read.
pub struct Input(Controls);

struct Shared {
    socket: Mutex<UnixStream>,
    /// How many bytes of input may be sent, or `None` once this client has let go.
    credit: Mutex<Option<usize>>,
    credited: Condvar,
}

impl Attached {
    pub(super) fn new(connection: Connection, joined: Joined) -> Result<Self> {
        let socket = connection
            .stream
            .get_ref()
            .try_clone()
            .cannot("reach the keeper of", connection.store.name())?;
        let shared = Shared {
            socket: Mutex::new(socket),
            credit: Mutex::new(Some(0)),
            credited: Condvar::new(),
        };
        Ok(Self { connection, joined, controls: Controls(Arc::new(shared)) })
    }

    /// What the keeper said of the run.
    pub fn joined(&self) -> &Joined {
        &self.joined
    }

    /// The run's controls.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// Waits for the ID of the run's first process, and drops the output from before this client
    /// came. A run that never had a process gives its ending instead.
    pub fn catch_up(&mut self) -> Result<Result<u32, Ending>> {
        loop {
            match self.connection.receive(None)? {
                Reply::Started(pid) => return Ok(Ok(pid)),
                Reply::Ended(ending) => return Ok(Err(ending)),
                Reply::Credit(bytes) => self.controls.0.add_credit(bytes),
                _ => {}
            }
        }
    }

    /// Hands the run's output to `sink` until the run ends, or until [`Controls::detach`].
    /// A stream that `sink` fails on is closed, as a pipe would be.
    pub fn follow(
        mut self,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Option<Ending>> {
        let shared = &self.controls.0;
        let ending = loop {
            match self.connection.receive(None) {
                Ok(Reply::Output(stream, bytes)) => {
                    if sink(stream, &bytes).is_err() {
                        self.controls.close_output(stream);
                    }
                }
                Ok(Reply::Credit(bytes)) => shared.add_credit(bytes),
                Ok(Reply::Started(_)) => {}
                Ok(Reply::Ended(ending)) => break Ok(Some(ending)),
                _ if shared.credit.lock().is_none() => break Ok(None),
                Ok(_) => break Err(self.connection.lost()),
                Err(error) => break Err(error),
            }
        };
        self.controls.detach();
        self.connection.linger();
        ending
    }
}

impl Controls {
    /// The run's standard input.
    pub fn input(&self) -> Input {
        Input(self.clone())
    }

    /// Ends the run's input for every client, even if the run is a detached one.
    pub fn close_input(&self) {
        self.send(&Steer::CloseInput);
    }

    /// Sends a signal to the run's process group.
    pub fn signal(&self, signal: i32) {
        self.send(&Steer::Signal(signal));
    }

    /// Closes one of the run's outputs, as a pipe would be.
    pub fn close_output(&self, stream: Stream) {
        self.send(&Steer::CloseOutput(stream));
    }

    /// Gives the run's terminal a new size.
    pub fn resize(&self, size: TerminalSize) {
        self.send(&Steer::Resize(size));
    }

    /// Lets go of the run. Unless it is a detached one, the keeper then ends it.
    pub fn detach(&self) {
        *self.0.credit.lock() = None;
        self.0.credited.notify_all();
        let _ = self.0.socket.lock().shutdown(Shutdown::Write);
    }

    /// If the keeper is gone, the reading side says so.
    fn send(&self, steer: &Steer) {
        let _ = protocol::encode(steer).and_then(|frame| self.0.socket.lock().write_all(&frame));
    }
}

impl Shared {
    fn add_credit(&self, bytes: u32) {
        self.credit.lock().iter_mut().for_each(|credit| *credit += bytes as usize);
        self.credited.notify_all();
    }
}

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let shared = &self.0.0;
        let mut guard = shared.credit.lock();
        shared.credited.wait_while(&mut guard, |credit| *credit == Some(0));
        let credit = guard.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let length = bytes.len().min(MAX_CHUNK).min(*credit);
        *credit -= length;
        drop(guard);
        self.0.send(&Steer::Input(bytes[..length].to_vec().into()));
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.0.send(&Steer::InputEnd);
    }
}
