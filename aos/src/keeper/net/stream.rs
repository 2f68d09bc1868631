//! One connection from a sandbox, as the rest of the keeper sees it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arc_guest::net::Id;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::streams::{Flow, Streams};

/// A program's connection. What is written is sent at once, with no need to flush.
///
/// Only `shutdown` ends it properly. Dropped without that, it is reset, so that the program cannot
/// take a reply that was cut for a whole one.
pub(crate) struct Stream {
    streams: Arc<Streams>,
    id: Id,
}

impl Stream {
    pub(super) fn new(streams: Arc<Streams>, id: Id) -> Self {
        Self { streams, id }
    }

    fn poll<T>(&self, step: impl FnOnce(&mut Flow) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        self.streams.with(self.id, step).unwrap_or_else(|| fail(ErrorKind::ConnectionReset))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|flow| {
            if flow.received.is_empty() && !flow.guest_ended {
                if flow.cut {
                    return fail(ErrorKind::ConnectionReset);
                }
                flow.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
            let (front, _) = flow.received.as_slices();
            let length = front.len().min(buffer.remaining());
            buffer.put_slice(&front[..length]);
            flow.received.drain(..length);
            flow.owed += length;
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(|flow| {
            if flow.cut || flow.shut_down {
                return fail(ErrorKind::BrokenPipe);
            }
            if flow.room() == 0 {
                flow.writer = Some(context.waker().clone());
                return Poll::Pending;
            }
            let total = flow.room().min(parts.iter().map(|part| part.len()).sum());
            flow.unsent.reserve_exact(total);
            for part in parts {
                let length = part.len().min(flow.room());
                flow.unsent.extend_from_slice(&part[..length]);
                flow.in_flight += length;
            }
            Poll::Ready(Ok(total))
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|flow| {
            flow.shut_down = true;
            Poll::Ready(Ok(()))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.streams.with(self.id, |flow| flow.dropped = true);
    }
}

fn fail<T>(kind: ErrorKind) -> Poll<io::Result<T>> {
    Poll::Ready(Err(kind.into()))
}
