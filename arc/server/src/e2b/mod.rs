//! What the E2B SDKs call. A template is a computer, and a sandbox is one of its sessions.
//!
//! E2B has two services. The control API takes a key, and makes, lists and ends sandboxes. The
//! sandbox API takes a sandbox's ID and access token in headers, and works on processes and files.

mod access;
mod attachment;
mod connect;
mod control;
mod dialect;
mod errand;
mod files;
mod lifecycle;
mod listing;
mod processes;
mod sandbox;
mod snapshots;
mod spool;
mod transfer;
mod watching;
mod wishes;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::routing::{any, delete, get, post, put};

use self::access::Visitor;
pub(crate) use self::dialect::translate;
pub(crate) use self::lifecycle::watch;
pub(crate) use self::sandbox::Sandboxes;
use crate::app::App;
use crate::auth::Client;
use crate::failure::Failure;

/// The SDKs decide by this what they may ask for. It is the last version without metadata on files.
const ENVD_VERSION: &str = "0.5.7";

/// What E2B has besides, and arc has not.
const UNSUPPORTED: [&str; 12] = [
    "/sandboxes/{id}/logs",
    "/sandboxes/{id}/metrics",
    "/sandboxes/{id}/network",
    "/secrets",
    "/secrets/{*rest}",
    "/templates",
    "/templates/{id}/{*rest}",
    "/v2/templates",
    "/v2/templates/{*rest}",
    "/v3/templates",
    "/volumes",
    "/volumes/{*rest}",
];

pub(crate) fn routes(app: &App) -> Router<App> {
    let all = control_api().merge(sandbox_api());
    let refuse = async |_: Request, _: Next| {
        let error = arc_aos::Error::input("a node of a fleet does not serve E2B's API");
        Failure::from(error.fix("use a server without --store"))
    };
    if app.node.is_some() { all.route_layer(from_fn(refuse)) } else { all }
}

fn control_api() -> Router<App> {
    let supported = Router::new()
        .route("/sandboxes", post(control::create).get(listing::running))
        .route("/v2/sandboxes", post(control::create).get(listing::page))
        .route("/sandboxes/{id}", get(listing::one).delete(control::kill))
        .route("/sandboxes/{id}/connect", post(control::connect))
        .route("/v2/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes/{id}/resume", post(control::resume))
        .route("/sandboxes/{id}/pause", post(control::pause))
        .route("/sandboxes/{id}/timeout", post(control::set_timeout))
        .route("/sandboxes/{id}/paused-retention", put(control::set_retention))
        .route("/sandboxes/{id}/fork", post(snapshots::fork))
        .route("/sandboxes/{id}/snapshots", post(snapshots::take))
        .route("/snapshots", get(snapshots::list))
        .route("/templates/{id}", delete(snapshots::remove).fallback(unsupported));
    UNSUPPORTED.iter().fold(supported, |routes, path| routes.route(path, any(unsupported)))
}

fn sandbox_api() -> Router<App> {
    let input = post(processes::send_input).layer(DefaultBodyLimit::max(connect::MAX_MESSAGE));
    let upload = post(transfer::upload).layer(DefaultBodyLimit::disable());
    Router::new()
        .route("/health", get(async |_: Visitor| StatusCode::NO_CONTENT))
        .route("/files", upload.get(transfer::download))
        .route("/process.Process/Start", post(processes::start))
        .route("/process.Process/Connect", post(processes::join))
        .route("/process.Process/List", post(processes::list))
        .route("/process.Process/Update", post(processes::resize))
        .route("/process.Process/SendInput", input)
        .route("/process.Process/StreamInput", post(processes::stream_input))
        .route("/process.Process/CloseStdin", post(processes::close_input))
        .route("/process.Process/SendSignal", post(processes::signal))
        .route("/filesystem.Filesystem/Stat", post(files::stat))
        .route("/filesystem.Filesystem/ListDir", post(files::list))
        .route("/filesystem.Filesystem/MakeDir", post(files::make))
        .route("/filesystem.Filesystem/Move", post(files::rename))
        .route("/filesystem.Filesystem/Remove", post(files::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watching::stream))
        .route("/filesystem.Filesystem/CreateWatcher", post(watching::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watching::collect))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watching::remove))
}

async fn unsupported(_: Client) -> Failure {
    let fix = "make templates with `arc create`, and give them hosts, secrets and volumes with \
               `arc mount`";
    arc_aos::Error::input("arc does not support this part of E2B's API").fix(fix).into()
}
