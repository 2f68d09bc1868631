//! The messages between a keeper and its guest, and how they are framed on one byte stream.
//!
//! A frame is a little-endian `u32` length, then that many bytes of postcard. Input and output
//! are flow-controlled for each run, so a slow reader stalls its own run and no other.

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::net::{FromNet, ToNet};

/// Raised whenever a message changes. Both ends must agree on it.
pub const VERSION: u32 = 5;
/// The largest frame. It leaves room for the longest command line that Linux accepts by default.
pub const MAX_FRAME: usize = 4 << 20;
/// The most bytes in one `Input` or `Output` message.
pub const MAX_CHUNK: usize = 64 << 10;
/// How many bytes of a run's input, or of its output, may be sent and not yet credited.
/// The guest reads more output only while it has credit for a whole [`MAX_CHUNK`].
pub const WINDOW: usize = 512 << 10;
/// As the first word of a command, names the guest's own program.
pub const GUEST_PROGRAM: &str = "arc-guest";

/// Names a run on the channel. The keeper picks it, and never uses one twice.
pub type Slot = u32;

/// From the keeper to the guest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToGuest {
    /// Find and hash the program, but do not start it. Answered by `Prepared` or `Failed`.
    Prepare(Slot, Spawn),
    /// Start a prepared run, now that the log has it. Ends with `Exited` or `Failed`.
    Start(Slot),
    /// Bytes for the run's standard input.
    Input(Slot, ByteBuf),
    /// The run's standard input has ended.
    InputEnd(Slot),
    /// This many bytes of the run's output were consumed.
    Credit(Slot, u32),
    /// The run's terminal has a new size.
    Resize(Slot, TerminalSize),
    /// Send this signal to the run's process group. `SIGKILL` reaches its whole session.
    /// A run that is prepared and not started is forgotten, with no answer.
    Signal(Slot, i32),
    /// Nobody reads this stream any more: close it, so that the writer gets `SIGPIPE`.
    CloseOutput(Slot, Stream),
    /// For the network.
    Net(ToNet),
}

/// From the guest to the keeper, which trusts none of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromGuest {
    /// The first message: the guest is confined, and speaks this [`VERSION`].
    Ready(u32),
    /// The program was found.
    Prepared(Slot, Executable),
    /// The run could not start, and is forgotten.
    Failed(Slot, Failure),
    /// Bytes that the run wrote.
    Output(Slot, Stream, ByteBuf),
    /// This many bytes of the run's input were consumed or dropped.
    Credit(Slot, u32),
    /// The run's first process ended with this status (128+N for signal N), and all that it wrote
    /// has been sent.
    Exited(Slot, u8),
    /// From the network.
    Net(FromNet),
    /// The run's first process has this ID. It comes once, before any output.
    Started(Slot, u32),
}

/// What to run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    /// The program and its arguments. A bare name is looked for in `env`'s `PATH`.
    pub command: Vec<ByteBuf>,
    /// The whole environment.
    pub env: Vec<(ByteBuf, ByteBuf)>,
    /// Where the run starts.
    pub workdir: ByteBuf,
    /// Gives the run a terminal of its own, of this size, as its standard input and output.
    pub terminal: Option<TerminalSize>,
    /// Whether standard error is the same pipe or terminal as standard output.
    pub merged: bool,
}

/// A terminal's size in characters.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Height.
    pub rows: u16,
    /// Width.
    pub columns: u16,
}

/// One of a run's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output, or the terminal.
    Out,
    /// Standard error.
    Err,
}

/// The file that a command names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Executable {
    /// Its absolute path in the sandbox.
    pub path: ByteBuf,
    /// Its BLAKE3 hash, unless it cannot be read or is over 1 GiB.
    pub hash: Option<[u8; 32]>,
}

/// Why a run did not start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// 127 if the program was not found, 126 if it cannot be executed, else 125.
    pub status: u8,
    /// The cause, for a person.
    pub reason: String,
}

/// Encodes one message as a frame.
pub fn encode<T: Serialize>(message: &T) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_io(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).unwrap_or(u32::MAX).to_le_bytes();
    body_length(length)?;
    frame[..4].copy_from_slice(&length);
    Ok(frame)
}

/// The length that a frame's first four bytes announce, if it is within [`MAX_FRAME`].
pub fn body_length(header: [u8; 4]) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        length @ ..=MAX_FRAME => Ok(length),
        length => {
            Err(invalid(format!("a message of {length} bytes is over the limit of {MAX_FRAME}")))
        }
    }
}

/// Decodes the body of a frame.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(message),
        Ok(_) => Err(invalid("a message has bytes after its end".into())),
        Err(error) => Err(invalid(format!("a message is malformed: {error}"))),
    }
}

/// Reads one message, or `None` if the stream ends before a frame's header.
pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<Option<T>> {
    let mut header = [0; 4];
    match stream.read_exact(&mut header) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    let mut body = vec![0; body_length(header)?];
    stream.read_exact(&mut body)?;
    decode(&body).map(Some)
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_follow_one_another() {
        let messages = [ToGuest::Input(7, vec![0xff; MAX_CHUNK].into()), ToGuest::InputEnd(7)];
        let bytes: Vec<u8> = messages.iter().flat_map(|m| encode(m).unwrap()).collect();
        let mut stream = bytes.as_slice();
        for message in messages {
            assert_eq!(read(&mut stream).unwrap(), Some(message));
        }
        assert_eq!(read::<ToGuest>(&mut stream).unwrap(), None);
    }

    #[test]
    fn an_oversized_frame_is_neither_written_nor_read() {
        assert!(encode(&ToGuest::Input(0, vec![0; MAX_FRAME].into())).is_err());
        let error = read::<FromGuest>(&mut [0xff; 4].as_slice()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn a_cut_padded_or_unknown_body_is_an_error() {
        let frame = encode(&FromGuest::Output(1, Stream::Err, b"text".to_vec().into())).unwrap();
        for length in 4..frame.len() {
            assert!(read::<FromGuest>(&mut &frame[..length]).is_err());
        }
        assert!(decode::<FromGuest>(&[&frame[4..], &[0]].concat()).is_err());
        assert!(decode::<FromGuest>(&[0x7f]).is_err());
    }
}
