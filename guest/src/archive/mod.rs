//! The tar stream that carries `arc cp` in and out of a sandbox.
//!
//! It holds one file, folder or symbolic link, with each folder directly before its contents. Modes
//! keep their permission bits, and times their whole seconds. Links are never followed.

mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use self::pack::pack;
pub use self::unpack::unpack;

/// The longest path in a stream, and the longest target of a link.
pub const MAX_PATH: usize = 4096;
/// How many folders deep a stream may go. Each level holds a descriptor.
pub const MAX_DEPTH: usize = 256;

const BLOCK: usize = 512;
/// The top-level name that stands for a folder's contents.
const CONTENTS: &str = ".";

/// The top-level name that [`pack`] gives `path`: its last part, or `.` for a folder's contents.
pub fn top_name(path: &Path) -> &OsStr {
    // `Path::file_name` would drop a final dot.
    let mut parts = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    match parts.find(|part| !part.is_empty()) {
        None | Some(b"..") => OsStr::new(CONTENTS),
        Some(name) => OsStr::from_bytes(name),
    }
}

/// The folder that holds `path`.
fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// How many bytes follow `size` to fill its last block.
fn padding(size: u64) -> usize {
    usize::try_from(size.wrapping_neg() % BLOCK as u64).unwrap_or(0)
}

/// Names the path in an error. It is quoted, as it may come from a sandbox.
fn about(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
