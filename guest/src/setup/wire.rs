//! Frames that carry descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol;

const MAX_DESCRIPTORS: usize = 8;

/// Sends one frame, with up to eight descriptors.
pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let frame = protocol::encode(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&frame[sent..])
}

/// Receives one frame and its descriptors, and reads nothing past it.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    socket.read_exact(&mut header[received.bytes..])?;
    let mut body = vec![0; protocol::body_length(header)?];
    socket.read_exact(&mut body)?;
    Ok((protocol::decode(&body)?, descriptors))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::fd::AsFd;
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::setup::{Item, RawPath, Report};

    #[test]
    fn descriptors_and_odd_paths_arrive_with_their_own_frame() {
        let (near, far) = UnixStream::pair().unwrap();
        let item = Item::Host(RawPath::new(OsStr::from_bytes(b"/opt/\xff\n")));
        send(&near, &Report::Changed, &[]).unwrap();
        send(&near, &item, &[near.as_fd(), near.as_fd()]).unwrap();

        let (first, descriptors) = receive::<Report>(&far).unwrap();
        assert_eq!((first, descriptors.len()), (Report::Changed, 0));
        let (second, descriptors) = receive::<Item>(&far).unwrap();
        assert_eq!((second, descriptors.len()), (item, 2));

        drop((near, descriptors));
        assert_eq!(receive::<Report>(&far).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
