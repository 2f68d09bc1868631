//! Computers, and what they hold and ask for.

use arc_owner::Computer;
use arc_owner::reports::{self, Shown};
use axum::Json;
use axum::extract::{Path, State};
use serde_json::Value;

use super::Named;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// List computers
///
/// As `arc ls --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers",
    responses((status = 200, description = "Those that the key reaches", body = Vec<Shown>)))]
pub(super) async fn list(State(app): State<App>, client: Client) -> Answer<Json<Vec<Shown>>> {
    blocking(move || {
        let mut all = shown(&app, &client)?;
        if let Some(node) = &app.node {
            let fleet = &node.member.fleet;
            let stored = fleet.shown(&fleet.home_of(&client.token.owner));
            let stored = stored.map_err(Failure::unavailable)?.into_iter();
            all.extend(stored.filter(|one| client.locate(&one.name).is_some()));
            // Of two, the one from this node's own files stays.
            all.sort_by(|one, other| one.name.cmp(&other.name));
            all.dedup_by(|one, other| one.name == other.name);
        }
        Ok(Json(all))
    })
    .await
}

/// Show a computer
///
/// As `arc show --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}", params(Named),
    responses((status = 200, description = "The computer", body = Shown)))]
pub(super) async fn show(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Shown>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(blocking(move || Shown::of(&computer, app.launcher())).await?))
}

/// Delete a computer, with its disks and its history
///
/// As `arc rm --json`. Takes the scope `manage`.
#[utoipa::path(delete, path = "/v1/computers/{name}", params(Named),
    responses((status = 200, description = "`removed`, and what outlives it", body = Object)))]
pub(super) async fn remove(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Value>> {
    let store = client.store(Scope::Manage, &name)?;
    blocking(move || {
        // What outlives it names other computers, which this key may not know of.
        let remains = client.home(Scope::Manage).map(|home| home.remains(&store));
        match &app.node {
            Some(node) => node.remove(&store).map_err(Failure::unavailable)?,
            None => Computer::remove(&store)?,
        }
        Ok(Json(reports::removal(&name, &remains.unwrap_or_default())))
    })
    .await
}

/// List a computer's grants
///
/// As `arc grants --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/grants", params(Named), responses((status = 200,
    description = "Each with its parent, terms, spending and state", body = Vec<Object>)))]
pub(super) async fn grants(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Read, &name)?;
    blocking(move || Ok(Json(reports::grants(computer.history(app.launcher())?.state())))).await
}

/// List what waits for the owner
///
/// As `arc requests --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/requests", params(Named),
    responses((status = 200, description = "Those with no answer yet", body = Vec<Object>)))]
pub(super) async fn requests(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Read, &name)?;
    let read = move || reports::requests(&computer, computer.history(app.launcher())?.state());
    Ok(Json(blocking(read).await?))
}

/// Every computer that `client` reaches. One that is damaged does not hide the others.
pub(crate) fn shown(app: &App, client: &Client) -> Answer<Vec<Shown>> {
    let show = |name: String| {
        let computer = client.computer(Scope::Read, &name).map_err(|failure| failure.error);
        let shown = computer.and_then(|computer| Shown::of(&computer, app.launcher()));
        // One that was removed meanwhile, or that a node let go, is not damaged.
        shown.map_err(|error| client.reach(&name).map(|_| (app.config.warn)(&error))).ok()
    };
    Ok(client.names(Scope::Read)?.into_iter().filter_map(show).collect())
}
