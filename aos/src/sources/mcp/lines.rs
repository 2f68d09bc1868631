//! Measures each line of a server on stdio. The client library would parse any that is short
//! enough, pass over one that is too deep, and read a long one to its end.

use std::io;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::unfit::Unfit;
use crate::sources::json;
use crate::worlds::MAX_TOOL_BYTES;

/// A line is read in pieces. One piece is more than the library takes as a message.
const PIECE: u64 = MAX_TOOL_BYTES as u64 + 1;
/// A shorter line that is over the limit fails only its own call.
const MAX_PIECES: usize = 4;

/// What a server sent too much of, once it has been cut off for that.
pub(super) type Excess = Arc<OnceLock<String>>;

/// What a message is about. Reading it takes no memory for the rest.
#[derive(Deserialize)]
struct Head {
    id: rmcp::model::RequestId,
    method: Option<IgnoredAny>,
}

/// The server's output, with an error in place of each answer that is too much to parse.
pub(super) fn screened(
    server: impl AsyncRead + Send + Unpin + 'static,
    excess: Excess,
) -> DuplexStream {
    let (near, mut far) = tokio::io::duplex(64 << 10);
    tokio::spawn(async move {
        let (mut server, mut pieces) = (BufReader::new(server), 0);
        while pieces < MAX_PIECES {
            let mut line = Vec::new();
            if (&mut server).take(PIECE).read_until(b'\n', &mut line).await? == 0 {
                return Ok(());
            }
            let ends = line.ends_with(b"\n") || line.len() <= MAX_TOOL_BYTES;
            far.write_all(&if ends && pieces == 0 { fit(line) } else { line }).await?;
            pieces = if ends { 0 } else { pieces + 1 };
        }
        excess.get_or_init(|| format!("more than {MAX_TOOL_BYTES} bytes"));
        io::Result::Ok(())
    });
    near
}

fn fit(line: Vec<u8>) -> Vec<u8> {
    let Err(excess) = json::measure(&line) else { return line };
    let answer = serde_json::from_slice(&line).ok().filter(|head: &Head| head.method.is_none());
    answer.map_or(Vec::new(), |Head { id, .. }| (Unfit(excess).answer_to(id) + "\n").into())
}
