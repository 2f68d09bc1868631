//! Why an operation on the world failed.

use std::io;

use crate::Refusal;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// The messages end up in the log, so none names a host path.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Unlike [`Refusal::Absent`], it is the same whether or not something has the name.
    #[error("no grant has this name")]
    Ungranted,
    /// Nothing has the name, and a kernel will be told when something does.
    #[error("no such file")]
    Missing,
    #[error("the world's own files and folders cannot be changed")]
    Fixed,
    #[error("moved or replaced on the host")]
    Stale,
    #[error("devices, set-ID files and other owners are not allowed")]
    Privileged,
    #[error("the link leads out of the mount point")]
    LeadsOut,
    #[error("not a folder")]
    NotFolder,
    #[error("malformed request")]
    Invalid,
    #[error("name too long")]
    TooLong,
    #[error("file too large")]
    TooLarge,
    #[error("too many files in use")]
    TooMany,
    #[error("it was not closed, so nothing is stored")]
    Unclosed,
    #[error("the world is closed")]
    Closed,
    #[error(transparent)]
    Provider(#[from] io::Error),
}

impl Error {
    pub(crate) const ABSENT: Self = Self::Refused(Refusal::Absent);

    /// Whether the wait for a source was given up.
    pub(crate) fn is_unanswered(&self) -> bool {
        let kinds = [io::ErrorKind::TimedOut, io::ErrorKind::Interrupted];
        matches!(self, Self::Provider(error) if kinds.contains(&error.kind()))
    }
}
