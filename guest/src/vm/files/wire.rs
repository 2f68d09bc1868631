//! FUSE's messages, from `linux/fuse.h`, as of protocol 7.31.

use rustix::fs::Stat;
use rustix::io::{Errno, Result};

pub(super) const LOOKUP: u32 = 1;
pub(super) const FORGET: u32 = 2;
pub(super) const GETATTR: u32 = 3;
pub(super) const SETATTR: u32 = 4;
pub(super) const READLINK: u32 = 5;
pub(super) const SYMLINK: u32 = 6;
pub(super) const MKNOD: u32 = 8;
pub(super) const MKDIR: u32 = 9;
pub(super) const UNLINK: u32 = 10;
pub(super) const RMDIR: u32 = 11;
pub(super) const RENAME: u32 = 12;
pub(super) const LINK: u32 = 13;
pub(super) const READ: u32 = 15;
pub(super) const WRITE: u32 = 16;
pub(super) const STATFS: u32 = 17;
pub(super) const RELEASE: u32 = 18;
pub(super) const FSYNC: u32 = 20;
pub(super) const INIT: u32 = 26;
pub(super) const READDIR: u32 = 28;
pub(super) const FSYNCDIR: u32 = 30;
pub(super) const CREATE: u32 = 35;
pub(super) const BATCH_FORGET: u32 = 42;
pub(super) const FALLOCATE: u32 = 43;
pub(super) const READDIRPLUS: u32 = 44;
pub(super) const RENAME2: u32 = 45;

/// The length of `fuse_entry_out`.
pub(super) const ENTRY: usize = 128;

const NOTIFY_INVAL_INODE: i32 = 2;
const NOTIFY_INVAL_ENTRY: i32 = 3;
/// Seconds for which the kernel may rely on an answer. Nothing but it changes the disk.
const LIFETIME: u64 = 86_400;
const MAX_NAME: usize = 255;

/// The part of a request that is not yet read.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

/// The body of a message under construction.
#[derive(Default)]
pub(super) struct Body(pub(super) Vec<u8>);

impl<'a> Fields<'a> {
    pub(super) fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(Errno::INVAL)
    }

    pub(super) fn skip(&mut self, count: usize) -> Result<&mut Self> {
        self.bytes(count)?;
        Ok(self)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.bytes(4)?.try_into().map(u32::from_ne_bytes).map_err(|_| Errno::INVAL)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.bytes(8)?.try_into().map(u64::from_ne_bytes).map_err(|_| Errno::INVAL)
    }

    /// The bytes before the next zero.
    pub(super) fn text(&mut self) -> Result<&'a [u8]> {
        let text = self.bytes(self.0.iter().position(|byte| *byte == 0).ok_or(Errno::INVAL)?)?;
        self.skip(1).map(|_| text)
    }

    /// The name of one entry in a folder.
    pub(super) fn name(&mut self) -> Result<&'a [u8]> {
        match self.text()? {
            b"" | b"." | b".." => Err(Errno::INVAL),
            name if name.contains(&b'/') => Err(Errno::INVAL),
            name if name.len() > MAX_NAME => Err(Errno::NAMETOOLONG),
            name => Ok(name),
        }
    }
}

impl Body {
    pub(super) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn u32s(self, numbers: &[u32]) -> Self {
        numbers.iter().fold(self, |body, number| body.bytes(&number.to_ne_bytes()))
    }

    pub(super) fn u64s(self, numbers: &[u64]) -> Self {
        numbers.iter().fold(self, |body, number| body.bytes(&number.to_ne_bytes()))
    }

    /// Pads it with zeroes to a multiple of `size`.
    pub(super) fn padded(mut self, size: usize) -> Self {
        self.0.resize(self.0.len().next_multiple_of(size), 0);
        self
    }

    /// `fuse_entry_out`.
    pub(super) fn entry(node: u64, stat: &Stat) -> Self {
        Self::default().u64s(&[node, 0, LIFETIME, lifetime(stat), 0]).attributes(stat)
    }

    /// The `fuse_entry_out` of a name that does not exist.
    pub(super) fn absence() -> Self {
        Self::default().u64s(&[0, 0, LIFETIME]).padded(ENTRY)
    }

    /// `fuse_attr_out`.
    pub(super) fn status(stat: &Stat) -> Self {
        Self::default().u64s(&[lifetime(stat), 0]).attributes(stat)
    }

    fn attributes(self, stat: &Stat) -> Self {
        let signed = [stat.st_size, stat.st_blocks, stat.st_atime, stat.st_mtime, stat.st_ctime];
        let fractions = [stat.st_atime_nsec, stat.st_mtime_nsec, stat.st_ctime_nsec];
        self.u64s(&[stat.st_ino])
            .u64s(&signed.map(i64::cast_unsigned))
            .u32s(&fractions.map(narrow))
            .u32s(&[stat.st_mode, narrow(stat.st_nlink), stat.st_uid, stat.st_gid])
            // Programs size their buffers by the block, and each write is a round trip.
            .u32s(&[0, 64 << 10, 0])
    }
}

/// The whole reply to the request numbered `unique`.
pub(super) fn reply(unique: u64, outcome: Result<Body>) -> Vec<u8> {
    match outcome {
        Ok(body) => message(0, unique, &body),
        Err(errno) => message(-errno.raw_os_error(), unique, &Body::default()),
    }
}

/// Has the kernel forget a node's attributes, and with `pages` its content too.
pub(super) fn stale_node(node: u64, pages: bool) -> Vec<u8> {
    message(NOTIFY_INVAL_INODE, 0, &Body::default().u64s(&[node, if pages { 0 } else { !0 }, 0]))
}

/// Has the kernel forget what a name leads to.
pub(super) fn stale_name(parent: u64, name: &[u8]) -> Vec<u8> {
    let body = Body::default().u64s(&[parent]).u32s(&[narrow(name.len()), 0]);
    message(NOTIFY_INVAL_ENTRY, 0, &body.bytes(name).bytes(&[0]))
}

pub(super) fn narrow(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn message(code: i32, unique: u64, body: &Body) -> Vec<u8> {
    let header = [narrow(16 + body.0.len()), code.cast_unsigned()];
    Body::default().u32s(&header).u64s(&[unique]).bytes(&body.0).0
}

/// Each name of a file is a node of its own, which may be changed through another.
fn lifetime(stat: &Stat) -> u64 {
    let is_folder = rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir();
    if stat.st_nlink > 1 && !is_folder { 0 } else { LIFETIME }
}
