//! What one side of a WebSocket takes of the memory that all of a sandbox's have together.
//!
//! Its buffers grow to its largest message and never shrink, so a share is kept until it closes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::limits;

/// Not charged. It covers the heads of frames, and what is read ahead of the next message.
const SLACK: usize = limits::SLICE / 2;

/// A stream whose reads fail with `OutOfMemory` once its share cannot grow to hold them.
pub(crate) struct Charged<S> {
    stream: S,
    pub(crate) share: Share,
}

#[derive(Clone)]
pub(crate) struct Share(Arc<Mutex<Account>>);

struct Account {
    pool: Arc<Semaphore>,
    /// One for each whole slice, so small messages need none.
    permits: Vec<OwnedSemaphorePermit>,
    /// What the peer's pings and pongs have besides their payloads. A client's have a mask.
    head: usize,
    /// The bytes read of the next text or binary message.
    unfinished: usize,
    /// The bytes of pongs that the peer has not taken.
    pongs: usize,
}

impl<S> Charged<S> {
    /// `role` is the gateway's.
    pub(crate) fn new(stream: S, role: Role, pool: Arc<Semaphore>) -> Self {
        let head = if role == Role::Server { 6 } else { 2 };
        let account = Account { pool, permits: Vec::new(), head, unfinished: 0, pongs: 0 };
        Self { stream, share: Share(Arc::new(Mutex::new(account))) }
    }
}

impl Share {
    /// Notes that `message` has come whole.
    pub(crate) fn took(&self, message: &Message) {
        let mut account = self.0.lock();
        let size = account.head + message.len();
        // Pings and pongs may come between the parts of another message.
        let is_data = message.is_text() || message.is_binary();
        account.unfinished = if is_data { 0 } else { account.unfinished.saturating_sub(size) };
        if message.is_ping() {
            account.pongs = (account.pongs + size).min(limits::MESSAGE);
        }
    }

    fn charge(&self, bytes: usize) -> io::Result<()> {
        let mut account = self.0.lock();
        account.unfinished = (account.unfinished + bytes).min(limits::MESSAGE);
        let needed = (account.unfinished + account.pongs).saturating_sub(SLACK) / limits::SLICE;
        while account.permits.len() < needed {
            let permit = account.pool.clone().try_acquire_owned();
            account.permits.push(permit.map_err(|_| io::ErrorKind::OutOfMemory)?);
        }
        Ok(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Charged<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        Poll::Ready(self.share.charge(buffer.filled().len() - before))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Charged<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// A WebSocket flushes only once it has written all that it held.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.share.0.lock().pongs = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
