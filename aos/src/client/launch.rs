//! Starts a keeper on demand.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Connection, PATIENCE, busy, died};
use crate::{Context, Result, Store, files};

/// Gives the command of a process that calls [`keeper::serve`](crate::keeper::serve). Its standard
/// input will be the listening socket, and its standard output the lock.
pub type Launcher = fn(&Store) -> Command;

/// The keepers that this process has started, and has not seen end.
static STARTED: Mutex<Vec<Child>> = Mutex::new(Vec::new());

/// Reaps the keepers that this process started and that have ended, and no other child.
pub fn reap() {
    STARTED.lock().retain_mut(|keeper| matches!(keeper.try_wait(), Ok(None)));
}

impl Connection {
    /// Connects to the keeper, starting one if there is none.
    pub fn open(store: &Store, launcher: Launcher) -> Result<Self> {
        if store.is_mirror() {
            let cause =
                format!("{} is on a server, where this cannot be done from here", store.name());
            return Err(crate::Error::input(cause).fix("do it on the server"));
        }
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_micros(200));
        while Instant::now() < deadline {
            if let Some(lock) = store.try_lock()? {
                return Self::greet(store, launch(store, lock, launcher)?)?
                    .ok_or_else(|| died(store));
            }
            if let Some(connection) = Self::existing(store)? {
                return Ok(connection);
            }
            // Another keeper is just starting, or just ending.
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
        }
        Err(busy(store))
    }
}

/// Binds the socket before the keeper exists, so that nobody has to poll for it.
fn launch(store: &Store, lock: File, launcher: Launcher) -> Result<UnixStream> {
    let start = || {
        let (listener, stream) = store.at_socket(|path| {
            let _ = fs::remove_file(path);
            Ok((UnixListener::bind(path)?, UnixStream::connect(path)?))
        })?;
        let errors = files::options().create(true).truncate(true).open(store.keeper_errors())?;
        let keeper =
            launcher(store).stdin(OwnedFd::from(listener)).stdout(lock).stderr(errors).spawn()?;
        // If it outlives this process, init reaps it.
        STARTED.lock().push(keeper);
        reap();
        std::io::Result::Ok(stream)
    };
    start().cannot("start the keeper of", store.name())
}
