//! Serves the root that it is jailed in to a virtual machine's kernel, which it does not trust.
//!
//! It must carry on in mid-conversation, in another process and over a copy of the disk, which no
//! FUSE library offers. So it keeps the least that it can: the name by which the kernel knows each
//! node. The kernel is told that files and folders need no opening, and keeps locks to itself.

mod changes;
mod listing;
mod saved;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use arc_guest::relay::{FromFiles, MAX_TRANSFER, ToFiles};
use arc_guest::setup::{self, HOME};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, Rlimit};

use self::listing::Listings;
use self::tree::Tree;
use self::wire::{Body, Fields, narrow};

/// `ASYNC_READ`, `BIG_WRITES`, `AUTO_INVAL_DATA`, `DO_READDIRPLUS`, `READDIRPLUS_AUTO`,
/// `PARALLEL_DIROPS` and `CACHE_SYMLINKS`. With no writeback cache, a write that has returned is on
/// the host.
const FEATURES: u32 = 1 | 1 << 5 | 1 << 12 | 1 << 13 | 1 << 14 | 1 << 18 | 1 << 23;

struct Server {
    tree: Tree,
    listings: Listings,
    /// Notifications that go out before the next answer.
    stale: Vec<Vec<u8>>,
}

/// Serves `socket` until it closes.
pub(super) fn serve(socket: &UnixStream) -> io::Result<()> {
    rustix::process::umask(Mode::empty());
    let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    serve_folder(socket, Path::new("/"), Path::new(HOME))
}

/// The same for any folder, which is how `tests/fuzz` comes in.
pub(super) fn serve_folder(socket: &UnixStream, root: &Path, spill: &Path) -> io::Result<()> {
    let mut server = Server::new(root, spill)?;
    loop {
        let (message, mut descriptors) = match setup::receive(socket) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            received => received?,
        };
        let file = descriptors.pop().map(File::from).ok_or(io::Error::from(Errno::BADF));
        let done = |result: io::Result<()>| FromFiles::Done(result.map_err(|e| e.to_string()));
        let answer = match message {
            ToFiles::Request(request) => {
                server.answer(&request).map(|reply| FromFiles::Message(reply.into()))
            }
            ToFiles::Changed(paths) => {
                paths.iter().for_each(|path| server.look_again(path.get()));
                Some(done(Ok(())))
            }
            ToFiles::Save => Some(done(file.and_then(|file| server.save(&file)))),
            ToFiles::Load => Some(done(file.and_then(|file| server.load(&file)))),
        };
        let stale = server.stale.drain(..).map(|message| FromFiles::Message(message.into()));
        stale.chain(answer).try_for_each(|message| setup::send(socket, &message, &[]))?;
    }
}

impl Server {
    /// `spill` is a folder in which to keep the content of files that have no name.
    fn new(root: &Path, spill: &Path) -> io::Result<Self> {
        Ok(Self { tree: Tree::new(root, spill)?, listings: Listings::default(), stale: Vec::new() })
    }

