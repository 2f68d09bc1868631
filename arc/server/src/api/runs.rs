//! Runs, over plain requests.

use arc_aos::client::Connection;
use arc_aos::control::{Ending, RunStatus};
use arc_aos::{Error, Result};
use arc_guest::protocol::Stream;
use arc_owner::{Computer, Unattended, reports};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{InSession, Named, streams};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::live::{Event, Live};
use crate::tokens::Scope;
use crate::wake;
use crate::wire::{self, Fault, Run};

/// The most of each output that a result holds.
const MAX_COLLECTED: usize = 1 << 20;

/// A run, in a path.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfRun {
    /// The computer.
    pub name: String,
    /// The run's ID, or the start of it.
    pub run: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Which {
    /// Only this session's.
    session: Option<String>,
    /// Also the latest detached ones that have ended.
    all: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Form {
    /// Gives events as they happen, in place of a result.
    stream: Option<bool>,
}

/// A signal to send.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signal {
    /// Its number.
    #[schema(minimum = 1, maximum = 31)]
    signal: i32,
}

/// What a run came to.
#[derive(Serialize, ToSchema)]
#[schema(as = RunResult)]
struct Collected {
    /// Its ID.
    run: String,
    /// Its session.
    session: String,
    /// Its exit status, or null for a detached one that has started.
    status: Option<u8>,
    /// The first MiB of its standard output, with U+FFFD for what is not UTF-8.
    stdout: String,
    /// The same of its standard error.
    stderr: String,
    /// Whether it wrote more than that.
    truncated: bool,
    /// Why it ended, if it could not start or arc ended it.
    error: Option<Fault>,
}

/// List runs
///
/// As `arc ps --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/runs", params(Named, Which),
    responses((status = 200, description = "Oldest first", body = Vec<Object>)))]
pub(super) async fn list(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Which { session, all }): Query<Which>,
) -> Answer<Json<Vec<RunStatus>>> {
    let (computer, all) = (client.computer(Scope::Read, &name)?, all == Some(true));
    let list = move || reports::runs(&computer, app.launcher(), session.as_deref(), all);
    Ok(Json(blocking(list).await?))
}

/// Run a command
///
/// Unless it is detached, the run ends with the request. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/runs", params(InSession, Form),
    request_body = Run, responses((status = 200, description = "Its result, or its events",
    content((Collected = "application/json"), (wire::Event = "application/x-ndjson")))))]
pub(super) async fn start(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    Query(Form { stream }): Query<Form>,
    Json(run): Json<Run>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Run, &name)?;
    if run.detach && run.stdin.is_some() {
        let error = Error::input("a detached run would be left before it had read `stdin`");
        return Err(error.fix("write to it on a WebSocket").into());
    }
    let live = crate::remote::run(&app, &client, &computer, &session, &run).await?;
    // The channel has room for this, and its end is the input's.
    let _ = live.input()?.send(run.stdin.unwrap_or_default().into()).await;
    match stream {
        Some(true) => Ok(events(client, live)),
        _ => Ok(Json(collect(&client, live, run.detach).await?).into_response()),
    }
}

/// Follow a detached run's output
///
/// It starts with the latest output that the keeper has. Takes the scope `run`.
#[utoipa::path(get, path = "/v1/computers/{name}/runs/{run}/output", params(OfRun),
    responses((status = 200, description = "An event on each line", body = wire::Event,
    content_type = "application/x-ndjson")))]
pub(super) async fn output(
    State(app): State<App>,
    client: Client,
    Path(OfRun { name, run }): Path<OfRun>,
) -> Answer<Response> {
    let live = attach(&app, &client.computer(Scope::Run, &name)?, run).await?;
    Ok(events(client, live))
}

/// Send a signal to a run
///
/// As `arc kill`. Takes the scope `run`.
#[utoipa::path(post, path = "/v1/computers/{name}/runs/{run}/signal", params(OfRun),
    request_body = Signal,
    responses((status = 200, description = "`run` and `signal`", body = Object)))]
