//! The one error that crosses from a keeper to its client, and on to a person.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::backend::Refusal;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to try. Either text may quote untrusted names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    /// Whose problem it is.
    pub kind: ErrorKind,
    /// What went wrong.
    pub cause: String,
    /// What to try.
    pub fix: Option<String>,
}

/// The kinds of error that a script can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Anything else.
    Failed,
    /// A name, flag, path or file is wrong.
    Input,
    /// A history does not hold.
    Unverified,
    /// The key that it takes is not here.
    NoAuthority,
    /// Something is in use, or full.
    Busy,
}

/// Says what was being done when the system failed.
pub trait Context<T> {
    /// Turns the failure into [`Error::io`].
    fn cannot(self, verb: &str, object: impl Display) -> Result<T>;
}

impl Error {
    /// An error with no fix.
    pub fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self { kind, cause: cause.to_string(), fix: None }
    }

    /// An error of kind [`ErrorKind::Failed`].
    pub fn failed(cause: impl Display) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    /// An error of kind [`ErrorKind::Input`].
    pub fn input(cause: impl Display) -> Self {
        Self::new(ErrorKind::Input, cause)
    }

    /// The error `cannot <verb> <object>: <cause>`.
    pub fn io(verb: &str, object: impl Display, error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let text = error.to_string();
        let reason = text.split(" (os error").next().unwrap_or_default();
        let cause = format!("cannot {verb} {object}: {reason}");
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                Self::new(ErrorKind::Busy, cause).fix("make room on that disk, and try again")
            }
            _ => Self::failed(cause),
        }
    }

    /// The same error, as the fault of what the user typed.
    pub fn of_input(self) -> Self {
        Self { kind: ErrorKind::Input, ..self }
    }

    /// Adds what to try.
    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::failed(refusal.cause).fix(refusal.fix)
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, verb: &str, object: impl Display) -> Result<T> {
        self.map_err(|error| Error::io(verb, object, error.into()))
    }
}
