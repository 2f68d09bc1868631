//! Shows the tools that lie beneath the folders which a machine keeps in its own memory.
//!
//! There the agent decides what a path means, so no link is followed.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use arc_guest::setup::RawPath;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::Context;
use super::root::{SANDBOX, SERVED};

const FOLDER: Mode = Mode::from_raw_mode(0o755);

#[derive(Default)]
pub(super) struct Scratch(Vec<PathBuf>);

impl Scratch {
    /// Makes these the paths that show.
    pub(super) fn show(&mut self, wanted: &[RawPath]) -> io::Result<()> {
        for path in self.0.extract_if(.., |path| !wanted.contains(&RawPath::new(path))) {
            // This is tidying: the host serves none of it any more.
            let _ = hide(&path);
        }
        for path in wanted.iter().map(RawPath::get) {
            if !self.0.iter().any(|shown| shown == path) {
                show(path).cannot(&format!("show {}", path.display()))?;
                self.0.push(path.into());
            }
        }
        Ok(())
    }
}

fn show(path: &Path) -> io::Result<()> {
    let source = Path::new(SERVED).join(path.strip_prefix("/").map_err(io::Error::other)?);
    let (folder, name) = walk(path, true)?.pop().ok_or(Errno::INVAL)?;
    let kind = source.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        return Ok(allow_existing(fs::symlinkat(source.read_link()?, folder, name))?);
    }
    allow_existing(match kind.is_dir() {
        true => fs::mkdirat(&folder, name, FOLDER),
        false => fs::mknodat(&folder, name, FileType::RegularFile, FOLDER, 0),
    })?;
    let tree = mount::open_tree(CWD, source, OpenTreeFlags::OPEN_TREE_CLONE)?;
    Ok(mount::move_mount(tree, "", folder, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn hide(path: &Path) -> io::Result<()> {
    let mut chain = walk(path, false)?;
    let (folder, name) = chain.last().ok_or(Errno::INVAL)?;
    rustix::process::fchdir(folder)?;
    let _ = mount::unmount(*name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    if fs::unlinkat(folder, *name, AtFlags::empty()).is_ok() {
        chain.pop();
    }
    let remove =
        |(folder, name): &(OwnedFd, &OsStr)| fs::unlinkat(folder, *name, AtFlags::REMOVEDIR);
    Ok(chain.iter().rev().try_for_each(remove)?)
}

/// Each name of `path` in the sandbox, with the folder that holds it.
fn walk(path: &Path, create: bool) -> io::Result<Vec<(OwnedFd, &OsStr)>> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
    let mut chain: Vec<(OwnedFd, &OsStr)> = Vec::new();
    for next in path.iter().skip(1) {
        let folder = match chain.last() {
            None => fs::open(SANDBOX, flags, Mode::empty())?,
            Some((parent, name)) => {
                if create {
                    allow_existing(fs::mkdirat(parent, *name, FOLDER))?;
                }
                fs::openat(parent, *name, flags, Mode::empty())?
            }
        };
        chain.push((folder, next));
    }
    Ok(chain)
}

fn allow_existing(result: rustix::io::Result<()>) -> rustix::io::Result<()> {
    result.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })
}
