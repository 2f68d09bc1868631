//! The requests that change names and attributes.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, RenameFlags, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};

use super::Server;
use super::tree::ROOT;
use super::wire::{self, Body, Fields};

// The bits of `fuse_setattr_in.valid`.
const MODE: u32 = 1;
const USER: u32 = 1 << 1;
const GROUP: u32 = 1 << 2;
const SIZE: u32 = 1 << 3;
const ACCESSED: u32 = 1 << 4;
const MODIFIED: u32 = 1 << 5;
const ACCESSED_NOW: u32 = 1 << 7;
const MODIFIED_NOW: u32 = 1 << 8;

const KEEP_CACHE: u32 = 1 << 1;
const NO_FOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

impl Server {
    pub(super) fn set(&mut self, node: u64, mut fields: Fields<'_>) -> Result<Body> {
        let (valid, size) = (fields.u32()?, fields.skip(12)?.u64()?);
        let seconds = [fields.skip(8)?.u64()?, fields.u64()?];
        let fractions = [fields.skip(8)?.u32()?, fields.u32()?];
        let mode = Mode::from_raw_mode(fields.skip(4)?.u32()?);
        let (user, group) = (fields.skip(4)?.u32()?, fields.u32()?);
        let has = |bits| valid & bits != 0;
        let time = |index: usize, given, now| Timespec {
            tv_sec: seconds[index].cast_signed(),
            tv_nsec: match () {
                () if has(now) => fs::UTIME_NOW,
                () if has(given) => fractions[index].into(),
                () => fs::UTIME_OMIT,
            },
        };
        let times = Timestamps {
            last_access: time(0, ACCESSED, ACCESSED_NOW),
            last_modification: time(1, MODIFIED, MODIFIED_NOW),
        };
        let user = (has(USER) && user != u32::MAX).then(|| Uid::from_raw(user));
        let group = (has(GROUP) && group != u32::MAX).then(|| Gid::from_raw(group));

        if has(SIZE) {
            fs::ftruncate(self.tree.open(node, true)?, size)?;
        }
        if self.tree.nameless.contains_key(&node) {
            let file = self.tree.open(node, true)?;
            when(has(USER | GROUP), || fs::fchown(&file, user, group))?;
            when(has(MODE), || fs::fchmod(&file, mode))?;
            when(has(ACCESSED | MODIFIED), || fs::futimens(&file, &times))?;
        } else {
            let (folder, name) = self.tree.place(node)?;
            when(has(USER | GROUP), || fs::chownat(&folder, &name, user, group, NO_FOLLOW))?;
            when(has(MODE), || match FileType::from_raw_mode(self.tree.stat(node)?.st_mode) {
                FileType::Symlink => Err(Errno::OPNOTSUPP),
                _ => fs::chmodat(&folder, &name, mode, AtFlags::empty()),
            })?;
            when(has(ACCESSED | MODIFIED), || fs::utimensat(&folder, &name, &times, NO_FOLLOW))?;
        }
        Ok(Body::status(&self.tree.stat(node)?))
    }

    pub(super) fn make_link(&mut self, parent: u64, name: &[u8], target: &[u8]) -> Result<Body> {
        fs::symlinkat(target, self.tree.room(parent)?, name)?;
        self.entry(parent, name)
    }

    pub(super) fn make_node(&mut self, parent: u64, mode: u32, name: &[u8]) -> Result<Body> {
        let kind = FileType::from_raw_mode(mode);
        if !matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket) {
            return Err(Errno::PERM);
        }
        fs::mknodat(self.tree.room(parent)?, name, kind, Mode::from_raw_mode(mode), 0)?;
        self.entry(parent, name)
    }

    pub(super) fn make_folder(&mut self, parent: u64, mode: u32, name: &[u8]) -> Result<Body> {
        fs::mkdirat(self.tree.room(parent)?, name, Mode::from_raw_mode(mode))?;
        self.entry(parent, name)
    }

    pub(super) fn create(&mut self, parent: u64, mode: u32, name: &[u8]) -> Result<Body> {
        let mode = FileType::RegularFile.as_raw_mode() | mode & 0o7777;
        Ok(self.make_node(parent, mode, name)?.u64s(&[0]).u32s(&[KEEP_CACHE, 0]))
    }

    pub(super) fn link(&mut self, source: u64, parent: u64, name: &[u8]) -> Result<Body> {
        let (folder, old) = self.tree.place(source)?;
        fs::linkat(folder, old, self.tree.room(parent)?, name, AtFlags::empty())?;
        self.stale.push(wire::stale_node(source, false));
        let (number, (id, mut stat)) =
            (self.tree.node(source)?.number, self.tree.look_up(parent, name)?);
        self.tree.nodes.entry(id).and_modify(|node| node.number = number);
        stat.st_ino = number;
        Ok(Body::entry(id, &stat))
    }

    pub(super) fn remove(&mut self, parent: u64, name: &[u8], flags: AtFlags) -> Result<()> {
        let folder = self.tree.folder(parent)?;
        self.tree.removing(&(parent, name.to_vec()), || fs::unlinkat(folder, name, flags))
    }

    pub(super) fn rename(
        &mut self,
        from: (u64, &[u8]),
        to: (u64, &[u8]),
        flags: RenameFlags,
    ) -> Result<()> {
        let (old, new) = (self.tree.folder(from.0)?, self.tree.folder(to.0)?);
        let rename = || fs::renameat_with(old, from.1, new, to.1, flags);
        let (source, target) = ((from.0, from.1.to_vec()), (to.0, to.1.to_vec()));
        let swapped = if flags.contains(RenameFlags::EXCHANGE) {
            rename().map(|()| self.tree.detach(&target))?
        } else {
            self.tree.removing(&target, rename).map(|()| None)?
        };
        if let Some(moved) = self.tree.detach(&source) {
            self.tree.attach(moved, target);
        }
        if let Some(swapped) = swapped {
            self.tree.attach(swapped, source);
        }
        Ok(())
    }

    /// Tells the kernel of the first name along `path` that no longer leads where it thinks.
    pub(super) fn look_again(&mut self, path: &Path) {
        self.tree.close_all();
        let mut parent = ROOT;
        for name in path.iter().skip(1).map(OsStrExt::as_bytes) {
            self.stale.push(wire::stale_node(parent, true));
            let place = (parent, name.to_vec());
            let now = self.tree.folder(parent).and_then(|at| fs::statat(at, name, NO_FOLLOW));
            let now = now.map(|stat| (stat.st_dev, stat.st_ino));
            let is_same = |id: &u64| self.tree.node(*id).is_ok_and(|node| now == Ok(node.identity));
            let Some(same) = self.tree.names.get(&place).copied().filter(is_same) else {
                self.tree.detach(&place);
                return self.stale.push(wire::stale_name(parent, name));
            };
            parent = same;
        }
    }
}

fn when(wanted: bool, change: impl FnOnce() -> Result<()>) -> Result<()> {
    if wanted { change() } else { Ok(()) }
}
