//! Starts the server, and ends it.

mod connections;
mod presence;
mod transport;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use arc_aos::{Context, Error, Result};
use axum::Extension;
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::connections::Connections;
pub(crate) use self::connections::Peer;
pub use self::presence::url;
pub use self::transport::Transport;
use crate::app::{Config, Server};
use crate::guard::Limits;
use crate::node::{FromPeer, Joining, Node};
use crate::watcher::Watcher;
use crate::{e2b, routes, wake};

/// Enough that no one client's slow requests can take them all. A thread is made only when needed.
const MAX_THREADS: usize = 4096;

/// Serves until `SIGTERM` or `SIGINT`. `announce` is given the URL once requests can be sent there.
pub fn serve(
    config: Config,
    address: SocketAddr,
    joining: Option<Joining>,
    announce: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let tls = config.transport.prepare(address)?;
    let _alone = presence::claim(&config.home)?;
    let listener = TcpListener::bind(address).cannot("listen on", address)?;
    let url = config.transport.url(listener.local_addr().cannot("listen on", address)?);
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where the hard limit is not a number that can be set, the soft one stays.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if joining.is_none() && config.home.tether().is_some() {
        return Err(
            Error::input("this home is a node of a fleet").fix("name its store with --store")
        );
    }
    let (node, peers) = joining.map(|it| Node::start(&config, it)).transpose()?.unzip();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .build()
        .cannot("start", "the server")?;
    let served = runtime.block_on(async {
        let app = Arc::new(Server {
            e2b: e2b::Sandboxes::default(),
            scheduler: wake::Scheduler::new(&config)?,
            node: node.clone(),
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
        let router = routes::all(&app).layer(Extension(FromPeer));
        let mut others =
            Connections::new(router, node.as_ref().map(|it| it.peers.acceptor.clone()));
        let mut outcome = node.as_ref().map(|node| node.outcome.subscribe());
        let outcome = outcome.as_mut().map(|outcome| outcome.wait_for(Option::is_some));
        if !node.as_ref().is_some_and(|node| node.is_front()) {
            tokio::spawn(wake::watch(app.clone()));
        }
        if node.is_none() {
            tokio::spawn(e2b::watch(app.clone()));
        }
        let ending = tokio::select! {
            failed = connections.accept(listener) => failed.cannot("listen on", address),
            Some(failed) = OptionFuture::from(peers.map(|peers| others.accept(peers))) => {
                failed.cannot("listen for", "other nodes")
            }
            Some(Ok(outcome)) = OptionFuture::from(outcome) => outcome.clone().unwrap_or(Ok(())),
            failed = app.watcher.run() => failed.cannot("watch", "files"),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        app.stopping.send_replace(true);
        tokio::join!(connections.finish(), others.finish());
        ending
    });
    // What still blocks is waiting for a keeper, which carries on alone.
    runtime.shutdown_background();
    node.iter().for_each(|node| node.leave());
    served
}
