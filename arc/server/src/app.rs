//! What every route shares.

use std::sync::Arc;

use arc_aos::Error;
use arc_aos::client::Launcher;
use arc_owner::{Computer, Home, Operator};
use tokio::sync::watch;

use crate::failure::{Answer, Failure};
use crate::guard::Limits;
use crate::listen::Transport;
use crate::metrics::Traffic;
use crate::node::Node;
use crate::wake::{Scheduler, Waking};
use crate::watcher::Watcher;

/// How a server is set up.
pub struct Config {
    /// The operator's own home. Those of other owners are inside it.
    pub home: Home,
    /// What this host brings to a sandbox.
    pub operator: Operator,
    /// How clients reach it.
    pub transport: Transport,
    /// How many requests a key may make in a second.
    pub rate: u32,
    /// How many sessions may be awake, and who is told that something waits.
    pub waking: Waking,
    /// Tells the operator of something that went wrong with no request to answer for it.
    pub warn: fn(&Error),
}

pub(crate) struct Server {
    pub config: Config,
    pub scheduler: Scheduler,
    /// Only in a fleet.
    pub node: Option<Arc<Node>>,
    /// Where clients find it, with no final slash.
    pub url: String,
    pub watcher: Arc<Watcher>,
    pub limits: Limits,
    pub traffic: Traffic,
    /// Turns true when the server is told to end.
    pub stopping: watch::Sender<bool>,
    pub e2b: crate::e2b::Sandboxes,
}

/// The state of every router.
pub(crate) type App = Arc<Server>;

impl Server {
    pub(crate) fn launcher(&self) -> Launcher {
        self.config.operator.launcher
    }

    /// In a fleet, puts a computer that has just come in the store. It blocks.
    pub(crate) fn enrol(&self, computer: &Computer) -> Answer<()> {
        let enrol = |node: &Arc<Node>| node.enrol(computer.store()).map_err(Failure::unavailable);
        self.node.as_ref().map_or(Ok(()), enrol)
    }

    /// `error`, without where this host keeps its files.
    pub(crate) fn told(&self, error: Error) -> Error {
        let home = self.config.home.path().to_string_lossy();
        let hide = |text: String| text.replace(&*home, "$ARC_HOME");
        Error { cause: hide(error.cause), fix: error.fix.map(hide), ..error }
    }
}

/// Runs a call that blocks, without holding up the server.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The server is exiting.
        Err(_) => std::future::pending().await,
    }
}
