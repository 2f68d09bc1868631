//! Opens files and folders without following links, even when their mode shuts out their owner.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::error::{At, Result};

/// Makes a restored or unpacked tree durable. Call it before the rename that installs the tree.
///
/// It syncs the whole file system, which is far quicker than syncing each of many files.
pub fn sync_tree(path: &Path) -> Result<()> {
    fs::syncfs(&Opened::folder(CWD, path).at(path)?.file).at(path)
}

/// An open file or folder. A mode that had to be widened is put back on drop.
pub(super) struct Opened {
    pub(super) file: File,
    /// From before any widening.
    pub(super) stat: Stat,
    _widened: Option<Widened>,
}

impl Opened {
    pub(super) fn folder(parent: impl AsFd, name: impl Arg + Copy) -> Result<Self, Errno> {
        Self::new(parent.as_fd(), name, FileType::Directory, Mode::RUSR | Mode::XUSR)
    }

    pub(super) fn file(parent: impl AsFd, name: impl Arg + Copy) -> Result<Self, Errno> {
        Self::new(parent.as_fd(), name, FileType::RegularFile, Mode::RUSR)
    }

    /// The names in this folder, in byte order.
    pub(super) fn list(&self) -> Result<Vec<CString>, Errno> {
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut entries = fs::RawDir::new(&self.file, buffer.spare_capacity_mut());
        let mut names = Vec::new();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                names.push(entry.file_name().to_owned());
            }
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    pub(super) fn new(
        parent: BorrowedFd<'_>,
        name: impl Arg + Copy,
        kind: FileType,
        need: Mode,
    ) -> Result<Self, Errno> {
        let only = if kind == FileType::Directory { OFlags::DIRECTORY } else { OFlags::empty() };
        // A FIFO put in a file's place must not block the open.
        let read = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC | only;
        match fs::openat(parent, name, read | OFlags::NOFOLLOW, Mode::empty()) {
            Ok(fd) => {
                let stat = fs::fstat(&fd)?;
                if Mode::from_raw_mode(stat.st_mode).contains(need) || !binds_caller(&stat) {
                    return Ok(Self { file: fd.into(), stat, _widened: None });
                }
            }
            Err(Errno::ACCESS) => {}
            Err(errno) => return Err(errno),
        }

        // chmod follows links, so pin the inode first and name it through the descriptor.
        let pin = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let pinned = fs::openat(parent, name, pin, Mode::empty())?;
        let stat = fs::fstat(&pinned)?;
        if FileType::from_raw_mode(stat.st_mode) != kind || !binds_caller(&stat) {
            return Err(Errno::ACCESS);
        }
        let widened = Widened { pinned, mode: Mode::from_raw_mode(stat.st_mode) };
        fs::chmod(widened.path(), widened.mode | need)?;
        let file = fs::open(widened.path(), read, Mode::empty())?.into();
        Ok(Self { file, stat, _widened: Some(widened) })
    }
}

struct Widened {
    pinned: OwnedFd,
    mode: Mode,
}

impl Widened {
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.pinned.as_raw_fd())
    }
}

impl Drop for Widened {
    fn drop(&mut self) {
        // The same call has just worked, and a drop has nobody to tell.
        let _ = fs::chmod(self.path(), self.mode);
    }
}

/// Whether the owner's mode bits are what limits the caller.
fn binds_caller(stat: &Stat) -> bool {
    let caller = rustix::process::geteuid();
    !caller.is_root() && caller.as_raw() == stat.st_uid
}
