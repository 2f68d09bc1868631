//! Carries one connection between its socket and the channel, within each side's window.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use arc_guest::net::{FromNet, INWARD_WINDOW, Id, OUTWARD_WINDOW, Segment};
use rustix::event::epoll::EventFlags;

use crate::init::channel::Channel;

pub(super) struct Relay {
    id: Id,
    socket: TcpStream,
    /// Whether the socket may have something to read.
    readable: bool,
    /// How many more bytes the keeper will take.
    credit: usize,
    outward_ended: bool,
    inward: Inward,
    /// What the keeper sent and the socket has not taken.
    queue: VecDeque<u8>,
    /// What the socket has taken and the keeper has not been told of.
    owed: usize,
    broken: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Inward {
    Open,
    /// The end follows what is queued.
    Ending,
    Ended,
    Reset,
}

/// Makes closing a socket reset it, so that its peer cannot take the close for a proper end.
pub(super) fn arm_reset(socket: &TcpStream) {
    // It fails only for what is no socket.
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

impl Relay {
    pub(super) fn new(id: Id, socket: TcpStream) -> Self {
        Self {
            id,
            socket,
            readable: false,
            credit: OUTWARD_WINDOW,
            outward_ended: false,
            inward: Inward::Open,
            queue: VecDeque::new(),
            owed: 0,
            broken: false,
        }
    }

    pub(super) fn woken(&mut self, flags: EventFlags) {
        self.readable |= flags.contains(EventFlags::IN);
        self.broken |= flags.contains(EventFlags::ERR);
    }

    pub(super) fn take(&mut self, segment: Segment) {
        match segment {
            Segment::Data(bytes) if self.queue.is_empty() => self.queue = bytes.into_vec().into(),
            Segment::Data(bytes) => self.queue.extend(bytes.as_slice()),
            Segment::Credit(bytes) => self.credit = self.credit.saturating_add(bytes as usize),
            Segment::End => self.inward = Inward::Ending,
            Segment::Reset => self.inward = Inward::Reset,
        }
    }

    pub(super) fn close(&mut self) {
        self.outward_ended = true;
    }

    /// Moves all that can be moved now. Returns whether the connection lives on.
    pub(super) fn transfer(&mut self, channel: &mut Channel, buffer: &mut [u8]) -> bool {
        let moved = self.write(channel).and_then(|()| self.read(channel, buffer));
        if self.inward == Inward::Reset || self.broken || moved.is_err() {
            arm_reset(&self.socket);
            if self.inward != Inward::Reset {
                self.tell(Segment::Reset, channel);
            }
            return false;
        }
        if self.inward != Inward::Ended || !self.outward_ended {
            return true;
        }
        // Closing on unread bytes would reset the connection, and lose the reply's tail.
        for _ in 0..INWARD_WINDOW / OUTWARD_WINDOW {
            if !matches!(self.socket.read(buffer), Ok(1..)) {
                break;
            }
        }
        false
    }

    fn write(&mut self, channel: &mut Channel) -> io::Result<()> {
        while !self.queue.is_empty()
            && let Some(written) = unless_blocked(self.socket.write(self.queue.as_slices().0))?
        {
            self.queue.drain(..written);
            self.owed += written;
        }
        if self.owed >= INWARD_WINDOW / 4 {
            let owed = std::mem::take(&mut self.owed);
            self.tell(Segment::Credit(u32::try_from(owed).unwrap_or(u32::MAX)), channel);
        }
        if self.inward == Inward::Ending && self.queue.is_empty() {
            self.socket.shutdown(Shutdown::Write)?;
            self.inward = Inward::Ended;
        }
        Ok(())
    }

    fn read(&mut self, channel: &mut Channel, buffer: &mut [u8]) -> io::Result<()> {
        while self.readable && self.credit > 0 && !self.outward_ended {
            let room = self.credit.min(buffer.len());
            match unless_blocked(self.socket.read(&mut buffer[..room]))? {
                None => self.readable = false,
                Some(0) => {
                    self.outward_ended = true;
                    self.tell(Segment::End, channel);
                }
                Some(length) => {
                    self.credit -= length;
                    self.tell(Segment::Data(buffer[..length].to_vec().into()), channel);
                }
            }
        }
        Ok(())
    }

    fn tell(&self, segment: Segment, channel: &mut Channel) {
        channel.tell(FromNet::Stream(self.id, segment));
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
