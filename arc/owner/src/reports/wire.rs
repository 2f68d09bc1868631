//! What a server and its clients say about a run, and about an error.

use std::collections::BTreeMap;

use arc_aos::control::{Ending, Job, Joined};
use arc_aos::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Computer, words};

const KINDS: [(ErrorKind, &str); 5] = [
    (ErrorKind::Input, "input"),
    (ErrorKind::Unverified, "unverified"),
    (ErrorKind::NoAuthority, "no_authority"),
    (ErrorKind::Busy, "busy"),
    (ErrorKind::Failed, "failed"),
];

/// What went wrong.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    /// `input`, `unverified`, `no_authority`, `busy` or `failed`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its cause.
    pub message: String,
    /// What to try.
    pub fix: Option<String>,
}

/// A command to run.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// The program and its arguments. Without them, the computer's own command, or a shell.
    #[schema(example = json!(["echo", "hello"]))]
    pub command: Vec<String>,
    /// Variables beyond the computer's own.
    pub env: BTreeMap<String, String>,
    /// Where it starts, from `/home/agent`.
    pub workdir: Option<String>,
    /// How long it may take, such as `90s`.
    pub timeout: Option<String>,
    /// Gives it a terminal.
    pub terminal: Option<Size>,
    /// Whether standard error goes where standard output does. By default it does on a terminal.
    pub merged: Option<bool>,
    /// Whether it outlives the request, and keeps the sandbox up.
    pub detach: bool,
    /// Its standard input. On a WebSocket, more may follow.
    pub stdin: Option<String>,
    /// Mounts, secrets and tools for it alone.
    pub lent: Option<crate::remote::wire::Lent>,
}

/// A terminal's size.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Size {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// What a run does.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// The client now sees it.
    Joined {
        /// Its ID.
        run: String,
        /// Its session.
        session: String,
        /// Whether it has a terminal.
        terminal: bool,
        /// Whether its program was started. If not, its end follows at once, and says why.
        started: bool,
        /// Where in the log, in bytes, the entries since its start begin.
        log_offset: u64,
    },
    /// It wrote to standard output, or to its terminal.
    Stdout {
        /// The bytes, in base64.
        data: String,
    },
    /// It wrote to standard error.
    Stderr {
        /// The bytes, in base64.
        data: String,
    },
    /// On a WebSocket, there is room for more input.
    Credit {
        /// How much more.
        bytes: u32,
    },
    /// It has ended.
    Ended {
        /// Its exit status.
        status: u8,
        /// Why, if it could not start or arc ended it.
        error: Option<Fault>,
    },
    /// It cannot be started, or followed any further.
    Failed {
        /// Why not.
        error: Fault,
    },
}

/// What a client on a WebSocket does to a run, besides writing to it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Steer {
    /// Ends its input.
    InputEnd,
    /// Resizes its terminal.
    Resize(Size),
    /// Signals its process group.
    Signal {
        /// The signal's number.
        signal: i32,
    },
    /// Reads one of its outputs no more, as if a pipe were closed.
    CloseOutput {
        /// 1 for standard output, 2 for standard error.
        stream: u8,
    },
}

impl Run {
    /// The same, for the keeper of `computer`.
    pub fn job(&self, computer: &Computer) -> Result<Job> {
        let variables = self.env.iter().flat_map(|(name, value)| [name, value]);
        if self.command.iter().chain(&self.workdir).chain(variables).any(|it| it.contains('\0')) {
            return Err(Error::input("a word, a variable or the folder has a NUL in it"));
        }
        if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(Error::input("a variable's name is empty or has `=` in it"));
        }
        let mut job = computer.job(self.command.iter().map(Into::into).collect())?;
        job.env.extend(self.env.iter().map(|(name, value)| (name.into(), value.into())));
        Ok(Job {
            workdir: self.workdir.as_ref().map(Into::into),
            timeout: self.timeout.as_deref().map(words::duration).transpose()?,
            terminal: self.terminal.map(Into::into),
            merged: self.merged.unwrap_or(self.terminal.is_some()),
            detach: self.detach,
            ..job
        })
    }
}

impl From<Size> for arc_guest::protocol::TerminalSize {
    fn from(Size { rows, columns }: Size) -> Self {
        Self { rows, columns }
    }
}

impl From<Joined> for Event {
    fn from(Joined { run, session, terminal, started, log_offset }: Joined) -> Self {
        Self::Joined { run, session, terminal, started, log_offset }
    }
}

impl From<Result<Ending>> for Event {
    fn from(ending: Result<Ending>) -> Self {
        match ending {
            Ok(Ending { status, cause, .. }) => {
                Self::Ended { status, error: cause.map(Fault::from) }
            }
            Err(error) => Self::Failed { error: error.into() },
        }
    }
}

impl From<Error> for Fault {
    fn from(Error { kind, cause, fix }: Error) -> Self {
        let name = KINDS.iter().find(|known| known.0 == kind).map_or("failed", |known| known.1);
        Self { kind: name.into(), message: cause, fix }
    }
}

impl From<Fault> for Error {
    fn from(Fault { kind, message, fix }: Fault) -> Self {
        let known = KINDS.iter().find(|known| known.1 == kind);
        Self { kind: known.map_or(ErrorKind::Failed, |known| known.0), cause: message, fix }
    }
}
