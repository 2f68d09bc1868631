//! The stream of one call, from a caller that is not trusted.

use std::io;

use arc_guest::calls::{self, FromCaller, ToCaller};
use arc_guest::protocol::{self, MAX_CHUNK, Stream as Output};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::keeper::net::Stream;

pub(super) struct Ear(ReadHalf<Stream>);
pub(super) struct Mouth(WriteHalf<Stream>);

pub(super) fn split(stream: Stream) -> (Ear, Mouth) {
    let (reader, writer) = tokio::io::split(stream);
    (Ear(reader), Mouth(writer))
}

impl Ear {
    pub(super) async fn hear(&mut self) -> io::Result<FromCaller> {
        let length = self.0.read_u32_le().await? as usize;
        if length > calls::MAX_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await?;
        protocol::decode(&body)
    }

    /// Returns once the caller has gone, or has spoken out of turn.
    pub(super) async fn silence(&mut self) -> io::Error {
        let _ = self.0.read_u8().await;
        io::ErrorKind::ConnectionAborted.into()
    }
}

impl Mouth {
    pub(super) async fn say(&mut self, message: &ToCaller) -> io::Result<()> {
        self.0.write_all(&protocol::encode(message)?).await
    }

    pub(super) async fn print(&mut self, output: Output, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(MAX_CHUNK) {
            self.say(&ToCaller::Output(output, chunk.to_vec().into())).await?;
        }
        Ok(())
    }

    /// Prints why the call failed, and passes its status on.
    pub(super) async fn fail(&mut self, status: u8, cause: &str) -> io::Result<u8> {
        self.print(Output::Err, format!("arc: {}\n", cause.trim_end()).as_bytes()).await?;
        Ok(status)
    }

    pub(super) async fn exit(mut self, status: u8) -> io::Result<()> {
        self.say(&ToCaller::Exit(status)).await?;
        self.0.shutdown().await
    }
}
