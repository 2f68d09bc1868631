//! Frames on an asynchronous stream, to a client or to a guest.

use std::io;
use std::os::unix::net::UnixStream;

use arc_guest::protocol;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

pub(super) struct Receiver(BufReader<OwnedReadHalf>);

pub(super) struct Sender(OwnedWriteHalf);

pub(super) fn split(stream: tokio::net::UnixStream) -> (Receiver, Sender) {
    let (reader, writer) = stream.into_split();
    (Receiver(BufReader::new(reader)), Sender(writer))
}

pub(super) fn adopt(stream: UnixStream) -> io::Result<(Receiver, Sender)> {
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream).map(split)
}

impl Receiver {
    /// The next message. Cancelling it loses the stream's place.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut header = [0; 4];
        self.0.read_exact(&mut header).await?;
        let mut body = vec![0; protocol::body_length(header)?];
        self.0.read_exact(&mut body).await?;
        protocol::decode(&body)
    }
}

impl Sender {
    pub(super) async fn send<T: Serialize + Sync>(&mut self, message: &T) -> io::Result<()> {
        self.0.write_all(&protocol::encode(message)?).await
    }
}
