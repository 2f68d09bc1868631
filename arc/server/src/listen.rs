//! Takes connections, and hands each request to its route.

use std::net::TcpListener;
use std::sync::Arc;

use arc_aos::{Context, Result};
use utoipa_axum::router::OpenApiRouter;

use crate::app::{Config, Server};
use crate::{api, console, e2b, remote, wake};

/// Serves until the process is told to end.
pub fn serve(config: Config, listener: TcpListener) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let app = Arc::new(Server { scheduler: wake::Scheduler::new(&config)?, config });
    let documented = OpenApiRouter::new()
        .merge(api::routes())
        .merge(console::routes())
        .merge(remote::routes())
        .merge(wake::routes());
    let routes = documented.split_for_parts().0.merge(console::pages()).merge(e2b::routes());
    let serving = async {
        listener.set_nonblocking(true)?;
        tokio::spawn(wake::watch(app.clone()));
        axum::serve(tokio::net::TcpListener::from_std(listener)?, routes.with_state(app)).await
    };
    runtime.and_then(|runtime| runtime.block_on(serving)).cannot("serve", "the API")
}
