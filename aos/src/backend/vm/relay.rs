//! The host's end of a machine's stream: it carries frames to and from their lanes, and trusts none.
//!
//! Nothing is queued here. A lane that is slow makes the machine wait, and a machine that stops
//! reading is cut off.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use arc_guest::relay::{self, FromFiles, Lane, MAX_BODY, Notice, Order, ToFiles, VERSION};
use arc_guest::{protocol, setup};
use parking_lot::{Condvar, Mutex};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

use super::quote;

/// How long a machine may leave an order unanswered, or its stream unread.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most that is kept for a machine that rests.
pub(super) const MAX_HELD: usize = 128 << 20;

pub(super) struct Relay {
    stream: UnixStream,
    channel: UnixStream,
    /// It is of type `SOCK_SEQPACKET`.
    world: UnixStream,
    files: UnixStream,
    /// Locked to write to the stream. While the machine rests, frames go in here instead.
    held: Mutex<Option<Vec<u8>>>,
    /// Locked to write to the file server.
    filing: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

/// Why the relay has ended.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum End {
    /// Init has gone.
    Stopped,
    /// The machine has.
    Gone,
    /// The file server has.
    Rootless,
    /// The machine was cut off, since it did this.
    Fault(String),
}

/// An answer. `None` means that the relay ended first.
pub(super) type Answer = Option<Result<(), String>>;

#[derive(Default)]
struct State {
    is_greeted: bool,
    is_asking: bool,
    answer: Answer,
    filed: Answer,
    kills: u64,
    /// How many of the keeper's two lanes have no more to send.
    drained: usize,
    /// Whether they were closed from here, which the machine is not to hear of.
    is_parting: bool,
    end: Option<End>,
}

