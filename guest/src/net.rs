//! The part of the protocol that stands in for a network card: names, connections, and the calls
//! of the `arc` command.
//!
//! Each stream is flow-controlled by itself, so a stalled one holds up nothing else.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// How many connections and calls may be open at once. One more is reset.
pub const MAX_STREAMS: usize = 256;
/// How many bytes of a stream the guest may have sent and not had credited.
pub const OUTWARD_WINDOW: usize = 64 << 10;
/// The same for the keeper. Downloads are the larger, and their buffers are the sandbox's memory.
pub const INWARD_WINDOW: usize = 256 << 10;
/// How many lookups may wait for an answer.
pub const MAX_LOOKUPS: usize = 256;
/// The most ports of one name, and the most entries in [`ToNet::Listen`].
pub const MAX_PORTS: usize = 256;

/// Names a stream or a lookup. The guest picks it, each higher than the last.
pub type Id = u64;

/// From the keeper to the guest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToNet {
    /// The ports that a name is open on. With none, it does not resolve.
    Resolved(Id, Vec<u16>),
    /// Listen on these hosts, which need no DNS, in place of the ones before. The guest does so
    /// before it reads another message, and answers `Listening` with the same number.
    Listen(u64, Vec<(String, u16)>),
    /// Something happened to a stream.
    Stream(Id, Segment),
    /// Both directions of a stream are over: deliver what was sent, and close it.
    Close(Id),
    /// Connect to this port of the guest's loopback. Answered by `Dialed` with the same number.
    Dial(u64, u16),
}

/// From the guest to the keeper, which trusts none of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromNet {
    /// A program looked this name up. Answered by `Resolved`.
    Lookup(Id, String),
    /// This list is in force.
    Listening(u64),
    /// A program connected to this host and port.
    Open(Id, String, u16),
    /// Something happened to a stream.
    Stream(Id, Segment),
    /// A program ran `arc`, and speaks of [that](crate::calls) on this stream.
    Call(Id),
    /// The stream that a `Dial` has opened, unless nothing listens there.
    Dialed(u64, Option<Id>),
}

/// One step of a stream, in either direction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Segment {
    /// Bytes, within the sender's window.
    Data(ByteBuf),
    /// This many of the other side's bytes were consumed.
    Credit(u32),
    /// The sender has no more bytes, and still reads.
    End,
    /// The stream was cut, and the sender has forgotten it.
    Reset,
}
