//! The provider for a host folder or a single host file.

mod handle;
mod listing;
mod private;
mod source;
mod sys;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use self::handle::Handle;
use self::listing::Listings;
use self::private::Private;
use crate::provider::{Form, Found, Identity, New, Rename, Space, Stat};
use crate::{Path, Provider};

/// A host folder, or one file in it.
///
/// The kernel resolves every path from the one handle opened here, and refuses symbolic links and
/// mount points on the way. So nothing leads outside, however the tree changes meanwhile.
pub struct Folder(Arc<Tree>);

struct Tree {
    top: Dir,
    /// The one file in `top` that shows. Going by name follows an editor's atomic replace.
    only: Option<Vec<u8>>,
    private: Private,
    listings: Listings,
    /// Root's new files would be out of reach for the folder's owner, so they are given away.
    is_root: bool,
    /// Whether the kernel's word on it is always current.
    is_local: bool,
}

impl Folder {
    /// Opens the canonical path `source`, following no symbolic link. The canonical folders in
    /// `private` never show, and neither they nor the folders above them can be moved.
    pub fn open(source: &std::path::Path, private: &[PathBuf]) -> io::Result<Self> {
        let private = Private::new(source, private)?;
        let (top, only) = source::open(source, &private)?;
        let is_root = rustix::process::geteuid().is_root();
        let (listings, is_local) = (Listings::default(), source::is_local(&top)?);
        Ok(Self(Arc::new(Tree { top, only, private, listings, is_root, is_local })))
    }

    /// As [`link`](Provider::link), where `from` is in `other`, on the same file system.
    pub(crate) fn adopt(
        &self,
        other: &Self,
        from: &Path,
        identity: Identity,
        to: &Path,
    ) -> io::Result<()> {
        let (found, stat) = other.0.resolve(from)?;
        if stat.identity != identity {
            return Err(Errno::STALE.into());
        }
        let (parent, name) = self.parent(to)?;
        // This follows only the link in /proc, even if it is to a symbolic link.
        fs::linkat(fs::CWD, sys::through_proc(&found), &parent, name, AtFlags::SYMLINK_FOLLOW)
            .map_err(|errno| self.explain(to, errno))
    }

    /// The folder that holds `path`, and the last name.
    fn parent<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a OsStr)> {
        let (parent, name) = path.split().ok_or(Errno::BUSY)?;
        if self.0.private.covers(path) {
            return Err(Errno::ACCESS.into());
        }
        let (folder, stat) = self.0.resolve(&parent)?;
        if stat.form != Form::Folder {
            return Err(Errno::NOTDIR.into());
        }
        Ok((Dir::from(folder), OsStr::from_bytes(name)))
    }

    /// Refuses a name that is taken by something absent, or that leads to something private.
    fn check_movable(&self, path: &Path, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let pinned = match sys::beneath(parent, name.as_bytes()) {
            Ok(found) => self.0.private.pins(sys::stat(&found)?.identity),
            Err(Errno::XDEV) => true,
            Err(Errno::NOENT) => false,
            Err(errno) => return Err(errno.into()),
        };
        if pinned || self.0.private.lies_beneath(path) { Err(Errno::ACCESS.into()) } else { Ok(()) }
    }

    /// Tells a name that is in use from one that belongs to something absent.
    fn explain(&self, path: &Path, errno: Errno) -> io::Error {
        let absent = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        let hidden = errno == Errno::EXIST && self.0.resolve(path).is_err_and(absent);
        if hidden { Errno::ACCESS.into() } else { errno.into() }
    }

    /// Gives something just made its owner, and the mode that this process's umask may have cut.
    fn finish(&self, parent: &Dir, made: &OwnedFd, new: New<'_>) -> io::Result<Stat> {
        let raw = sys::statx(made)?;
        let stat = sys::convert(&raw);
        // All but a file are opened by name after they were made, and may have been swapped since.
        if stat.form != new.form() || (stat.form != Form::Folder && stat.links > 1) {
            return Err(Errno::STALE.into());
        }
        let mut is_changed = false;
        if self.0.is_root && raw.stx_uid == 0 {
            let above = sys::statx(parent)?;
            if (above.stx_uid, above.stx_gid) != (raw.stx_uid, raw.stx_gid) {
                let (uid, gid) = (Uid::from_raw(above.stx_uid), Gid::from_raw(above.stx_gid));
                tolerate(fs::chownat(made, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH))?;
                is_changed = true;
            }
        }
        let mode = match new {
            New::Folder(mode) => mode | (stat.mode & Mode::SGID.bits()),
            New::File(mode) | New::Pipe(mode) | New::Socket(mode) => mode,
            New::Symlink(_) => stat.mode,
        };
        if mode != stat.mode {
            tolerate(fs::chmod(sys::through_proc(made), Mode::from_raw_mode(mode)))?;
            is_changed = true;
        }
        if is_changed { sys::stat(made) } else { Ok(stat) }
    }
}

