//! Relaying a WebSocket, one whole message at a time.

use std::io::ErrorKind;

use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt};
use hyper::body::Incoming;
use hyper::header::{SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{HeaderMap, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};

use crate::gateway::Gateway;
use crate::progress::Progress;
use crate::reply::{Ending, Outlet};
use crate::scrub::Echoes;
use crate::share::{Charged, Share};
use crate::{Direction, Pass, Refusal, headers, limits};

/// A WebSocket that the upstream has agreed to.
pub(crate) struct Upgrade {
    client: OnUpgrade,
    upstream: Upgraded,
    headers: HeaderMap,
    echoes: Echoes,
}

/// A relay that has ended, though neither side has been told.
pub(crate) struct Relay {
    client: Option<Socket>,
    upstream: Socket,
    end: Result<Option<CloseFrame>, Refusal>,
}

type Socket = WebSocketStream<Charged<TokioIo<Upgraded>>>;

impl Upgrade {
    /// `client` is missing if it never asked for a WebSocket.
    pub(crate) async fn accept(
        client: Option<OnUpgrade>,
        response: &mut Response<Incoming>,
        echoes: Echoes,
    ) -> Result<Self, Refusal> {
        let unasked =
            || Refusal::upstream("The upstream switched to a protocol that was not offered.");
        let mut headers = std::mem::take(response.headers_mut());
        let agreed = headers::tokens(&headers, &UPGRADE).eq(["websocket"])
            && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS);
        let client = client.filter(|_| agreed).ok_or_else(unasked)?;
        let upstream = hyper::upgrade::on(response).await.map_err(|_| unasked())?;
        headers::inbound(&mut headers);
        echoes.scrub_headers(&mut headers);
        headers::offer_websocket(&mut headers);
        Ok(Self { client, upstream, headers, echoes })
    }
}

impl Relay {
    pub(crate) async fn run<P: Pass>(
        gateway: &Gateway,
        progress: &Progress<P>,
        Upgrade { client: upgraded, upstream, headers, echoes }: Upgrade,
        mut outlet: Outlet,
    ) -> Self {
        let mut upstream = socket(gateway, upstream, Role::Client).await;
        let mut client = None;
        let work = async {
            outlet.prepare(StatusCode::SWITCHING_PROTOCOLS, headers);
            outlet.finish(Ending::default()).await;
            let upgraded = upgraded.await.map_err(|_| Refusal::client_left())?;
            let client = client.insert(socket(gateway, upgraded, Role::Server).await);
            let [sent, received] = [&*client, &upstream].map(|side| side.get_ref().share.clone());
            let (mut to_client, mut from_client) = client.split();
            let (mut to_upstream, mut from_upstream) = (&mut upstream).split();
            let sending = async {
                loop {
                    let message = next(&mut from_client, &sent, Direction::Sent).await?;
                    progress.carry(Direction::Sent, payload(&message))?;
                    match &message {
                        Message::Close(frame) => return Ok(frame.clone()),
                        Message::Ping(_) => {}
                        _ => progress.meter(|meter| meter.sent(payload(&message))),
                    }
                    to_upstream.send(message).await.map_err(|_| broken(Direction::Received))?;
                }
            };
            let receiving = async {
                loop {
                    let message = next(&mut from_upstream, &received, Direction::Received).await?;
                    let message = scrub(message, &echoes);
                    if message.is_text() {
                        progress.meter(|meter| meter.message(payload(&message)));
                    }
                    progress.carry(Direction::Received, payload(&message))?;
                    if let Message::Close(frame) = message {
                        return Ok(frame);
                    }
                    to_client.send(message).await.map_err(|_| broken(Direction::Sent))?;
                }
            };
            tokio::select! {
                end = sending => end,
                end = receiving => end,
            }
        };
        let end = progress.supervise(gateway, work).await;
        Self { client, upstream, end }
    }

    pub(crate) fn failure(&self) -> Option<&Refusal> {
        self.end.as_ref().err()
    }

