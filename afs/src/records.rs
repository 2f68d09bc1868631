//! What a source implements whose files are read and written whole: rows, replies, notes, objects.

use std::io;
use std::time::{Duration, SystemTime};

use crate::Path;

/// The most bytes in one file.
pub const MAX_RECORD: usize = 64 << 20;

/// A tree of whole files. Its paths start at its own top, `/`.
///
/// Calls may block, and come from many threads. One that outlasts [`patience`](Self::patience) is
/// left to run, so each needs a limit of its own. The text of an error is the reason that the agent
/// is given, so it names no host path and no secret.
pub trait Records: Send + Sync + 'static {
    /// What is at `path` now. Fails with [`io::ErrorKind::NotFound`] if nothing is.
    fn about(&self, path: &Path) -> io::Result<About>;

    /// All of a file's bytes.
    fn get(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Up to `limit` of a folder's entries, in a fixed order of the source's own, from the first
    /// beyond the name `after`. Only the last page has fewer.
    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>>;

    /// Makes or replaces a file, wholly or not at all.
    fn put(&self, _path: &Path, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Makes an empty folder.
    fn make_folder(&self, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Removes a file, or an empty folder.
    fn delete(&self, _path: &Path, _is_folder: bool) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Moves a file, over any other, or a folder. After [`io::ErrorKind::CrossesDevices`], `mv`
    /// copies instead.
    fn rename(&self, from: &Path, to: &Path, is_folder: bool) -> io::Result<()> {
        if is_folder {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        self.put(to, &self.get(from)?)?;
        self.delete(from, false)
    }

    /// Fails if no file could have this name. It must not block.
    ///
    /// A file with such a name cannot be made. If the name is like those that `sed -i` and editors
    /// write to before they rename, the file is kept in memory until then.
    fn can_hold(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Fails if [`put`](Self::put) would refuse every file that begins with `start`.
    ///
    /// It is asked as a small file grows, and changes nothing. A shell ignores the result of
    /// `close`, so this is the only way for `echo` to fail.
    fn vet(&self, _path: &Path, _start: &[u8]) -> io::Result<()> {
        Ok(())
    }

    /// Whether a [`get`](Self::get) is an act in itself, which is charged and may not be repeated.
    /// Each opening then makes one, and nothing else does, so a size is unknown until then.
    fn is_live(&self) -> bool {
        false
    }

    /// The name of a file to read in place of the folder named `folder`, which is beside it. It is
    /// for a source in which one path can be both. It must not block.
    fn stand_in(&self, _folder: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// How long one call may take.
    fn patience(&self) -> Duration {
        Duration::from_secs(30)
    }
}

/// One name in a folder, and what has it.
pub type Named = (Vec<u8>, About);

/// What is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum About {
    /// A folder.
    Folder,
    /// A file.
    File {
        /// Its length, unless only [`Records::get`] can tell.
        size: Option<u64>,
        /// When it last changed, if the source knows.
        modified: Option<SystemTime>,
        /// Whether it is a program.
        executable: bool,
    },
}

impl About {
    /// A plain file of `size` bytes.
    pub fn file(size: u64) -> Self {
        Self::File { size: Some(size), modified: None, executable: false }
    }

    /// A program of `size` bytes.
    pub fn program(size: u64) -> Self {
        Self::File { size: Some(size), modified: None, executable: true }
    }
}
