//! Snapshots of a session's disk.

use arc_owner::{Snapshot, words};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{InSession, Named};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// A snapshot to take.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSnapshot {
    /// Its name. With one, it is kept until it is removed.
    tag: Option<String>,
}

/// What a disk is to become.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restoration {
    /// A snapshot's tag or number. Without one, the disk is emptied.
    snapshot: Option<String>,
}

/// List snapshots
///
/// As `arc snapshots --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/snapshots", params(Named),
    responses((status = 200, description = "Oldest first", body = Vec<Object>)))]
pub(super) async fn list(
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Vec<Snapshot>>> {
    Ok(Json(client.computer(Scope::Read, &name)?.list_snapshots()?))
}

/// Take a snapshot
///
/// As `arc snapshot --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/snapshots", params(InSession),
    request_body = Option<NewSnapshot>,
    responses((status = 201, description = "The snapshot", body = Object)))]
pub(super) async fn take(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    new: Option<Json<NewSnapshot>>,
) -> Answer<(StatusCode, Json<Snapshot>)> {
    let computer = client.session(Scope::Run, &name, &session)?;
    let tag = new.unwrap_or_default().tag.as_deref().map(words::name).transpose()?;
    let snapshot =
        blocking(move || computer.snapshots(app.launcher())?.take(&session, tag)).await?;
    Ok((StatusCode::CREATED, Json(snapshot)))
}

/// Stop a session, and replace its disk
///
/// As `arc restore --json` or `arc reset --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/restore", params(InSession),
    request_body = Restoration, responses((status = 200, body = Object,
    description = "The snapshot that was `restored`, and one of the disk `before`")))]
pub(super) async fn restore(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    Json(Restoration { snapshot }): Json<Restoration>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Run, &name)?;
    blocking(move || {
        let mut snapshots = computer.snapshots(app.launcher())?;
        let wanted = snapshot.map(|tag| snapshots.find(&tag)).transpose()?;
        let before = snapshots.restore(&session, wanted.as_ref())?;
        Ok(Json(json!({"restored": wanted, "before": before})))
    })
    .await
}

/// Remove a snapshot
///
/// Takes the scope `run`.
#[utoipa::path(delete, path = "/v1/computers/{name}/snapshots/{tag}",
    params(Named, ("tag" = String, Path, description = "Its tag or number.")),
    responses((status = 200, description = "`removed`: the snapshot", body = Object)))]
pub(super) async fn remove(
    State(app): State<App>,
    client: Client,
    Path((name, tag)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Run, &name)?;
    blocking(move || {
        let mut snapshots = computer.snapshots(app.launcher())?;
        let doomed =
            snapshots.find(&tag).map_err(|error| Failure::new(StatusCode::NOT_FOUND, error))?;
        snapshots.remove(&doomed)?;
        Ok(Json(json!({"removed": doomed})))
    })
    .await
}
