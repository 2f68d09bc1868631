//! One connection from the sandbox: TLS, then HTTP/1 or HTTP/2.

use std::io;
use std::sync::Arc;

use hyper::Response;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::dial::Stream;
use crate::gateway::{Gateway, Phase};
use crate::pipe::Pipe;
use crate::progress::Activity;
use crate::reply::Outlet;
use crate::request::{Upload, head_too_large};
use crate::{Refusal, Service, Target, Warden, exchange, limits};

pub(crate) struct Connection<W> {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) warden: Arc<W>,
    pub(crate) target: Target,
    pub(crate) service: Service,
    activity: Activity,
    /// Each running exchange holds a clone.
    users: Arc<()>,
}

impl<W: Warden> Connection<W> {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        warden: Arc<W>,
        target: Target,
        service: Service,
    ) -> Arc<Self> {
        let (activity, users) = (Activity::new(), Arc::default());
        Arc::new(Self { gateway, warden, target, service, activity, users })
    }

    pub(crate) async fn serve(self: Arc<Self>, stream: Stream) {
        tokio::select! {
            biased;
            spoken = self.speak(stream) => {
                if let Err(refusal) = spoken {
                    self.refuse(&refusal);
                }
            }
            () = self.gateway.reaches(Phase::Cut) => {}
            () = self.disused() => {}
        }
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) {
        self.warden.refused(&self.target, refusal);
    }

    async fn speak(self: &Arc<Self>, stream: Stream) -> Result<(), Refusal> {
        let (stream, http2) = match self.service {
            Service::Https => match self.accept(stream).await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let message = "The client did not speak TLS, or does not trust the gateway.";
                    return Err(Refusal::own(400, "handshake_failed", message));
                }
                Err(_) => return Ok(()),
            },
            Service::Http | Service::Tcp => (stream, false),
        };
        let stream = TokioIo::new(stream);
        let connection = self.clone();
        let service = service_fn(move |request: hyper::Request<Incoming>| {
            let (parts, body) = request.into_parts();
            let upload = Upload::new(&parts.headers, body, connection.gateway.memory.clone());
            connection.clone().answer(parts, upload)
        });
        let served = if http2 {
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(limits::CLIENT_STREAMS)
                .initial_stream_window_size(limits::CLIENT_WINDOW)
                // Room for every stream, so that one which waits for approval holds up no other.
                .initial_connection_window_size(limits::CLIENT_WINDOW * limits::CLIENT_STREAMS)
                .max_header_list_size(limits::PARSED_HEAD)
                .max_send_buf_size(limits::SLICE * 2)
                .serve_connection(stream, service)
                .await
        } else {
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(limits::NEXT_HEAD)
                .title_case_headers(true)
                .max_buf_size(limits::PARSED_HEAD as usize)
                .max_headers(limits::PARSED_HEADERS)
                .serve_connection(stream, service)
                .with_upgrades()
                .await
        };
        match served {
            Err(error) if error.is_parse_too_large() => Err(head_too_large()),
            Err(error) if error.is_parse() => Err(Refusal::bad_request("The request is not HTTP.")),
            _ => Ok(()),
        }
    }

    /// Also tells whether HTTP/2 was chosen.
    async fn accept(&self, stream: Stream) -> io::Result<(Stream, bool)> {
        let authority = self.gateway.authority.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let acceptor = TlsAcceptor::from(authority.server(&self.target.host)?);
        let stream = timeout(limits::HANDSHAKE, acceptor.accept(stream)).await??;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), http2))
    }

    /// hyper drops this when the client leaves, so the exchange runs in a task of its own.
    pub(crate) async fn answer(
        self: Arc<Self>,
        parts: Parts,
        upload: Upload,
    ) -> Result<Response<Pipe>, oneshot::error::RecvError> {
        let (sender, receiver) = oneshot::channel();
        let (presence, gone) = oneshot::channel();
        tokio::spawn(async move {
            let _user = self.users.clone();
            exchange::run(&self, parts, upload, Outlet::new(sender), gone).await;
            self.activity.touch();
        });
        let mut response = receiver.await?;
        response.body_mut().hold(presence);
        Ok(response)
    }

    async fn disused(&self) {
        loop {
            self.activity.quiet().await;
            if Arc::strong_count(&self.users) == 1 {
                return;
            }
            self.activity.touch();
        }
    }
}
