//! Removes a tree of any depth, with few descriptors, and follows no link.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, SeekFrom};
use rustix::io::Errno;
use rustix::path::Arg;

use super::open::Opened;
use crate::error::{At, Result};

/// How many folders are open at once. One that is deeper is moved to the top, for a later round.
const MAX_OPEN: usize = 64;

struct Removal<'a> {
    top: BorrowedFd<'a>,
    /// The number in the name of the last folder that was moved up.
    raised: u64,
}

/// Removes a tree, also where its folders are read-only or unreadable. It need not exist.
pub fn remove_tree(path: &Path) -> Result<()> {
    let empty = |top: &Opened| {
        let mut removal = Removal { top: top.file.as_fd(), raised: 0 };
        loop {
            let before = removal.raised;
            removal.empty(top, 1)?;
            if removal.raised == before {
                return fs::unlinkat(CWD, path, AtFlags::REMOVEDIR);
            }
            fs::seek(&top.file, SeekFrom::Start(0))?;
        }
    };
    remove(CWD, path, empty).at(path)
}

impl Removal<'_> {
    fn empty(&mut self, folder: &Opened, depth: usize) -> Result<(), Errno> {
        let parent = folder.file.as_fd();
        folder.list()?.iter().map(CString::as_c_str).try_for_each(|name| {
            remove(parent, name, |child| {
                if depth == MAX_OPEN {
                    return fs::renameat(parent, name, self.top, self.free_name());
                }
                self.empty(child, depth + 1)?;
                fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
            })
        })
    }

    fn free_name(&mut self) -> String {
        loop {
            self.raised += 1;
            let name = format!(".deep-{}", self.raised);
            if fs::statat(self.top, &name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                return name;
            }
        }
    }
}

/// Unlinks `name`, or if it is a folder has `take` take it away.
fn remove(
    parent: BorrowedFd<'_>,
    name: impl Arg + Copy,
    take: impl FnOnce(&Opened) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let removed = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).and_then(|stat| {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                take(&Opened::new(parent, name, FileType::Directory, Mode::RWXU)?)
            }
            _ => fs::unlinkat(parent, name, AtFlags::empty()),
        }
    });
    removed.or_else(|errno| if errno == Errno::NOENT { Ok(()) } else { Err(errno) })
}
