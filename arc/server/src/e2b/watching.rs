//! The sandbox API's routes that tell of changes in a folder: as a stream, or kept until asked for.

use arc_aos::{Error, ErrorKind, ambient};
use arc_guest::files::{Change, Report};
use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::access::{Visitor, in_sandbox};
use super::connect::{self, Messages, Patience};
use super::errand::garbled;
use super::files::MAX_DEPTH;
use crate::failure::{Answer, Failure};

const MAX_WATCHERS: usize = 32;
/// How many changes a watcher keeps here. More wait in the sandbox, until its kernel overflows.
const MAX_KEPT: usize = 1024;

/// A watch whose changes are kept. Dropping it ends the watch.
pub(super) struct Watcher {
    changes: mpsc::Receiver<Answer<Value>>,
    task: AbortHandle,
}

#[derive(Deserialize)]
pub(super) struct Folder {
    #[serde(default)]
    path: String,
    #[serde(default)]
    recursive: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Named {
    watcher_id: String,
}

pub(super) async fn stream(visitor: Visitor, headers: HeaderMap, body: Body) -> Answer<Response> {
    let patience = Patience::of(&headers)?;
    let changes = watch(&visitor, Messages::new(body).first().await?).await?;
    let changes = changes.map_ok(|change| json!({"filesystem": change}));
    let messages = stream::iter([Ok(json!({"start": {}}))]).chain(changes);
    Ok(connect::respond(visitor.sandbox.app, patience, json!({"keepalive": {}}), messages))
}

pub(super) async fn create(visitor: Visitor, Json(folder): Json<Folder>) -> Answer<Json<Value>> {
    let (id, mut found) = (ambient::new_id()?, Box::pin(watch(&visitor, folder).await?));
    let mut watchers = visitor.sandbox.shared.watchers.lock();
    if watchers.len() >= MAX_WATCHERS {
        let error = Error::new(ErrorKind::Busy, format!("there are {MAX_WATCHERS} watchers"));
        return Err(error.fix("stop one").into());
    }
    let (sender, changes) = mpsc::channel(MAX_KEPT);
    let keep = async move {
        while let Some(change) = found.next().await
            && sender.send(change).await.is_ok()
        {}
    };
    watchers.insert(id.clone(), Watcher { changes, task: tokio::spawn(keep).abort_handle() });
    Ok(Json(json!({"watcherId": id})))
}

pub(super) async fn collect(visitor: Visitor, Json(named): Json<Named>) -> Answer<Json<Value>> {
    let mut watchers = visitor.sandbox.shared.watchers.lock();
    let watcher = watchers.get_mut(&named.watcher_id).ok_or_else(missing)?;
    match std::iter::from_fn(|| watcher.changes.try_recv().ok()).collect::<Answer<Value>>() {
        Ok(changes) => Ok(Json(json!({"events": changes}))),
        Err(failure) => {
            watchers.remove(&named.watcher_id);
            Err(failure)
        }
    }
}

pub(super) async fn remove(visitor: Visitor, Json(named): Json<Named>) -> Answer<Json<Value>> {
    let removed = visitor.sandbox.shared.watchers.lock().remove(&named.watcher_id);
    removed.map(|_| Json(json!({}))).ok_or_else(missing)
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns once the folder is watched.
async fn watch(
    visitor: &Visitor,
    Folder { path, recursive }: Folder,
) -> Answer<impl Stream<Item = Answer<Value>> + use<>> {
    let depth = if recursive { MAX_DEPTH } else { 1 }.to_string();
    let mut errand = visitor.errand("watch", &in_sandbox(&path)?, Some(&depth)).await?;
    errand.entry().await?;
    Ok(stream::try_unfold(errand, async |mut errand| {
        let Some(Report::Changed(change, name)) = errand.report().await? else {
            return Err(garbled());
        };
        let kind = match change {
            Change::Created => "EVENT_TYPE_CREATE",
            Change::Written => "EVENT_TYPE_WRITE",
            Change::Removed => "EVENT_TYPE_REMOVE",
            Change::Renamed => "EVENT_TYPE_RENAME",
            Change::Amended => "EVENT_TYPE_CHMOD",
        };
        Ok(Some((json!({"name": name, "type": kind}), errand)))
    }))
}

fn missing() -> Failure {
    Failure::not_found("such watcher")
}
