//! Waits for a server's reply from a thread that may block.

use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

use arc_gateway::{Refusal, Streamed};
use http_body_util::BodyExt;
use hyper::Response;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

/// Runs `work` on the keeper's thread, and waits for it. That thread must not call this.
pub(super) fn wait<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    runtime.spawn(async move { drop(sender.send(work.await)) });
    receiver.recv().map_err(|_| io::Error::other("the computer is stopping"))?
}

/// Reads a body of at most `most` bytes, of which each MiB may take `patience`.
pub(super) async fn gather(
    reply: Streamed,
    most: usize,
    patience: Duration,
) -> io::Result<Response<Vec<u8>>> {
    let ((head, mut body), mut bytes) = (reply.into_parts(), Vec::new());
    let mut deadline = Instant::now() + patience;
    let late = |_| io::Error::new(ErrorKind::TimedOut, "the reply came too slowly");
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(late)? {
        let piece =
            frame.map_err(|cut| cut.downcast().map_or_else(|other| other, refused))?.into_data();
        let (piece, before) = (piece.unwrap_or_default(), bytes.len());
        if piece.len() > most - before {
            let reason = format!("the reply is over the limit of {} MiB", most >> 20);
            return Err(io::Error::new(ErrorKind::FileTooLarge, reason));
        }
        bytes.extend_from_slice(&piece);
        if bytes.len() >> 20 > before >> 20 {
            deadline = Instant::now() + patience;
        }
    }
    Ok(Response::from_parts(head, bytes))
}

/// A refusal as a file's error.
pub(super) fn refused(refusal: Refusal) -> io::Error {
    let kind = match (refusal.status, refusal.kind) {
        (_, "budget_spent") => ErrorKind::QuotaExceeded,
        (_, "not_granted" | "grant_expired") => ErrorKind::NotFound,
        (400, _) => ErrorKind::InvalidInput,
        (403, _) => ErrorKind::PermissionDenied,
        (504, _) => ErrorKind::TimedOut,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, refusal)
}
