//! A body that another task feeds, and that fails unless it is ended on purpose.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{mpsc, oneshot};

use crate::Refusal;

/// The reading end, which hyper holds.
pub(crate) struct Pipe {
    first: Bytes,
    rest: Option<mpsc::Receiver<Piece>>,
    broken: bool,
    cause: Cause,
    presence: Option<oneshot::Sender<()>>,
}

/// The writing end. Dropping it breaks the body.
pub(crate) struct Feed(mpsc::Sender<Piece>, Cause);

/// Why the body was broken, if that was said.
type Cause = Arc<OnceLock<Refusal>>;

enum Piece {
    Data(Bytes),
    End(Option<HeaderMap>),
}

impl Pipe {
    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self { first: bytes, rest: None, broken: false, cause: Cause::default(), presence: None }
    }

    pub(crate) fn starting_with(first: Bytes) -> (Feed, Self) {
        let (sender, receiver) = mpsc::channel(1);
        let pipe = Self { rest: Some(receiver), ..Self::whole(first) };
        (Feed(sender, pipe.cause.clone()), pipe)
    }

    /// Keeps `presence` for as long as the body has a reader.
    pub(crate) fn hold(&mut self, presence: oneshot::Sender<()>) {
        self.presence = Some(presence);
    }

    /// A second copy, if all of the body is at hand.
    pub(crate) fn copy(&self) -> Option<Self> {
        self.rest.is_none().then(|| Self::whole(self.first.clone()))
    }
}

impl Feed {
    /// Waits for room. Returns whether the body still has a reader.
    pub(crate) async fn send(&self, bytes: Bytes) -> bool {
        bytes.is_empty() || self.0.send(Piece::Data(bytes)).await.is_ok()
    }

    /// Breaks the body, with an error that holds `refusal`.
    pub(crate) fn cut(self, refusal: &Refusal) {
        self.1.get_or_init(|| refusal.clone());
    }

    pub(crate) async fn end(self, trailers: Option<HeaderMap>) {
        let _ = self.0.send(Piece::End(trailers)).await;
    }
}

impl Body for Pipe {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        match ready!(rest.poll_recv(context)) {
            Some(Piece::Data(bytes)) => Poll::Ready(Some(Ok(Frame::data(bytes)))),
            Some(Piece::End(trailers)) => {
                self.rest = None;
                Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
            }
            None if self.broken => {
                let kind = io::ErrorKind::ConnectionAborted;
                let cause = self.cause.get().cloned();
                Poll::Ready(Some(Err(cause.map_or(kind.into(), |it| io::Error::new(kind, it)))))
            }
            None => {
                // On an error hyper drops what it has buffered. One pause lets it flush first.
                self.broken = true;
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.first.len() as u64),
            Some(_) => SizeHint::default(),
        }
    }
}