impl Relay {
    /// Returns the keeper's ends of the channel and of the world too. `kills` is the count so far,
    /// if the machine has run before.
    pub(super) fn start(
        stream: UnixStream,
        files: UnixStream,
        kills: Option<u64>,
    ) -> io::Result<(Arc<Self>, UnixStream, OwnedFd)> {
        let (channel, keepers_channel) = UnixStream::pair()?;
        let (unix, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (world, keepers_world) =
            rustix::net::socketpair(unix, kind, SocketFlags::CLOEXEC, None)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let state =
            State { is_greeted: kills.is_some(), kills: kills.unwrap_or(0), ..State::default() };
        let relay = Arc::new(Self {
            stream,
            channel,
            world: world.into(),
            files,
            held: Mutex::new(kills.map(|_| Vec::new())),
            filing: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let jobs: [fn(&Self); 4] = [
            |relay| relay.end(relay.receive()),
            |relay| relay.forward(Lane::Channel, &relay.channel, &Order::Stop),
            |relay| relay.forward(Lane::World, &relay.world, &Order::Abandon),
            Self::forward_root,
        ];
        for job in jobs {
            let own = relay.clone();
            let started = std::thread::Builder::new().name("relay".into()).spawn(move || job(&own));
            started.inspect_err(|_| relay.end(End::Gone))?;
        }
        Ok((relay, keepers_channel, keepers_world))
    }

    /// Waits for the machine's first message, and returns whether it came.
    pub(super) fn greet(&self, patience: Duration) -> bool {
        self.wait("did not boot", patience, |state| state.is_greeted.then_some(())).is_some()
    }

    /// Gives an order that has no answer.
    pub(super) fn tell(&self, order: &Order) {
        self.send(&mut self.held.lock(), relay::control(order));
    }

    /// Gives an order, and waits for its answer. There is one caller at a time.
    pub(super) fn ask(&self, order: &Order) -> Answer {
        self.state.lock().is_asking = true;
        let mut held = self.held.lock();
        let waiting = held.take_if(|_| matches!(order, Order::Wake(_)));
        self.send(&mut held, relay::control(order));
        if let Some(waiting) = waiting {
            self.send(&mut held, Ok(waiting));
        } else if *order == Order::Rest {
            *held = Some(Vec::new());
        }
        drop(held);
        self.wait("did not answer", PATIENCE, |state| state.answer.take())
    }

    /// The same, for the file server. All that it sent before its answer has been passed on.
    pub(super) fn ask_files(&self, order: &ToFiles, descriptors: &[BorrowedFd<'_>]) -> Answer {
        self.file(order, descriptors);
        self.wait("had no answer from its files", PATIENCE, |state| state.filed.take())
    }

    /// Puts frames from an earlier life ahead of all that waits for the machine to wake.
    pub(super) fn hold(&self, earlier: Vec<u8>) {
        self.held.lock().get_or_insert_default().splice(..0, earlier);
    }

    /// Closes the keeper's lanes of a machine that rests. Returns all that it has not been sent.
    pub(super) fn part(&self) -> Option<Vec<u8>> {
        self.state.lock().is_parting = true;
        close([&self.channel, &self.world]);
        self.wait("was not let go", PATIENCE, |state| (state.drained == 2).then_some(()))?;
        self.held.lock().replace(Vec::new())
    }

    /// Has the machine end its programs, and does not wait.
    pub(super) fn stop(&self) {
        close([&self.channel]);
    }

    /// Gives a machine that was told to stop some time to write back what it changed.
    pub(super) fn see_out(&self, patience: Duration) {
        self.wait("did not stop", patience, |_| None::<()>);
    }

    pub(super) fn kills(&self) -> u64 {
        self.state.lock().kills
    }

    pub(super) fn ending(&self) -> Option<End> {
        self.state.lock().end.clone()
    }

    /// Closes every lane, and so ends every thread. The first cause is the one that is kept.
    pub(super) fn end(&self, why: End) {
        self.state.lock().end.get_or_insert(why);
        close([&self.stream, &self.channel, &self.world, &self.files]);
        self.changed.notify_all();
    }

    fn wait<T>(
        &self,
        complaint: &str,
        patience: Duration,
        mut found: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        let waits = |state: &mut State| {
            result = found(state);
            result.is_none() && state.end.is_none()
        };
        self.changed.wait_while_for(&mut self.state.lock(), waits, patience);
        if result.is_none() {
            self.end(End::Fault(format!("{complaint} within {} seconds", patience.as_secs())));
        }
        result
    }

    fn receive(&self) -> End {
        let (mut stream, mut body) = (BufReader::with_capacity(MAX_BODY, &self.stream), Vec::new());
        let (mut is_greeted, mut owes_piece) = (self.state.lock().is_greeted, false);
        let broke = |how: &dyn std::fmt::Display| End::Fault(format!("broke the protocol: {how}"));
        loop {
            let lane = match relay::read(&mut stream, &mut body) {
                Ok(lane) => lane,
                Err(error) if error.kind() == ErrorKind::InvalidData => return broke(&error),
                Err(_) => return End::Gone,
            };
            let is_due = if is_greeted {
                !owes_piece || lane == Lane::Channel
            } else {
                lane == Lane::Control
            };
            owes_piece = false;
            match lane {
                _ if !is_due => return broke(&"a frame is out of turn"),
                // If the keeper has closed a lane, the machine is being told.
                Lane::Channel => drop(write_all(&self.channel, &body)),
                Lane::World => drop(write_all(&self.world, &body)),
                Lane::Root => self.file(&ToFiles::Request(body.clone().into()), &[]),
                Lane::Control => {
                    let mut state = self.state.lock();
                    match protocol::decode(&body) {
                        Ok(Notice::Hello(VERSION)) if !is_greeted => {
                            (state.is_greeted, is_greeted) = (true, true);
                        }
                        Ok(Notice::Done(answer)) if state.is_asking => {
                            state.is_asking = false;
                            state.answer = Some(answer.map_err(|text| quote(&text)));
                        }
                        Ok(Notice::Kills(kills)) if is_greeted => {
                            (state.kills, owes_piece) = (kills, true)
                        }
                        Ok(Notice::Stopped(kills)) => {
                            state.kills = kills;
                            return End::Stopped;
                        }
                        Ok(_) => return broke(&"a notice is out of turn"),
                        Err(error) => return broke(&error),
                    }
                    self.changed.notify_all();
                }
            }
        }
    }

    /// Sends all that the keeper writes to a lane, and `last` when it has closed.
    fn forward(&self, lane: Lane, mut source: &UnixStream, last: &Order) {
        let mut buffer = vec![0; MAX_BODY];
        loop {
            match source.read(&mut buffer) {
                // A reset is reported once, ahead of the messages that came before it.
                Err(e)
                    if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::ConnectionReset) => {}
                Ok(0) | Err(_) => break,
                Ok(length) => {
                    self.send(&mut self.held.lock(), relay::frame(lane, &buffer[..length]))
                }
            }
        }
        if !self.state.lock().is_parting {
            self.tell(last);
        }
        self.state.lock().drained += 1;
        self.changed.notify_all();
    }

    fn forward_root(&self) {
        let mut files = BufReader::with_capacity(MAX_BODY, &self.files);
        while let Ok(Some(message)) = protocol::read(&mut files) {
            match message {
                FromFiles::Message(body) => {
                    self.send(&mut self.held.lock(), relay::frame(Lane::Root, &body));
                }
                FromFiles::Done(answer) => {
                    self.state.lock().filed = Some(answer.map_err(|text| quote(&text)));
                    self.changed.notify_all();
                }
            }
        }
        self.end(End::Rootless);
    }

    fn file(&self, message: &ToFiles, descriptors: &[BorrowedFd<'_>]) {
        let _alone = self.filing.lock();
        if setup::send(&self.files, message, descriptors).is_err() {
            self.end(End::Rootless);
        }
    }

    fn send(&self, held: &mut Option<Vec<u8>>, frames: io::Result<Vec<u8>>) {
        let sent = frames.and_then(|frames| match held {
            Some(held) if held.len() + frames.len() > MAX_HELD => Err(ErrorKind::WouldBlock.into()),
            Some(held) => {
                held.extend(frames);
                Ok(())
            }
            None => write_all(&self.stream, &frames),
        });
        match sent.map_err(|error| (error.kind(), error)) {
            Err((ErrorKind::WouldBlock, _)) => {
                self.end(End::Fault("stopped reading its stream".into()))
            }
            // What it sent before it went is still to be read, and may say why.
            Ok(()) | Err((ErrorKind::BrokenPipe | ErrorKind::ConnectionReset, _)) => {}
            Err((_, error)) => {
                self.end(End::Fault(format!("could not be sent a message: {error}")))
            }
        }
    }
}

fn write_all(socket: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let send = || rustix::net::send(socket, bytes, SendFlags::NOSIGNAL);
        bytes = &bytes[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}

fn close<const N: usize>(sockets: [&UnixStream; N]) {
    for socket in sockets {
        // It fails only if the other end has gone already.
        let _ = socket.shutdown(Shutdown::Both);
    }
}
