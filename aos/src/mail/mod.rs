//! A session's messages, and the time at which it asked to be woken.
//!
//! They are files in the session's folder. Anyone may read them, and only the keeper changes them.

mod boxes;
mod record;

use std::fs;
use std::path::PathBuf;

use arc_spec::Time;
use serde::{Deserialize, Serialize};

pub(crate) use self::boxes::Mailbox;
pub(crate) use self::record::{Record, Step};
use crate::{Error, Result, Store, files};

/// The most bytes in a message or a reply.
pub const MAX_TEXT: usize = 256 << 10;
/// The most bytes in a sender or a key.
pub const MAX_LABEL: usize = 256;
/// The most messages that may wait in one session.
pub const MAX_WAITING: usize = 1000;

/// A message that is yet to be stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Letter {
    /// The session that it is for.
    pub session: String,
    /// Who sent it, on the host's word: `local`, `alarm`, `key:ID`, `timer:ID` or `webhook:ID`.
    pub sender: String,
    /// What it says.
    pub text: String,
    /// A second letter from this sender with this key is the same message.
    pub key: Option<String>,
}

/// A message that is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The `seq` of the entry that records its arrival.
    pub id: u64,
    /// Its session.
    pub session: String,
    /// As in its [`Letter`].
    pub sender: String,
    /// As in its [`Letter`].
    pub key: Option<String>,
    /// What it says.
    pub text: String,
    /// When it arrived.
    pub time: Time,
    /// How far it has come.
    pub state: Progress,
    /// How often it has been delivered.
    pub attempts: u32,
    /// The agent's answer.
    pub reply: Option<String>,
    /// Why its last delivery came to nothing.
    pub reason: Option<String>,
}

/// How far a message has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// It waits for the agent.
    Queued,
    /// The agent has it, or had it when its keeper died.
    Delivered,
    /// The agent is done with it.
    Answered,
    /// It was delivered as often as it may be, and never answered.
    Failed,
}

#[derive(Serialize, Deserialize)]
struct Alarm {
    time: Time,
}

/// The latest `most` messages of a session that count, oldest first. `counts` is asked from the
/// newest back, until it has no answer.
pub fn list(
    store: &Store,
    session: &str,
    most: usize,
    counts: impl FnMut(&Message) -> Option<bool>,
) -> Result<Vec<Message>> {
    Mailbox::of(store, session).latest(most, counts)
}

/// One message.
pub fn find(store: &Store, session: &str, id: u64) -> Result<Option<Message>> {
    Mailbox::of(store, session).find(id)
}

/// The messages of a session that are neither answered nor failed, oldest first.
pub fn queued(store: &Store, session: &str) -> Result<Vec<Message>> {
    Mailbox::of(store, session).queued()
}

/// The ID of the first of those.
pub fn oldest(store: &Store, session: &str) -> Option<u64> {
    Mailbox::of(store, session).oldest()
}

/// The sessions that have a message which is neither answered nor failed.
pub fn waiting(store: &Store) -> Vec<String> {
    let mut sessions = store.sessions();
    sessions.retain(|session| Mailbox::of(store, session).has_waiting());
    sessions
}

/// Queues a message that arrived on another host, in a computer that has no keeper.
pub fn install(store: &Store, message: &Message) -> Result<()> {
    check(&message.sender, message.key.as_deref(), &message.text)?;
    let message = Message { state: Progress::Queued, reply: None, reason: None, ..message.clone() };
    Mailbox::of(store, &message.session).add(&message)
}

/// When a session asked to be woken, with `arc idle --wake-in`.
pub fn alarm(store: &Store, session: &str) -> Option<Time> {
    files::load(&alarm_file(store, session)).ok()?.map(|Alarm { time }| time)
}

/// Replaces that time, durably.
pub fn set_alarm(store: &Store, session: &str, time: Time) -> Result<()> {
    files::make_folder(&store.session(session))?;
    files::save(&alarm_file(store, session), &Alarm { time })
}

/// Returns whether there was one, and is none now.
pub(crate) fn clear_alarm(store: &Store, session: &str) -> bool {
    fs::remove_file(alarm_file(store, session)).is_ok()
}

/// An agent's output as a reply: text, and cut at the limit with a line that says so.
pub(crate) fn reply_of(bytes: &[u8]) -> String {
    const CUT: &str = "\n[arc: the rest of the reply is over the limit]\n";
    let mut reply = String::from_utf8_lossy(bytes).into_owned();
    if reply.len() > MAX_TEXT {
        reply.truncate(reply.floor_char_boundary(MAX_TEXT - CUT.len()));
        reply.push_str(CUT);
    }
    reply
}

impl Letter {
    /// Refuses one that is over a limit.
    pub fn check(&self) -> Result<()> {
        check(&self.sender, self.key.as_deref(), &self.text)
    }
}

impl Progress {
    /// Whether nothing more will happen to the message.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Answered | Self::Failed)
    }

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Delivered => "delivered",
            Self::Answered => "answered",
            Self::Failed => "failed",
        }
    }
}

fn check(sender: &str, key: Option<&str>, text: &str) -> Result<()> {
    if text.len() > MAX_TEXT {
        return Err(Error::input(format!("the message is over the limit of {MAX_TEXT} bytes"))
            .fix("put it in a file that the agent can read, and send the path"));
    }
    let fits = |label: &str| (1..=MAX_LABEL).contains(&label.len()) && !label.contains('\0');
    if !fits(sender) || !key.is_none_or(fits) {
        let cause =
            format!("a message's key and its sender take 1 to {MAX_LABEL} bytes, and no NUL");
        return Err(Error::input(cause));
    }
    Ok(())
}

fn alarm_file(store: &Store, session: &str) -> PathBuf {
    store.session(session).join("alarm.json")
}
