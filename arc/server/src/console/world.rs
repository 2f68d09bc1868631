//! The world of a session, as its agent would list it.

use arc_aos::log::History;
use arc_aos::{Error, Glance};
use arc_spec::WorldPath;
use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::app::blocking;
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Place {
    /// The folder, spelled as in the log. The top by default.
    path: Option<String>,
    /// The `next` of the page before.
    after: Option<u64>,
}

/// List a folder of the world
///
/// It shows what the agent's grants show, and is neither recorded nor charged. Only host folders and
/// volumes are opened.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions/{session}/world",
    params(("name" = String, Path), ("session" = String, Path), Place),
    responses((status = 200, description = "Up to 500 `names`, and `next`", body = Object)))]
pub(super) async fn list(
    client: Client,
    Path((name, session)): Path<(String, String)>,
    Query(Place { path, after }): Query<Place>,
) -> Answer<Json<Glance>> {
    let computer = client.session(Scope::Read, &name, &session)?;
    let path: WorldPath = path.as_deref().unwrap_or("/").parse().map_err(Error::input)?;
    let look = move || {
        let state = History::open(computer.store())?.state().clone();
        Glance::of(computer.store(), state, &session, &path, after.unwrap_or(0))
    };
    Ok(Json(blocking(look).await?))
}
