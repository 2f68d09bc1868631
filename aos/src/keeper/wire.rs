//! Frames on an asynchronous stream, to a client or to a guest.

use std::io;
use std::os::unix::net::UnixStream;

use arc_guest::protocol;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

pub(super) struct Receiver {
    reader: BufReader<OwnedReadHalf>,
    /// What has come of the next frame.
    pub partial: Vec<u8>,
}

pub(super) struct Sender(OwnedWriteHalf);

pub(super) fn split(stream: tokio::net::UnixStream) -> (Receiver, Sender) {
    let (reader, writer) = stream.into_split();
    (Receiver { reader: BufReader::new(reader), partial: Vec::new() }, Sender(writer))
}

pub(super) fn adopt(stream: UnixStream) -> io::Result<(Receiver, Sender)> {
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream).map(split)
}

/// The stream itself, from the end of the last frame.
pub(super) fn unframed<'a>(
    receiver: &'a mut Receiver,
    sender: &'a mut Sender,
) -> impl AsyncRead + AsyncWrite + Unpin + 'a {
    tokio::io::join(&mut receiver.reader, &mut sender.0)
}

impl Receiver {
    /// The next message. Cancelling it loses nothing.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            let body = self.partial.first_chunk().map(|header| protocol::body_length(*header));
            let missing = (4 + body.transpose()?.unwrap_or(0)).saturating_sub(self.partial.len());
            if missing == 0 {
                return protocol::decode(&std::mem::take(&mut self.partial)[4..]);
            }
            self.partial.reserve_exact(missing);
            if (&mut self.reader).take(missing as u64).read_buf(&mut self.partial).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

impl Sender {
    /// Writes some of `bytes`. Cancelling it writes none.
    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).await
    }

    pub(super) async fn send<T: Serialize + Sync>(&mut self, message: &T) -> io::Result<()> {
        self.0.write_all(&protocol::encode(message)?).await
    }
}
