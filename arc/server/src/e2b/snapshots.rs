//! Snapshots and forks, which hold a sandbox's disk and none of its processes.

use arc_aos::{Error, Result, ambient};
use arc_owner::{Computer, Snapshot, words};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::control::{make, ticket};
use super::dialect::control_error;
use super::lifecycle::uncut;
use super::listing::{self, Paging, Placed};
use super::sandbox::{self, Record, Sandbox};
use super::wishes::{DEFAULT_TIMEOUT, Wish};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

const MAX_FORKS: usize = 20;

#[derive(Deserialize)]
pub(super) struct Forks {
    timeout: Option<u32>,
    count: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct NewSnapshot {
    name: Option<String>,
    memory: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Filter {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

/// Each fork succeeds or fails by itself.
pub(super) async fn fork(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(Forks { timeout, count }): Wish<Forks>,
) -> Answer<(StatusCode, Json<Value>)> {
    let (parent, count) = (Sandbox::named(&app, &client, Scope::Run, &id)?, count.unwrap_or(1));
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(Error::input(format!("one request makes from 1 to {MAX_FORKS} forks")).into());
    }
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
    let record = Record { timeout, paused: false, request: None, ..parent.record()? };
    uncut(async move {
        let (snapshot, mut forks) = (parent.snapshot(None).await?, Vec::new());
        for _ in 0..count {
            let from = Some(snapshot.seq.to_string());
            forks.push(match make(&app, &parent.computer, from, record.clone()).await {
                Ok(fork) => json!({"sandbox": ticket(&client, &fork)}),
                Err(Failure { status, error }) => {
                    json!({"error": control_error(&Failure::new(status, app.told(error)))})
                }
            });
        }
        if let Err(error) = discard(&app, parent.computer, snapshot).await {
            (app.config.warn)(&error);
        }
        Ok((StatusCode::CREATED, Json(forks.into())))
    })
    .await
}

pub(super) async fn take(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
    Wish(NewSnapshot { name, memory }): Wish<NewSnapshot>,
) -> Answer<(StatusCode, Json<Value>)> {
    let sandbox = Sandbox::named(&app, &client, Scope::Run, &id)?;
    if memory == Some(true) {
        let error = Error::input("arc's snapshots hold files, and no memory");
        return Err(error.fix("leave the mode out, or make it `filesystem`").into());
    }
    let tag = words::name(&name.unwrap_or(format!("e2b-{}", ambient::new_id()?)))?;
    sandbox.snapshot(Some(tag.clone())).await?;
    Ok((StatusCode::CREATED, Json(describe(&format!("{}:{tag}", sandbox.computer.name())))))
}

pub(super) async fn list(
    client: Client,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Answer<Response> {
    paging.page(blocking(move || filter.find(&client)).await?)
}

/// To E2B a snapshot is a template. A computer is never removed this way.
pub(super) async fn remove(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let (name, tag) = id.split_once(':').unzip();
    let computer = client.computer(Scope::Run, name.unwrap_or(&id))?;
    if tag.is_none() {
        let error = Error::input(format!("{id} is a computer, not a snapshot"));
        return Err(error.fix(format!("remove it with `arc rm {id}`")).into());
    }
    let found = computer.list_snapshots()?.into_iter().find(|one| one.tag.as_deref() == tag);
    let snapshot = found.ok_or_else(|| Failure::not_found(format_args!("snapshot {id:?}")))?;
    discard(&app, computer, snapshot).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Sandbox {
    async fn snapshot(&self, tag: Option<String>) -> Answer<Snapshot> {
        let (sandbox, alive) = (self.clone(), self.shared.state.clone().read_owned().await);
        self.record()?;
        let take = move || {
            let (_alive, launcher) = (alive, sandbox.app.config.operator.launcher);
            sandbox.computer.snapshots(launcher)?.take(&sandbox.session, tag)
        };
        Ok(blocking(take).await?)
    }
}

impl Filter {
    fn find(&self, client: &Client) -> Answer<Vec<Placed>> {
        let mut found = Vec::new();
        for computer in listing::computers(client)? {
            for Snapshot { tag, session, time, .. } in computer.list_snapshots()? {
                let Some(tag) = tag else { continue };
                let id = format!("{}:{tag}", computer.name());
                if self.sandbox.iter().all(|wanted| *wanted == sandbox::id(&computer, &session))
                    && self.name.iter().all(|wanted| [&id, &tag].contains(&wanted))
                {
                    found.push((listing::place(time, &id), describe(&id)));
                }
            }
        }
        Ok(found)
    }
}

async fn discard(app: &App, computer: Computer, snapshot: Snapshot) -> Result<()> {
    let launcher = app.config.operator.launcher;
    blocking(move || computer.snapshots(launcher)?.remove(&snapshot)).await
}

fn describe(id: &str) -> Value {
    json!({"snapshotID": id, "names": [id]})
}
