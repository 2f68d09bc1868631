//! How long the body of a request, or of an answer, may go on.

use std::io;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::Pass;

/// How long a client may send nothing of a body that it has begun.
const SILENCE: Duration = Duration::from_secs(30);
/// How long the rest of a body is read after it has been refused.
const LINGER: Duration = Duration::from_secs(2);

/// What is left of a request's body.
struct Rest(Option<BodyDataStream>);

/// A request's body, which fails if it stalls.
pub(super) fn patient(body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let next = |mut rest: Rest| async move {
        let mut body = rest.0.take()?;
        let chunk = match timeout(SILENCE, body.next()).await {
            Ok(chunk) => chunk?.map_err(io::Error::other),
            Err(_) => Err(io::Error::other(format!("nothing came for {SILENCE:?}"))),
        };
        rest.0 = chunk.is_ok().then_some(body);
        Some((chunk, rest))
    };
    Body::from_stream(stream::unfold(Rest(Some(body.into_data_stream())), next).fuse())
}

/// An answer's body. A stream keeps its request open, and breaks off when that is withdrawn.
pub(super) fn ending_with(pass: Pass, body: Body) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    let withdrawn = Box::pin(async move { pass.withdrawn().await.error });
    let open = Some((body.into_data_stream(), withdrawn));
    let chunks = stream::unfold(open, |open| async {
        let (mut body, mut withdrawn) = open?;
        let chunk = tokio::select! {
            biased;
            error = &mut withdrawn => return Some((Err(io::Error::other(error)), None)),
            chunk = body.next() => chunk?.map_err(io::Error::other),
        };
        Some((chunk, Some((body, withdrawn))))
    });
    Body::from_stream(chunks.fuse())
}

impl Drop for Rest {
    /// Closing a connection with bytes unread resets it, and the client would not see the reason.
    fn drop(&mut self) {
        if let (Some(mut body), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            let drain = async move { while let Some(Ok(_)) = body.next().await {} };
            runtime.spawn(async { timeout(LINGER, drain).await });
        }
    }
}
