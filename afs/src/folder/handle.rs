//! One host file, held by one descriptor.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::RwLock;
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, Timestamps};
use rustix::io::{Errno, ReadWriteFlags};

use super::{Tree, sys};
use crate::Path;
use crate::provider::{Access, Edit, Entry, Extent, Form, Identity, Moment, Object, Stat, Visitor};

pub(super) struct Handle {
    tree: Arc<Tree>,
    /// Where it was found.
    path: Path,
    identity: Identity,
    form: Form,
    descriptor: RwLock<Descriptor>,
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
            self.reopen(&mut held, access)?;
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
            let mut bytes = vec![0; length];
            let mut filled = 0;
            while filled < length {
                let at = offset.saturating_add(filled as u64);
                match rustix::io::retry_on_intr(|| {
                    rustix::io::pread(file, &mut bytes[filled..], at)
                })? {
                    0 => break,
                    count => filled += count,
                }
            }
            bytes.truncate(filled);
            Ok(bytes)
        })
    }

    fn edit(&self, edit: Edit<'_>) -> io::Result<()> {
        self.with(Access::Write, |file| match edit {
            Edit::Write(offset, bytes) => file.write_all_at(bytes, offset),
            Edit::Append(bytes) => append(file, bytes),
            Edit::Resize(size) => file.set_len(size),
            Edit::Reserve(extent) => allocate(file, FallocateFlags::empty(), extent),
            Edit::Zero(extent) => allocate(file, FallocateFlags::ZERO_RANGE, extent),
            Edit::Punch(extent) => {
                allocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, extent)
            }
        })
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
            let stat = match self.tree.resolve_in(&held.file, name) {
                Ok((_, stat)) => stat,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            };
            if visit(Entry { name, cursor: *cursor, stat }).is_break() {
                break;
            }
        }
        Ok(())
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
