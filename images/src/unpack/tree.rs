//! Writes a layer's entries in the form that overlayfs reads with `userxattr`.
//!
//! An entry is only ever created, exclusively, in a folder that was opened from the top without
//! following a link. It keeps no owner, set-ID bit or extended attribute, and no device is made.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::{Budget, copy, corrupt};
use crate::error::At;
use crate::{Error, Result};

/// The most names in a path.
pub(crate) const MAX_DEPTH: usize = 128;
const MAX_PATH: usize = 4095;
const BLOCK: u64 = 4096;
const OPAQUE: &str = "user.overlay.opaque";
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const NO_FOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

pub(super) struct Tree<'a> {
    path: &'a Path,
    top: Rc<OwnedFd>,
    owner: (Uid, Gid),
    /// The folder of the last entry.
    last: (PathBuf, Rc<OwnedFd>),
    /// Folders get their times last, since each new entry changes them.
    times: Vec<(PathBuf, u64)>,
}

/// Whether the folder hides all that lower layers have in it.
pub(crate) fn is_opaque(folder: &Path) -> bool {
    fs::getxattr(folder, OPAQUE, &mut [0; 1]).is_ok()
}

impl<'a> Tree<'a> {
    pub(super) fn new(path: &'a Path, owner: (u32, u32)) -> Result<Self> {
        std::fs::create_dir(path).at(path)?;
        let top = Rc::new(OwnedFd::from(File::open(path).at(path)?));
        let owner = (Uid::from_raw(owner.0), Gid::from_raw(owner.1));
        let last = (PathBuf::new(), top.clone());
        let tree = Self { path, top, owner, last, times: Vec::new() };
        tree.settle(&*tree.top, 0o755).at(path)?;
        Ok(tree)
    }

