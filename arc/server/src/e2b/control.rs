//! The control API's routes that make, change and kill a sandbox.

use arc_aos::Error;
use arc_owner::{Computer, Settings};
use arc_spec::Digest;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::refusal;
use super::lifecycle::uncut;
use super::sandbox::{Fate, Record, Sandbox, records};
use super::wishes::{self, DEFAULT_TIMEOUT, NewSandbox, Wish};
use super::{ENVD_VERSION, access};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// The template of an SDK that names none.
const BASE: &str = "base";
/// The snapshot that a template stands for, if it has one so tagged.
const DEFAULT_TAG: &str = "default";
/// Told no domain, an SDK would give out addresses under E2B's own.
pub(super) const DOMAIN: &str = "arc.invalid";

#[derive(Deserialize)]
pub(super) struct Resumption {
    timeout: Option<u32>,
    memory: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Pause {
    memory: Option<bool>,
    /// A keeper pauses no guest that has not answered.
    #[serde(rename = "requireHealthyGuest")]
    _strict: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Timeout {
    timeout: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Retention {
    paused_retention_seconds: Option<u32>,
}

pub(super) async fn create(
    State(app): State<App>,
    client: Client,
    headers: HeaderMap,
    Wish(wish): Wish<NewSandbox>,
) -> Answer<(StatusCode, Json<Value>)> {
    let request = headers.get("idempotency-key").map(|key| Digest::of(key.as_bytes()).to_string());
    let (name, record) = (wish.template.clone(), wish.record(request)?);
    uncut(async move {
        let (computer, snapshot) = template(&app, &client, &name).await?;
        let sandbox = match record.request.clone() {
            None => make(&app, &computer, snapshot, record).await?,
            Some(request) => {
                let turn = app.e2b.share(computer.store().folder().join(&request));
                let (_alone, template) = (turn.state.write().await, computer.clone());
                let is_it = move |(_, made): &(_, Record)| made.request.as_ref() == Some(&request);
                match blocking(move || records(&template).find(is_it)).await {
                    Some((session, _)) => Sandbox::at(&app, &computer, &session),
                    None => make(&app, &computer, snapshot, record).await?,
                }
            }
        };
        Ok((StatusCode::CREATED, Json(ticket(&client, &sandbox))))
    })
    .await
}

/// Resumes a sandbox that is paused. One that is running only ever gets more time.
pub(super) async fn connect(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(Resumption { timeout, memory }): Wish<Resumption>,
) -> Answer<(StatusCode, Json<Value>)> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
    let connected = sandbox.change(async move |sandbox, mut record| {
        if record.paused {
            if memory == Some(false) {
                sandbox.halt(Fate::Stop).await?;
            }
            return sandbox.resume(record, timeout).await.map(|()| StatusCode::CREATED);
        }
        let before = record.ends;
        record.run_for(timeout);
        if record.ends > before {
            sandbox.save(&record).await?;
        }
        Ok(StatusCode::OK)
    });
    Ok((connected.await?, Json(ticket(&client, &sandbox))))
}

/// What older SDKs call in place of [`connect`].
pub(super) async fn resume(
    app: State<App>,
    client: Client,
    id: Path<String>,
    wish: Wish<Resumption>,
) -> Answer<(StatusCode, Json<Value>)> {
    if !Sandbox::named(&app, &client, Scope::Run, &id)?.record()?.paused {
        return Err(refusal(StatusCode::CONFLICT, "the sandbox is already running"));
    }
    connect(app, client, id, wish).await
}

pub(super) async fn pause(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(Pause { memory, .. }): Wish<Pause>,
) -> Answer<StatusCode> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    let paused = sandbox.change(async move |sandbox, record| match record.paused {
        true => Err(refusal(StatusCode::CONFLICT, "the sandbox is already paused")),
        false => sandbox.end(record, wishes::pause(memory)).await,
    });
    paused.await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn kill(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    let killed = sandbox.change(async |sandbox, record| sandbox.end(record, Fate::Kill).await);
    killed.await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn set_timeout(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(Timeout { timeout }): Wish<Timeout>,
) -> Answer<StatusCode> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    let set = sandbox.change(async move |sandbox, mut record| {
        if record.paused {
            return Err(Failure::not_found(format_args!("running sandbox {id:?}")));
        }
        record.run_for(timeout);
        Ok(sandbox.save(&record).await?)
    });
    set.await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn set_retention(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(Retention { paused_retention_seconds: retention }): Wish<Retention>,
) -> Answer<StatusCode> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    let set = sandbox.change(async move |sandbox, record| {
        Ok(sandbox.save(&Record { retention, ..record }).await?)
    });
    set.await.map(|()| StatusCode::NO_CONTENT)
}

/// All that `client` needs to use the sandbox API.
pub(super) fn ticket(client: &Client, sandbox: &Sandbox) -> Value {
    let (id, name) = (sandbox.id(), sandbox.computer.name());
    json!({
        "sandboxID": id,
        "templateID": name,
        "alias": name,
        "clientID": "arc",
        "domain": DOMAIN,
        "envdVersion": ENVD_VERSION,
        "envdAccessToken": access::token(client, &id),
    })
}

pub(super) async fn make(
    app: &App,
    computer: &Computer,
    snapshot: Option<String>,
    record: Record,
) -> Answer<Sandbox> {
    if record.offline {
        let (computer, launcher) = (computer.clone(), app.config.operator.launcher);
        blocking(move || wishes::check_offline(&computer, launcher)).await?;
    }
    Sandbox::create(app, computer, snapshot, record).await
}

/// The computer and the snapshot that `NAME[:TAG]` stands for.
async fn template(app: &App, client: &Client, id: &str) -> Answer<(Computer, Option<String>)> {
    let (name, tag) = id.split_once(':').unwrap_or((id, DEFAULT_TAG));
    let computer = match client.computer(Scope::Run, name) {
        Err(failure) if failure.status != StatusCode::NOT_FOUND => return Err(failure),
        Err(_)
            if name == BASE
                && client.token.computers.is_empty()
                && app.config.home.owner_did()?.as_ref() == Some(&client.token.owner) =>
        {
            let home = client.home(Scope::Manage)?.clone();
            // Another request may be making it too.
            let make = move || {
                let made = home.create(BASE, &Settings::default());
                made.or_else(|error| home.find(BASE)?.ok_or(error))
            };
            blocking(make).await?
        }
        Err(failure) => {
            let fix = Some("a template is a computer: make it with `arc create`".into());
            return Err(Failure::new(failure.status, Error { fix, ..failure.error }));
        }
        Ok(computer) => computer,
    };
    match computer.list_snapshots()?.iter().any(|one| one.tag.as_deref() == Some(tag)) {
        true => Ok((computer, Some(tag.into()))),
        false if tag == DEFAULT_TAG => Ok((computer, None)),
        false => Err(Failure::not_found(format_args!("snapshot {id:?}"))),
    }
}
