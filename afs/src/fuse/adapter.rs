//! One world method for each request.
//!
//! The requests that are left out get `ENOSYS`, after which the kernel keeps locks, seeks and
//! copies to itself, and refuses extended attributes and `O_TMPFILE`. A shortcut also gives it for
//! opening and flushing.

use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, Errno, FileHandle, Filesystem, FopenFlags, Forget, Generation, INodeNo,
    InitFlags, KernelConfig, LockOwner, OpenAccMode, OpenFlags, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    ReplyWrite, Request, RequestId, TimeOrNow, WriteFlags,
};
use rustix::fs::{FileType, OFlags};

use super::convert::{self, BLOCK, NOTHING, Owner, WATCHED_LIFETIME};
use super::detours::Detours;
use super::pace::Pace;
use super::waiting::Waiting;
use super::{Kernel, links};
use crate::World;
use crate::error::{Error, Result};
use crate::provider::{Access, Edit, New};
use crate::world::{Attributes, Caching, Listed, MAX_TRANSFER, NodeId, Opening, Settings};

/// A handle says only how to release it.
const READER: FileHandle = FileHandle(0);
const WRITER: FileHandle = FileHandle(1);

/// A record's bytes are never cached, and closing it stores them.
const WHOLE: FopenFlags = FopenFlags::FOPEN_DIRECT_IO;

/// A node's number is never reused while a kernel knows it.
const GENERATION: Generation = Generation(0);

#[derive(Clone)]
pub(super) struct Adapter {
    world: Arc<World>,
    waiting: Arc<Waiting>,
    detours: Arc<Detours>,
    kernel: Arc<Kernel>,
    owner: Owner,
    /// Where it is mounted, if that is on the host.
    mountpoint: Option<PathBuf>,
    /// The most bytes in one read or write.
    transfer: u32,
    pace: Option<Arc<Pace>>,
}

impl Adapter {
    pub(super) fn new(
        world: Arc<World>,
        kernel: Arc<Kernel>,
        owner: Owner,
        mountpoint: Option<PathBuf>,
    ) -> Self {
        let (waiting, detours, pace) = Default::default();
        Self { world, waiting, detours, kernel, owner, mountpoint, transfer: MAX_TRANSFER, pace }
    }

    pub(super) fn at(self, pace: Pace) -> Self {
        Self { pace: Some(pace.into()), ..self }
    }

    pub(super) fn with_transfers_of(self, transfer: u32) -> Self {
        Self { transfer, ..self }
    }

    /// Runs `job` at once, or for a node in a shelf on one of that shelf's threads.
    fn serve(&self, req: &Request, ino: INodeNo, job: impl FnOnce(&Self) + Send + 'static) {
        let Some(shelf) = self.world.shelf_of(node(ino)) else { return self.answer(|| job(self)) };
        let adapter = self.clone();
        self.waiting.hand_over(&shelf, req.request_id(), move || job(&adapter));
    }

    /// Runs `job` on this thread, and then what can be done while the caller goes on.
    fn answer(&self, job: impl FnOnce()) {
        let job = || {
            job();
            self.world.tidy();
        };
        match &self.pace {
            Some(pace) => pace.answer(job),
            None => job(),
        }
    }

    fn sync(&self, req: &Request, ino: INodeNo, data_only: bool, reply: ReplyEmpty) {
        self.serve(req, ino, move |it| {
            done(it.world.sync(node(ino), data_only), reply);
        });
    }

    fn lifetime(&self, attributes: &Attributes) -> Duration {
        convert::lifetime(&self.world, attributes)
    }

    fn edit(&self, ino: INodeNo, offset: Option<u64>, bytes: &[u8], reply: ReplyWrite) {
        let edit = offset.map_or(Edit::Append(bytes), |offset| Edit::Write(offset, bytes));
        let count = u32::try_from(bytes.len()).map_err(|_| Error::Invalid);
        match count.and_then(|count| self.world.edit(node(ino), edit).map(|()| count)) {
            Ok(count) => reply.written(count),
            Err(error) => reply.error(error.into()),
        }
    }

