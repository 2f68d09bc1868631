//! Servers for the gateway to dial.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsAcceptor;

use crate::dial::Stream;
use crate::pipe::{Feed, Pipe};
use crate::{Authority, Route};

pub(super) const HOST: &str = "api.test";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Plain,
    Tls,
    Http2,
}

pub(super) const WIRES: [Wire; 3] = [Wire::Plain, Wire::Tls, Wire::Http2];

/// A server that hands each request to the test.
pub(super) struct Upstream {
    pub(super) port: u16,
    pub(super) authority: Arc<Authority>,
    connections: Arc<AtomicUsize>,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(super) struct Call {
    pub(super) request: hyper::Request<Incoming>,
    reply: oneshot::Sender<Response<Pipe>>,
}

impl Upstream {
    pub(super) async fn start(wire: Wire) -> Self {
        let (listener, port) = listen().await;
        let authority = Arc::new(Authority::generate("upstream").unwrap());
        let mut config = (*authority.server(HOST).unwrap()).clone();
        config.alpn_protocols.retain(|name| wire == Wire::Http2 || name != b"h2");
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let (sender, calls) = mpsc::unbounded_channel();
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                stream.set_nodelay(true).unwrap();
                tokio::spawn(serve(wire, stream, acceptor.clone(), sender.clone()));
            }
        });
        Self { port, authority, connections, calls }
    }

    pub(super) fn route(&self) -> Route {
        Route { ca_pem: Some(self.authority.certificate_pem().into()), ..route_to(self.port) }
    }

    pub(super) async fn call(&mut self) -> Call {
        self.calls.recv().await.unwrap()
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub(super) fn has_no_call(&self) -> bool {
        self.calls.is_empty()
    }
}

impl Call {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.request.headers().get(name).map(|value| value.to_str().unwrap())
    }

    pub(super) async fn body(&mut self) -> hyper::Result<Bytes> {
        Ok(self.request.body_mut().collect().await?.to_bytes())
    }

    pub(super) fn ok(self, body: &str) {
        self.answer(200, &[], Pipe::whole(body.to_owned().into()));
    }

    pub(super) fn answer(self, status: u16, headers: &[(&str, &str)], body: Pipe) {
        let head = Response::builder().status(status);
        let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
        let _ = self.reply.send(head.body(body).unwrap());
    }

    pub(super) fn stream(self, headers: &[(&str, &str)]) -> Feed {
        let (feed, body) = Pipe::starting_with(Bytes::new());
        self.answer(200, headers, body);
        feed
    }

    /// Answers while the request's body is still coming.
    pub(super) fn converse(self) -> (Incoming, Feed) {
        let (feed, body) = Pipe::starting_with(Bytes::new());
        let _ = self.reply.send(Response::new(body));
        (self.request.into_body(), feed)
    }
}

pub(super) async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub(super) fn route_to(port: u16) -> Route {
    Route { connect_to: Some(format!("127.0.0.1:{port}")), ..Route::default() }
}

pub(super) async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn serve(
    wire: Wire,
    stream: TcpStream,
    acceptor: TlsAcceptor,
    calls: mpsc::UnboundedSender<Call>,
) {
    let stream: Stream = match wire {
        Wire::Plain => Box::new(stream),
        _ => match acceptor.accept(stream).await {
            Ok(stream) => Box::new(stream),
            Err(_) => return,
        },
    };
    let service = service_fn(move |request| {
        let (reply, response) = oneshot::channel();
        let _ = calls.send(Call { request, reply });
        response
    });
    let stream = TokioIo::new(stream);
    let _ = match wire {
        Wire::Http2 => {
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        }
        _ => http1::Builder::new().serve_connection(stream, service).await,
    };
}
