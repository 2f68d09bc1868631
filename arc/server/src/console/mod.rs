//! The console: its pages, and the routes that only it needs.

mod invitation;
mod pages;
mod pairings;
mod screen;
mod terminal;
mod world;

use axum::routing::post;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::invitation::Invitation;
use crate::app::App;

pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(pairings::list))
        .routes(routes!(pairings::answer))
        .routes(routes!(terminal::open))
        .routes(routes!(world::list))
}

/// What a browser needs before it has a key.
pub(crate) fn pages() -> axum::Router<App> {
    pages::routes().route("/console/join", post(invitation::join))
}
