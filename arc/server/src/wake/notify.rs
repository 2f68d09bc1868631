//! Tells the operator's URL of each thing in a log that wants the owner. Its calls block.
//!
//! A notice has none of the agent's words, which would otherwise leave past the gateway.

use std::path::PathBuf;
use std::time::Duration;

use arc_aos::control::Uplink;
use arc_aos::log::{History, Lines};
use arc_aos::{Error, Result, Store, ambient, files};
use arc_gateway::Errand;
use arc_spec::{Action, Entry, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(10);
/// How many seconds a failure stays worth telling, which is as long as a request stays open.
const NEWS: i64 = 24 * 3600;
/// How many bytes of a log may be read again at each look.
const STRIDE: u64 = 64 << 10;
const TOLD: [Action; 3] = [Action::ApprovalRequest, Action::GrantRequest, Action::MessageFail];

/// How far into the log all has been told.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    offset: u64,
}

/// Refuses a URL that could never be told anything.
pub(super) fn check(url: &str) -> Result<()> {
    // It is not quoted, since such URLs often hold a secret.
    Errand::takes(url).then_some(()).ok_or_else(|| {
        Error::input("--notify is not an http or https URL").fix("leave out any user and password")
    })
}

/// Whether the log has an entry that may need telling.
pub(super) fn is_due(store: &Store) -> Result<bool> {
    next(store).map(|found| found.is_some())
}

/// Tells of each entry in turn, and stops at one that the URL does not take.
pub(super) fn tell(store: &Store, url: &str, uplink: &Uplink) -> Result<()> {
    while let Some((entry, offset)) = next(store)? {
        if let Some(notice) = notice(store.name(), History::open(store)?.state(), &entry) {
            post(url, &notice, uplink)?;
        }
        files::save(&file(store), &Cursor { offset })?;
    }
    Ok(())
}

/// The first such entry after the cursor, and where it ends.
fn next(store: &Store) -> Result<Option<(Entry, u64)>> {
    let Cursor { offset: start } = files::load(&file(store))?.unwrap_or_default();
    let (mut lines, mut offset) = (Lines::open(store, start)?, start);
    let marks = TOLD.map(|action| format!(r#""action":"{action}""#));
    while let Some(line) = lines.next_line()? {
        offset += line.len() as u64 + 1;
        let line =
            str::from_utf8(line).ok().filter(|line| marks.iter().any(|it| line.contains(it)));
        let entry = line.and_then(|line| serde_json::from_str::<Entry>(line).ok());
        if let Some(entry) = entry.filter(|entry| TOLD.contains(&entry.action)) {
            return Ok(Some((entry, offset)));
        }
    }
    if offset - start > STRIDE {
        files::save(&file(store), &Cursor { offset })?;
    }
    Ok(None)
}

/// There is none of what has been answered meanwhile, or is old.
fn notice(name: &str, state: &State, entry: &Entry) -> Option<Value> {
    let now = state.clock(ambient::now());
    let is_open = state.questions(now).any(|one| one.entry.seq == entry.seq && !one.approved);
    let (kind, id, text) = match (entry.action, entry.message) {
        (Action::ApprovalRequest, _) if is_open => ("approval", entry.seq, "waits for an approval"),
        (Action::GrantRequest, _) if is_open => ("grant", entry.seq, "asks for a grant"),
        (_, Some(id)) if now.seconds() - entry.time.seconds() < NEWS => {
            ("message_failed", id, "has failed to answer a message")
        }
        _ => return None,
    };
    Some(json!({
        "kind": kind,
        "id": id.to_string(),
        "name": name,
        "did": state.identity().did,
        "owner": state.identity().owner,
        "session": entry.session,
        "time": entry.time,
        "text": format!("{name} {text}"),
    }))
}

fn post(url: &str, notice: &Value, uplink: &Uplink) -> Result<()> {
    let (headers, body) = (&[("content-type", "application/json")], Some(notice.to_string()));
    let errand = Errand { url, headers, body, allow_private: true, patience: PATIENCE };
    let reason = match errand.run(uplink.egress()).map(|reply| reply.status()) {
        Ok(200..300) => return Ok(()),
        Ok(status) => format!("it answered {status}"),
        Err(refusal) => refusal.message.trim_end_matches('.').into(),
    };
    Err(Error::failed(format!("cannot notify the URL: {reason}")).fix("check --notify"))
}

fn file(store: &Store) -> PathBuf {
    store.folder().join("notified.json")
}
