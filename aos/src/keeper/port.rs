//! Forwards a port of the host's loopback into a session's sandbox.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use arc_guest::net::MAX_STREAMS;
use arc_spec::{Action, Entry};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::Keeper;
use crate::control::Port;
use crate::{Error, ErrorKind, Result, ambient};

/// How many seconds a run may take to listen, and how often its port is tried meanwhile.
const STARTING: i64 = 30;
const REDIAL: Duration = Duration::from_millis(20);

/// A port that is open. Dropping this closes it, and cuts its connections.
pub(super) struct Forwarder {
    pub port: Port,
    task: JoinHandle<()>,
    _opening: Opening,
}

/// A `port.open` in the log, which dropping this closes.
pub(super) struct Opening(Arc<Keeper>, Entry);

/// Connects to a port of a session that is up, as soon as something listens there.
pub(super) async fn reach(
    keeper: &Arc<Keeper>,
    session: &str,
    port: Port,
) -> Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, Opening)> {
    let (opening, began) =
        (Opening::record(keeper, session, None, port)?, ambient::now().seconds());
    while let Some(sandbox) = keeper.session(session).sandbox() {
        if let Some(stream) = sandbox.net.dial(port.guest).await {
            return Ok((stream, opening));
        }
        let latest = sandbox.live_runs().iter().map(|run| run.facts.about.started.seconds()).max();
        if latest.is_none_or(|latest| latest.min(began) + STARTING < ambient::now().seconds()) {
            break;
        }
        tokio::time::sleep(REDIAL).await;
    }
    let name = keeper.store.name();
    Err(Error::input(format!("nothing listens on port {} of {name}", port.guest))
        .fix(format!("see `arc ps {name}`")))
}

impl Forwarder {
    pub(super) async fn open(
        keeper: &Arc<Keeper>,
        session: &str,
        run: Option<&str>,
        port: Port,
    ) -> Result<Self> {
        let refuse = |error| {
            let error = Error::io("listen on", format_args!("127.0.0.1:{}", port.host), error);
            let fix = format!("name another port of the host, as in {}:8080", port.guest);
            Error { kind: ErrorKind::Busy, ..error }.fix(fix)
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.host)).await.map_err(refuse)?;
        let port = Port { host: listener.local_addr().map_err(refuse)?.port(), ..port };
        let _opening = Opening::record(keeper, session, run, port)?;
        let task = tokio::spawn(accept(keeper.clone(), session.into(), listener, port.guest));
        Ok(Self { port, task, _opening })
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Opening {
    fn record(keeper: &Arc<Keeper>, session: &str, run: Option<&str>, port: Port) -> Result<Self> {
        let entry = keeper.monitor.entry(Action::PortOpen, session);
        let entry = Entry { port: Some(port), run: run.map(String::from), ..entry };
        keeper.monitor.record(entry.clone()).map(|()| Self(keeper.clone(), entry))
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        let _ = self.0.monitor.report(Entry { action: Action::PortClose, ..self.1.clone() });
    }
}

async fn accept(keeper: Arc<Keeper>, session: String, listener: TcpListener, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        // Half of the sandbox's connections stay free for the agent's own.
        while connections.try_join_next().is_some()
            || connections.len() >= MAX_STREAMS / 2 && connections.join_next().await.is_some()
        {
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(connections.spawn(relay(keeper.clone(), session.clone(), stream, port)))
            }
            // Out of descriptors.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Only a connection that both sides ended is closed properly. Any other is reset.
async fn relay(keeper: Arc<Keeper>, session: String, mut outer: TcpStream, port: u16) {
    let linger =
        |stream: &TcpStream, time| _ = rustix::net::sockopt::set_socket_linger(stream, time);
    linger(&outer, Some(Duration::ZERO));
    let _ = outer.set_nodelay(true);
    let _busy = keeper.session(&session).presence.engage();
    let Some(sandbox) = keeper.session(&session).sandbox() else { return };
    let Some(mut inner) = sandbox.net.dial(port).await else { return };
    drop(sandbox);
    if tokio::io::copy_bidirectional(&mut outer, &mut inner).await.is_ok() {
        linger(&outer, None);
    }
}
