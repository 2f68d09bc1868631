//! Writes a tree from entries that may be hostile.
//!
//! An entry is only ever created, exclusively, in a folder that this builder made and still holds
//! open. So no path is resolved, and no link that an earlier entry made is written through.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::open::Opened;
use super::{Entry, Kind, MAX_ATTRIBUTES, MAX_DEPTH, MAX_NAME, Meta, as_path, is_zero, names};
use crate::error::{At, Error, Result};

pub(crate) struct Builder {
    top: PathBuf,
    owner: Option<(Uid, Gid)>,
    /// The folders from the top down to the last entry.
    open: Vec<Folder>,
    started: bool,
}

impl Builder {
    /// The first entry becomes `top`, which must not exist.
    pub(crate) fn new(top: &Path, owner: Option<(u32, u32)>) -> Result<Self> {
        if owner.is_some_and(|(user, group)| user == u32::MAX || group == u32::MAX) {
            return Err(Error::Invalid("-1 is not a user or a group".into()));
        }
        let owner = owner.map(|(user, group)| (Uid::from_raw(user), Gid::from_raw(group)));
        Ok(Self { top: top.to_owned(), owner, open: Vec::new(), started: false })
    }

    /// Creates an entry. For a regular file, the caller writes and finishes what is returned.
    pub(crate) fn add(&mut self, entry: Entry) -> Result<Option<NewFile>> {
        check(&entry)?;
        let Entry { path, kind, meta } = entry;
        let first = !std::mem::replace(&mut self.started, true);
        if first != path.is_empty() {
            return Err(Error::damaged("a tree does not have exactly one top"));
        }
        let shown = if first { self.top.clone() } else { self.top.join(as_path(&path)) };
        let name = if first { Vec::new() } else { self.enter_parent(&path)? };
        let (parent, name) = match self.open.last() {
            Some(folder) => (folder.fd.as_fd(), as_path(&name)),
            None if matches!(kind, Kind::Folder | Kind::File(_)) => (CWD, self.top.as_path()),
            None => return Err(Error::Outside(shown)),
        };

        let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match kind {
            Kind::Folder => {
                // Private until it is complete, whatever its final mode and owner.
                fs::mkdirat(parent, name, Mode::RWXU).at(&shown)?;
                let fd = fs::openat(parent, name, flags | OFlags::DIRECTORY, Mode::empty());
                let fd = fd.at(&shown)?;
                set_attributes(&fd, &meta).at(&shown)?;
                let meta = Meta { attributes: Vec::new(), ..meta };
                self.open.push(Folder { fd, path, meta, last: Vec::new() });
                return Ok(None);
            }
            Kind::File(length) => {
                let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let fd = fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR).at(&shown)?;
                set_attributes(&fd, &meta).at(&shown)?;
                let (file, owner) = (fd.into(), self.owner);
                return Ok(Some(NewFile { file, path: shown, meta, owner, length, written: 0 }));
            }
            Kind::HardLink(target) => {
                return match self.link(&target, parent, name) {
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR) => {
                        Err(Error::Outside(as_path(&path).to_owned()))
                    }
                    result => result.at(&shown).map(|()| None),
                };
            }
            Kind::Symlink(target) => fs::symlinkat(target, parent, name).at(&shown)?,
            Kind::Fifo | Kind::Whiteout => {
                let node =
                    if kind == Kind::Fifo { FileType::Fifo } else { FileType::CharacterDevice };
                fs::mknodat(parent, name, node, Mode::empty(), 0).at(&shown)?;
                let mode = Mode::from_raw_mode(meta.mode);
                fs::chmodat(parent, name, mode, AtFlags::empty()).at(&shown)?;
            }
        }
        let nofollow = AtFlags::SYMLINK_NOFOLLOW;
        if let Some((user, group)) = self.owner {
            fs::chownat(parent, name, Some(user), Some(group), nofollow).at(&shown)?;
        }
        fs::utimensat(parent, name, &times(&meta), nofollow).at(&shown)?;
        Ok(None)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        if !self.started {
            return Err(Error::damaged("a tree has no top"));
        }
        self.close_from(0)
    }

    /// Closes folders until the last one is the parent of `path`, and returns the final name.
    fn enter_parent(&mut self, path: &[u8]) -> Result<Vec<u8>> {
        let (parent, name) = split(path);
        let Some(depth) = self.open.iter().rposition(|folder| folder.path == parent) else {
            return Err(Error::Outside(as_path(path).to_owned()));
        };
        self.close_from(depth + 1)?;
        let last = &mut self.open[depth].last;
        if name <= last.as_slice() {
            return Err(Error::damaged(format!("{:?} is repeated or out of order", as_path(path))));
        }
        name.clone_into(last);
        Ok(name.to_vec())
    }

    fn close_from(&mut self, depth: usize) -> Result<()> {
        for folder in self.open.drain(depth..).rev() {
            settle(&folder.fd, &folder.meta, self.owner)
                .at(self.top.join(as_path(&folder.path)))?;
        }
        Ok(())
    }

    fn link(&self, target: &[u8], parent: impl AsFd, name: &Path) -> Result<(), Errno> {
        let top = self.open.first().ok_or(Errno::NOENT)?.fd.as_fd();
        let (folders, last) = split(target);
        let mut folder: Option<Opened> = None;
        for name in names(folders).filter(|name| !name.is_empty()) {
            let from = folder.as_ref().map_or(top, |folder| folder.file.as_fd());
            folder = Some(Opened::folder(from, name)?);
        }
        let from = folder.as_ref().map_or(top, |folder| folder.file.as_fd());
        let stat = fs::statat(from, last, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            return Err(Errno::ISDIR);
        }
        fs::linkat(from, last, parent, name, AtFlags::empty())
    }
}

