//! Takes connections, and hands each request to the router.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

const MAX_CONNECTIONS: usize = 2048;
/// How long a handshake or a request's head may take, and a connection may be idle.
const PATIENCE: Duration = Duration::from_secs(20);
/// The most of a request that is held at once, which its head must fit in.
const BUFFER: usize = 64 << 10;
/// How long open requests have to end when the server does.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Connections {
    router: Router,
    tls: Option<TlsAcceptor>,
    /// Oldest first.
    open: VecDeque<(Weak<IpAddr>, AbortHandle)>,
    /// Each connection has a receiver.
    closing: watch::Sender<()>,
}

/// The other end of a connection, which is busy for as long as a request has a clone of this.
#[derive(Clone)]
pub(crate) struct Peer(Arc<IpAddr>);

impl Connections {
    pub(super) fn new(router: Router, tls: Option<TlsAcceptor>) -> Self {
        Self { router, tls, open: VecDeque::new(), closing: watch::Sender::default() }
    }

    /// Returns only if it fails.
    pub(super) async fn accept(&mut self, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        // The usual backlog is short for a burst of clients.
        rustix::net::listen(&listener, 1024)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // The client has gone, or descriptors have run out.
                self.close_idle();
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            self.open.retain(|(_, task)| !task.is_finished());
            if self.open.len() < MAX_CONNECTIONS || self.close_idle() {
                self.take(stream, Peer(Arc::new(from.ip())));
            }
        }
    }

    /// Closes each connection once its request has been answered.
    pub(super) async fn finish(self) {
        self.closing.send_replace(());
        let _ = timeout(GRACE, self.closing.closed()).await;
    }

    fn take(&mut self, stream: TcpStream, peer: Peer) {
        // A stream to a machine that has vanished must end some time.
        let _ = sockopt::set_socket_keepalive(&stream, true);
        let _ = sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
        let _ = stream.set_nodelay(true);
        let (router, tls, closing) =
            (self.router.clone(), self.tls.clone(), self.closing.subscribe());
        let busy = Arc::downgrade(&peer.0);
        let task = tokio::spawn(async move {
            let Some(tls) = tls else { return converse(stream, router, peer, closing).await };
            if let Ok(Ok(stream)) = timeout(PATIENCE, Box::pin(tls.accept(stream))).await {
                converse(Box::new(stream), router, peer, closing).await;
            }
        });
        self.open.push_back((busy, task.abort_handle()));
    }

    /// Closes the oldest connection that has no request, so that silent ones shut nobody out.
    fn close_idle(&mut self) -> bool {
        let idle = self.open.iter().position(|(peer, _)| peer.strong_count() <= 1);
        idle.and_then(|index| self.open.remove(index)).map(|(_, task)| task.abort()).is_some()
    }
}

impl Peer {
    pub(crate) fn address(&self) -> IpAddr {
        *self.0
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    peer: Peer,
    mut closing: watch::Receiver<()>,
) {
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.clone().oneshot(request)
    });
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(BUFFER)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
