//! Making and removing sessions, and changing their state.

use std::time::Duration;

use arc_aos::Error;
use arc_aos::client::Connection;
use arc_owner::reports::{self, Session};
use arc_owner::{Computer, Unattended, words};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{InSession, Named, patience};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;
use crate::wake;

const GRACE: Duration = Duration::from_secs(5);

/// A session to make.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    /// Its name. Without one it gets a new one, and comes from the computer's pool if it can.
    name: Option<String>,
    /// The snapshot whose disk it gets, by tag or number. Without one, its disk is empty.
    snapshot: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Stopping {
    /// How long runs have between SIGTERM and SIGKILL: 5s, unless this says otherwise.
    grace: Option<String>,
}

/// How a computer stands after a change.
#[derive(Serialize, ToSchema)]
pub(super) struct Changed {
    /// The computer.
    name: String,
    /// `running`, `paused`, `hibernated` or `stopped`.
    state: &'static str,
}

/// List a computer's sessions
///
/// As `arc sessions --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions", params(Named),
    responses((status = 200, description = "By name", body = Vec<Session>)))]
pub(super) async fn list(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Vec<Session>>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(blocking(move || reports::sessions(&computer, app.launcher())).await?))
}

/// Make a session
///
/// Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions", params(Named),
    request_body = Option<NewSession>,
    responses((status = 201, description = "The session", body = Session)))]
pub(super) async fn make(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    new: Option<Json<NewSession>>,
) -> Answer<(StatusCode, Json<Session>)> {
    let computer = client.computer(Scope::Run, &name)?;
    let Json(NewSession { name, snapshot }) = new.unwrap_or_default();
    let (name, is_made) = match name {
        Some(name) => (words::name(&name)?, false),
        None => (wake::fresh(&app, &computer, snapshot.clone()).await?, true),
    };
    blocking(move || {
        if !is_made {
            create(&app, &computer, &name, snapshot)?;
        }
        let made =
            reports::sessions(&computer, app.launcher())?.into_iter().find(|it| it.name == name);
        Ok((StatusCode::CREATED, Json(made.unwrap_or(Session { name, state: "stopped".into() }))))
    })
    .await
}

/// Stop a session, and delete its disk and its messages
///
/// Takes the scope `run`.
#[utoipa::path(delete, path = "/v1/computers/{name}/sessions/{session}", params(InSession),
    responses((status = 200, description = "`removed`: its name", body = Object)))]
pub(super) async fn remove(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
) -> Answer<Json<Value>> {
    let computer = client.session(Scope::Run, &name, &session)?;
    let report = json!({"removed": session});
    blocking(move || computer.remove_session(&session, app.launcher())).await?;
    Ok(Json(report))
}

/// Start or resume a session, and keep it up
///
/// As `arc start --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/start", params(InSession),
    responses((status = 200, body = Object,
    description = "`name`, `state`, and `run` if the computer's command had to be started")))]
pub(super) async fn start(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Run, &name)?;
    let run = wake::admit(&app, &computer, &session, |operator, computer, session| {
        operator.start(computer, session, &mut Unattended)
    });
    Ok(Json(json!({"name": name, "state": "running", "run": run.await?})))
}

/// Hold a session's programs still
///
/// As `arc pause --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/pause", params(InSession),
    responses((status = 200, description = "It is paused", body = Changed)))]
pub(super) async fn pause(
    State(app): State<App>,
    client: Client,
    Path(at): Path<InSession>,
) -> Answer<Json<Changed>> {
    sleep(app, client, at, "paused", Connection::pause).await
}

/// Write a session's memory to disk, and end its sandbox
///
/// As `arc hibernate --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/hibernate", params(InSession),
    responses((status = 200, description = "It is hibernated", body = Changed)))]
pub(super) async fn hibernate(
    State(app): State<App>,
    client: Client,
    Path(at): Path<InSession>,
) -> Answer<Json<Changed>> {
    sleep(app, client, at, "hibernated", Connection::hibernate).await
}

/// Stop a session
///
/// As `arc stop --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/stop",
    params(InSession, Stopping),
    responses((status = 200, description = "The state of its liveliest session", body = Changed)))]
pub(super) async fn stop(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    Query(how): Query<Stopping>,
) -> Answer<Json<Changed>> {
    halt(app, client.session(Scope::Run, &name, &session)?, Some(session), how).await
}

/// Stop every session
///
/// As `arc stop --all --json`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/stop", params(Named, Stopping),
    responses((status = 200, description = "It is stopped", body = Changed)))]
pub(super) async fn stop_all(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(how): Query<Stopping>,
) -> Answer<Json<Changed>> {
    halt(app, client.computer(Scope::Run, &name)?, None, how).await
}

fn create(app: &App, computer: &Computer, name: &str, snapshot: Option<String>) -> Answer<()> {
    computer.check_not_moved()?;
    // While these are open, no other request makes a session of this computer.
    let snapshots = computer.snapshots(app.launcher())?;
    if computer.has_session(name) {
        let error = Error::input(format!("{} already has a session {name}", computer.name()));
        return Err(Failure::new(StatusCode::CONFLICT, error.fix("pick another name")));
    }
    match snapshot {
        Some(tag) => Ok(snapshots.seed(name, &snapshots.find(&tag)?)?),
        None => Ok(computer.store().disk(name).map(drop)?),
    }
}

async fn sleep(
    app: App,
    client: Client,
    InSession { name, session }: InSession,
    state: &'static str,
    ask: fn(Connection, &str) -> arc_aos::Result<()>,
) -> Answer<Json<Changed>> {
    let computer = client.session(Scope::Run, &name, &session)?;
    blocking(move || {
        let keeper = Connection::open(computer.store(), app.launcher())?;
        ask(keeper, &session).map_err(Failure::declined)?;
        Ok(Json(Changed { name, state }))
    })
    .await
}

async fn halt(
    app: App,
    computer: Computer,
    session: Option<String>,
    Stopping { grace }: Stopping,
) -> Answer<Json<Changed>> {
    let (name, grace) = (computer.name().into(), grace.as_deref().map_or(Ok(GRACE), patience)?);
    let (state, _) =
        blocking(move || computer.stop(session.as_deref(), grace, app.launcher())).await?;
    Ok(Json(Changed { name, state }))
}