impl Provider for Folder {
    fn find(&self, path: &Path) -> io::Result<Found> {
        let (found, stat) = self.0.resolve(path)?;
        Ok(Found { object: Arc::new(Handle::new(&self.0, path, found, &stat, false)), stat })
    }

    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found> {
        let (parent, name) = self.parent(path)?;
        let node = |form, mode| fs::mknodat(&parent, name, form, Mode::from_raw_mode(mode), 0);
        let reopen = |()| sys::beneath(&parent, name.as_bytes());
        let made = match new {
            New::File(mode) => {
                let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
                fs::openat(&parent, name, flags, Mode::from_raw_mode(mode))
            }
            New::Folder(mode) => {
                fs::mkdirat(&parent, name, Mode::from_raw_mode(mode)).and_then(reopen)
            }
            New::Symlink(target) => fs::symlinkat(target, &parent, name).and_then(reopen),
            New::Pipe(mode) => node(FileType::Fifo, mode).and_then(reopen),
            New::Socket(mode) => node(FileType::Socket, mode).and_then(reopen),
        };
        let made = made.map_err(|errno| self.explain(path, errno))?;
        let stat = self.finish(&parent, &made, new)?;
        let handle = Handle::new(&self.0, path, made, &stat, stat.form == Form::File);
        Ok(Found { object: Arc::new(handle), stat })
    }

    fn link(&self, from: &Path, identity: Identity, to: &Path) -> io::Result<()> {
        self.adopt(self, from, identity, to)
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let ((old_parent, old), (new_parent, new)) = (self.parent(from)?, self.parent(to)?);
        self.check_movable(from, &old_parent, old)?;
        self.check_movable(to, &new_parent, new)?;
        let flags = match how {
            Rename::Replace => RenameFlags::empty(),
            Rename::Keep => RenameFlags::NOREPLACE,
            Rename::Exchange => RenameFlags::EXCHANGE,
        };
        Ok(fs::renameat_with(&old_parent, old, &new_parent, new, flags)?)
    }

    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        if is_folder { parent.remove_dir(name) } else { parent.remove_file(name) }
    }

    fn space(&self) -> io::Result<Space> {
        let room = fs::fstatvfs(&self.0.top)?;
        Ok(Space {
            bytes: room.f_blocks.saturating_mul(room.f_frsize),
            free_bytes: room.f_bavail.saturating_mul(room.f_frsize),
            files: room.f_files,
            free_files: room.f_ffree,
        })
    }

    fn is_watchable(&self) -> bool {
        self.0.is_local && self.0.only.is_none()
    }
}

impl Tree {
    fn resolve(&self, path: &Path) -> io::Result<(OwnedFd, Stat)> {
        let relative = match (&self.only, &path.as_bytes()[1..]) {
            _ if self.private.covers(path) => return Err(Errno::NOENT.into()),
            (Some(name), []) => name.as_slice(),
            (Some(_), _) => return Err(Errno::NOENT.into()),
            // Looking up `.` needs the right to search, without which a mode could not be put back.
            (None, []) => return Ok((self.top.try_clone()?.into(), sys::stat(&self.top)?)),
            (None, relative) => relative,
        };
        let (found, stat) = self.resolve_in(&self.top, relative)?;
        if self.only.is_some() && stat.form != Form::File {
            return Err(Errno::NOENT.into());
        }
        Ok((found, stat))
    }

    /// The attributes of one name in `folder`.
    fn examine(&self, folder: impl AsFd, name: &[u8]) -> io::Result<Stat> {
        if !self.is_local {
            return self.resolve_in(folder, name).map(|(_, stat)| stat);
        }
        let stat = sys::stat_unless_mounted(folder, name)?;
        stat.filter(|stat| !self.private.is(stat.identity)).ok_or(Errno::NOENT.into())
    }

    fn resolve_in(&self, folder: impl AsFd, relative: &[u8]) -> io::Result<(OwnedFd, Stat)> {
        let found = sys::beneath(folder, relative).map_err(|errno| match errno {
            // A mount point, a symbolic link or a file is in the way.
            Errno::XDEV | Errno::LOOP | Errno::NOTDIR => Errno::NOENT,
            other => other,
        })?;
        let stat = sys::stat(&found)?;
        if self.private.is(stat.identity) { Err(Errno::NOENT.into()) } else { Ok((found, stat)) }
    }
}

/// Some file systems have no owners or modes to set, and a file on them is made all the same.
fn tolerate(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Ok(()) | Err(Errno::PERM | Errno::OPNOTSUPP | Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