/// A regular file that is being written.
pub(crate) struct NewFile {
    file: File,
    path: PathBuf,
    meta: Meta,
    owner: Option<(Uid, Gid)>,
    length: u64,
    written: u64,
}

impl NewFile {
    /// Writes at `offset`, and leaves a hole for each whole block of zeros.
    pub(crate) fn write(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        const BLOCK: usize = 4096;
        let mut start = 0;
        let mut at = super::at_most(offset.wrapping_neg() % BLOCK as u64, bytes.len());
        while let Some(block) = bytes.get(at..at + BLOCK) {
            if is_zero(block) {
                self.put(&bytes[start..at], offset + start as u64)?;
                start = at + BLOCK;
            }
            at += BLOCK;
        }
        self.put(&bytes[start..], offset + start as u64)
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.written != self.length {
            self.file.set_len(self.length).at(&self.path)?;
        }
        settle(&self.file, &self.meta, self.owner).at(&self.path)
    }

    fn put(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        if !bytes.is_empty() {
            self.file.write_all_at(bytes, offset).at(&self.path)?;
            self.written = offset + bytes.len() as u64;
        }
        Ok(())
    }
}

struct Folder {
    fd: OwnedFd,
    path: Vec<u8>,
    meta: Meta,
    /// The name of the latest child.
    last: Vec<u8>,
}

fn check(Entry { path, kind, meta }: &Entry) -> Result<()> {
    if !path.is_empty() {
        check_path(path)?;
    }
    let refuse = |why| Err(Error::damaged(format!("{:?} {why}", as_path(path))));
    match kind {
        Kind::HardLink(target) => check_path(target)?,
        Kind::Symlink(to) if to.is_empty() || to.len() > 4095 || to.contains(&0) => {
            return refuse("has an impossible target");
        }
        Kind::File(length) if i64::try_from(*length).is_err() => {
            return refuse("has an impossible length");
        }
        _ => {}
    }
    if meta.mode & !kind.mode_mask() != 0 {
        return refuse("is set-ID, or has an impossible mode");
    }
    if meta.nanos >= 1_000_000_000 {
        return refuse("has an impossible time");
    }
    let total: usize = meta.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
    let allowed = |name: &[u8]| name.starts_with(b"user.") && !name.contains(&0);
    if total > MAX_ATTRIBUTES || !meta.attributes.iter().all(|(name, _)| allowed(name)) {
        return refuse("has attributes that a tree does not keep");
    }
    Ok(())
}

fn check_path(path: &[u8]) -> Result<()> {
    if names(path).any(|name| matches!(name, b"" | b"." | b"..") || name.contains(&0)) {
        return Err(Error::Outside(as_path(path).to_owned()));
    }
    if names(path).count() > MAX_DEPTH || names(path).any(|name| name.len() > MAX_NAME) {
        return Err(Error::Limit("an entry is too deep, or its name too long".into()));
    }
    Ok(())
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

fn set_attributes(fd: impl AsFd, meta: &Meta) -> Result<(), Errno> {
    let set = |(name, value): &(Vec<u8>, Vec<u8>)| {
        fs::fsetxattr(&fd, name.as_slice(), value, fs::XattrFlags::empty())
    };
    meta.attributes.iter().try_for_each(set)
}

fn settle(fd: impl AsFd, meta: &Meta, owner: Option<(Uid, Gid)>) -> Result<(), Errno> {
    if let Some((user, group)) = owner {
        fs::fchown(&fd, Some(user), Some(group))?;
    }
    fs::fchmod(&fd, Mode::from_raw_mode(meta.mode))?;
    fs::futimens(&fd, &times(meta))
}

fn times(meta: &Meta) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: Timespec { tv_sec: meta.seconds, tv_nsec: meta.nanos.into() },
    }
}
