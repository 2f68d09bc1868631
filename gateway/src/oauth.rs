//! Access tokens from an OAuth refresh token (RFC 6749, section 6).

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, timeout};
use zeroize::Zeroizing;

use crate::credential::Secret;
use crate::dial::{Destination, Dialler};
use crate::gateway::Slot;
use crate::path::{UPPER_HEX, percent_encode};
use crate::pipe::Pipe;
use crate::pool::{Head, Link};
use crate::trust::Offer;
use crate::{Refusal, Service, Target, address, limits};

/// What it takes to get access tokens.
#[derive(Clone)]
pub struct OAuth {
    /// The token endpoint.
    pub token_url: String,
    /// The client's identifier.
    pub client_id: String,
    /// The client's secret, unless it is a public client.
    pub client_secret: Option<Zeroizing<String>>,
    /// The refresh token.
    pub refresh_token: Zeroizing<String>,
}

/// Gets access tokens, and keeps each until shortly before it expires. Use one for each secret.
pub struct Renewer {
    /// Locked for a whole renewal, so that there is one at a time.
    grant: Arc<tokio::sync::Mutex<OAuth>>,
    state: Mutex<State>,
    on_rotation: Box<dyn Fn(&str) + Send + Sync>,
}

/// The token to send, and the one before it, which may still be valid and be echoed.
pub(crate) struct Tokens {
    pub(crate) current: Secret,
    pub(crate) previous: Option<Secret>,
}

#[derive(Default)]
struct State {
    current: Option<Secret>,
    previous: Option<Secret>,
    /// By both clocks, since the steady one stops while the host is suspended.
    good_until: Option<(Instant, SystemTime)>,
    failure: Option<(Instant, Refusal)>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: Option<String>,
    refresh_token: Option<String>,
    #[serde(default)]
    expires_in: serde_json::Value,
    #[serde(default)]
    error: serde_json::Value,
}

impl Renewer {
    /// `on_rotation` is given each new refresh token to store, before its access token is used.
    /// It runs on a thread where it may block.
    pub fn new(oauth: OAuth, on_rotation: Box<dyn Fn(&str) + Send + Sync>) -> Self {
        Self { grant: Arc::new(oauth.into()), state: Mutex::default(), on_rotation }
    }

    /// Tokens for a request to `api`.
    pub(crate) async fn tokens(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        api: &Destination,
    ) -> Result<Tokens, Refusal> {
        if let Some(known) = self.known() {
            return known;
        }
        let mut grant = self.grant.clone().lock_owned().await;
        if let Some(known) = self.known() {
            return known;
        }
        // A task of its own, which a drain waits for: cancelling it could lose a rotated token.
        let (renewer, slot, api) = (self.clone(), slot.clone(), api.clone());
        let renewal = tokio::spawn(async move {
            let renewed = renewer.renew(&mut grant, &slot.gateway.dialler, &api).await;
            let failure = renewed.as_ref().err().cloned();
            renewer.state.lock().failure = failure.map(|it| (Instant::now() + PAUSE, it));
            renewed
        });
        renewal.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Notes that an upstream answered 401 to `token`.
    pub(crate) fn rejected(&self, token: &Secret) {
        let mut state = self.state.lock();
        if state.current.as_ref().is_some_and(|current| Arc::ptr_eq(current, token)) {
            state.good_until = None;
        }
    }

    fn known(&self) -> Option<Result<Tokens, Refusal>> {
        let state = self.state.lock();
        let now = Instant::now();
        if state.good_until.is_some_and(|(steady, wall)| now < steady && SystemTime::now() < wall) {
            return Some(Ok(Tokens {
                current: state.current.clone()?,
                previous: state.previous.clone(),
            }));
        }
        state.failure.clone().filter(|(until, _)| now < *until).map(|(_, refusal)| Err(refusal))
    }

    async fn renew(
        self: &Arc<Self>,
        grant: &mut OAuth,
        dialler: &Dialler,
        api: &Destination,
    ) -> Result<Tokens, Refusal> {
        let issued = timeout(limits::RENEWAL, ask(grant, dialler, api)).await;
        let issued = issued.map_err(|_| failed(504, "the token endpoint is too slow"))??;
        let access = issued.access_token.map(Zeroizing::new).filter(|token| !token.is_empty());
        if let Some(rotated) = issued.refresh_token.map(Zeroizing::new)
            && !rotated.is_empty()
            && rotated != grant.refresh_token
        {
            grant.refresh_token = rotated.clone();
            let renewer = self.clone();
            let _ = tokio::task::spawn_blocking(move || (renewer.on_rotation)(&rotated)).await;
        }
        let current = Arc::new(access.ok_or_else(|| failed(403, REFUSED))?);
        // Some servers quote the number.
        let seconds =
            issued.expires_in.as_u64().or_else(|| issued.expires_in.as_str()?.parse().ok());
        let life = Duration::from_secs(seconds.unwrap_or(3600).min(24 * 3600));
        let life = life - (life / 2).min(Duration::from_secs(60));

        let mut state = self.state.lock();
        state.previous = state.current.replace(current.clone());
        state.good_until = Some((Instant::now() + life, SystemTime::now() + life));
        Ok(Tokens { current, previous: state.previous.clone() })
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("OAuth").finish_non_exhaustive()
    }
}

impl fmt::Debug for Renewer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Renewer").finish_non_exhaustive()
    }
}

