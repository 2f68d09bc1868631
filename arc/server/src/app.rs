//! What every route shares.

use std::sync::Arc;

use arc_aos::Error;
use arc_owner::{Home, Operator};

use crate::wake::Scheduler;

/// How a server is set up.
pub struct Config {
    /// The operator's own home. Those of other owners are inside it.
    pub home: Home,
    /// What this host brings to a sandbox.
    pub operator: Operator,
    /// Tells the operator of something that went wrong with no request to answer for it.
    pub warn: fn(&Error),
}

pub(crate) struct Server {
    pub config: Config,
    pub scheduler: Scheduler,
}

/// The state of every router.
pub(crate) type App = Arc<Server>;

/// Runs a call that blocks, without holding up the server.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The server is exiting.
        Err(_) => std::future::pending().await,
    }
}
