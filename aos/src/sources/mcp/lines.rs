//! Measures each line of a server on stdio. The client library would parse any that is short
//! enough, pass over one that is too deep, and read a long one to its end.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::sources::json::Gauge;
use crate::worlds::MAX_TOOL_BYTES;

/// A shorter line that is over the limit fails only its own call.
const MAX_LINE: usize = 4 * MAX_TOOL_BYTES;

/// What a server's message had too much of, once it has been cut off for that.
pub(super) type Excess = Arc<OnceLock<String>>;

pub(super) struct Lines<R> {
    inner: R,
    excess: Excess,
    gauge: Gauge,
    length: usize,
}

impl<R> Lines<R> {
    pub(super) fn new(inner: R, excess: Excess) -> Self {
        Self { inner, excess, gauge: Gauge::default(), length: 0 }
    }

    fn measure(&mut self, bytes: &[u8]) -> Result<(), String> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.length += piece.len();
            if self.length > MAX_LINE {
                return Err(format!("more than {MAX_TOOL_BYTES} bytes"));
            }
            self.gauge.take(piece)?;
            if piece.ends_with(b"\n") {
                (self.gauge, self.length) = Default::default();
            }
        }
        Ok(())
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Lines<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(context, buffer))?;
        Poll::Ready(self.measure(&buffer.filled()[start..]).map_err(|excess| {
            buffer.set_filled(start);
            io::Error::other(self.excess.get_or_init(|| excess).clone())
        }))
    }
}
