//! A machine's end of the relay: the threads that carry frames between the stream and their lanes.
//!
//! The thread that reads the stream waits for nothing else, since whatever else waits, waits for a
//! FUSE reply that comes through it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arc_guest::protocol::{self, FromGuest};
use arc_guest::relay::{self, Lane, MAX_BODY, Notice, Order};
use rustix::io::Errno;

use super::hardware;
use super::root::Connections;

const INTERRUPT: [u8; 4] = 36u32.to_ne_bytes();
const NOTIFY_INVAL_INODE: [u8; 4] = 2u32.to_ne_bytes();
const NOTIFY_RETRIEVE: [u8; 4] = 5u32.to_ne_bytes();
const NOTIFY_REPLY: u32 = 41;

/// The stream's sending half.
pub(super) struct Link(Mutex<File>);

/// What is done in the order in which it came, and may wait for FUSE replies.
pub(super) enum Chore<'a> {
    Obey(Order),
    Notify(&'a File, Vec<u8>),
    /// Tell the world that all before its question with this number is done.
    Echo([u8; 8]),
    /// It comes after notifications, so that no run starts with caches that were declared stale.
    Channel(Vec<u8>),
}

impl Link {
    pub(super) fn new(stream: File) -> Self {
        Self(Mutex::new(stream))
    }

    pub(super) fn tell(&self, notice: &Notice) -> io::Result<()> {
        self.lock().write_all(&relay::control(notice)?)
    }

    /// Answers in the kernel's place, since Linux has come to refuse that question about a folder.
    pub(super) fn echo(&self, number: [u8; 8]) -> io::Result<()> {
        let start = [40, NOTIFY_REPLY].map(u32::to_ne_bytes);
        let header = [start.as_flattened(), &number, &[0; 24]].concat();
        self.lock().write_all(&relay::frame(Lane::World, &header)?)
    }

    /// Hands out what the host sends.
    pub(super) fn receive<'a>(
        &self,
        mut stream: BufReader<File>,
        connections: &'a Connections,
        chores: &Sender<Chore<'a>>,
    ) -> io::Result<()> {
        let mut body = Vec::new();
        loop {
            let chore = match relay::read(&mut stream, &mut body)? {
                Lane::Control => match protocol::decode(&body)? {
                    Order::Rest => self.rest(&mut stream).map(|()| None)?,
                    // No chore may be waited for, as that may be waiting for the world.
                    Order::Abandon => connections.abandon_world().map(|()| None)?,
                    order => Some(Chore::Obey(order)),
                },
                Lane::Channel => Some(Chore::Channel(body.clone())),
                Lane::World => deliver(&connections.world, &body),
                Lane::Root => deliver(&connections.root, &body),
            };
            if let Some(chore) = chore {
                chores.send(chore).map_err(|_| Errno::PIPE)?;
            }
        }
    }

    /// Sends a connection's requests.
    pub(super) fn forward(&self, lane: Lane, connection: &File) -> io::Result<()> {
        let mut buffer = vec![0; MAX_BODY];
        loop {
            match rustix::io::read(connection, &mut buffer[..]) {
                // The root's server gives up on no request.
                Ok(_) if lane == Lane::Root && buffer[4..8] == INTERRUPT => {}
                Ok(length) => self.lock().write_all(&relay::frame(lane, &buffer[..length])?)?,
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(Errno::NODEV) if lane == Lane::World => return Ok(()),
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Sends all that init writes. Before the end of a run goes the count of `kills`, which may
    /// explain it, and must not be laid to a later one.
    pub(super) fn speak_for(&self, init: &UnixStream, kills: impl Fn() -> u64) -> io::Result<()> {
        let (mut init, mut header) = (BufReader::with_capacity(MAX_BODY, init), [0; 4]);
        while init.read_exact(&mut header).is_ok() {
            let mut message = header.to_vec();
            message.resize(4 + protocol::body_length(header)?, 0);
            init.read_exact(&mut message[4..])?;
            let mut frames = Vec::new();
            if message.len() < 16
                && matches!(protocol::decode(&message[4..]), Ok(FromGuest::Exited(..)))
            {
                frames = relay::control(&Notice::Kills(kills()))?;
            }
            for piece in message.chunks(MAX_BODY) {
                frames.extend(relay::frame(Lane::Channel, piece)?);
            }
            self.lock().write_all(&frames)?;
        }
        Ok(())
    }

    /// The machine is saved while this waits, and so wakes here.
    fn rest(&self, stream: &mut impl Read) -> io::Result<()> {
        let (mut out, mut body) = (self.lock(), Vec::new());
        out.write_all(&relay::control(&Notice::Done(Ok(())))?)?;
        relay::read(stream, &mut body)?;
        let Order::Wake(surroundings) = protocol::decode(&body)? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        out.write_all(&relay::control(&done(hardware::adopt(&surroundings)))?)
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn done(result: io::Result<()>) -> Notice {
    Notice::Done(result.map_err(|error| error.to_string()))
}

/// Gives the kernel a reply, or a notification that takes no lock. Any other becomes a chore.
fn deliver<'a>(mut connection: &'a File, message: &[u8]) -> Option<Chore<'a>> {
    let is_reply = message.get(8..16) != Some(&[0; 8]);
    if !is_reply && message.get(4..8) == Some(&NOTIFY_RETRIEVE) {
        return message.get(16..24)?.try_into().ok().map(Chore::Echo);
    }
    let offset =
        message.get(24..32).and_then(|bytes| bytes.try_into().ok()).map(i64::from_ne_bytes);
    let only_attributes = message.get(4..8) == Some(&NOTIFY_INVAL_INODE) && offset < Some(0);
    if !is_reply && !only_attributes {
        return Some(Chore::Notify(connection, message.to_vec()));
    }
    // It fails if whoever asked has been killed, or the node has been forgotten.
    let _ = connection.write(message);
    None
}
