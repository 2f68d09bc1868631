//! One world method for each request.
//!
//! The requests that are left out get `ENOSYS`, after which the kernel keeps locks, seeks and
//! copies to itself, stops flushing, and refuses extended attributes and `O_TMPFILE`.

use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, Errno, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenAccMode, OpenFlags, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite,
    Request, TimeOrNow, WriteFlags,
};
use rustix::fs::{FileType, OFlags};

use super::convert::{self, BLOCK, LIFETIME, Owner};
use super::{Kernel, links};
use crate::World;
use crate::error::{Error, Result};
use crate::provider::{Access, Edit, New};
use crate::world::{Attributes, Caching, Listed, MAX_TRANSFER, NodeId, Opening, Settings};

/// A handle says only how to release it.
const READER: FileHandle = FileHandle(0);
const WRITER: FileHandle = FileHandle(1);

/// A node's number is never reused while a kernel knows it.
const GENERATION: Generation = Generation(0);

pub(super) struct Adapter {
    world: Arc<World>,
    kernel: Arc<Kernel>,
    owner: Owner,
    /// Where it is mounted, if that is on the host.
    mountpoint: Option<PathBuf>,
    /// The most bytes in one read or write.
    transfer: u32,
}

impl Adapter {
    pub(super) fn new(
        world: Arc<World>,
        kernel: Arc<Kernel>,
        owner: Owner,
        mountpoint: Option<PathBuf>,
    ) -> Self {
        Self { world, kernel, owner, mountpoint, transfer: MAX_TRANSFER }
    }

    pub(super) fn with_transfers_of(self, transfer: u32) -> Self {
        Self { transfer, ..self }
    }

    fn entry(&self, found: Result<Attributes>, reply: ReplyEntry) {
        match found {
            Ok(found) => {
                let attr = convert::attr(&found, self.owner);
                reply.entry_with_ttls(&convert::lifetime(&found), &LIFETIME, &attr, GENERATION);
            }
            Err(error) => reply.error(error.into()),
        }
    }

    fn attr(&self, found: Result<Attributes>, reply: ReplyAttr) {
        match found {
            Ok(found) => reply.attr(&convert::lifetime(&found), &convert::attr(&found, self.owner)),
            Err(error) => reply.error(error.into()),
        }
    }
}

