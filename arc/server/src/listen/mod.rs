//! Starts the server, and ends it.

mod connections;
mod presence;
mod transport;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use arc_aos::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::connections::Connections;
pub(crate) use self::connections::Peer;
pub use self::presence::url;
pub use self::transport::Transport;
use crate::app::{Config, Server};
use crate::guard::Limits;
use crate::watcher::Watcher;
use crate::{e2b, routes, wake};

/// Enough that no one client's slow requests can take them all. A thread is made only when needed.
const MAX_THREADS: usize = 4096;

/// Serves until `SIGTERM` or `SIGINT`. `announce` is given the URL once requests can be sent there.
pub fn serve(
    config: Config,
    address: SocketAddr,
    announce: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let tls = config.transport.prepare(address)?;
    let _alone = presence::claim(&config.home)?;
    let listener = TcpListener::bind(address).cannot("listen on", address)?;
    let url = config.transport.url(listener.local_addr().cannot("listen on", address)?);
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where the hard limit is not a number that can be set, the soft one stays.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .build()
        .cannot("start", "the server")?;
    let served = runtime.block_on(async {
        let app = Arc::new(Server {
            e2b: e2b::Sandboxes::default(),
            scheduler: wake::Scheduler::new(&config)?,
            url,
            watcher: Watcher::new()?,
            limits: Limits::new(config.rate),
            traffic: Default::default(),
            stopping: Default::default(),
            config,
        });
        let mut terminate = signal(SignalKind::terminate()).cannot("catch", "signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).cannot("catch", "signals")?;
        let mut connections = Connections::new(routes::all(&app), tls);
        presence::publish(&app.config.home, &app.url)?;
        announce(&app.url)?;
        tokio::spawn(wake::watch(app.clone()));
        tokio::spawn(e2b::watch(app.clone()));
        let ending = tokio::select! {
            failed = connections.accept(listener) => failed.cannot("listen on", address),
            failed = app.watcher.run() => failed.cannot("watch", "files"),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        app.stopping.send_replace(true);
        connections.finish().await;
        ending
    });
    // What still blocks is waiting for a keeper, which carries on alone.
    runtime.shutdown_background();
    served
}
