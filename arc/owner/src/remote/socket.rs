//! A WebSocket to a server, as two halves for two threads.

use std::sync::Arc;

use arc_aos::{Error, Result};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::header::AUTHORIZATION;
use tokio::runtime::Runtime;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error as Fault, Message};

use super::link::{Io, Link, refusal};

type Socket = WebSocketStream<Box<dyn Io>>;

/// The half that sends. Dropping it closes the socket.
pub(super) struct Sender(SplitSink<Socket, Message>, Arc<Runtime>);

/// The half that receives, which ends with the socket.
pub(super) struct Receiver(SplitStream<Socket>, Arc<Runtime>);

impl Link {
    /// Opens the WebSocket at `path`.
    pub(super) fn socket(&self, path: &str) -> Result<(Sender, Receiver)> {
        // The scheme says nothing here: the stream that it is given has TLS if the link does.
        let url = format!("ws://{}{path}", self.authority());
        let mut request = url.into_client_request().map_err(Error::input)?;
        request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
        let refused = |fault| match fault {
            Fault::Http(answer) => {
                let body = answer.body().as_deref().unwrap_or_default();
                refusal(&self.authority(), answer.status().as_u16(), body)
            }
            fault => self.lost(fault),
        };
        let open = async {
            tokio_tungstenite::client_async(request, self.connect().await?).await.map_err(refused)
        };
        let (sink, stream) = self.runtime.block_on(open)?.0.split();
        Ok((Sender(sink, self.runtime.clone()), Receiver(stream, self.runtime.clone())))
    }
}

impl Sender {
    /// Returns whether the socket is still open.
    pub(super) fn send(&mut self, message: Message) -> bool {
        self.1.block_on(self.0.send(message)).is_ok()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.1.block_on(self.0.close());
    }
}

impl Iterator for Receiver {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        self.1.block_on(self.0.next())?.ok()
    }
}
