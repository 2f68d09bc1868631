//! Taking an admitted request to its upstream.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};
use tokio::task::yield_now;

use crate::credential::{Secret, Source};
use crate::dial::Destination;
use crate::gateway::{Gateway, Slot};
use crate::pipe::{Feed, Pipe};
use crate::pool::{Failure, Head, Link};
use crate::progress::Progress;
use crate::reply::{self, Ending, Outlet};
use crate::request::Upload;
use crate::scrub::Echoes;
use crate::trust::Offer;
use crate::websocket::Upgrade;
use crate::{Direction, Fate, Pass, Refusal, Request, RequestKind, Route, headers, limits};

pub(crate) enum Outcome {
    /// All of the reply was passed on but its ending.
    Replied(Ending),
    Upgraded(Upgrade),
}

pub(crate) async fn forward<P: Pass>(
    slot: &Arc<Slot>,
    progress: &Progress<P>,
    route: &Route,
    request: &mut Request,
    outlet: &mut Outlet,
) -> Result<Outcome, Refusal> {
    let gateway = &*slot.gateway;
    let to = Destination::new(request.target(), request.service(), route);
    let socket = request.kind() == RequestKind::WebSocket;
    let Request { head, upload, upgrade, .. } = request;

    let (feed, body) = begin_upload(progress, upload).await?;
    let (secret, echoes) = authenticate(slot, route, &to, head).await?;
    let inspected = secret.is_some() || progress.is_metered();
    if inspected {
        headers::ask_for_legible(&mut head.headers);
    }

    let exchange = async {
        let offer = if socket { Offer::Http1 } else { Offer::Both };
        let (link, mut response) = send(gateway, progress, &to, offer, head, body).await?;
        let status = response.status();
        progress.reach(Fate::Answered(status.as_u16()));
        if status == StatusCode::UNAUTHORIZED
            && let Some(Source::OAuth(renewer)) = route.credential.as_ref().map(|it| &it.source)
            && let Some(token) = &secret
        {
            renewer.rejected(token);
        }
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        progress.meter(|meter| meter.answered(status.as_u16(), content_type));

        if status.is_informational() {
            let client = upgrade.take().filter(|_| socket);
            return Upgrade::accept(client, &mut response, echoes).await.map(Outcome::Upgraded);
        }
        let ending = reply::relay(progress, response, inspected, &echoes, outlet).await?;
        if progress.is_uploaded() {
            gateway.pool.give_back(&to, link);
        }
        Ok(Outcome::Replied(ending))
    };
    tokio::select! {
        biased;
        Err(refusal) = continue_upload(progress, upload, feed) => Err(refusal),
        outcome = exchange => outcome,
    }
}

/// Gets the first piece past the warden before anything is dialled. Most bodies are only that,
/// so a refusal leaves them unsent rather than in doubt.
async fn begin_upload<P: Pass>(
    progress: &Progress<P>,
    upload: &mut Upload,
) -> Result<(Option<Feed>, Pipe), Refusal> {
    let first = if upload.is_forthcoming() { upload.next().await? } else { None };
    let first = first.unwrap_or_default();
    carry(progress, &first).await?;
    if upload.is_over() {
        progress.finish_upload();
        return Ok((None, Pipe::whole(first)));
    }
    let (feed, body) = Pipe::starting_with(first);
    Ok((Some(feed), body))
}

/// Returns only if the upload fails. An upstream that stops reading may still answer.
async fn continue_upload<P: Pass>(
    progress: &Progress<P>,
    upload: &mut Upload,
    feed: Option<Feed>,
) -> Result<Infallible, Refusal> {
    if let Some(feed) = feed {
        loop {
            let Some(bytes) = upload.next().await? else {
                progress.finish_upload();
                feed.end(None).await;
                break;
            };
            carry(progress, &bytes).await?;
            if upload.is_over() {
                progress.finish_upload();
            }
            if !feed.send(bytes).await {
                break;
            }
        }
    }
    std::future::pending().await
}

async fn carry<P: Pass>(progress: &Progress<P>, bytes: &Bytes) -> Result<(), Refusal> {
    for (index, slice) in bytes.chunks(limits::SLICE * 4).enumerate() {
        if index > 0 {
            yield_now().await;
        }
        progress.carry(Direction::Sent, slice)?;
        progress.meter(|meter| meter.sent(slice));
    }
    Ok(())
}

/// Swaps the route's secret in, if it has one.
async fn authenticate(
    slot: &Arc<Slot>,
    route: &Route,
    to: &Destination,
    head: &mut Head,
) -> Result<(Option<Secret>, Echoes), Refusal> {
    let Some(credential) = &route.credential else { return Ok((None, Echoes::default())) };
    let (secret, previous) = match &credential.source {
        Source::Fixed(secret) => (secret.clone(), None),
        Source::OAuth(renewer) => {
            let tokens = renewer.tokens(slot, to).await?;
            (tokens.current, tokens.previous)
        }
    };
    let mut echoes = credential.swap(&secret, &mut head.headers)?;
    if let Some(previous) = previous {
        echoes.add(&previous);
    }
    headers::ask_for_whole(&mut head.headers);
    Ok((Some(secret), echoes))
}

/// Tries again only where the upstream provably did not take the request.
async fn send<P: Pass>(
    gateway: &Gateway,
    progress: &Progress<P>,
    to: &Destination,
    offer: Offer,
    head: &Head,
    mut body: Pipe,
) -> Result<(Link, Response<Incoming>), Refusal> {
    for attempt in 0..limits::ATTEMPTS {
        let reusable = attempt == 0 && offer == Offer::Both;
        let pooled = if reusable { gateway.pool.take(to) } else { None };
        let mut link = match pooled {
            Some(link) => link,
            None => {
                let link = Link::open(&gateway.dialler, to, offer).await?;
                gateway.pool.share(to, &link);
                link
            }
        };
        progress.reach(Fate::Unknown);
        match link.send(to, head, body).await {
            Ok(response) => return Ok((link, response)),
            Err(Failure::Lost(refusal)) => return Err(refusal),
            Err(Failure::Untaken(returned)) => {
                progress.reach(Fate::Unsent);
                let Some(returned) = returned else { break };
                body = returned;
            }
        }
    }
    Err(Refusal::unreachable("The upstream did not take the request. It is safe to send again."))
}