    fn entry(&self, found: Result<Attributes>, reply: ReplyEntry) {
        match found {
            Ok(found) => {
                let attr = convert::attr(&found, self.owner);
                let named = convert::name_lifetime(&self.world);
                reply.entry_with_ttls(&self.lifetime(&found), &named, &attr, GENERATION);
            }
            Err(Error::Missing) => reply.entry(&WATCHED_LIFETIME, &NOTHING, GENERATION),
            Err(error) => reply.error(error.into()),
        }
    }

    /// Whether the kernel may cache is asked first: if not, a change meanwhile goes untold.
    fn attr(
        &self,
        ino: INodeNo,
        find: impl FnOnce(NodeId) -> Result<Attributes>,
        reply: ReplyAttr,
    ) {
        let may_cache = self.kernel.may_cache(node(ino));
        match find(node(ino)) {
            Ok(found) if !may_cache => {
                reply.attr(&Duration::ZERO, &convert::attr(&found, self.owner))
            }
            Ok(found) => reply.attr(&self.lifetime(&found), &convert::attr(&found, self.owner)),
            Err(error) => reply.error(error.into()),
        }
    }
}

// The protocol's long lists of parameters would hide the one line that matters in each method.
#[rustfmt::skip]
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let own = match self.world.is_shortcut() {
            true => InitFlags::FUSE_NO_OPEN_SUPPORT | InitFlags::FUSE_NO_OPENDIR_SUPPORT | InitFlags::FUSE_CACHE_SYMLINKS,
            false => InitFlags::FUSE_ATOMIC_O_TRUNC,
        };
        let needed = own
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS;
        let lacking = || io::Error::from(rustix::io::Errno::PROTO);
        config.add_capabilities(needed).map_err(|_| lacking())?;
        config.set_max_write(self.transfer).map_err(|_| lacking())?;
        // It fails if the kernel reads less ahead anyway.
        _ = config.set_max_readahead(self.transfer);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> std::result::Result<(), Errno> {
        self.waiting.interrupt(request);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.kernel.has_entered(node(parent));
        let instead = self.detours.instead(req.pid(), node(parent), name.as_bytes());
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            let Some(file) = instead else {
                return it.entry(it.world.lookup(node(parent), name.as_bytes()), reply);
            };
            match it.world.lookup(node(parent), &file) {
                // For everyone else, the name is still the folder's.
                Ok(found) => reply.entry(&Duration::ZERO, &convert::attr(&found, it.owner), GENERATION),
                Err(error) => reply.error(error.into()),
            }
        });
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        self.answer(|| self.world.forget(node(ino), count));
    }

    fn batch_forget(&self, _: &Request, all: &[Forget]) {
        self.answer(|| all.iter().for_each(|one| self.world.forget(node(one.ino()), one.nlookup())));
    }

    fn getattr(&self, req: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(req, ino, move |it| {
            it.attr(ino, |node| it.world.stat(node), reply);
        });
    }

    fn setattr(
        &self, req: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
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
        self.serve(req, ino, move |it| it.attr(ino, |node| it.world.set(node, settings), reply));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        self.answer(|| match (self.world.read_link(node(ino)), &self.mountpoint) {
            (Ok(link), Some(top)) if !links::stays_inside(&link.target, link.depth, top) => {
                reply.error(Error::LeadsOut.into());
            }
            (Ok(link), _) => reply.data(&link.target),
            (Err(error), _) => reply.error(error.into()),
        });
    }

    fn mknod(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: u32,
        _: fuser::Owner, reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            let place = (node(parent), name.as_bytes());
            let made = match FileType::from_raw_mode(mode) {
                FileType::RegularFile => it.world.make(place, New::File(mode)),
                FileType::Fifo => it.world.make(place, New::Pipe(mode)),
                FileType::Socket => it.world.make(place, New::Socket(mode)),
                _ => it.world.make_device(place),
            };
            it.entry(made, reply);
        });
    }

    fn mkdir(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: fuser::Owner,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            it.entry(it.world.make((node(parent), name.as_bytes()), New::Folder(mode)), reply);
        });
    }

    fn symlink(
        &self, req: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: fuser::Owner,
        reply: ReplyEntry,
    ) {
        let (name, target) = (name.to_owned(), target.to_owned());
        self.serve(req, parent, move |it| {
            let new = New::Symlink(target.as_os_str().as_bytes());
            it.entry(it.world.make((node(parent), name.as_bytes()), new), reply);
        });
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        self.serve(req, ino, move |it| {
            it.entry(it.world.link(node(ino), (node(parent), name.as_bytes())), reply);
        });
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            done(it.world.remove((node(parent), name.as_bytes()), false), reply);
        });
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            done(it.world.remove((node(parent), name.as_bytes()), true), reply);
        });
    }

    fn rename(
        &self, req: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<fuser::Owner>, reply: ReplyEmpty,
    ) {
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        self.serve(req, parent, move |it| {
            let from = (node(parent), name.as_bytes());
            let to = (node(new_parent), new_name.as_bytes());
            done(convert::rename(flags).and_then(|how| it.world.rename(from, to, how)), reply);
        });
    }

    fn create(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool,
        _: fuser::Owner, reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.serve(req, parent, move |it| {
            match it.world.create((node(parent), name.as_bytes()), mode).map_err(Errno::from) {
                Ok(made) => {
                    let attr = convert::attr(&made, it.owner);
                    let is_whole = it.world.shelf_of(made.node).is_some();
                    // What cannot be read or mapped need not be copied into the kernel's cache.
                    let is_direct = it.world.is_shortcut() && has(flags, OFlags::WRONLY);
                    let mut flags = if is_whole { WHOLE } else { FopenFlags::FOPEN_NOFLUSH };
                    flags.set(FopenFlags::FOPEN_DIRECT_IO, is_whole || is_direct);
                    reply.created(&it.lifetime(&made), &attr, GENERATION, WRITER, flags);
                }
                // The host was quicker. This has the kernel look again, and open what it finds.
                Err(Errno::EEXIST) if !has(flags, OFlags::EXCL) => reply.error(Errno::ESTALE),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn opendir(&self, req: &Request, ino: INodeNo, flags: OpenFlags, reply: ReplyOpen) {
        if self.world.is_shortcut() {
            return reply.error(Errno::ENOSYS);
        }
        // Those who walk a tree say one of these, as gVisor does at each step of a path.
        let wants_file = !has(flags.0, OFlags::DIRECTORY) && !has(flags.0, OFlags::NOFOLLOW);
        let stand_in = wants_file.then(|| self.world.stand_in(node(ino))).flatten();
        if stand_in.is_some_and(|stand_in| self.detours.begin(req.pid(), stand_in)) {
            return reply.error(Errno::ESTALE);
        }
        self.answer(|| reply.opened(READER, FopenFlags::empty()));
    }

    fn releasedir(&self, _: &Request, _: INodeNo, _: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.answer(|| reply.ok());
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.world.is_shortcut() {
            return reply.error(Errno::ENOSYS);
        }
        self.detours.end(req.pid());
        self.serve(req, ino, move |it| {
            let (opening, handle) = match flags.acc_mode() {
                _ if has(flags.0, OFlags::TRUNC) => (Opening::Overwrite, WRITER),
                OpenAccMode::O_RDONLY => (Opening::Read, READER),
                OpenAccMode::O_WRONLY | OpenAccMode::O_RDWR => (Opening::Write, WRITER),
            };
            let caching = match it.world.open(node(ino), opening) {
                Ok(Caching::Keep) => FopenFlags::FOPEN_KEEP_CACHE,
                Ok(Caching::DropPages) => FopenFlags::empty(),
                Ok(Caching::DropAll) => {
                    // Or the new bytes would be cut to the old length.
                    it.kernel.drop_attributes(node(ino));
                    FopenFlags::empty()
                }
                Ok(Caching::Never) => FopenFlags::FOPEN_DIRECT_IO,
                Ok(Caching::Whole) => {
                    it.kernel.drop_attributes(node(ino));
                    if handle == WRITER {
                        return reply.opened(handle, WHOLE);
                    }
                    WHOLE
                }
                Err(error) => return reply.error(error.into()),
            };
            reply.opened(handle, caching | FopenFlags::FOPEN_NOFLUSH);
        });
    }

    fn read(
        &self, req: &Request, ino: INodeNo, _: FileHandle, offset: u64, length: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.serve(req, ino, move |it| {
            let mut reply = Some(reply);
            let deliver = |bytes: &[u8]| reply.take().map(|reply| reply.data(bytes));
            let outcome = it.world.read(node(ino), offset, length, deliver);
            if let (Err(error), Some(reply)) = (outcome, reply) {
                reply.error(error.into());
            }
        });
    }

    fn write(
        &self, req: &Request, ino: INodeNo, _: FileHandle, offset: u64, bytes: &[u8],
        origin: WriteFlags, flags: OpenFlags, writer: Option<LockOwner>, reply: ReplyWrite,
    ) {
        // The kernel's idea of where the file ends may be out of date.
        let appends = has(flags.0, OFlags::APPEND) && !origin.contains(WriteFlags::FUSE_WRITE_CACHE);
        let offset = (!appends).then_some(offset);
        if self.world.shelf_of(node(ino)).is_none() {
            return self.answer(|| self.edit(ino, offset, bytes, reply));
        }
        let bytes = bytes.to_vec();
        self.serve(req, ino, move |it| {
            it.world.note_writer(node(ino), writer.map(|writer| writer.0));
            it.edit(ino, offset, &bytes, reply);
        });
    }

    fn flush(
        &self, req: &Request, ino: INodeNo, handle: FileHandle, closer: LockOwner, reply: ReplyEmpty,
    ) {
        if self.world.is_shortcut() {
            return reply.error(Errno::ENOSYS);
        }
        // Before Linux 5.16, a kernel flushes every file.
        if handle != WRITER {
            return reply.ok();
        }
        self.serve(req, ino, move |it| {
            let flushed = it.world.flush(node(ino), closer.0);
            if it.world.shelf_of(node(ino)).is_some() {
                it.kernel.drop_attributes(node(ino));
            }
            done(flushed, reply);
        });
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
        let access = if handle == WRITER { Access::Write } else { Access::Read };
        self.answer(|| {
            match self.world.shelf_of(node(ino)).filter(|_| access == Access::Write) {
                // Unanswered, it would take up one of the few places that reading ahead needs too.
                Some(shelf) => {
                    let it = self.clone();
                    shelf.attend(move || {
                        it.world.release(node(ino), access);
                        it.kernel.drop_attributes(node(ino));
                    });
                }
                // Its kernel tells of closing only until it has first tried to tell of an opening.
                None if self.world.is_shortcut() => {}
                None => self.world.release(node(ino), access),
            }
            reply.ok();
        });
    }

    fn fsync(&self, req: &Request, ino: INodeNo, _: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.sync(req, ino, data_only, reply);
    }

    fn fsyncdir(&self, req: &Request, ino: INodeNo, _: FileHandle, data: bool, reply: ReplyEmpty) {
        self.sync(req, ino, data, reply);
    }

    fn readdirplus(
        &self, req: &Request, ino: INodeNo, _: FileHandle, after: u64, mut reply: ReplyDirectoryPlus,
    ) {
        self.kernel.has_entered(node(ino));
        self.serve(req, ino, move |it| {
            let mut any = false;
            let outcome = it.world.list(node(ino), after, &mut |listed| {
                let Listed { name, cursor, attributes, is_remembered } = listed;
                let (attr, name) = (convert::attr(&attributes, it.owner), OsStr::from_bytes(name));
                let life = it.lifetime(&attributes);
                let named = if is_remembered { convert::name_lifetime(&it.world) } else { Duration::ZERO };
                if reply.add_with_ttls(attr.ino, cursor, name, &life, &named, &attr, GENERATION) {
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
        });
    }

    fn statfs(&self, req: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.serve(req, ino, move |it| {
            match it.world.space(node(ino)) {
                Ok(room) => {
                    let [all, free] = [room.bytes, room.free_bytes].map(|n| n / u64::from(BLOCK));
                    reply.statfs(all, free, free, room.files, room.free_files, BLOCK, 255, BLOCK);
                }
                Err(error) => reply.error(error.into()),
            }
        });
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
