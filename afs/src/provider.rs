//! What a source of files implements.
//!
//! A provider knows nothing of grants: the world calls it only after the gate agreed. Its errors
//! reach the guest as their errno and the log as their text, so they must name no host path.

use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::inotify::WatchFlags;
use serde::{Deserialize, Serialize};

use crate::{Kind, Path, Shelf};

/// A tree of files. Its paths start at its own top, `/`, which may be a single file.
///
/// No method follows a symbolic link, in any part of a path.
pub trait Provider: Send + Sync {
    /// What is at `path` now. Fails with [`io::ErrorKind::NotFound`] if nothing is.
    fn find(&self, path: &Path) -> io::Result<Found>;

    /// Makes something where nothing is. A new file can be written whatever its mode.
    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found>;

    /// Gives what is at `from` a second name, provided that it still has this identity.
    fn link(&self, from: &Path, identity: Identity, to: &Path) -> io::Result<()>;

    /// Moves a name.
    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()>;

    /// Removes the name of an empty folder, or of anything else.
    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()>;

    /// How much room there is.
    fn space(&self) -> io::Result<Space>;

    /// Itself, if it is a shelf.
    fn as_shelf(&self) -> Option<&Shelf> {
        None
    }

    /// Whether its top is a folder, and [watching](Object::watch) its folders tells of its changes.
    fn is_watchable(&self) -> bool {
        false
    }
}

/// One file, folder or link, whatever becomes of its names.
pub trait Object: Send + Sync {
    /// Its attributes now.
    fn stat(&self) -> io::Result<Stat>;

    /// Secures this access to a file and gives up any more, so that a later change of mode does
    /// not take it away. Reads and writes must also work without it.
    fn hold(&self, access: Access) -> io::Result<()>;

    /// Reads from a file. It returns less than `length` only at the end.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Changes a file's bytes or length.
    fn edit(&self, edit: Edit<'_>) -> io::Result<()>;

    /// The BLAKE3 hash of a file, if all its `size` bytes were written through this, in order.
    fn hash_written(&self, _size: u64) -> Option<[u8; 32]> {
        None
    }

    /// Sets the permission bits.
    fn set_mode(&self, mode: u32) -> io::Result<()>;

    /// Sets the times that are given.
    fn set_times(&self, accessed: Option<Moment>, modified: Option<Moment>) -> io::Result<()>;

    /// Makes a file or a folder durable.
    fn sync(&self, data_only: bool) -> io::Result<()>;

    /// A symbolic link's target.
    fn target(&self) -> io::Result<Vec<u8>>;

    /// Visits a folder's entries in the order of their cursors, from the first beyond `after`.
    /// An entry that is there from `after == 0` to the end is visited exactly once.
    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()>;

    /// Adds a folder to `inotify`. There is no watch if nothing in it can be reached anyway.
    fn watch(&self, _inotify: BorrowedFd<'_>, _events: WatchFlags) -> io::Result<Option<i32>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Takes the entries of a folder until it has enough.
pub type Visitor<'a> = dyn FnMut(Entry<'_>) -> ControlFlow<()> + 'a;

/// An object, and its attributes when it was found.
pub struct Found {
    /// The object.
    pub object: Arc<dyn Object>,
    /// Its attributes.
    pub stat: Stat,
}

/// One name in a folder. `.` and `..` are not entries.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// The name.
    pub name: &'a [u8],
    /// Where a listing goes on after it: from 1 to 2<sup>62</sup>.
    pub cursor: u64,
    /// What has the name.
    pub stat: Stat,
}

/// Tells one object from the others of its provider, across renames and restarts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity(pub [u64; 3]);

/// An object's attributes. It has no owner: all that is in a world belongs to whoever sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    /// Which object it is.
    pub identity: Identity,
    /// What it is.
    pub form: Form,
    /// The permission bits, with the set-ID and sticky bits.
    pub mode: u32,
    /// How many names it has: none once it is removed.
    pub links: u32,
    /// Its length in bytes.
    pub size: u64,
    /// The room that it takes, in units of 512 bytes.
    pub blocks: u64,
    /// When it was last read.
    pub accessed: SystemTime,
    /// When its content last changed, or what that time was set to.
    pub modified: SystemTime,
    /// When anything about it last changed.
    pub changed: SystemTime,
}

