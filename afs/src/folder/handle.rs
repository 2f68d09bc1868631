//! One host file, held by one descriptor.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustix::buffer::spare_capacity;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, Timestamps};
use rustix::io::{Errno, ReadWriteFlags};

use super::{Tree, sys};
use crate::Path;
use crate::provider::{Access, Edit, Entry, Extent, Form, Identity, Moment, Object, Stat, Visitor};

/// A longer file is hashed only once it is known to be worth it.
const MAX_WRITTEN: u64 = 1 << 20;

pub(super) struct Handle {
    tree: Arc<Tree>,
    /// Where it was found.
    path: Path,
    identity: Identity,
    form: Form,
    descriptor: RwLock<Descriptor>,
    /// All that was written, if this made the file and has only added to it.
    written: Mutex<Option<Box<blake3::Hasher>>>,
}

/// Starts as a mere name, and is opened through itself, so it can never become another file.
struct Descriptor {
    file: File,
    readable: bool,
    writable: bool,
}

impl Handle {
    pub(super) fn new(tree: &Arc<Tree>, path: &Path, fd: OwnedFd, stat: &Stat, open: bool) -> Self {
        Self {
            tree: tree.clone(),
            path: path.clone(),
            identity: stat.identity,
            form: stat.form,
            descriptor: RwLock::new(Descriptor { file: fd.into(), readable: open, writable: open }),
            written: open.then(Box::default).into(),
        }
    }

    fn with<T>(&self, access: Access, act: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let held = self.descriptor.read();
        if held.allows(access) {
            return act(&held.file);
        }
        drop(held);
        let mut held = self.descriptor.write();
        if !held.allows(access) {
            self.reopen(&mut held, access).or_else(|error| match access {
                Access::Write if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.reopen_despite_mode(&mut held).map_err(|_| error)
                }
                _ => Err(error),
            })?;
        }
        act(&held.file)
    }

    fn reopen(&self, held: &mut Descriptor, access: Access) -> io::Result<()> {
        match self.form {
            Form::File => {}
            Form::Folder => return Err(Errno::ISDIR.into()),
            _ => return Err(Errno::INVAL.into()),
        }
        let path = sys::through_proc(&held.file);
        let open = |flags| fs::open(&path, flags | OFlags::CLOEXEC, Mode::empty());
        let (fd, readable) = match access {
            Access::Read => (open(OFlags::RDONLY)?, true),
            Access::Write => match open(OFlags::RDWR) {
                Err(Errno::ACCESS) => (open(OFlags::WRONLY)?, false),
                opened => (opened?, true),
            },
        };
        *held = Descriptor { file: fd.into(), readable, writable: access == Access::Write };
        Ok(())
    }

    /// Whoever writes has opened the file, and a mode that was set since must not stop them.
    fn reopen_despite_mode(&self, held: &mut Descriptor) -> io::Result<()> {
        let mode = sys::stat(&held.file)?.mode;
        let set = |file: &File, mode| fs::chmod(sys::through_proc(file), Mode::from_raw_mode(mode));
        set(&held.file, mode | 0o600)?;
        let outcome = self.reopen(held, Access::Write);
        set(&held.file, mode)?;
        outcome
    }

    fn open_folder(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(fs::openat(&self.descriptor.read().file, ".", flags, Mode::empty())?)
    }
}

impl Object for Handle {
    fn stat(&self) -> io::Result<Stat> {
        sys::stat(&self.descriptor.read().file)
    }

    fn hold(&self, access: Access) -> io::Result<()> {
        let mut held = self.descriptor.write();
        // The host cannot execute a file while anyone has it open for writing.
        if held.allows(access) && held.writable == (access == Access::Write) {
            return Ok(());
        }
        self.reopen(&mut held, access)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.with(Access::Read, |file| {
            let mut bytes = Vec::with_capacity(length);
            while bytes.len() < length {
                let at = offset.saturating_add(bytes.len() as u64);
                let read = || rustix::io::pread(file, spare_capacity(&mut bytes), at);
                if rustix::io::retry_on_intr(read)? == 0 {
                    break;
                }
            }
            bytes.truncate(length);
            Ok(bytes)
        })
    }

