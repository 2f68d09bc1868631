//! The console: its pages, and the routes that only it needs.

use utoipa_axum::router::OpenApiRouter;

use crate::app::App;

pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
}

/// The console's own files, which hold no data and need no key.
pub(crate) fn pages() -> axum::Router<App> {
    axum::Router::new()
}
