//! A run that the server sees, with the keeper's blocking calls on threads of their own.

use std::io::Write;

use arc_aos::client::{Attached, Controls};
use arc_aos::control::{Ending, Joined};
use arc_aos::{Context, Result};
use arc_guest::protocol::Stream;
use tokio::sync::mpsc;

/// Dropping it lets go of the run, which ends that unless it is a detached one.
pub(crate) struct Live {
    pub joined: Joined,
    pub controls: Controls,
    events: mpsc::Receiver<Event>,
}

pub(crate) enum Event {
    Output(Stream, Vec<u8>),
    Ended(Result<Ending>),
}

impl Live {
    pub(crate) fn new(attached: Attached) -> Result<Self> {
        let (joined, controls) = (attached.joined().clone(), attached.controls());
        let (sender, events) = mpsc::channel(4);
        let follow = move || {
            let ending = attached.follow(|stream, bytes| {
                let _ = sender.blocking_send(Event::Output(stream, bytes.into()));
                Ok(())
            });
            ending.transpose().map(|ending| sender.blocking_send(Event::Ended(ending)).is_ok())
        };
        std::thread::Builder::new().spawn(follow).cannot("follow", "the run")?;
        Ok(Self { joined, controls, events })
    }

    /// What the run does next. A reader that is slow stalls its own run alone.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// The run's standard input, which ends with the last of these senders.
    pub(crate) fn input(&self) -> Result<mpsc::Sender<Vec<u8>>> {
        let ((sender, mut chunks), mut input) =
            (mpsc::channel::<Vec<u8>>(4), self.controls.input());
        let feed = move || {
            while chunks.blocking_recv().is_some_and(|chunk| input.write_all(&chunk).is_ok()) {}
        };
        std::thread::Builder::new().spawn(feed).cannot("feed", "the run").map(|_| sender)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        // A keeper that has stalled must not stall the server.
        let controls = self.controls.clone();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(move || controls.detach())),
            Err(_) => controls.detach(),
        }
    }
}