    pub(super) fn add(&mut self, entry: &mut Entry<impl Read>, budget: &mut Budget) -> Result<()> {
        budget.spend(BLOCK)?;
        let header = entry.header();
        let kind = match header.entry_type() {
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            EntryType::Continuous | EntryType::GNUSparse => EntryType::Regular,
            EntryType::XGlobalHeader => return Ok(()),
            kind => kind,
        };
        let (mode, time) = (header.mode().unwrap_or(0o644) & 0o1777, header.mtime().unwrap_or(0));
        let path = inside(&entry.path_bytes())?;
        let (Some(above), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        // What aufs kept for itself.
        if above.iter().any(|name| name.as_bytes().starts_with(WHITEOUT)) {
            return Ok(());
        }
        let (parent, shown) = (self.enter(above, budget)?, self.path.join(&path));
        if name.as_bytes() == OPAQUE_WHITEOUT {
            return make_opaque(&*parent).at(&shown);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            if matches!(hidden, b"" | b"." | b"..") {
                return Err(outside(&path));
            }
            return self.white_out(&parent, OsStr::from_bytes(hidden)).at(&shown);
        }
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => {
                // Its owner stands in for root, whom no mode shuts out.
                let folder = self.folder(&parent, name).at(&shown)?;
                self.times.push((path.clone(), time));
                return self.settle(folder, mode | 0o700).at(&shown);
            }
            EntryType::Regular => {
                clear(&parent, name, &shown)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(&parent, name, flags, Mode::RUSR).at(&shown)?);
                if copy(&mut *entry, &mut file, &shown, corrupt, |_| Ok(()))? != entry.size() {
                    return Err(corrupt(std::io::Error::other("it is cut short")));
                }
                self.settle(file, mode | 0o400).at(&shown)?;
            }
            EntryType::Symlink => {
                if target.is_empty() || target.len() > MAX_PATH || target.contains(&0) {
                    return Err(Error::Corrupt(format!("the link {path:?} leads nowhere")));
                }
                clear(&parent, name, &shown)?;
                fs::symlinkat(target, &parent, name).at(&shown)?;
                self.give(&parent, name).at(&shown)?;
            }
            EntryType::Link => {
                clear(&parent, name, &shown)?;
                return match self.link(&inside(&target)?, &parent, name) {
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::PERM) => {
                        Err(outside(&path))
                    }
                    linked => linked.at(&shown),
                };
            }
            _ => return Ok(()),
        }
        fs::utimensat(&parent, name, &times(time), NO_FOLLOW).at(&shown)
    }

    pub(super) fn finish(self) -> Result<()> {
        // One that does not open was replaced by a later entry.
        let open = self.times.iter().filter_map(|(path, time)| Some((self.open(path).ok()?, time)));
        open.into_iter()
            .try_for_each(|(folder, time)| fs::futimens(folder, &times(*time)))
            .at(self.path)
    }

    fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        open_folder(&self.top, path.as_os_str())
    }

    /// Opens a folder, and makes those on the way that the layer has not listed.
    fn enter(&mut self, path: &Path, budget: &mut Budget) -> Result<Rc<OwnedFd>> {
        if self.last.0 != path {
            let mut folder = self.top.clone();
            for name in path {
                let opened = match kind_of(&folder, name) {
                    Some(FileType::Directory) => open_folder(&folder, name),
                    None | Some(FileType::CharacterDevice) => {
                        budget.spend(BLOCK)?;
                        self.folder(&folder, name)
                    }
                    Some(_) => return Err(outside(path)),
                };
                folder = Rc::new(opened.at(self.path.join(path))?);
            }
            self.last = (path.into(), folder);
        }
        Ok(self.last.1.clone())
    }

    /// Opens the folder `name`, which is made if something else or nothing is there.
    fn folder(&self, parent: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
        let before = kind_of(parent, name);
        match before {
            Some(FileType::Directory) => return open_folder(parent, name),
            Some(_) => fs::unlinkat(parent, name, AtFlags::empty())?,
            None => {}
        }
        fs::mkdirat(parent, name, Mode::RWXU)?;
        let folder = open_folder(parent, name)?;
        before.map_or(Ok(()), |_| make_opaque(&folder))?;
        self.settle(&folder, 0o755).map(|()| folder)
    }

    /// Hides what lower layers have under `name`, and nothing of this one.
    fn white_out(&self, parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        match kind_of(parent, name) {
            Some(FileType::Directory) => make_opaque(open_folder(parent, name)?),
            Some(_) => Ok(()),
            None => fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)
                .and_then(|()| self.give(parent, name)),
        }
    }

    fn link(&self, target: &Path, parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        let (above, last) = target.parent().zip(target.file_name()).ok_or(Errno::NOENT)?;
        fs::linkat(self.open(above)?, last, parent, name, AtFlags::empty())
    }

    fn give(&self, parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        fs::chownat(parent, name, Some(self.owner.0), Some(self.owner.1), NO_FOLLOW)
    }

    fn settle(&self, file: impl AsFd, mode: u32) -> Result<(), Errno> {
        fs::fchown(&file, Some(self.owner.0), Some(self.owner.1))?;
        fs::fchmod(file, Mode::from_raw_mode(mode))
    }
}

/// A path from the layer's top.
fn inside(bytes: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(bytes));
    if bytes.len() > MAX_PATH
        || path.iter().count() > MAX_DEPTH
        || path.iter().any(|name| name.len() > 255)
    {
        return Err(Error::Limit("a layer has a path that is too deep or too long".into()));
    }
    if bytes.contains(&0) || path.components().any(|part| part == Component::ParentDir) {
        return Err(outside(path));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn outside(path: &Path) -> Error {
    Error::Corrupt(format!("a layer's entry {path:?} leads outside the layer"))
}

/// Makes way for a later entry of the same name.
fn clear(parent: &OwnedFd, name: &OsStr, shown: &Path) -> Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        // `enter` has seen that no link is on the way.
        Err(Errno::ISDIR) => std::fs::remove_dir_all(shown).at(shown),
        removed => removed.at(shown),
    }
}

fn open_folder(parent: &OwnedFd, path: &OsStr) -> Result<OwnedFd, Errno> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    fs::openat2(parent, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)
}

fn kind_of(parent: &OwnedFd, name: &OsStr) -> Option<FileType> {
    fs::statat(parent, name, NO_FOLLOW).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}

fn make_opaque(folder: impl AsFd) -> Result<(), Errno> {
    fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())
}

fn times(seconds: u64) -> fs::Timestamps {
    let time = fs::Timespec { tv_sec: seconds.try_into().unwrap_or(0), tv_nsec: 0 };
    fs::Timestamps { last_access: time, last_modification: time }
}
