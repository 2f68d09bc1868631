//! What the E2B SDKs call. A template is a computer, and a sandbox is one of its sessions.

use axum::Router;

use crate::app::App;

pub(crate) fn routes() -> Router<App> {
    Router::new()
}
