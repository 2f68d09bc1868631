//! Turns a request into a WebSocket, which ends with its key.

use arc_aos::Error;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
pub(crate) use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::app::App;
use crate::failure::{Answer, Failure};
use crate::guard::Pass;

/// What a page offers beside `key.KEY`, so that the answer need not repeat the key.
const PROTOCOL: &str = "arc";
const MAX_MESSAGE: usize = 2 << 20;

pub(crate) type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// A request for a WebSocket.
pub(crate) struct Upgrade {
    upgrade: OnUpgrade,
    pass: Pass,
    accept: String,
    is_offered: bool,
}

impl Upgrade {
    /// Agrees to it, and hands the socket to `talk`.
    pub(crate) fn accept<F>(self, talk: impl FnOnce(Socket) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send,
    {
        let Self { upgrade, pass, accept, is_offered } = self;
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_message_size(Some(MAX_MESSAGE))
            .max_frame_size(Some(MAX_MESSAGE));
        tokio::spawn(async move {
            let Ok(stream) = upgrade.await else { return };
            let socket = Socket::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
            tokio::select! {
                biased;
                _ = pass.withdrawn() => {}
                () = async { talk(socket.await).await } => {}
            }
        });
        let headers = [
            (header::CONNECTION, "upgrade"),
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_ACCEPT, &accept),
        ];
        let protocol = is_offered.then_some([(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL)]);
        (StatusCode::SWITCHING_PROTOCOLS, headers, protocol, ()).into_response()
    }

    fn of(parts: &mut Parts) -> Option<Self> {
        let headers = &parts.headers;
        let is_asked = headers.get(header::UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket")
            && headers.get(header::SEC_WEBSOCKET_VERSION)? == "13";
        Some(Self {
            accept: derive_accept_key(headers.get(header::SEC_WEBSOCKET_KEY)?.as_bytes()),
            is_offered: protocols(headers).any(|offer| offer == PROTOCOL),
            upgrade: parts.extensions.remove().filter(|_| is_asked)?,
            pass: parts.extensions.get::<Pass>()?.clone(),
        })
    }
}

impl FromRequestParts<App> for Upgrade {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Answer<Self> {
        Ok(Self::of(parts).ok_or_else(|| Error::input("this route takes a WebSocket"))?)
    }
}

/// The subprotocols that a client offers.
pub(crate) fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter();
    lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim)
}