// The protocol's long lists of parameters would hide the one line that matters in each method.
#[rustfmt::skip]
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS;
        let lacking = || io::Error::from(rustix::io::Errno::PROTO);
        config.add_capabilities(needed).map_err(|_| lacking())?;
        config.set_max_write(self.transfer).map_err(|_| lacking())?;
        // It fails if the kernel reads less ahead anyway.
        _ = config.set_max_readahead(self.transfer);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(self.world.lookup(node(parent), name.as_bytes()), reply);
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        self.world.forget(node(ino), count);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.attr(self.world.stat(node(ino)), reply);
    }

    fn setattr(
        &self, _: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>,
        _: Option<SystemTime>, handle: Option<FileHandle>, _: Option<SystemTime>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        // A new length sets the time by itself, and is one change, not two.
        let modified = modified.filter(|time| size.is_none() || *time != TimeOrNow::Now);
        let settings = Settings {
            size,
            mode,
            accessed: accessed.map(convert::moment),
            modified: modified.map(convert::moment),
            other_owner: uid.is_some_and(|uid| uid != self.owner.uid)
                || gid.is_some_and(|gid| gid != self.owner.gid),
            by_handle: handle.is_some(),
        };
        self.attr(self.world.set(node(ino), settings), reply);
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        match (self.world.read_link(node(ino)), &self.mountpoint) {
            (Ok(link), Some(top)) if !links::stays_inside(&link.target, link.depth, top) => {
                reply.error(Error::LeadsOut.into());
            }
            (Ok(link), _) => reply.data(&link.target),
            (Err(error), _) => reply.error(error.into()),
        }
    }

    fn mknod(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: u32,
        _: fuser::Owner, reply: ReplyEntry,
    ) {
        let place = (node(parent), name.as_bytes());
        let made = match FileType::from_raw_mode(mode) {
            FileType::RegularFile => self.world.make(place, New::File(mode)),
            FileType::Fifo => self.world.make(place, New::Pipe(mode)),
            FileType::Socket => self.world.make(place, New::Socket(mode)),
            _ => self.world.make_device(place),
        };
        self.entry(made, reply);
    }

    fn mkdir(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: fuser::Owner,
        reply: ReplyEntry,
    ) {
        self.entry(self.world.make((node(parent), name.as_bytes()), New::Folder(mode)), reply);
    }

    fn symlink(
        &self, _: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: fuser::Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Symlink(target.as_os_str().as_bytes());
        self.entry(self.world.make((node(parent), name.as_bytes()), new), reply);
    }

    fn link(&self, _: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(self.world.link(node(ino), (node(parent), name.as_bytes())), reply);
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(self.world.remove((node(parent), name.as_bytes()), false), reply);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(self.world.remove((node(parent), name.as_bytes()), true), reply);
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<fuser::Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = ((node(parent), name.as_bytes()), (node(new_parent), new_name.as_bytes()));
        done(convert::rename(flags).and_then(|how| self.world.rename(from, to, how)), reply);
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool,
        _: fuser::Owner, reply: ReplyCreate,
    ) {
        match self.world.create((node(parent), name.as_bytes()), mode).map_err(Errno::from) {
            Ok(made) => {
                let attr = convert::attr(&made, self.owner);
                reply.created(&LIFETIME, &attr, GENERATION, WRITER, FopenFlags::FOPEN_NOFLUSH);
            }
            // The host was quicker. This has the kernel look again, and open what it finds.
            Err(Errno::EEXIST) if !has(flags, OFlags::EXCL) => reply.error(Errno::ESTALE),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let (opening, handle) = match flags.acc_mode() {
            _ if has(flags.0, OFlags::TRUNC) => (Opening::Overwrite, WRITER),
            OpenAccMode::O_RDONLY => (Opening::Read, READER),
            OpenAccMode::O_WRONLY | OpenAccMode::O_RDWR => (Opening::Write, WRITER),
        };
        let caching = match self.world.open(node(ino), opening) {
            Ok(Caching::Keep) => FopenFlags::FOPEN_KEEP_CACHE,
            Ok(Caching::DropPages) => FopenFlags::empty(),
            Ok(Caching::DropAll) => {
                // Or the new bytes would be cut to the old length.
                self.kernel.drop_attributes(node(ino));
                FopenFlags::empty()
            }
            Ok(Caching::Never) => FopenFlags::FOPEN_DIRECT_IO,
            Err(error) => return reply.error(error.into()),
        };
        reply.opened(handle, caching | FopenFlags::FOPEN_NOFLUSH);
    }

    fn read(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, length: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let mut reply = Some(reply);
        let deliver = |bytes: &[u8]| reply.take().map(|reply| reply.data(bytes));
        let outcome = self.world.read(node(ino), offset, length, deliver);
        if let (Err(error), Some(reply)) = (outcome, reply) {
            reply.error(error.into());
        }
    }

    fn write(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, bytes: &[u8],
        origin: WriteFlags, flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        // The kernel's idea of where the file ends may be out of date.
        let appends = has(flags.0, OFlags::APPEND) && !origin.contains(WriteFlags::FUSE_WRITE_CACHE);
        let edit = if appends { Edit::Append(bytes) } else { Edit::Write(offset, bytes) };
        let count = u32::try_from(bytes.len()).map_err(|_| Error::Invalid);
        match count.and_then(|count| self.world.edit(node(ino), edit).map(|()| count)) {
            Ok(count) => reply.written(count),
            Err(error) => reply.error(error.into()),
        }
    }

    fn fallocate(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, length: u64, mode: i32,
        reply: ReplyEmpty,
    ) {
        let edit = convert::allocation(offset, length, mode);
        done(edit.and_then(|edit| self.world.edit(node(ino), edit)), reply);
    }

    fn release(
        &self, _: &Request, ino: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _: bool, reply: ReplyEmpty,
    ) {
        self.world.release(node(ino), if handle == WRITER { Access::Write } else { Access::Read });
        reply.ok();
    }

    fn fsync(&self, _: &Request, ino: INodeNo, _: FileHandle, data_only: bool, reply: ReplyEmpty) {
        done(self.world.sync(node(ino), data_only), reply);
    }

    fn fsyncdir(&self, _: &Request, ino: INodeNo, _: FileHandle, data: bool, reply: ReplyEmpty) {
        done(self.world.sync(node(ino), data), reply);
    }

    fn readdirplus(
        &self, _: &Request, ino: INodeNo, _: FileHandle, after: u64, mut reply: ReplyDirectoryPlus,
    ) {
        let mut any = false;
        let outcome = self.world.list(node(ino), after, &mut |Listed { name, cursor, attributes }| {
            let (attr, name) = (convert::attr(&attributes, self.owner), OsStr::from_bytes(name));
            let life = convert::lifetime(&attributes);
            if reply.add_with_ttls(attr.ino, cursor, name, &life, &LIFETIME, &attr, GENERATION) {
                return ControlFlow::Break(());
            }
            any = true;
            ControlFlow::Continue(())
        });
        match outcome {
            Err(error) if !any => reply.error(error.into()),
            // References were handed out, so the error waits for the next request.
            _ => reply.ok(),
        }
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        match self.world.space(node(ino)) {
            Ok(room) => {
                let [all, free] = [room.bytes, room.free_bytes].map(|n| n / u64::from(BLOCK));
                reply.statfs(all, free, free, room.files, room.free_files, BLOCK, 255, BLOCK);
            }
            Err(error) => reply.error(error.into()),
        }
    }
}

fn node(ino: INodeNo) -> NodeId {
    NodeId(ino.0)
}

fn has(flags: i32, flag: OFlags) -> bool {
    OFlags::from_bits_retain(flags.cast_unsigned()).contains(flag)
}

fn done(outcome: Result<()>, reply: ReplyEmpty) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error.into()),
    }
}
