//! What the world asks before every effect.

use crate::Path;

/// Decides, meters and records. The world keeps no authority of its own.
///
/// Calls come from many threads, may block on the log, and must not call back into the world.
pub trait Gate: Send + Sync {
    /// How much of `path` exists. It is asked on every operation, before any name is served.
    fn reach(&self, path: &Path, is_folder: bool) -> Reach;

    /// Notes that `path` was asked for by name and is out of reach, whether or not it exists.
    fn missed(&self, path: &Path, is_folder: bool);

    /// Records and charges the first read of one version of a file, or listing of a folder.
    /// No byte is served unless it succeeds.
    fn read(&self, reading: &Reading<'_>) -> Result<(), Refusal>;

    /// Records a change before its first byte. Each ticket is settled exactly once.
    fn begin(&self, change: &Change<'_>) -> Result<Ticket, Refusal>;

    /// Whether a change that began may go on, to cost `bytes` in all. It is asked before every
    /// write. On `false`, the world settles the ticket and begins anew, since another grant may
    /// pay; that is where a refusal is recorded.
    fn extend(&self, ticket: &Ticket, bytes: u64) -> bool;

    /// Makes the record of a change durable, before anything of it leaves the machine.
    fn secure(&self, _ticket: &Ticket) -> Result<(), Refusal> {
        Ok(())
    }

    /// Records how a change ended.
    fn settle(&self, ticket: Ticket, settlement: Settlement);
}

/// How much of a path exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nothing.
    None,
    /// It is a folder on the way to something granted, and lists only that, unrecorded.
    Passage,
    /// It can be read.
    Read,
    /// It can be changed.
    Write,
}

/// What is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

/// One version of a file, a folder or a symbolic link, about to be served.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// Where it is.
    pub path: &'a Path,
    /// What it is.
    pub kind: Kind,
    /// The bytes to charge: a file's size, else none.
    pub bytes: u64,
    /// The BLAKE3 hash of a file, unless it is too large, or of a link's target.
    pub content: Option<[u8; 32]>,
    /// Reads up to so many bytes of a file from an offset, for a gate that keeps a copy.
    pub read_at: &'a dyn Fn(u64, usize) -> Option<Vec<u8>>,
}

/// A change, about to be made.
#[derive(Debug, Clone, Copy)]
pub struct Change<'a> {
    /// What is done.
    pub act: Act,
    /// What it is done to.
    pub path: &'a Path,
    /// The other name, in a link, a rename or an exchange and in nothing else.
    pub to: Option<&'a Path>,
    /// What is or will be at `path`. An exchange is of a folder if either end is one.
    pub kind: Kind,
    /// The bytes that its first step writes.
    pub bytes: u64,
}

/// The kinds of change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    /// A regular file is made, or its bytes or length change.
    Write,
    /// Anything else is made.
    Create,
    /// A mode or times are set.
    Attr,
    /// A hard link is made.
    Link,
    /// A name is moved.
    Rename,
    /// Two names are swapped.
    Exchange,
    /// A name is removed.
    Delete,
}

/// Names a change that has begun. The gate picks the number.
#[derive(Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// How a change ended.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settlement {
    /// The bytes that it cost: no more than the gate last agreed to.
    pub bytes: u64,
    /// The BLAKE3 hash of the file as it was left, unless it is too large, or of a link's target.
    pub content: Option<[u8; 32]>,
    /// Why it failed, if it did. It names no host path.
    pub failure: Option<String>,
}

/// Why the gate said no.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// No grant shows the path. A read finds nothing there, and a new name cannot be made there.
    #[error("not granted")]
    Absent,
    /// It can only be read.
    #[error("read-only")]
    ReadOnly,
    /// Each of two names is granted, but no one grant has both.
    #[error("between grants")]
    Across,
    /// Moving this folder could change what is hidden.
    #[error("would move hidden paths")]
    Pinned,
    /// A budget has too little left.
    #[error("budget spent")]
    Budget,
    /// The log cannot be written.
    #[error("cannot be recorded")]
    Unrecorded,
}
