//! Brings each request and its computer together, and holds the answer back until all that it tells
//! of is in the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_aos::{Error, ErrorKind};
use arc_owner::fleet::{Depth, Key, SILENCE, Standing};
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;

use super::demand::{COMPUTER, Demand, HOOKS};
use super::peer::broken_off;
use super::steward::Visit;
use super::{Errand, Found, FromPeer, Node, Role};
use crate::app::{App, blocking};
use crate::failure::{Answer, Failure};
use crate::guard::Pass;

/// More than any route beneath a computer takes.
const MAX_BODY: usize = 8 << 20;
/// How long a request waits for a node to have its computer.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) async fn route(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let Some((node, pattern)) = app.node.clone().zip(pattern) else {
        return Ok(next.run(request).await);
    };
    if pattern.as_str().starts_with("/v1/secrets") {
        let share = |node: Arc<Node>| async {
            blocking(move || node.share()).await.map_err(Failure::unavailable)
        };
        share(node.clone()).await?;
        let response = next.run(request).await;
        return share(node).await.map(|()| response);
    }
    let Some((key, errand)) = node.errand(&request, pattern.as_str()) else {
        return Ok(next.run(request).await);
    };
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY).await.map_err(|_| {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            Error::input("the body is too large, or was cut"),
        )
    })?;
    let (began, is_from_peer) = (Instant::now(), parts.extensions.get::<FromPeer>().is_some());
    while began.elapsed() < PATIENCE {
        let (seeker, sought) = (node.clone(), (key.clone(), errand.clone()));
        let found = blocking(move || seeker.seek(&sought.0, &sought.1)).await;
        let request = || Request::from_parts(parts.clone(), body.clone().into());
        match found.map_err(Failure::unavailable)? {
            Found::Here(visit) => {
                let held = visit.0.clone();
                match answer(visit, pattern.as_str(), request(), next.clone()).await {
                    // Another node has taken it meanwhile, and a read can be asked again.
                    Err(_) if held.hold.is_over() && parts.method.is_safe() => {}
                    answered => return answered,
                }
            }
            Found::Absent => return Ok(next.run(request()).await),
            _ if is_from_peer => {
                let error = Error::new(ErrorKind::Busy, "this node does not have the computer");
                return Err(Failure::new(StatusCode::MISDIRECTED_REQUEST, error));
            }
            Found::Elsewhere(holder, address) => {
                if let Some(response) = node.forward(holder, &address, &parts, body.clone()).await?
                {
                    return Ok(response);
                }
            }
            Found::Later => {}
        }
        tokio::time::sleep(PAUSE.min(began.elapsed())).await;
    }
    let fix = match node.role {
        Role::Front => "give it a Computer resource that is not Asleep, and see that one's events",
        _ => "see that the nodes can reach each other's --peer addresses",
    };
    Err(Failure::unavailable(Error::failed("no node that answers has the computer").fix(fix)))
}

impl Node {
    /// The computer that a request is about, if its sender may know of it.
    fn errand(&self, request: &Request, pattern: &str) -> Option<(Key, Errand)> {
        let words = request.uri().path().split('/').skip(3);
        let mut words = words.map(|word| percent_decode_str(word).decode_utf8_lossy());
        let (home, name, hook) = if pattern.starts_with(HOOKS) {
            (words.next()?.into(), words.next()?, Some(words.next()?.into()))
        } else {
            let client = request.extensions().get().and_then(Pass::client);
            let (client, name) =
                client.zip(words.next()).filter(|_| pattern.starts_with(COMPUTER))?;
            (self.member.home.label_of(client.locate(&name)?.home()), name, None)
        };
        let wakes = Demand::of(request.method(), pattern).wakes;
        let takes = request.extensions().get::<FromPeer>().is_none()
            && !matches!(self.role, Role::Only(..));
        Some((self.member.fleet.key(&home, &name), Errand { wakes, takes, hook }))
    }

    /// It gives up on a holder that dies.
    async fn forward(
        self: &Arc<Self>,
        holder: String,
        address: &str,
        parts: &Parts,
        body: Bytes,
    ) -> Answer<Option<Response>> {
        let death = async {
            loop {
                tokio::time::sleep(SILENCE / 4).await;
                let (node, holder) = (self.clone(), holder.clone());
                if let Ok(Standing::Dead) =
                    blocking(move || node.member.fleet.standing(&holder)).await
                {
                    return Err(broken_off());
                }
            }
        };
        let forwarded = tokio::select! {
            forwarded = self.peers.forward(address, parts, body) => forwarded,
            dead = death => dead,
        };
        forwarded.map_err(Failure::unavailable)
    }
}

async fn answer(visit: Visit, pattern: &str, request: Request, next: Next) -> Answer<Response> {
    let method = request.method().clone();
    let mut ended = visit.0.ended.subscribe();
    let is_removal = method == Method::DELETE && pattern == COMPUTER;
    let response = tokio::select! {
        response = next.run(request) => response,
        _ = ended.wait_for(|has_ended| *has_ended), if !is_removal => {
            return Err(Failure::unavailable(broken_off()));
        }
    };
    if is_removal {
        return Ok(response);
    }
    let held = visit.0.clone();
    let is_done = response.status().is_success();
    let depth = if is_done { Demand::of(&method, pattern).depth } else { Depth::Papers };
    blocking(move || held.hold.store_up_to(depth)).await.map_err(Failure::unavailable)?;
    Ok(response.map(|body| while_held(visit, body)))
}

/// A stream keeps its computer here, and breaks off if that goes all the same.
fn while_held(visit: Visit, body: Body) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    let chunks = stream::unfold(Some((body.into_data_stream(), visit)), |open| async {
        let (mut body, visit) = open?;
        let mut ended = visit.0.ended.subscribe();
        let chunk = tokio::select! {
            chunk = body.next() => chunk?.map_err(std::io::Error::other),
            _ = ended.wait_for(|has_ended| *has_ended) => {
                return Some((Err(std::io::Error::other(broken_off())), None));
            }
        };
        Some((chunk, Some((body, visit))))
    });
    Body::from_stream(chunks.fuse())
}