/// The types of file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Pipe,
    /// A socket's name.
    Socket,
    /// A character device.
    CharacterDevice,
    /// A block device.
    BlockDevice,
}

/// Something to make, with its mode or target.
#[derive(Debug, Clone, Copy)]
pub enum New<'a> {
    /// An empty file.
    File(u32),
    /// An empty folder.
    Folder(u32),
    /// A symbolic link.
    Symlink(&'a [u8]),
    /// A named pipe.
    Pipe(u32),
    /// A socket's name.
    Socket(u32),
}

/// What a rename does about something at the new name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rename {
    /// Replaces it.
    Replace,
    /// Fails.
    Keep,
    /// Gives it the old name.
    Exchange,
}

/// What is done with an open file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It is read.
    Read,
    /// It is written, and read if its mode allows.
    Write,
}

/// A change to a file's bytes or length.
#[derive(Debug, Clone, Copy)]
pub enum Edit<'a> {
    /// Writes all of these bytes at an offset.
    Write(u64, &'a [u8]),
    /// Writes all of these bytes at the end, wherever that is by then.
    Append(&'a [u8]),
    /// Sets the length.
    Resize(u64),
    /// Sets room aside for a range.
    Reserve(Extent),
    /// Sets room aside for a range, and makes it read as zeros.
    Zero(Extent),
    /// Frees a range, which then reads as zeros. The length never changes.
    Punch(Extent),
}

/// A range of a file.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// Where it starts.
    pub offset: u64,
    /// How long it is.
    pub length: u64,
    /// Whether the file keeps its length even if the range ends beyond it.
    pub keep_size: bool,
}

/// A time to set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The provider's present.
    Now,
    /// This time.
    At(SystemTime),
}

/// The room in a provider.
#[derive(Debug, Clone, Copy, Default)]
pub struct Space {
    /// The bytes that it can hold.
    pub bytes: u64,
    /// The bytes that can still be written.
    pub free_bytes: u64,
    /// The files that it can hold.
    pub files: u64,
    /// The files that can still be made.
    pub free_files: u64,
}

impl Form {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::File => Kind::File,
            Self::Folder => Kind::Folder,
            Self::Symlink => Kind::Symlink,
            Self::Pipe | Self::Socket | Self::CharacterDevice | Self::BlockDevice => Kind::Special,
        }
    }

    pub(crate) fn is_device(self) -> bool {
        matches!(self, Self::CharacterDevice | Self::BlockDevice)
    }
}

impl New<'_> {
    pub(crate) fn form(self) -> Form {
        match self {
            Self::File(_) => Form::File,
            Self::Folder(_) => Form::Folder,
            Self::Symlink(_) => Form::Symlink,
            Self::Pipe(_) => Form::Pipe,
            Self::Socket(_) => Form::Socket,
        }
    }
}

/// Sorts names by cursors that come from the names alone. A listing can then go on after any
/// change, and its cursors tell nothing of the names that were left out.
pub(crate) fn with_cursors(names: impl IntoIterator<Item = Vec<u8>>) -> Vec<(u64, Vec<u8>)> {
    let cursor = |name: &[u8]| {
        let mut hasher = DefaultHasher::new();
        hasher.write(name);
        hasher.finish() >> 3
    };
    let mut entries: Vec<_> = names.into_iter().map(|name| (cursor(&name), name)).collect();
    entries.sort_unstable();
    entries.dedup();
    let mut last = 0;
    for (cursor, _) in &mut entries {
        last = (*cursor).max(last + 1);
        *cursor = last;
    }
    entries
}
