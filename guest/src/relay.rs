//! What travels on a virtual machine's one byte stream, and between its host and its file server.
//!
//! A frame is a little-endian `u32`, then a body. The top byte names a [`Lane`], and the rest is the
//! body's length.

use std::io::{self, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::setup::RawPath;

/// The argument that makes the guest program one of a virtual machine's parts.
pub const SUBCOMMAND: &str = "vm";
/// The part that is a machine's first process, with its stream on a virtio serial port.
pub const SERIAL: &str = "serial";
/// The same, with its stream on vsock.
pub const VSOCK: &str = "vsock";
/// The part that serves its own root to a machine, on standard input.
pub const FILES: &str = "files";

/// Raised whenever a message changes.
pub const VERSION: u32 = 1;
/// The host's port, to which a machine connects over vsock.
pub const VSOCK_PORT: u32 = 1024;
/// The folder of the initramfs whose files are loaded into the kernel.
pub const MODULES: &str = "modules";
/// The folders that a machine keeps in its own memory, though tools may lie beneath them.
pub const SCRATCH: [&str; 2] = ["/tmp", "/var/tmp"];
/// The most bytes in one FUSE read or write.
pub const MAX_TRANSFER: u32 = 128 << 10;
/// The longest body. It fits in one datagram of a socket with Linux's default buffer.
pub const MAX_BODY: usize = MAX_TRANSFER as usize + 4096;

/// What a frame's body is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// An [`Order`] or a [`Notice`].
    Control = 1,
    /// A piece of the stream between the keeper and init.
    Channel,
    /// One FUSE message of the world.
    World,
    /// One FUSE message of the root.
    Root,
}

/// From the host to a machine's first process. [`Notice::Done`] answers all before `Thaw`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Build the sandbox, and start init in it.
    Boot(Boot, Surroundings),
    /// Show these paths of the served root beneath [`SCRATCH`], in place of the ones before.
    Show(Vec<RawPath>),
    /// Hold every program still, and write back what they changed.
    Freeze,
    /// As `Freeze`, and then forget all that can be read again.
    Drowse,
    /// After the answer, send nothing until `Wake`, which must come next.
    Rest,
    /// Carry on, perhaps elsewhere and much later. Programs are still held.
    Wake(Surroundings),
    /// Let programs go on.
    Thaw,
    /// Nobody serves the world any more: fail all that is asked of it.
    Abandon,
    /// End every program, write back what they changed, and say [`Notice::Stopped`].
    Stop,
}

/// What a sandbox in a machine is made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    /// The agent's user and group ID.
    pub agent: u32,
    /// Files of the sandbox's cgroup, and what to write to each.
    pub limits: Vec<(String, String)>,
    /// As in [`Order::Show`].
    pub shown: Vec<RawPath>,
}

/// What a machine must be told whenever it starts to run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Surroundings {
    /// Its host name.
    pub hostname: String,
    /// The time since 1970.
    pub now: Duration,
    /// Fresh randomness.
    pub seed: [u8; 32],
}

/// From a machine to its host, which trusts none of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// The first message: the kernel is up, and the guest speaks this [`VERSION`].
    Hello(u32),
    /// How the last order went.
    Done(Result<(), String>),
    /// So many processes have now been killed for lack of memory. A piece of the channel follows.
    Kills(u64),
    /// The last message: init has gone, and nothing is left to write back. It counts as `Kills` does.
    Stopped(u64),
}

/// To the file server, framed by [`crate::setup::send`]. `Done` answers all but `Request`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToFiles {
    /// A FUSE request.
    Request(ByteBuf),
    /// These paths may now lead to something else.
    Changed(Vec<RawPath>),
    /// Write the tables to the file that comes with this.
    Save,
    /// Read the tables from the file that comes with this.
    Load,
}

/// From the file server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromFiles {
    /// A FUSE reply or notification.
    Message(ByteBuf),
    /// How the last order went.
    Done(Result<(), String>),
}

/// Makes one frame.
pub fn frame(lane: Lane, body: &[u8]) -> io::Result<Vec<u8>> {
    let [a, b, c, ..] = checked(body.len())?.to_le_bytes();
    Ok([&[a, b, c, lane as u8], body].concat())
}

/// Makes the frame of an [`Order`] or a [`Notice`].
pub fn control(message: &impl Serialize) -> io::Result<Vec<u8>> {
    frame(Lane::Control, &postcard::to_stdvec(message).map_err(io::Error::other)?)
}

/// Reads one frame into `body`. A malformed one gives [`io::ErrorKind::InvalidData`].
pub fn read(stream: &mut impl Read, body: &mut Vec<u8>) -> io::Result<Lane> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let [a, b, c, number] = header;
    let lanes = [Lane::Control, Lane::Channel, Lane::World, Lane::Root];
    let lane = lanes.into_iter().find(|lane| *lane as u8 == number);
    let lane = lane.ok_or_else(|| invalid(format!("there is no lane {number}")))?;
    body.resize(checked(u32::from_le_bytes([a, b, c, 0]) as usize)?, 0);
    stream.read_exact(body)?;
    Ok(lane)
}

fn checked(length: usize) -> io::Result<usize> {
    match length {
        1..=MAX_BODY => Ok(length),
        _ => Err(invalid(format!("a frame has {length} bytes, not 1 to {MAX_BODY}"))),
    }
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_their_lanes_and_bodies() {
        let sent = [(Lane::World, vec![7; MAX_BODY]), (Lane::Channel, vec![1])];
        let bytes: Vec<u8> = sent.iter().flat_map(|(l, body)| frame(*l, body).unwrap()).collect();
        let (mut stream, mut body) = (bytes.as_slice(), Vec::new());
        for (lane, expected) in sent {
            assert_eq!((read(&mut stream, &mut body).unwrap(), &body), (lane, &expected));
        }
    }

    #[test]
    fn an_empty_or_oversized_frame_and_an_unknown_lane_are_refused_from_the_header() {
        for header in [[0, 0, 0, 2], [0xff, 0xff, 0xff, 3], [1, 0, 0, 0], [1, 0, 0, 5]] {
            let error = read(&mut header.as_slice(), &mut Vec::new()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
