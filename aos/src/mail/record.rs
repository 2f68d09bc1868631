//! One message's file: a line of JSON as it arrived, and one more for each step since.
//!
//! A newline goes before each step, so one that a crash tore spoils no other.

use std::io;

use serde::{Deserialize, Serialize};

use super::{Message, Progress};

const VERSION: u32 = 1;

/// A message, with what only its keeper needs to know.
pub(crate) struct Record {
    pub message: Message,
    /// The run that it was last given to, unless it has come back.
    pub holder: Option<String>,
    /// How often the agent has failed at it.
    pub faults: u32,
    /// How often it has come back, which it does unless its keeper dies.
    pub returns: u32,
}

/// Something that happened to a message.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Delivered { run: String },
    Returned { reason: String, is_fault: bool },
    Answered { reply: Option<String> },
    Failed { reason: String },
}

#[derive(Serialize, Deserialize)]
struct Head<T> {
    version: u32,
    message: T,
}

impl Record {
    pub(super) fn first_line(message: &Message) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Head { version: VERSION, message })?)
    }

    /// There is none if the first line was torn, and so never acknowledged.
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        let mut lines = bytes.split(|byte| *byte == b'\n');
        let first = lines.next().unwrap_or_default();
        let Ok(Head { version, .. }) = serde_json::from_slice::<Head<serde::de::IgnoredAny>>(first)
        else {
            return Ok(None);
        };
        if version != VERSION {
            return Err(io::Error::other("another version of arc wrote it"));
        }
        let Head { message, .. } = serde_json::from_slice(first)?;
        let mut record = Self { message, holder: None, faults: 0, returns: 0 };
        lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(|it| record.take(it));
        Ok(Some(record))
    }

    pub(super) fn take(&mut self, step: Step) {
        let message = &mut self.message;
        (message.state, self.holder) = match step {
            Step::Delivered { run } => {
                message.attempts = message.attempts.saturating_add(1);
                (Progress::Delivered, Some(run))
            }
            Step::Returned { reason, is_fault } => {
                self.faults += u32::from(is_fault);
                self.returns = self.returns.saturating_add(1);
                message.reason = Some(reason);
                (Progress::Queued, None)
            }
            Step::Answered { reply } => {
                (message.reply, message.reason) = (reply, None);
                (Progress::Answered, None)
            }
            Step::Failed { reason } => {
                message.reason = Some(reason);
                (Progress::Failed, None)
            }
        };
    }
}

impl Step {
    pub(super) fn line(&self) -> io::Result<Vec<u8>> {
        Ok([&b"\n"[..], &serde_json::to_vec(self)?].concat())
    }
}