/// How long a failure is repeated to other requests before the endpoint is asked again.
const PAUSE: Duration = Duration::from_secs(2);
const REFUSED: &str = "the refresh token was refused, and the owner must set the secret again";

/// How to reach the token endpoint of a route to `api`.
pub(crate) fn endpoint(url: &Uri, api: &Destination) -> Result<Destination, Refusal> {
    let (target, service) =
        Target::of_url(url).ok_or_else(|| failed(403, "its URL is not valid"))?;
    let same_host = target.host == api.target.host;
    // A secret can arrive in a bundle, so its word alone opens no private address.
    let local_route = api.allow_private || api.connect_to.is_some();
    let allow_private = local_route && address::literal(&target.host).is_some();
    if service == Service::Http && !allow_private && !(same_host && api.service == Service::Http) {
        return Err(failed(403, "its URL must use https"));
    }
    Ok(Destination {
        target,
        service,
        connect_to: api.connect_to.clone().filter(|_| same_host),
        ca_pem: api.ca_pem.clone(),
        allow_private,
        placeholder: None,
    })
}

/// Most servers take a client's secret in the form, and some only so. But the one way that all must
/// take is Basic authentication (section 2.3.1).
async fn ask(grant: &OAuth, dialler: &Dialler, api: &Destination) -> Result<Issued, Refusal> {
    let (mut status, mut reply) = post(grant, None, dialler, api).await?;
    let error = reply.as_ref().and_then(|reply| reply.error.as_str());
    if let Some(secret) = &grant.client_secret
        && (status == 401 || error == Some("invalid_client"))
    {
        (status, reply) = post(grant, basic(&grant.client_id, secret), dialler, api).await?;
    }
    match status {
        200..300 => reply.ok_or_else(broke),
        400 | 401 | 403 => Err(failed(403, REFUSED)),
        status => Err(failed(502, &format!("the token endpoint answered {status}"))),
    }
}

async fn post(
    grant: &OAuth,
    basic: Option<HeaderValue>,
    dialler: &Dialler,
    api: &Destination,
) -> Result<(u16, Option<Issued>), Refusal> {
    let url: Uri = grant.token_url.parse().map_err(|_| failed(403, "its URL is not valid"))?;
    let to = endpoint(&url, api)?;
    let target =
        url.path_and_query().cloned().ok_or_else(|| failed(403, "its URL is not valid"))?;
    let mut headers = HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
        (ACCEPT, HeaderValue::from_static("application/json")),
        (USER_AGENT, HeaderValue::from_static("arc")),
    ]);
    let form = form(grant, basic.is_none());
    headers.extend(basic.map(|basic| (AUTHORIZATION, basic)));
    let head = Head { method: Method::POST, target, headers };

    let mut link = Link::open(dialler, &to, Offer::Http1).await?;
    let reply = link.send(&to, &head, Pipe::whole(form)).await.map_err(|_| broke())?;
    let status = reply.status().as_u16();
    let body = Limited::new(reply.into_body(), limits::TOKEN_REPLY).collect().await;
    Ok((status, body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok())))
}

fn form(grant: &OAuth, with_client: bool) -> Bytes {
    let (token, client) = (encode(&grant.refresh_token), encode(&grant.client_id));
    let secret = grant.client_secret.as_ref().map(|secret| encode(secret));
    let mut pieces: Vec<&[u8]> = vec![b"grant_type=refresh_token&refresh_token=", &token];
    if with_client {
        pieces.extend([&b"&client_id="[..], &client]);
        pieces.extend(secret.iter().flat_map(|secret| [&b"&client_secret="[..], secret]));
    }
    Bytes::from_owner(Zeroizing::new(pieces.concat()))
}

fn basic(client: &str, secret: &str) -> Option<HeaderValue> {
    let pair = Zeroizing::new([&encode(client)[..], b":", &encode(secret)].concat());
    let pair = Zeroizing::new(BASE64_STANDARD.encode(&pair));
    let header = Zeroizing::new([b"Basic ", pair.as_bytes()].concat());
    HeaderValue::from_maybe_shared(Bytes::from_owner(header)).ok()
}

fn encode(value: &str) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(percent_encode(value.as_bytes(), b"", UPPER_HEX))
}

fn broke() -> Refusal {
    failed(502, "the token endpoint gave no usable answer")
}

fn failed(status: u16, why: &str) -> Refusal {
    Refusal::own(status, "renewal_failed", format!("The access token was not renewed: {why}."))
}