    /// The reply to one request, if it takes one.
    fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut fields = Fields(request);
        let (operation, unique) = (fields.skip(4).ok()?.u32().ok()?, fields.u64().ok()?);
        let node = fields.u64().ok()?;
        fields.skip(16).ok()?;
        match operation {
            wire::FORGET => self.tree.forget(node, fields.u64().ok()?),
            wire::BATCH_FORGET => {
                fields.skip(8).ok()?;
                while let (Ok(node), Ok(count)) = (fields.u64(), fields.u64()) {
                    self.tree.forget(node, count);
                }
            }
            _ => return Some(wire::reply(unique, self.perform(operation, node, fields))),
        }
        None
    }

    fn perform(&mut self, operation: u32, node: u64, mut fields: Fields<'_>) -> Result<Body> {
        let nothing = |()| Body::default();
        match operation {
            wire::INIT => greet(fields),
            wire::LOOKUP => match self.entry(node, fields.name()?) {
                Err(Errno::NOENT) => Ok(Body::absence()),
                found => found,
            },
            wire::GETATTR => Ok(Body::status(&self.tree.stat(node)?)),
            wire::SETATTR => self.set(node, fields),
            wire::READLINK => {
                let (folder, name) = self.tree.place(node)?;
                Ok(Body(fs::readlinkat(folder, name, Vec::new())?.into_bytes()))
            }
            wire::SYMLINK => self.make_link(node, fields.name()?, fields.text()?),
            wire::MKNOD => self.make_node(node, fields.u32()?, fields.skip(12)?.name()?),
            wire::MKDIR => self.make_folder(node, fields.u32()?, fields.skip(4)?.name()?),
            wire::CREATE => self.create(node, fields.skip(4)?.u32()?, fields.skip(8)?.name()?),
            wire::LINK => self.link(fields.u64()?, node, fields.name()?),
            wire::UNLINK => self.remove(node, fields.name()?, AtFlags::empty()).map(nothing),
            wire::RMDIR => self.remove(node, fields.name()?, AtFlags::REMOVEDIR).map(nothing),
            wire::RENAME | wire::RENAME2 => {
                let target = fields.u64()?;
                let flags = if operation == wire::RENAME { 0 } else { fields.u64()? };
                let known = RenameFlags::NOREPLACE | RenameFlags::EXCHANGE;
                let flags = RenameFlags::from_bits_retain(narrow(flags & 0xffff_ffff));
                if !known.contains(flags) {
                    return Err(Errno::INVAL);
                }
                self.rename((node, fields.name()?), (target, fields.name()?), flags).map(nothing)
            }
            wire::READ => self.read(node, fields.skip(8)?.u64()?, bounded(fields.u32()?)?),
            wire::WRITE => {
                let (offset, size) = (fields.skip(8)?.u64()?, bounded(fields.u32()?)?);
                let (is_paged, flags) = (fields.u32()? & 1 != 0, fields.skip(8)?.u32()?);
                let (bytes, file) = (fields.skip(4)?.bytes(size)?, self.tree.open(node, true)?);
                let is_append = !is_paged && flags & fs::OFlags::APPEND.bits() != 0;
                // The kernel does not know what was written through another hard link.
                let at = if is_append { fs::fstat(&file)?.st_size.unsigned_abs() } else { offset };
                let written = rustix::io::pwrite(file, bytes, at)?;
                self.stale.extend((at != offset).then(|| wire::stale_node(node, true)));
                Ok(Body::default().u32s(&[narrow(written), 0]))
            }
            wire::FALLOCATE => {
                let (offset, length) = (fields.skip(8)?.u64()?, fields.u64()?);
                let how = FallocateFlags::from_bits_retain(fields.u32()?);
                fs::fallocate(self.tree.open(node, true)?, how, offset, length).map(nothing)
            }
            wire::FSYNC => fs::fsync(self.tree.open(node, false)?).map(nothing),
            wire::FSYNCDIR => fs::fsync(self.tree.open_folder(node)?).map(nothing),
            wire::READDIR | wire::READDIRPLUS => {
                let (after, size) = (fields.skip(8)?.u64()?, bounded(fields.u32()?)?);
                self.list(node, after, size, operation == wire::READDIRPLUS)
            }
            wire::STATFS => self.space(node),
            wire::RELEASE => Ok(Body::default()),
            _ => Err(Errno::NOSYS),
        }
    }

    fn entry(&mut self, parent: u64, name: &[u8]) -> Result<Body> {
        self.tree.look_up(parent, name).map(|(node, stat)| Body::entry(node, &stat))
    }

    fn read(&mut self, node: u64, offset: u64, size: usize) -> Result<Body> {
        let (file, mut bytes) = (self.tree.open(node, false)?, Vec::with_capacity(size));
        // The kernel takes a short answer for the end of the file.
        while bytes.len() < size {
            let from = offset.checked_add(bytes.len() as u64).ok_or(Errno::INVAL)?;
            if rustix::io::pread(&file, spare_capacity(&mut bytes), from)? == 0 {
                break;
            }
        }
        bytes.truncate(size);
        Ok(Body(bytes))
    }

    fn space(&mut self, node: u64) -> Result<Body> {
        let folder = self.tree.folder(node).or_else(|_| self.tree.place(node).map(|at| at.0))?;
        let room = fs::fstatvfs(folder)?;
        let counts = [room.f_blocks, room.f_bfree, room.f_bavail, room.f_files, room.f_ffree];
        let sizes = [room.f_bsize, room.f_namemax, room.f_frsize].map(narrow);
        Ok(Body::default().u64s(&counts).u32s(&sizes).padded(80))
    }
}

fn greet(mut fields: Fields<'_>) -> Result<Body> {
    let (read_ahead, offered) = (fields.skip(8)?.u32()?, fields.u32()?);
    let numbers = [7, 31, read_ahead, offered & FEATURES, 0, MAX_TRANSFER, 1];
    Ok(Body::default().u32s(&numbers).padded(64))
}

fn bounded(size: u32) -> Result<usize> {
    if size <= MAX_TRANSFER { Ok(size as usize) } else { Err(Errno::INVAL) }
}
