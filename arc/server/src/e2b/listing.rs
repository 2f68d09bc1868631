//! The control API's routes that show sandboxes.

use arc_aos::Error;
use arc_owner::Computer;
use arc_spec::Time;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{AppendHeaders, IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ENVD_VERSION;
use super::control::DOMAIN;
use super::sandbox::{self, Fate, Record, Sandbox};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;

const MAX_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Filter {
    /// A query string of its own, whose names and values the SDKs escape twice.
    metadata: Option<String>,
    /// With commas between them.
    state: Option<String>,
    template: Option<String>,
    started_after: Option<Time>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Paging {
    limit: Option<usize>,
    /// The place of the last item of the page before, which need not exist any more.
    next_token: Option<String>,
    #[serde(default)]
    order: Order,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    #[default]
    Desc,
}

/// An item of a list, with text that sorts as its place does.
pub(super) type Placed = (String, Value);

pub(super) async fn one(
    State(app): State<App>,
    client: Client,
    Path(id): Path<String>,
) -> Answer<Json<Value>> {
    let sandbox = Sandbox::named(&app, &client, Scope::Read, &id)?;
    Ok(Json(describe(&sandbox.computer, &sandbox.session, &sandbox.record()?)))
}

pub(super) async fn page(
    client: Client,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Answer<Response> {
    paging.page(blocking(move || filter.find(&client)).await?)
}

/// What older SDKs call, which know neither pauses nor pages.
pub(super) async fn running(client: Client, Query(filter): Query<Filter>) -> Answer<Json<Value>> {
    let filter = Filter { state: Some("running".into()), ..filter };
    let found = blocking(move || filter.find(&client)).await?;
    Ok(Json(found.into_iter().map(|(_, sandbox)| sandbox).collect()))
}

pub(super) fn place(time: Time, id: &str) -> String {
    format!("{:020}.{id}", time.timestamp().as_microsecond())
}

/// The computers that `client` may read. One that is damaged does not hide the rest.
pub(super) fn computers(client: &Client) -> Answer<impl Iterator<Item = Computer>> {
    let names = client.names(Scope::Read)?.into_iter();
    Ok(names.filter_map(|name| client.computer(Scope::Read, &name).ok()))
}

impl Paging {
    pub(super) fn page(self, mut items: Vec<Placed>) -> Answer<Response> {
        let limit = self.limit.unwrap_or(MAX_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(Error::input(format!("a page holds from 1 to {MAX_PAGE} items")).into());
        }
        let order = |a: &str, b: &str| if self.order == Order::Asc { a.cmp(b) } else { b.cmp(a) };
        items.retain(|(place, _)| self.next_token.iter().all(|last| order(place, last).is_gt()));
        items.sort_by(|a, b| order(&a.0, &b.0));
        let next = (items.len() > limit).then(|| ("x-next-token", items[limit - 1].0.clone()));
        let page: Value = items.into_iter().take(limit).map(|(_, item)| item).collect();
        Ok((AppendHeaders(next), Json(page)).into_response())
    }
}

impl Filter {
    fn find(&self, client: &Client) -> Answer<Vec<Placed>> {
        let states: Vec<_> = self.state.as_deref().unwrap_or("running,paused").split(',').collect();
        if states.iter().any(|state| !["running", "paused"].contains(state)) {
            return Err(Error::input("a sandbox's state is `running` or `paused`").into());
        }
        let once = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let decode = |text: &str| once(&once(&text.replace('+', " ")));
        let pairs = self.metadata.iter().flat_map(|text| text.split_terminator('&'));
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let wanted: Vec<_> = pairs.map(|(name, value)| (decode(name), decode(value))).collect();
        let passes = |record: &Record| {
            states.contains(&state(record))
                && self.started_after.is_none_or(|time| record.started >= time)
                && wanted.iter().all(|(name, value)| record.metadata.get(name) == Some(value))
        };
        let mut found = Vec::new();
        for computer in computers(client)? {
            if self.template.iter().all(|name| name == computer.name()) {
                let records = sandbox::records(&computer).filter(|(_, record)| passes(record));
                found.extend(records.map(|(session, record)| {
                    let place = place(record.started, &sandbox::id(&computer, &session));
                    (place, describe(&computer, &session, &record))
                }));
            }
        }
        Ok(found)
    }
}

fn state(record: &Record) -> &'static str {
    if record.paused { "paused" } else { "running" }
}

/// A size without a limit is given as 0.
fn describe(computer: &Computer, session: &str, record: &Record) -> Value {
    let limits = computer.settings().limits;
    #[expect(clippy::cast_possible_truncation, reason = "it is a whole number")]
    let cpus = limits.cpus.unwrap_or_default().ceil() as i32;
    let on_timeout = if record.on_timeout == Fate::Kill { "kill" } else { "pause" };
    json!({
        "sandboxID": sandbox::id(computer, session),
        "templateID": computer.name(),
        "alias": computer.name(),
        "clientID": "arc",
        "domain": DOMAIN,
        "envdVersion": ENVD_VERSION,
        "state": state(record),
        "metadata": record.metadata,
        "startedAt": record.started,
        "endAt": record.ends,
        "expiresAt": record.due().filter(|_| record.paused),
        "pausedRetentionSeconds": record.retention,
        "lifecycle": {"onTimeout": on_timeout, "autoResume": record.auto_resume},
        "cpuCount": cpus,
        "memoryMB": limits.memory.unwrap_or_default() >> 20,
        "diskSizeMB": 0,
    })
}
