//! TCP connections to upstreams.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::limits;

/// A stream that can still be probed once TLS and HTTP own it.
pub(crate) struct Socket(Arc<Mutex<TcpStream>>);

/// Asks the kernel about a socket. The runtime's own view may be a turn out of date.
#[derive(Clone)]
pub(crate) struct Probe(Weak<Mutex<TcpStream>>);

impl Socket {
    /// Takes the first address to answer, so that a dead IPv6 route costs little.
    pub(crate) async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Self> {
        let first_is_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
        let (mut waiting, others): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|address| address.is_ipv4() == first_is_v4);
        for (index, other) in others.into_iter().enumerate() {
            waiting.insert(waiting.len().min(index * 2 + 1), other);
        }
        let mut waiting = waiting.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        loop {
            attempts.extend(waiting.next().map(TcpStream::connect));
            tokio::select! {
                attempt = attempts.next() => match attempt {
                    Some(Ok(stream)) => {
                        stream.set_nodelay(true)?;
                        return Ok(Self(Arc::new(Mutex::new(stream))));
                    }
                    Some(Err(error)) => failure = error,
                    None => return Err(failure),
                },
                () = sleep(limits::HEAD_START), if waiting.len() > 0 => {}
            }
        }
    }

    pub(crate) fn probe(&self) -> Probe {
        Probe(Arc::downgrade(&self.0))
    }
}

impl Probe {
    /// Whether the peer has closed its end.
    pub(crate) fn is_closed(&self) -> bool {
        self.shows(PollFlags::RDHUP)
    }

    /// Whether anything waits to be read, be it only the end.
    pub(crate) fn is_readable(&self) -> bool {
        self.shows(PollFlags::IN)
    }

    fn shows(&self, events: PollFlags) -> bool {
        let Some(stream) = self.0.upgrade() else { return true };
        let stream = stream.lock();
        poll(&mut [PollFd::new(&*stream, events)], Some(&Timespec::default())) != Ok(0)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}