pub(super) async fn signal(
    State(app): State<App>,
    client: Client,
    Path(OfRun { name, run }): Path<OfRun>,
    Json(Signal { signal }): Json<Signal>,
) -> Answer<Json<Value>> {
    let (computer, signal) = (client.computer(Scope::Run, &name)?, valid_signal(signal)?);
    let (keeper, report) =
        (awake(&app, &computer, &run).await?, json!({"run": run, "signal": signal}));
    blocking(move || keeper.kill(&run, signal)).await.map_err(Failure::declined)?;
    Ok(Json(report))
}

pub(super) async fn attach(app: &App, computer: &Computer, run: String) -> Answer<Live> {
    let keeper = awake(app, computer, &run).await?;
    blocking(move || Ok(Live::new(keeper.attach(&run).map_err(Failure::declined)?)?)).await
}

pub(super) fn valid_signal(number: i32) -> Result<i32> {
    let unknown = || Error::input(format!("{number} is not a signal")).fix("use 1 to 31");
    Some(number).filter(|number| (1..=31).contains(number)).ok_or_else(unknown)
}

/// How a run ended, as `client` may be told it.
pub(super) fn ending(client: &Client, ending: Result<Ending>) -> wire::Event {
    let mut ending = ending.map_err(|error| client.told(error));
    if let Ok(ending) = &mut ending {
        ending.cause = ending.cause.take().map(|cause| client.told(cause));
    }
    ending.into()
}

/// A connection to the keeper that has the run `id`, whose session is woken if it is hibernated.
async fn awake(app: &App, computer: &Computer, id: &str) -> Answer<Connection> {
    let (own, launcher) = (computer.clone(), app.launcher());
    let (runs, asleep) = blocking(move || {
        Ok::<_, Error>((reports::runs(&own, launcher, None, true)?, own.hibernated_runs(launcher)?))
    })
    .await?;
    let is_it = |run: &&RunStatus| run.run.starts_with(id);
    let missing = || Failure::not_found(format_args!("run {id} in {}", computer.name()));
    runs.iter().find(is_it).ok_or_else(missing)?;
    if let Some(run) = asleep.iter().find(is_it) {
        wake::admit(app, computer, &run.session, |operator, computer, session| {
            operator.start(computer, session, &mut Unattended)
        })
        .await?;
    }
    let store = computer.store().clone();
    blocking(move || Connection::existing(&store)).await?.ok_or_else(missing)
}

fn events(client: Client, live: Live) -> Response {
    let joined = wire::Event::from(live.joined.clone());
    let rest = stream::unfold(live, |mut live| async { Some((live.next().await?, live)) });
    let spell = move |event| match event {
        Event::Output(Stream::Out, bytes) => {
            wire::Event::Stdout { data: BASE64_STANDARD.encode(bytes) }
        }
        Event::Output(Stream::Err, bytes) => {
            wire::Event::Stderr { data: BASE64_STANDARD.encode(bytes) }
        }
        Event::Ended(ended) => ending(&client, ended),
    };
    streams::lines(stream::iter([joined]).chain(rest.map(spell)).map(|event| streams::line(&event)))
}

async fn collect(client: &Client, mut live: Live, detach: bool) -> Answer<Collected> {
    let (mut out, mut err, mut truncated, mut end) = (Vec::new(), Vec::new(), false, None);
    while end.is_none() && !(detach && live.joined.started) {
        match live.next().await {
            Some(Event::Output(stream, bytes)) => {
                let kept = if stream == Stream::Out { &mut out } else { &mut err };
                let room = MAX_COLLECTED - kept.len();
                truncated |= bytes.len() > room;
                kept.extend(bytes.into_iter().take(room));
            }
            Some(Event::Ended(ending)) => end = Some(ending?),
            None => {
                return Err(Failure::new(
                    StatusCode::CONFLICT,
                    Error::failed("the run was let go"),
                ));
            }
        }
    }
    Ok(Collected {
        run: live.joined.run.clone(),
        session: live.joined.session.clone(),
        status: end.as_ref().map(|end| end.status),
        stdout: String::from_utf8_lossy(&out).into(),
        stderr: String::from_utf8_lossy(&err).into(),
        truncated,
        error: end.and_then(|end| end.cause).map(|cause| client.told(cause).into()),
    })
}
