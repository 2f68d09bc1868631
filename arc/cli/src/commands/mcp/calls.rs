//! Each tool's arguments, and its answer as a model reads it.

use arc_aos::Error;
use arc_aos::backend::WORLD;
use arc_aos::client::Connection;
use arc_aos::visit::{Deed, MAX_BYTES, Query, Task, Yield};
use arc_owner::reports::why;
use arc_owner::words;
use arc_spec::{Text, WorldPath};
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::run::Command;
use super::{Brake, Visit};
use crate::keeper;

/// How much of a file is read unless more is asked for.
const USUAL_LENGTH: usize = 64 << 10;
/// How many of an explanation's inputs and requests are given. They are the latest.
const EXPLAINED: usize = 100;

/// As `tools.json` describes them.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum Call {
    List { path: Option<Text>, cursor: Option<String> },
    Read { path: Text, offset: Option<u64>, length: Option<usize> },
    Write { path: Text, content: String, base64: Option<bool>, append: Option<bool> },
    Search { path: Option<Text>, name: Option<String>, text: Option<String> },
    Delete { path: Text },
    Execute { path: Text, input: Option<Value> },
    Explain { path: Option<Text>, seq: Option<u64> },
    Run(Command),
}

/// Why a call has no answer.
pub(super) enum Failure {
    /// What the agent is told.
    Told(String),
    /// What only the owner is, since it may name the host's paths.
    Private(Error),
}

impl Call {
    pub(super) fn parse(tool: &str, arguments: JsonObject) -> Result<Self, Failure> {
        serde_json::from_value(json!({tool: arguments}))
            .map_err(|error| told(format!("the arguments do not fit: {error}")))
    }
}

impl Visit {
    /// It blocks.
    pub(super) fn answer(&self, call: Call, brake: &Brake) -> Result<CallToolResult, Failure> {
        let mut start = None;
        let (path, deed) = match call {
            Call::Run(command) => return self.run(command, brake),
            Call::Explain { path, seq } => return self.explain(path, seq),
            Call::List { path, cursor } => {
                let after = cursor.map_or(Ok(0), |cursor| cursor.parse());
                (path, Deed::List(after.map_err(|_| told("that cursor is from no listing"))?))
            }
            Call::Read { path, offset, length } => {
                let offset = *start.insert(offset.unwrap_or(0));
                (Some(path), Deed::Read(offset, length.unwrap_or(USUAL_LENGTH).max(1)))
            }
            Call::Write { path, content, base64, append } => {
                let bytes = match base64 {
                    Some(true) => BASE64_STANDARD
                        .decode(content)
                        .map_err(|_| told("the content is not base64"))?,
                    _ => content.into(),
                };
                let deed = if append == Some(true) { Deed::Append } else { Deed::Write };
                (Some(path), deed(bounded(bytes)?.into()))
            }
            Call::Search { name: None, text: None, .. } => {
                return Err(told("give a `name`, a `text` or both"));
            }
            Call::Search { path, name, text } => {
                name.iter().chain(&text).try_for_each(|given| bounded(given).map(drop))?;
                (path, Deed::Search(Query { name, text }))
            }
            Call::Delete { path } => (Some(path), Deed::Delete),
            Call::Execute { path, input } => {
                let input = match input {
                    Some(Value::String(text)) => text,
                    other => other.map_or(String::new(), |value| value.to_string()),
                };
                (Some(path), Deed::Call(bounded(input.into_bytes())?.into()))
            }
        };
        let task = Task(in_world(path)?, deed);
        let connection = Connection::existing(self.computer.store())?;
        let connection = connection.ok_or_else(|| told("the world is closed"))?;
        brake.add(connection.hang_up()?);
        Ok(match connection.perform(self.number, task)?.map_err(told)? {
            Yield::Done => CallToolResult::success(vec![ContentBlock::text("done")]),
            Yield::Names(entries, next) => CallToolResult::structured(
                json!({"entries": entries, "next": next.map(|cursor| cursor.to_string())}),
            ),
            Yield::Bytes(bytes, size) => piece(&bytes, start, size),
            Yield::Found(findings) => CallToolResult::structured(json!(findings)),
        })
    }

    fn explain(&self, path: Option<Text>, seq: Option<u64>) -> Result<CallToolResult, Failure> {
        let subject = match (&path, seq) {
            (Some(_), None) => in_world(path)?.to_string(),
            (None, Some(seq)) => seq.to_string(),
            _ => return Err(told("give either a `path` or a `seq`")),
        };
        let history = self.computer.history(keeper::launcher)?;
        let account = why::for_agent(&history, &self.session.session, &subject)?;
        let mut account =
            account.ok_or_else(|| told("you did nothing in the world that this could mean"))?;
        for (list, name) in [("/produced_by/inputs", "inputs"), ("/left_boundary", "left_boundary")]
        {
            let Some(Value::Array(items)) = account.pointer_mut(list) else { continue };
            let cut = items.drain(..items.len().saturating_sub(EXPLAINED)).count() as u64;
            let omitted = &mut account["omitted"][name];
            *omitted = json!(omitted.as_u64().unwrap_or(0) + cut);
        }
        Ok(CallToolResult::structured(account))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Private(error)
    }
}

pub(super) fn told(reason: impl Into<String>) -> Failure {
    Failure::Told(reason.into())
}

pub(super) fn bounded<T: AsRef<[u8]>>(bytes: T) -> Result<T, Failure> {
    let fits = bytes.as_ref().len() <= MAX_BYTES;
    fits.then_some(bytes).ok_or_else(|| told(format!("one call takes at most {MAX_BYTES} bytes")))
}

/// A path as a sandbox spells it, or as a grant does.
fn in_world(typed: Option<Text>) -> Result<WorldPath, Failure> {
    let typed = typed.map_or(Vec::new(), |typed| typed.to_bytes());
    let beneath =
        typed.strip_prefix(WORLD.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]));
    let path = [b"/", beneath.unwrap_or(&typed)].concat();
    words::world_path(std::os::unix::ffi::OsStrExt::from_bytes(&path)).map_err(|_| {
        told("that is not a path in the world: write it like /world/repo/README.md, with no `..`")
    })
}

/// Bytes of a whole of `size`: a file's from `start`, or else the first of an answer's. The first
/// block has nothing but them, and a second says whatever else there is to know.
fn piece(bytes: &[u8], start: Option<u64>, size: u64) -> CallToolResult {
    let offset = start.unwrap_or(0);
    let is_cut = offset.saturating_add(bytes.len() as u64) < size;
    let mut notes = Vec::new();
    let (text, length) = match str::from_utf8(bytes) {
        Ok(text) => (text.into(), bytes.len()),
        // The rest of the last character comes with the next piece.
        Err(error) if is_cut && error.error_len().is_none() && error.valid_up_to() > 0 => {
            (String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into(), error.valid_up_to())
        }
        Err(_) => {
            notes.push("It is not UTF-8, so it is given as base64.".into());
            (BASE64_STANDARD.encode(bytes), bytes.len())
        }
    };
    let end = offset.saturating_add(length as u64);
    notes.extend(is_cut.then(|| match start {
        Some(_) => format!("It has {size} bytes. Go on with offset {end}."),
        None => format!("These are the first {end} bytes of {size}."),
    }));
    let note = (!notes.is_empty()).then(|| format!("[{}]", notes.join(" ")));
    CallToolResult::success([text].into_iter().chain(note).map(ContentBlock::text).collect())
}
