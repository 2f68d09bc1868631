//! A session's messages, and their replies.

use std::time::Duration;

use arc_aos::mail::{self, Letter, Message};
use arc_aos::{Error, Store, bell, files};
use arc_owner::Computer;
use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use utoipa::{IntoParams, ToSchema};

use super::{InSession, patience};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;
use crate::wake;

const MAX_LISTED: usize = 1000;
/// A list ends early once its texts and replies have so many bytes.
const MAX_LISTED_BYTES: usize = 4 << 20;

/// A message to send.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    /// What it says.
    text: String,
    /// Makes it safe to send again: a second one from this API key with this key is the same one.
    key: Option<String>,
    /// How long to wait for the reply, such as `30s`. At most `5m`.
    wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Latest {
    /// How many at most: 100, unless this says otherwise.
    #[param(minimum = 0, maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Waiting {
    /// How long to wait for the reply, such as `30s`. At most `5m`.
    wait: Option<String>,
}

/// Send a message, and wake its session
///
/// As `arc send --json`. It is stored before the answer comes. Takes the scope `send`, and `run` to make
/// a session or resume one that a user has paused.
#[utoipa::path(post, path = "/v1/computers/{name}/sessions/{session}/messages", params(InSession),
    request_body = NewMessage,
    responses((status = 200, description = "The message, as far as it has come", body = Object)))]
pub(super) async fn send(
    State(app): State<App>,
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    Json(NewMessage { text, key, wait }): Json<NewMessage>,
) -> Answer<Json<Message>> {
    let computer = client.computer(Scope::Send, &name)?;
    let wait = wait.as_deref().map(patience).transpose()?;
    if !computer.has_session(&session) {
        client.need(Scope::Run)?;
    }
    let letter = Letter { session, sender: client.sender(), text, key };
    let message = wake::send(&app, &computer, letter, client.need(Scope::Run).is_ok()).await?;
    settled(&app, computer.store(), message, wait).await
}

/// List a session's latest messages
///
/// Takes the scope `read`. With `send` alone, it lists those that this key sent. The list goes
/// back no further than 4 MiB of texts and replies.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions/{session}/messages",
    params(InSession, Latest),
    responses((status = 200, description = "Oldest first", body = Vec<Object>)))]
pub(super) async fn list(
    client: Client,
    Path(InSession { name, session }): Path<InSession>,
    Query(Latest { limit }): Query<Latest>,
) -> Answer<Json<Vec<Message>>> {
    let (computer, limit) = (mailbox(&client, &name, &session)?, limit.unwrap_or(100));
    if limit > MAX_LISTED {
        return Err(Error::input(format!("`limit` is at most {MAX_LISTED}")).into());
    }
    let mut bytes = 0;
    let counts = move |message: &Message| {
        let is_seen = (bytes < MAX_LISTED_BYTES).then(|| may_see(&client, message))?;
        let size = message.text.len() + message.reply.as_ref().map_or(0, String::len);
        bytes += if is_seen { size } else { 0 };
        Some(is_seen)
    };
    Ok(Json(blocking(move || mail::list(computer.store(), &session, limit, counts)).await?))
}

/// Show a message
///
/// Takes the scope `read`, or `send` for one that this key sent.
#[utoipa::path(get, path = "/v1/computers/{name}/sessions/{session}/messages/{id}",
    params(InSession, ("id" = u64, Path, description = "The message."), Waiting),
    responses((status = 200, description = "The message, as far as it has come", body = Object)))]
pub(super) async fn show(
    State(app): State<App>,
    client: Client,
    Path((name, session, id)): Path<(String, String, u64)>,
    Query(Waiting { wait }): Query<Waiting>,
) -> Answer<Json<Message>> {
    let computer = mailbox(&client, &name, &session)?;
    let wait = wait.as_deref().map(patience).transpose()?;
    let message = find(computer.store(), &session, id).await?;
    if !may_see(&client, &message) {
        return Err(missing(id));
    }
    settled(&app, computer.store(), message, wait).await
}

fn mailbox(client: &Client, name: &str, session: &str) -> Answer<Computer> {
    let scope = if client.need(Scope::Send).is_ok() { Scope::Send } else { Scope::Read };
    client.session(scope, name, session)
}

fn may_see(client: &Client, message: &Message) -> bool {
    client.need(Scope::Read).is_ok() || message.sender == client.sender()
}

/// `message`, once it is answered or has failed, or as it stands after `wait`.
async fn settled(
    app: &App,
    store: &Store,
    mut message: Message,
    wait: Option<Duration>,
) -> Answer<Json<Message>> {
    let Some(wait) = wait else { return Ok(Json(message)) };
    let (bells, deadline) = (bell::folder(store.home()), Instant::now() + wait);
    files::make_folder(&bells)?;
    let mut bell = app.watcher.watch(&bells.join(store.name()))?;
    loop {
        message = find(store, &message.session, message.id).await?;
        if message.state.is_final() || Instant::now() >= deadline {
            return Ok(Json(message));
        }
        let _ = timeout_at(deadline, bell.changed()).await;
    }
}

async fn find(store: &Store, session: &str, id: u64) -> Answer<Message> {
    let (store, session) = (store.clone(), session.to_owned());
    blocking(move || mail::find(&store, &session, id)).await?.ok_or_else(|| missing(id))
}

fn missing(id: u64) -> Failure {
    Failure::not_found(format_args!("message {id}"))
}