    fn edit(&self, edit: Edit<'_>) -> io::Result<()> {
        let mut written = self.written.lock();
        let outcome = self.with(Access::Write, |file| match edit {
            Edit::Write(offset, bytes) => file.write_all_at(bytes, offset),
            Edit::Append(bytes) => append(file, bytes),
            Edit::Resize(size) => file.set_len(size),
            Edit::Reserve(extent) => allocate(file, FallocateFlags::empty(), extent),
            Edit::Zero(extent) => allocate(file, FallocateFlags::ZERO_RANGE, extent),
            Edit::Punch(extent) => {
                allocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, extent)
            }
        });
        match (edit, written.as_mut()) {
            (Edit::Write(offset, bytes), Some(all))
                if outcome.is_ok() && offset == all.count() && offset < MAX_WRITTEN =>
            {
                all.update(bytes);
            }
            _ => *written = None,
        }
        outcome
    }

    fn hash_written(&self, size: u64) -> Option<[u8; 32]> {
        let written = self.written.lock();
        written.as_ref().filter(|all| all.count() == size).map(|all| all.finalize().into())
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        if self.form == Form::Symlink {
            return Err(Errno::OPNOTSUPP.into());
        }
        let held = self.descriptor.read();
        Ok(fs::chmod(sys::through_proc(&held.file), Mode::from_raw_mode(mode))?)
    }

    fn set_times(&self, accessed: Option<Moment>, modified: Option<Moment>) -> io::Result<()> {
        let times = Timestamps {
            last_access: sys::timespec(accessed),
            last_modification: sys::timespec(modified),
        };
        let held = self.descriptor.read();
        if held.readable || held.writable {
            return Ok(fs::futimens(&held.file, &times)?);
        }
        Ok(fs::utimensat(fs::CWD, sys::through_proc(&held.file), &times, AtFlags::empty())?)
    }

    fn sync(&self, data_only: bool) -> io::Result<()> {
        let sync = |file: &File| if data_only { file.sync_data() } else { file.sync_all() };
        if self.form == Form::Folder {
            return sync(&self.open_folder()?.into());
        }
        let access = if self.descriptor.read().writable { Access::Write } else { Access::Read };
        self.with(access, sync)
    }

    fn target(&self) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(&self.descriptor.read().file, "", Vec::new())?.into_bytes())
    }

    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        let listings = &self.tree.listings;
        let names = match listings.kept(self.identity).filter(|_| after > 0) {
            Some(names) => names,
            None => listings.begin(self.identity, self.open_folder()?)?,
        };
        let rest = &names[names.partition_point(|(cursor, _)| *cursor <= after)..];
        if rest.is_empty() {
            listings.end(self.identity);
        }
        let private = &self.tree.private;
        let near_private = private.lies_beneath(&self.path);
        let held = self.descriptor.read();
        for (cursor, name) in rest {
            if near_private && self.path.join(name).is_ok_and(|path| private.covers(&path)) {
                continue;
            }
            let stat = match self.tree.examine(&held.file, name) {
                Ok(stat) => stat,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            };
            if visit(Entry { name, cursor: *cursor, stat }).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn watch(&self, inotify: BorrowedFd<'_>, events: WatchFlags) -> io::Result<Option<i32>> {
        let held = self.descriptor.read();
        match inotify::add_watch(inotify, sys::through_proc(&held.file), events) {
            Err(Errno::ACCESS) if sys::beneath(&held.file, b".").is_err() => Ok(None),
            added => Ok(Some(added?)),
        }
    }
}

impl Descriptor {
    fn allows(&self, access: Access) -> bool {
        match access {
            Access::Read => self.readable,
            Access::Write => self.writable,
        }
    }
}

/// The host's kernel picks the offset, so that appends from the host and the world both survive.
fn append(file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let write =
            || rustix::io::pwritev2(file, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND);
        match rustix::io::retry_on_intr(write)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    Ok(())
}

fn allocate(file: &File, mut flags: FallocateFlags, extent: Extent) -> io::Result<()> {
    if extent.keep_size {
        flags |= FallocateFlags::KEEP_SIZE;
    }
    Ok(fs::fallocate(file, flags, extent.offset, extent.length)?)
}
