//! A session's messages, as they are stored.

use arc_spec::Time;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Store};

/// The most bytes in a message or a reply.
pub const MAX_TEXT: usize = 256 << 10;

/// A message that is yet to be stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Letter {
    /// The session that it is for.
    pub session: String,
    /// Who sent it, on the host's word: `local`, `key:ID`, `timer:ID` or `webhook:ID`.
    pub sender: String,
    /// What it says.
    pub text: String,
    /// A second letter from this sender with this key is the same message.
    pub key: Option<String>,
}

/// A message that is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    /// The `seq` of the entry that records its arrival.
    pub id: u64,
    /// Its session.
    pub session: String,
    /// As in its [`Letter`].
    pub sender: String,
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
}

/// How far a message has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// It waits for the agent.
    Queued,
    /// The agent has it.
    Delivered,
    /// The agent is done with it.
    Answered,
    /// It was delivered as often as it may be, and never answered.
    Failed,
}

/// The latest `most` messages of a session, oldest first.
pub fn list(_store: &Store, _session: &str, _most: usize) -> Result<Vec<Message>> {
    Err(Error::failed("SKELETON"))
}

/// One message.
pub fn find(_store: &Store, _session: &str, _id: u64) -> Result<Option<Message>> {
    Err(Error::failed("SKELETON"))
}

/// The sessions that have a message which is neither answered nor failed.
pub fn waiting(_store: &Store) -> Vec<String> {
    Vec::new() // SKELETON
}
