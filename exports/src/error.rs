//! The crate's one error.

use std::io;
use std::path::{Path, PathBuf};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a store, a bundle or a backup could not be read or written.
///
/// Names may come from a hostile tree or bundle, so messages quote and escape them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused a read or a write. A full disk is [`io::ErrorKind::StorageFull`].
    #[error("{path:?}: {error}")]
    Io {
        /// The file, or `the bundle` for the caller's stream.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The bundle stops before its end.
    #[error("the bundle is cut short")]
    CutShort,
    /// The bytes fail a check, or break the format's rules.
    #[error("the data is altered or damaged: {0}")]
    Damaged(String),
    /// The input is some other kind of file.
    #[error("this is not an arc bundle")]
    NotABundle,
    /// None of the given keys opens the bundle.
    #[error("the bundle is not encrypted to any of these keys")]
    NotForTheseKeys,
    /// The passphrase does not open the bundle.
    #[error("the passphrase is wrong")]
    WrongPassphrase,
    /// A later version of arc wrote this.
    #[error("{what} has the newer format {found}, and this arc reads up to {known}")]
    Newer {
        /// The store, the bundle or one of its parts.
        what: String,
        /// Its version.
        found: u32,
        /// The highest version that can be read.
        known: u32,
    },
    /// The bundle requires a part that the reader does not know.
    #[error("the bundle requires a part that this arc does not know: {0:?}")]
    UnknownPart(String),
    /// An entry would land outside its tree, or reach through a link.
    #[error("the entry {0:?} would land outside its tree")]
    Outside(PathBuf),
    /// The bundle holds more bytes or entries than it declared.
    #[error("the bundle goes past its declared size")]
    PastDeclaredSize,
    /// Something passes one of the format's fixed limits.
    #[error("over a limit: {0}")]
    Limit(String),
    /// A file was replaced or shortened while it was being read.
    #[error("{0:?} changed while it was being read")]
    Changed(PathBuf),
    /// The store has no snapshot with this root.
    #[error("the store has no snapshot {}", blake3::Hash::from_bytes(*.0))]
    NoSnapshot([u8; 32]),
    /// The place that holds backups is down, too slow, or refused.
    #[error("{place}: {cause}")]
    Target {
        /// The place.
        place: String,
        /// What went wrong there.
        cause: String,
    },
    /// The caller gave a key, a name or a folder that cannot be used.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

/// Adds the path to a system error.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| Error::Io { path: path.as_ref().to_owned(), error: error.into() })
    }
}
