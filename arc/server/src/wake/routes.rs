//! A computer's triggers and its pool, as `arc trigger` and `arc pool` have them.

use arc_owner::Computer;
use arc_owner::pool::{Pool, PoolReport};
use arc_owner::triggers::{ListedTrigger, NewTrigger};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::hooks::{self, hook_path};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// A trigger that is gone.
#[derive(Serialize, ToSchema)]
struct RemovedTrigger {
    /// Its ID.
    removed: String,
}

pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_triggers, add_trigger))
        .routes(routes!(remove_trigger))
        .routes(routes!(show_pool, set_pool))
        .routes(routes!(hooks::receive_webhook))
}

/// List a computer's triggers
#[utoipa::path(
    get,
    path = "/v1/computers/{name}/triggers",
    tag = "triggers",
    params(("name" = String, Path)),
    responses((status = 200, description = "Oldest first", body = [ListedTrigger])),
)]
async fn list_triggers(
    State(app): State<App>,
    client: Client,
    Path(name): Path<String>,
) -> Answer<Json<Vec<ListedTrigger>>> {
    let computer = client.computer(Scope::Read, &name)?;
    let list = move || {
        let triggers = computer.triggers()?.into_iter();
        Ok(Json(triggers.map(|one| one.listed(url(&app, &computer, &one.id), false)).collect()))
    };
    blocking(list).await
}

/// Add a trigger
///
/// It takes the scope `manage`, and for a port also `host`.
#[utoipa::path(
    post,
    path = "/v1/computers/{name}/triggers",
    tag = "triggers",
    params(("name" = String, Path)),
    request_body = NewTrigger,
    responses((status = 201, description = "It is stored", body = ListedTrigger)),
)]
async fn add_trigger(
    State(app): State<App>,
    client: Client,
    Path(name): Path<String>,
    Json(new): Json<NewTrigger>,
) -> Answer<(StatusCode, Json<ListedTrigger>)> {
    let computer = client.computer(Scope::Manage, &name)?;
    if new.port.is_some() {
        client.need(Scope::Host)?;
    }
    let add = move || {
        let added = computer.add_trigger(new)?;
        Ok((StatusCode::CREATED, Json(added.listed(url(&app, &computer, &added.id), true))))
    };
    blocking(add).await
}

/// Remove a trigger
#[utoipa::path(
    delete,
    path = "/v1/computers/{name}/triggers/{id}",
    tag = "triggers",
    params(("name" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "It is gone", body = RemovedTrigger)),
)]
async fn remove_trigger(
    client: Client,
    Path((name, id)): Path<(String, String)>,
) -> Answer<Json<RemovedTrigger>> {
    let computer = client.computer(Scope::Manage, &name)?;
    let remove = move || match computer.remove_trigger(&id)? {
        true => Ok(Json(RemovedTrigger { removed: id })),
        false => Err(Failure::not_found("such trigger")),
    };
    blocking(remove).await
}

/// Show a computer's pool
#[utoipa::path(
    get,
    path = "/v1/computers/{name}/pool",
    tag = "triggers",
    params(("name" = String, Path)),
    responses((status = 200, description = "How it stands", body = PoolReport)),
)]
async fn show_pool(client: Client, Path(name): Path<String>) -> Answer<Json<PoolReport>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(blocking(move || computer.pool_report()).await?))
}

/// Say how many sessions a computer keeps ready
#[utoipa::path(
    put,
    path = "/v1/computers/{name}/pool",
    tag = "triggers",
    params(("name" = String, Path)),
    request_body = Pool,
    responses((status = 200, description = "How it stands", body = PoolReport)),
)]
async fn set_pool(
    client: Client,
    Path(name): Path<String>,
    Json(pool): Json<Pool>,
) -> Answer<Json<PoolReport>> {
    let computer = client.computer(Scope::Manage, &name)?;
    let set = move || computer.set_pool(&pool).and_then(|()| computer.pool_report());
    Ok(Json(blocking(set).await?))
}

fn url(app: &App, computer: &Computer, id: &str) -> String {
    app.url.clone() + &hook_path(&app.config.home, computer, id)
}
