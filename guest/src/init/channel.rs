//! Init's end of the byte stream, which never blocks. Credit bounds what waits in it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use arc_guest::net::FromNet;
use arc_guest::protocol::{self, FromGuest, Slot, ToGuest};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

pub(super) struct Channel {
    stream: OwnedFd,
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    /// A message that could not be framed. The keeper would wait for it for ever, so init ends.
    broken: Option<io::Error>,
}

impl Channel {
    pub(super) fn new(stream: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&stream, true)?;
        Ok(Self { stream, incoming: Vec::new(), outgoing: VecDeque::new(), broken: None })
    }

    pub(super) fn interest(&self) -> PollFd<'_> {
        let write = if self.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | write)
    }

    pub(super) fn send(&mut self, message: &FromGuest) {
        match protocol::encode(message) {
            Ok(frame) => self.outgoing.extend(frame),
            Err(error) => self.broken = Some(error),
        }
    }

    pub(super) fn tell(&mut self, message: FromNet) {
        self.send(&FromGuest::Net(message));
    }

    /// Tells the keeper that it may send this much more input.
    pub(super) fn credit(&mut self, slot: Slot, bytes: usize) {
        if bytes > 0 {
            self.send(&FromGuest::Credit(slot, u32::try_from(bytes).unwrap_or(u32::MAX)));
        }
    }

    /// Writes as much as the stream takes now.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            match rustix::io::write(&self.stream, self.outgoing.as_slices().0) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.broken.take().map_or(Ok(()), Err)
    }

    /// The messages that are now whole, or `None` once the stream has closed.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<Vec<ToGuest>>> {
        match rustix::io::read(&self.stream, &mut *buffer) {
            Ok(0) => return Ok(None),
            Ok(length) => self.incoming.extend_from_slice(&buffer[..length]),
            Err(Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
        let mut messages = Vec::new();
        let mut rest = self.incoming.as_slice();
        while let Some((header, after)) = rest.split_first_chunk()
            && let Some((body, after)) = after.split_at_checked(protocol::body_length(*header)?)
        {
            messages.push(protocol::decode(body)?);
            rest = after;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        Ok(Some(messages))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn frames_are_whole_however_the_stream_splits_them() {
        let sent = [ToGuest::Input(1, b"some input".to_vec().into()), ToGuest::Start(2)];
        let bytes: Vec<u8> = sent.iter().flat_map(|m| protocol::encode(m).unwrap()).collect();
        for piece in 1..=bytes.len() {
            let (mut keeper, guest) = UnixStream::pair().unwrap();
            let mut channel = Channel::new(guest.into()).unwrap();
            keeper.write_all(&bytes).unwrap();
            drop(keeper);
            let mut received = Vec::new();
            while let Some(messages) = channel.receive(&mut vec![0; piece]).unwrap() {
                received.extend(messages);
            }
            assert_eq!(received, sent);
        }
    }
}
