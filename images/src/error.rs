//! The ways in which an image cannot be had.

use std::io;
use std::path::PathBuf;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The text may quote an image or a registry.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store could not be read or written.
    #[error("{}: {error}", path.display())]
    Io {
        /// Where.
        path: PathBuf,
        /// Why.
        error: io::Error,
    },
    /// What was named is not an image, or is not there.
    #[error("{0}")]
    NotAnImage(String),
    /// The registry has no such image.
    #[error("{0}")]
    Absent(String),
    /// The image is not what its digests say, or breaks its format.
    #[error("{0}")]
    Corrupt(String),
    /// The image is for another kind of machine.
    #[error("it is for {found}, and this machine is {wanted}")]
    Platform {
        /// The platforms that it has.
        found: String,
        /// This machine's.
        wanted: String,
    },
    /// The image is past one of the bounds.
    #[error("{0}")]
    Limit(String),
    /// The registry gave no answer.
    #[error("{0}")]
    Unreachable(String),
    /// The registry wants credentials, or other ones.
    #[error("{0}")]
    Denied(String),
    /// The store was written by a later version.
    #[error("{} has a newer format", .0.display())]
    Newer(PathBuf),
}

/// Says which file a failure is about.
pub(crate) trait At<T> {
    /// For a file of the store.
    fn at(self, path: impl Into<PathBuf>) -> Result<T>;

    /// For a file that the user named.
    fn named(self, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|error| Error::Io { path: path.into(), error: error.into() })
    }

    fn named(self, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|error| {
            Error::NotAnImage(format!("cannot read {}: {}", path.into().display(), reason(error)))
        })
    }
}

/// The words of a system error, without its number.
pub(crate) fn reason(error: impl Into<io::Error>) -> String {
    error.into().to_string().split(" (os error").next().unwrap_or_default().into()
}
