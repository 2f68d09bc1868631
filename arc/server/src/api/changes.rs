//! The changes that wait for review.

use arc_aos::{Result, Staged};
use arc_owner::Computer;
use arc_owner::reports::diff::{self, Chosen};
use arc_owner::review::{self, Tally};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{Named, streams};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Beneath {
    /// Only at or beneath this path in the world.
    path: Option<String>,
}

/// Staged changes.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    /// The paths in the world that they are at or beneath. With none, all are meant.
    #[serde(default)]
    paths: Vec<String>,
}

/// List staged changes
///
/// As `arc diff --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/changes", params(Named, Beneath),
    responses((status = 200, description = "One for each path", body = Vec<Object>)))]
pub(super) async fn list(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Beneath { path }): Query<Beneath>,
) -> Answer<Json<Vec<Value>>> {
    let computer = client.computer(Scope::Read, &name)?;
    blocking(move || {
        let mut listed = Vec::new();
        for one in &choose(&app, &computer, path)? {
            listed.extend(diff::changes(one)?.iter().map(|it| diff::describe(&one.0.place, it)));
        }
        Ok(Json(listed))
    })
    .await
}

/// Get staged changes as a patch
///
/// As `arc diff`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/patch", params(Named, Beneath),
    responses((status = 200, description = "The patch", body = String, content_type = "text/plain")))]
pub(super) async fn patch(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Beneath { path }): Query<Beneath>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Read, &name)?;
    streams::written("text/plain; charset=utf-8", move |write| {
        choose(&app, &computer, path)?.iter().try_for_each(|one| {
            let (Staged { place, stage, .. }, tops) = one;
            diff::patch(place, stage, &diff::changes(one)?, tops, |lines| {
                write(&diff::joined(lines))
            })
        })
    })
    .await
}

/// Accept staged changes
///
/// As `arc accept --json`. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/changes/accept", params(Named), request_body = Choice,
    responses((status = 200, description = "`accepted`, and any that were `left`", body = Object)))]
pub(super) async fn accept(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(choice): Json<Choice>,
) -> Answer<Json<Value>> {
    blocking(move || decide(&app, &client, &name, choice, true)).await
}

/// Discard staged changes
///
/// As `arc discard --json`. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/changes/discard", params(Named), request_body = Choice,
    responses((status = 200, description = "`discarded`, and any that were `left`", body = Object)))]
pub(super) async fn discard(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(choice): Json<Choice>,
) -> Answer<Json<Value>> {
    blocking(move || decide(&app, &client, &name, choice, false)).await
}

fn decide(
    app: &App,
    client: &Client,
    name: &str,
    choice: Choice,
    accepts: bool,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Manage, name)?;
    let chosen = choose(app, &computer, choice.paths)?;
    let all = review::decide(&computer, app.launcher(), chosen, accepts, app.config.warn);
    let Tally { done, left } = Tally::of(&all.map_err(Failure::declined)?)?;
    let verb = if accepts { "accepted" } else { "discarded" };
    Ok(Json(json!({verb: done, "left": left})))
}

fn choose(
    app: &App,
    computer: &Computer,
    paths: impl IntoIterator<Item = String>,
) -> Result<Vec<Chosen>> {
    diff::choose(computer, app.launcher(), paths.into_iter().map(Into::into).collect())
}
