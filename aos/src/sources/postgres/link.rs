//! Connections to a server that may be slow, dead or hostile.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use arc_gateway::{Client as Dialler, Refusal, Route, Target};
use arc_spec::{Mount, Site};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{CancelToken, Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresUrl;
use crate::outside::Border;
use crate::secrets::Secret;
use crate::sources::Opening;

/// How long the server has to take a connection, or to answer one of arc's own statements.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// The most bytes that it may send for one statement.
pub(super) const MAX_REPLY: usize = 64 << 20;
const MAX_REASON: usize = 2000;

/// Keys are named by their text, which these make the same whatever the server's settings. The last
/// two free what a vanished keeper held.
const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; \
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET default_transaction_read_only = on; \
    SET statement_timeout = '300s'; SET idle_in_transaction_session_timeout = '60s'";

pub(super) struct Server {
    pub runtime: Handle,
    url: PostgresUrl,
    mount: Mount,
    border: Arc<Border>,
    dialler: Dialler,
    route: Route,
}

/// One connection. Dropping it stops what it runs, and rolls back what it began.
pub(super) struct Link {
    pub client: Client,
    server: Arc<Server>,
    password: Option<Secret>,
    task: AbortHandle,
    allowance: Arc<AtomicUsize>,
    is_busy: AtomicBool,
}

/// A stream that fails once it has delivered its allowance, since the client holds any message whole.
struct Wire {
    stream: Box<dyn Stream>,
    allowance: Arc<AtomicUsize>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}
type Tls = <MakeRustlsConnect as MakeTlsConnect<Wire>>::TlsConnect;

impl Server {
    pub(super) fn new(opening: &Opening) -> crate::Result<Self> {
        let Opening { mount, border, runtime, .. } = opening.clone();
        let url: PostgresUrl = opening.bound.as_str().parse()?;
        let (dialler, route) = border.way_to(&mount, &Site::At(url.server.clone()));
        Ok(Self { runtime, url, mount, border, dialler, route })
    }

    pub(super) async fn connect(self: Arc<Self>) -> io::Result<Link> {
        timeout(PATIENCE, self.log_in()).await.map_err(|_| late())?
    }

    async fn log_in(self: Arc<Self>) -> io::Result<Link> {
        let server = self.clone();
        let password = tokio::task::spawn_blocking(move || server.border.secret(&server.mount));
        let password = password.await?.map_err(io::Error::other)?;
        let mut config = Config::new();
        config.user(&self.url.user).dbname(&self.url.database).application_name("arc");
        if let Some(password) = &password {
            config.password(password.expose());
        }
        let (wire, tls) = self.dial().await?;
        let allowance = wire.allowance.clone();
        let failed = |error| failure(&error, password.as_ref());
        let (client, task) = match tls {
            Some(tls) => {
                let made = config.ssl_mode(SslMode::Require).connect_raw(wire, tls).await;
                made.map(|(client, work)| (client, tokio::spawn(work))).map_err(failed)?
            }
            None => {
                let made = config.ssl_mode(SslMode::Disable).connect_raw(wire, NoTls).await;
                made.map(|(client, work)| (client, tokio::spawn(work))).map_err(failed)?
            }
        };
        let (task, is_busy) = (task.abort_handle(), false.into());
        let link = Link { client, server: self, password, task, allowance, is_busy };
        link.run(SETTINGS).await.map(|()| link)
    }

    async fn dial(&self) -> io::Result<(Wire, Option<Tls>)> {
        let refused = |refusal: Refusal| io::Error::other(refusal.message);
        let target = Target { host: self.url.server.host.clone(), port: self.url.server.port };
        let mut tls = None;
        if self.url.uses_tls(&self.mount.options) {
            let config = self.dialler.tls(&self.route, "postgresql").await.map_err(refused)?;
            let maker = &mut MakeRustlsConnect::new(config);
            let made = MakeTlsConnect::<Wire>::make_tls_connect(maker, &target.host);
            tls = Some(made.map_err(io::Error::other)?);
        }
        let stream = Box::new(self.dialler.tunnel(&target, &self.route).await.map_err(refused)?);
        Ok((Wire { stream, allowance: Arc::new(MAX_REPLY.into()) }, tls))
    }

    /// A server notices a closed connection only when it next has something to say.
    async fn cancel(self: Arc<Self>, token: CancelToken) {
        let _ = match self.dial().await {
            Ok((wire, Some(tls))) => token.cancel_query_raw(wire, tls).await,
            Ok((wire, None)) => token.cancel_query_raw(wire, NoTls).await,
            Err(_) => return,
        };
    }
}

impl Link {
    /// Waits for `work` on this link, for which the server may send `most` bytes.
    pub(super) async fn wait<T>(
        &self,
        most: usize,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> io::Result<T> {
        self.allowance.store(most, Relaxed);
        self.is_busy.store(true, Relaxed);
        let done = work.await;
        self.is_busy.store(done.as_ref().is_err_and(|it| it.as_db_error().is_none()), Relaxed);
        done.map_err(|error| match self.allowance.load(Relaxed) {
            0 => io::Error::other("the server's answer is too large; ask for less"),
            _ => failure(&error, self.password.as_ref()),
        })
    }

    /// Runs statements of arc's own.
    pub(super) async fn run(&self, sql: &str) -> io::Result<()> {
        self.wait(MAX_REPLY, self.client.batch_execute(sql)).await
    }

    /// Notes that an answer was not waited for, or left half read.
    pub(super) fn abandon(&self) {
        self.is_busy.store(true, Relaxed);
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.is_busy.load(Relaxed) && !self.client.is_closed()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if *self.is_busy.get_mut() {
            self.task.abort();
            let cancel = self.server.clone().cancel(self.client.cancel_token());
            self.server.runtime.spawn(async { timeout(PATIENCE, cancel).await });
        }
    }
}

pub(super) fn late() -> io::Error {
    let reason = format!("the database's server gave no answer in {} seconds", PATIENCE.as_secs());
    io::Error::new(ErrorKind::TimedOut, reason)
}

/// The server's detail is left out, since it may quote a row that is hidden.
fn failure(error: &tokio_postgres::Error, password: Option<&Secret>) -> io::Error {
    let (kind, mut reason) = match (error.as_db_error(), error.source()) {
        (Some(said), _) => {
            let kind = match said.code().code().as_bytes() {
                [b'2', b'2' | b'3', ..] | [b'P', b'0', ..] | b"428C9" => ErrorKind::InvalidInput,
                b"42501" | b"25006" => ErrorKind::PermissionDenied,
                _ => ErrorKind::Other,
            };
            (kind, [said.message()].into_iter().chain(said.hint()).collect::<Vec<_>>().join("; "))
        }
        (None, Some(cause)) => (ErrorKind::Other, format!("{error}: {cause}")),
        (None, None) => (ErrorKind::Other, error.to_string()),
    };
    for (sign, fix) in [
        ("invalid peer certificate", "; the owner can add a root with --ca"),
        ("does not support TLS", "; the owner can do without by adding ?sslmode=disable"),
        ("password missing", "; the owner can give one with --secret"),
    ] {
        reason += if reason.contains(sign) { fix } else { "" };
    }
    if let Some(password) = password {
        reason = reason.replace(password.expose(), "[secret]");
    }
    io::Error::new(kind, &reason[..reason.floor_char_boundary(MAX_REASON)])
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let left = self.allowance.load(Relaxed).saturating_sub(buffer.filled().len() - before);
        self.allowance.store(left, Relaxed);
        if left == 0 {
            buffer.set_filled(before);
            return Poll::Ready(Err(ErrorKind::FileTooLarge.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
