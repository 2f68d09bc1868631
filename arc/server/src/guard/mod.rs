//! What every request passes on its way to a route, and every answer on its way back.

mod bodies;
mod limits;
mod origin;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_aos::{Error, ErrorKind};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;

pub(crate) use self::limits::Limits;
use self::limits::{Place, Who};
use crate::app::App;
use crate::auth::{self, Client};
use crate::failure::{Answer, Failure};
use crate::listen::Peer;
use crate::node::FromPeer;
use crate::socket;

const MAX_TARGET: usize = 16 << 10;
const MAX_HEADERS: usize = 32 << 10;
/// How long a route may take before it can be cut off. Most need no watch on their key, then.
const BRIEF: Duration = Duration::from_secs(1);

/// A request that was let in. It counts as open until the last clone goes.
#[derive(Clone)]
pub(crate) struct Pass(Arc<Admitted>);

struct Admitted {
    app: App,
    client: OnceLock<Client>,
    _place: Place,
    _peer: Option<Peer>,
}

pub(crate) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let (began, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let (method, who) = (request.method().clone(), Who::at(request.extensions().get()));
    // One who has yet to be asked for a key has guessed nothing.
    let may_be_guess = key(request.headers()).is_some() || !needs_key(request.uri().path());
    let is_unknown = |key| Client::of_key(&app, key).is_err();
    if let Some(node) = app.node.clone().filter(|_| key(request.headers()).is_some_and(is_unknown))
    {
        node.learn_keys().await;
    }
    let mut request = request.map(bodies::patient);
    let (mut response, pass) = match admit(&app, &request, &who) {
        Ok(pass) => {
            request.extensions_mut().insert(pass.clone());
            (answer(&pass, request, next).await.into_response(), Some(pass))
        }
        Err(failure) => (failure.into_response(), None),
    };
    if response.status() == StatusCode::UNAUTHORIZED && may_be_guess {
        response = app.limits.fail(who).map_or_else(Failure::into_response, |()| response);
    }
    if let Some((client, route)) = pass.as_ref().and_then(Pass::client).zip(route) {
        app.traffic.count(client, &method, &route, response.status(), began.elapsed());
    }
    let response = dress(reword(&app, response).await);
    match pass {
        Some(pass) => response.map(|body| bodies::ending_with(pass, body)),
        None => response,
    }
}

/// No route beneath a computer so much as reads the request of one who cannot reach it.
pub(crate) async fn check_reach(request: Request, next: Next) -> Answer<Response> {
    let beneath = request.uri().path().strip_prefix("/v1/computers/");
    let client = request.extensions().get().and_then(Pass::client);
    if let Some((client, name)) = client.zip(beneath.and_then(|it| it.split('/').next())) {
        client.reach(&percent_decode_str(name).decode_utf8_lossy())?;
    }
    Ok(next.run(request).await)
}

impl Pass {
    pub(crate) fn client(&self) -> Option<&Client> {
        self.0.client.get()
    }

    /// Says whose request it is, unless its key has.
    pub(crate) fn assign(&self, client: &Client) {
        self.0.client.get_or_init(|| client.clone());
    }

    /// Waits until its key ends or the server does, and says which.
    pub(crate) async fn withdrawn(&self) -> Failure {
        let revoked = async {
            match self.client() {
                Some(client) => client.ended().await,
                None => std::future::pending().await,
            }
        };
        let mut stopping = self.0.app.stopping.subscribe();
        tokio::select! {
            () = revoked => auth::unknown(),
            _ = stopping.wait_for(|is_stopping| *is_stopping) => {
                let error = Error::new(ErrorKind::Busy, "the server is stopping").fix("try again");
                Failure::new(StatusCode::SERVICE_UNAVAILABLE, error)
            }
        }
    }
}

/// Whether `path` is closed to a request without a key. Other routes have proofs of their own, or
/// hold no data.
pub(crate) fn needs_key(path: &str) -> bool {
    path.starts_with("/v1/") && path != "/v1/health" && !path.starts_with("/v1/hooks/")
}

fn admit(app: &App, request: &Request, address: &Who) -> Answer<Pass> {
    let (uri, headers) = (request.uri(), request.headers());
    if uri.path_and_query().is_some_and(|target| target.as_str().len() > MAX_TARGET) {
        let error = Error::input(format!("the path and query are over {MAX_TARGET} bytes"));
        return Err(Failure::new(StatusCode::URI_TOO_LONG, error));
    }
    let size = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    if size.sum::<usize>() > MAX_HEADERS {
        let error = Error::input(format!("the headers are over {MAX_HEADERS} bytes"));
        return Err(Failure::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, error));
    }
    if request.extensions().get::<FromPeer>().is_none() {
        origin::check(&app.config.transport, headers)?;
    }
    let client = match key(headers).map_or(Err(auth::unknown()), |key| Client::of_key(app, key)) {
        Err(failure) if needs_key(uri.path()) => return Err(failure),
        client => client.ok(),
    };
    let who = client.as_ref().map_or(address.clone(), |client| Who::Key(client.token.id.clone()));
    Ok(Pass(Arc::new(Admitted {
        _place: app.limits.enter(who)?,
        _peer: request.extensions().get().cloned(),
        client: client.map(OnceLock::from).unwrap_or_default(),
        app: app.clone(),
    })))
}

async fn answer(pass: &Pass, request: Request, next: Next) -> Answer<Response> {
    let withdrawn = async {
        tokio::time::sleep(BRIEF).await;
        pass.withdrawn().await
    };
    tokio::select! {
        biased;
        response = next.run(request) => Ok(response),
        failure = withdrawn => Err(failure),
    }
}

/// No cookie is a key, so a browser never sends one unasked.
fn key(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = text("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let offered = || socket::protocols(headers).find_map(|offer| offer.strip_prefix("key."));
    bearer.map(|(_, key)| key.trim()).or(text("x-api-key")).or_else(offered)
}

/// Gives every refusal the same JSON, those of the router and its extractors too.
async fn reword(app: &App, response: Response) -> Response {
    let (status, (mut parts, body)) = (response.status(), response.into_parts());
    let kind = parts.headers.get(header::CONTENT_TYPE);
    let is_plain = kind.is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let error = match parts.extensions.remove::<Error>() {
        Some(error) => error,
        None if status.is_client_error() && is_plain => {
            let said = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
            match status {
                StatusCode::PAYLOAD_TOO_LARGE => Error::input("the request's body is too large"),
                _ if !said.is_empty() => Error::input(String::from_utf8_lossy(&said)),
                StatusCode::NOT_FOUND => Error::input("there is no such route"),
                StatusCode::METHOD_NOT_ALLOWED => Error::input("the route has no such method"),
                _ => Error::input("the request is malformed"),
            }
            .fix("see /v1/openapi.json")
        }
        None => return Response::from_parts(parts, body),
    };
    if status == StatusCode::INTERNAL_SERVER_ERROR {
        (app.config.warn)(&error);
    }
    let mut response = Failure::new(status, app.told(error)).into_response();
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    response.headers_mut().extend(parts.headers);
    response
}

/// Adds the headers that a route has not set itself.
fn dress(mut response: Response) -> Response {
    let status = response.status();
    let is_passing =
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status);
    let defaults = [
        (true, header::CACHE_CONTROL, "no-store"),
        (true, header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // What an agent wrote must not run as a page of the console's origin.
        (true, header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
        (status == StatusCode::UNAUTHORIZED, header::WWW_AUTHENTICATE, "Bearer"),
        (is_passing, header::RETRY_AFTER, "1"),
    ];
    for (_, name, value) in defaults.into_iter().filter(|default| default.0) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
