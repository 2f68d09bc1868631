//! What `arc-guest files VERB …` prints: [`Report`]s, in the [protocol](crate::protocol)'s frames.
//!
//! It is a run like any other, so it reaches just what the agent does.
//!
//! | Words | Reports |
//! |---|---|
//! | `stat PATH`, `make PATH`, `move FROM TO` | The entry |
//! | `list PATH DEPTH` | Each entry beneath |
//! | `read PATH` | The entry, and then the file's bytes, unframed |
//! | `write PATH`, `remove PATH` | Nothing. `write` takes the bytes as its input |
//! | `watch PATH DEPTH` | The entry once it is watched, and then each change |

use serde::{Deserialize, Serialize};

/// The argument that makes the guest program work on files.
pub const SUBCOMMAND: &str = "files";

/// One frame. Bytes of a name that are not UTF-8 are replaced.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A file or a folder.
    Entry(Entry),
    /// What happened, and to which path from the watched folder.
    Changed(Change, String),
    /// The `errno` that ends it.
    Failed(i32),
}

/// A file or a folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Where it is.
    pub path: String,
    /// Its kind and permissions. A link has those of its target, if that exists.
    pub mode: u32,
    /// Its length in bytes.
    pub size: u64,
    /// The IDs of its user and its group, where they are not the agent's.
    pub owners: [Option<u32>; 2],
    /// When it was last written, in seconds and nanoseconds since the Unix epoch.
    pub modified: [i64; 2],
    /// Where it leads, if it is a link.
    pub target: Option<String>,
}

/// What can happen to a name.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Change {
    /// It was made, or something was moved to it.
    Created,
    /// Its bytes changed.
    Written,
    /// It was deleted.
    Removed,
    /// It was moved away.
    Renamed,
    /// Its mode or its times changed.
    Amended,
}