    /// Tells both sides. Only the client learns the reason for a refusal.
    pub(crate) async fn close(self) {
        let (for_client, for_upstream) = match self.end {
            Ok(frame) => (frame.clone(), frame),
            Err(refusal) => {
                let code = match refusal.status {
                    413 => CloseCode::Size,
                    500.. => CloseCode::Error,
                    _ => CloseCode::Policy,
                };
                let reason = refusal.to_string();
                // A control frame has room for a code and 123 bytes.
                let reason = reason[..reason.floor_char_boundary(123)].into();
                let away = CloseFrame { code: CloseCode::Away, reason: Utf8Bytes::default() };
                (Some(CloseFrame { code, reason }), Some(away))
            }
        };
        let both = async {
            tokio::join!(part(self.client, for_client), part(Some(self.upstream), for_upstream))
        };
        let _ = timeout(limits::LAST_WORDS, both).await;
    }
}

async fn socket(gateway: &Gateway, upgraded: Upgraded, role: Role) -> Socket {
    let config = WebSocketConfig::default()
        .read_buffer_size(limits::SLICE / 4)
        .write_buffer_size(0)
        // Bounds the pongs that pile up for a peer that pings and never reads.
        .max_write_buffer_size(limits::MESSAGE + limits::SLICE)
        .max_message_size(Some(limits::MESSAGE))
        .max_frame_size(Some(limits::MESSAGE));
    let stream = Charged::new(TokioIo::new(upgraded), role, gateway.messages.clone());
    WebSocketStream::from_raw_socket(stream, role, Some(config)).await
}

/// The next message to pass on. Each side's pings are answered here, so pongs end here too.
async fn next(
    from: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    share: &Share,
    direction: Direction,
) -> Result<Message, Refusal> {
    loop {
        // One read can hold thousands of small messages.
        yield_now().await;
        match from.next().await.map(|next| next.inspect(|message| share.took(message))) {
            Some(Ok(Message::Pong(_) | Message::Frame(_))) => {}
            Some(Ok(message)) => return Ok(message),
            Some(Err(Error::Io(error))) if error.kind() == ErrorKind::OutOfMemory => {
                let message = format!(
                    "Open WebSockets have {} MiB together for large messages. Close some first.",
                    limits::MESSAGES_TOTAL >> 20
                );
                return Err(Refusal::own(503, "gateway_busy", message));
            }
            Some(Err(Error::Capacity(_))) => {
                let message = format!("A message may have {} MiB.", limits::MESSAGE >> 20);
                return Err(Refusal::own(413, "message_too_large", message));
            }
            Some(Err(_)) | None => return Err(broken(direction)),
        }
    }
}

/// The failure of the side whose messages go in `direction`.
fn broken(direction: Direction) -> Refusal {
    match direction {
        Direction::Sent => Refusal::client_left(),
        Direction::Received => Refusal::upstream("The upstream's WebSocket broke off."),
    }
}

fn payload(message: &Message) -> &[u8] {
    match message {
        Message::Text(text) => text.as_bytes(),
        Message::Binary(bytes) | Message::Ping(bytes) | Message::Pong(bytes) => bytes,
        Message::Close(Some(frame)) => frame.reason.as_bytes(),
        Message::Close(None) | Message::Frame(_) => &[],
    }
}

fn scrub(message: Message, echoes: &Echoes) -> Message {
    // Whole characters are masked, so the text stays valid.
    let text = |text: Utf8Bytes| echoes.scrub(Bytes::from(text)).try_into().unwrap_or_default();
    match message {
        Message::Text(it) => Message::Text(text(it)),
        Message::Binary(bytes) => Message::Binary(echoes.scrub(bytes)),
        Message::Ping(bytes) => Message::Ping(echoes.scrub(bytes)),
        Message::Close(frame) => {
            Message::Close(frame.map(|it| CloseFrame { code: it.code, reason: text(it.reason) }))
        }
        Message::Pong(_) | Message::Frame(_) => Message::Pong(Bytes::new()),
    }
}

/// Reads on to the peer's own close, since a reset could discard the frame just sent.
async fn part(socket: Option<Socket>, frame: Option<CloseFrame>) {
    let Some(mut socket) = socket else { return };
    let _ = socket.close(frame).await;
    while let Some(Ok(_)) = socket.next().await {
        yield_now().await;
    }
    let _ = tokio::io::AsyncWriteExt::shutdown(socket.get_mut()).await;
}
